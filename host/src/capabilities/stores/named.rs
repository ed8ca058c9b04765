//! The backend-independent part of a named store: limits, memory accounting and closing.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;

use super::StoreConfig;
use crate::{
    capabilities::state::{Error, MAX_KEY_BYTES},
    quota::Reservation,
    telemetry::log::Logger,
};

pub(super) const MAX_VALUE_BYTES: usize = 1 << 20;
/// A longer TTL is treated as no expiry, because it could overflow a backend's clock.
const MAX_TTL: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// A time to live in milliseconds, or `None` for no expiry.
pub(super) type Ttl = Option<i64>;

/// A value that is being sent to a backend. It counts against the app's memory until it is dropped.
pub(super) struct ReservedValue {
    bytes: Vec<u8>,
    _reservation: Reservation,
}

impl ReservedValue {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// The operations of `app.state`, on keys and values that are within the limits.
#[async_trait]
pub(super) trait Backend: Send + Sync + 'static {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error>;

    async fn set(&self, key: &str, value: ReservedValue, ttl: Ttl) -> Result<(), Error>;

    async fn delete(&self, key: &str) -> Result<bool, Error>;

    /// Returns the first page of the keys in `range`.
    async fn keys(&self, range: Range<Vec<u8>>) -> Result<Vec<String>, Error>;

    async fn increment(&self, key: &str, delta: i64, ttl: Ttl) -> Result<i64, Error>;

    async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<ReservedValue>,
        value: Option<ReservedValue>,
        ttl: Ttl,
    ) -> Result<bool, Error>;

    async fn expire(&self, key: &str, ttl: Ttl) -> Result<bool, Error>;

    async fn close(&self);
}

pub struct NamedStore {
    backend: Box<dyn Backend>,
    config: StoreConfig,
    is_closed: AtomicBool,
}

impl NamedStore {
    pub(super) fn new(backend: impl Backend, config: StoreConfig) -> Self {
        Self {
            backend: Box::new(backend),
            config,
            is_closed: AtomicBool::new(false),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.config.name
    }

    pub(super) fn logger(&self) -> &Logger {
        &self.config.context.logger
    }

    pub(super) fn backend(&self) -> Result<&dyn Backend, Error> {
        if self.is_closed.load(Relaxed) {
            let store = self.name().into();
            return Err(Error::Closed { store });
        }
        Ok(&*self.backend)
    }

    /// Checks the size of `bytes`, and reserves app memory for them.
    pub(super) fn reserve_value(&self, bytes: Vec<u8>) -> Result<ReservedValue, Error> {
        let (size, max_bytes) = (bytes.len(), MAX_VALUE_BYTES);
        if size > max_bytes {
            return Err(Error::ValueTooLarge { size, max_bytes });
        }
        Ok(ReservedValue {
            _reservation: self.config.context.memory.try_reserve(size)?,
            bytes,
        })
    }

    pub(super) async fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.backend.close().await;
    }
}

pub(super) fn convert_ttl(ttl: Option<Duration>) -> Ttl {
    ttl.filter(|ttl| *ttl <= MAX_TTL)
        .map(|ttl| ttl.as_millis() as i64)
}

/// Returns the byte range of the keys that start with `prefix` and sort after `after`.
pub(super) fn build_key_range(prefix: &str, after: Option<&str>) -> Range<Vec<u8>> {
    // Bytes beyond the maximum key length cannot affect a comparison with a key.
    let build_bound = |text: &str, suffix: &[u8]| {
        let length = text.len().min(MAX_KEY_BYTES + 1);
        [&text.as_bytes()[..length], suffix].concat()
    };
    let start = match after {
        Some(after) if after >= prefix => build_bound(after, &[0]),
        _ => build_bound(prefix, &[]),
    };
    // The byte 0xff never occurs in UTF-8, so it sorts after every key with the prefix.
    start..build_bound(prefix, &[0xff])
}
