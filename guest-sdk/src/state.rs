//! Typed access to the host's key-value stores.

use std::{ops::Deref, rc::Rc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, Result, lossless_json,
    runtime::host::{state as host, stores},
};

/// The maximum size in bytes of a value in a named store, which the host enforces.
const MAX_NAMED_VALUE_SIZE: usize = 1 << 20;

/// A key-value store in the host. As an argument of a handler or hook, it is `app.state`;
/// [`State::named`] opens one that outlives the process.
///
/// Values are stored as JSON, so a read is a copy. A write fails if JSON cannot represent the value,
/// as with NaN or `Some(None)`. Each operation is atomic across all workers.
///
/// ```
/// # use sillo_guest::prelude::*;
/// # use std::time::Duration;
/// async fn count_visit(Path(page): Path<String>, state: State) -> Result<String> {
///     state.set("last-page", &page)?;
///     let count = state.expiring(Duration::from_secs(3600)).increment(&page, 1)?;
///     Ok(format!("{count} visits in this hour"))
/// }
/// ```
///
/// # Store errors
/// Any operation returns a 503 if the store is unreachable or the host is out of memory. A write
/// returns an unhandled error if it exceeds the store's quota, or its key or value size limit.
#[derive(Clone, Debug)]
pub struct State {
    store: Rc<host::Store>,
    ttl_ms: Option<u64>,
}

/// Extracts `request.state`, which all layers of one request share, even across components.
#[derive(Clone, Debug)]
pub struct RequestState(pub State);

/// The state of a hook or middleware component, which the app cannot access.
#[derive(Clone, Debug)]
pub struct PrivateState(pub State);

impl State {
    /// Opens the SQLite or Redis store that the operator granted as `name`. This makes no round
    /// trip; while the store is unreachable, its operations fail with a 503.
    ///
    /// # Errors
    /// Fails if no store is granted as `name`.
    #[track_caller]
    pub fn named(name: &str) -> Result<Self> {
        match stores::open(name) {
            Ok(store) => Ok(Self::new(store)),
            Err(reason) => Err(Error::internal(reason)),
        }
    }

    pub(crate) fn app() -> Self {
        thread_local!(static APP: State = State::new(host::app()));
        APP.with(Self::clone)
    }

    pub(crate) fn private() -> Self {
        Self::new(host::component())
    }

    pub(crate) fn request() -> Self {
        Self::new(host::request())
    }

    fn new(store: host::Store) -> Self {
        let store = Rc::new(store);
        Self {
            store,
            ttl_ms: None,
        }
    }

    /// Returns a view of the same store whose writes expire after `ttl`.
    ///
    /// [`set`](Self::set) always resets the expiry. The other writes set it only when they create
    /// the key, so a counter in this view counts within a fixed window.
    #[must_use]
    pub fn expiring(&self, ttl: Duration) -> Self {
        Self {
            store: Rc::clone(&self.store),
            ttl_ms: Some(to_millis_ceil(ttl)),
        }
    }

    /// Returns the value of `key`, or `None` if it is missing.
    ///
    /// # Errors
    /// Fails if the value is not a `T`, or with a [store error](Self#store-errors).
    #[track_caller]
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        decode(key, self.get_bytes(key)?.as_deref())
    }

    /// Returns the value of `key`.
    ///
    /// # Errors
    /// Returns an unhandled error if `key` is missing, and the errors of [`get`](Self::get).
    #[track_caller]
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        match self.get(key)? {
            Some(value) => Ok(value),
            None => Err(make_key_error(key, &"nothing is stored under it")),
        }
    }

    /// Stores `value` under `key`, replacing the previous value and its expiry.
    ///
    /// # Errors
    /// Fails if JSON cannot represent `value`, or with a [store error](Self#store-errors).
    #[track_caller]
    pub fn set<T: Serialize + ?Sized>(&self, key: &str, value: &T) -> Result {
        let json = encode(key, value)?;
        let result = self.store.set(key, &json, self.ttl_ms);
        convert_error(key, result.map_err(|error| add_size_advice(error, &json)))
    }

    /// Returns the raw bytes of `key`, or `None` if it is missing.
    ///
    /// # Errors
    /// Fails with a [store error](Self#store-errors).
    #[track_caller]
    pub fn get_bytes(&self, key: &str) -> Result<Option<Vec<u8>>> {
        convert_error(key, self.store.get(key))
    }

    /// Stores `bytes` without encoding them, replacing the previous value and its expiry. Read them
    /// with [`get_bytes`](Self::get_bytes).
    ///
    /// # Errors
    /// Fails with a [store error](Self#store-errors).
    #[track_caller]
    pub fn set_bytes(&self, key: &str, bytes: &[u8]) -> Result {
        convert_error(key, self.store.set(key, bytes, self.ttl_ms))
    }

    /// Removes `key`, and returns whether it existed.
    ///
    /// # Errors
    /// Fails with a [store error](Self#store-errors).
    #[track_caller]
    pub fn delete(&self, key: &str) -> Result<bool> {
        convert_error(key, self.store.delete(key))
    }

    /// Returns the keys that start with `prefix`, in byte order.
    ///
    /// # Errors
    /// Fails with a [store error](Self#store-errors).
    #[track_caller]
    pub fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let mut keys: Vec<String> = Vec::new();
        loop {
            let after = keys.last().map(String::as_str);
            let page = convert_error(prefix, self.store.keys(prefix, after))?;
            if page.is_empty() {
                return Ok(keys);
            }
            keys.extend(page);
        }
    }

    /// Adds `by` to the counter `key`, which starts at 0, and returns the sum.
    ///
    /// # Errors
    /// Fails if the value is not an integer, if the sum overflows an `i64`, or with a
    /// [store error](Self#store-errors).
    #[track_caller]
    pub fn increment(&self, key: &str, by: i64) -> Result<i64> {
        match self.store.increment(key, by, self.ttl_ms) {
            Err(host::Error::NotACounter) => Err(make_key_error(
                key,
                &format_args!("not an integer, or adding {by} would overflow an `i64`"),
            )),
            result => convert_error(key, result),
        }
    }

    /// Writes `value` only if `key` has the value `expected`, and returns whether it did. In both
    /// parameters, `None` means a missing key.
    ///
    /// # Errors
    /// Returns the errors of [`get`](Self::get) and [`set`](Self::set).
    #[track_caller]
    pub fn compare_and_swap<T>(
        &self,
        key: &str,
        expected: Option<&T>,
        value: Option<&T>,
    ) -> Result<bool>
    where
        T: Serialize + DeserializeOwned + PartialEq,
    {
        let value = value.map(|value| encode(key, value)).transpose()?;
        loop {
            // Equal values can differ as bytes, as two hash maps do, so they are compared decoded.
            let stored = self.get_bytes(key)?;
            if decode::<T>(key, stored.as_deref())?.as_ref() != expected {
                return Ok(false);
            }
            if self.swap(key, stored.as_deref(), value.as_deref())? {
                return Ok(true);
            }
        }
    }

    /// Replaces the value of `key` with the result of `change`, and returns the new value. If another
    /// request writes the key concurrently, `change` runs again, so no update is lost.
    ///
    /// # Errors
    /// Returns the errors of [`get`](Self::get) and [`set`](Self::set).
    #[track_caller]
    pub fn update<T>(&self, key: &str, mut change: impl FnMut(Option<T>) -> T) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        loop {
            let stored = self.get_bytes(key)?;
            let value = change(decode(key, stored.as_deref())?);
            if self.swap(key, stored.as_deref(), Some(&encode(key, &value)?))? {
                return Ok(value);
            }
        }
    }

    /// Sets the expiry of `key`, or clears it if `ttl` is `None`. Returns whether the key exists.
    ///
    /// # Errors
    /// Fails with a [store error](Self#store-errors).
    #[track_caller]
    pub fn expire(&self, key: &str, ttl: Option<Duration>) -> Result<bool> {
        convert_error(key, self.store.expire(key, ttl.map(to_millis_ceil)))
    }

    #[track_caller]
    fn swap(&self, key: &str, expected: Option<&[u8]>, value: Option<&[u8]>) -> Result<bool> {
        let swapped = self
            .store
            .compare_and_swap(key, expected, value, self.ttl_ms);
        let json = value.unwrap_or_default();
        convert_error(key, swapped.map_err(|error| add_size_advice(error, json)))
    }
}

impl Deref for RequestState {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Deref for PrivateState {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

fn to_millis_ceil(ttl: Duration) -> u64 {
    let rounded_up = ttl.as_nanos().div_ceil(1_000_000);
    rounded_up.try_into().unwrap_or(u64::MAX)
}

#[track_caller]
fn encode<T: Serialize + ?Sized>(key: &str, value: &T) -> Result<Vec<u8>> {
    match lossless_json::to_vec(value) {
        Ok(json) => Ok(json),
        Err(error) => Err(make_key_error(key, &error)),
    }
}

/// Explains the size of an oversized `json`, which can be several times that of the Rust value.
fn add_size_advice(error: host::Error, json: &[u8]) -> host::Error {
    match error {
        host::Error::Other(reason) if json.len() > MAX_NAMED_VALUE_SIZE => {
            host::Error::Other(format!(
                "{reason}; JSON takes up to 4 bytes for each byte of a `Vec<u8>`, and `set_bytes` \
                 stores bytes unencoded"
            ))
        }
        error => error,
    }
}

#[track_caller]
fn decode<T: DeserializeOwned>(key: &str, stored: Option<&[u8]>) -> Result<Option<T>> {
    match stored.map(serde_json::from_slice).transpose() {
        Ok(value) => Ok(value),
        Err(error) => Err(make_key_error(key, &error)),
    }
}

#[track_caller]
fn convert_error<T>(key: &str, result: Result<T, host::Error>) -> Result<T> {
    let reason = match result {
        Ok(value) => return Ok(value),
        Err(host::Error::Full(quota)) => format!(
            "the store's quota of {quota} bytes is exhausted; `--store-limit` sets the quota of a named \
             store, and `--state-limit` sets the quota of `app.state`"
        ),
        Err(host::Error::Busy) => return Err(Error::busy("the server has insufficient memory")),
        Err(host::Error::Unavailable(reason)) => return Err(Error::busy(reason)),
        Err(host::Error::NotACounter) => "not an integer, or the sum would overflow".to_owned(),
        Err(host::Error::Other(reason)) => reason,
    };
    Err(make_key_error(key, &reason))
}

#[track_caller]
fn make_key_error(key: &str, reason: &dyn std::fmt::Display) -> Error {
    Error::internal(format_args!("state key `{key:.100}`: {reason}"))
}
