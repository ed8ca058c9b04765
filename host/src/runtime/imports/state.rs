//! Implements the `state` and `stores` interfaces: handles to the app's, the component's and the
//! request's in-memory stores, and to named stores.

use std::time::Duration;

use wasmtime::{Result, component::Resource};

use super::Context;
use crate::{
    capabilities::{
        state::Error,
        stores::{AnyStore, StoreNotGranted},
    },
    runtime::bindings::sillo::host::{state as wit, stores},
};

type StoreHandle = Resource<wit::Store>;
type Reply<T> = Result<Result<T, wit::Error>>;

// A handle's representation is a store id. The id of a request's store is the request's sequence
// number with the top bit set.
pub(super) const APP_STORE_ID: u32 = 0;
const COMPONENT_STORE_ID: u32 = 1;
const FIRST_NAMED_STORE_ID: u32 = 2;
const REQUEST_STORE_FLAG: u32 = 1 << 31;

impl Context {
    fn open_store(&mut self, id: u32) -> Result<StoreHandle> {
        self.store_handle_count += 1;
        Ok(Resource::new_own(id))
    }

    /// Returns the id of the store named `name`.
    pub(super) fn find_store_id(&self, name: &str) -> Result<u32, StoreNotGranted> {
        Ok(FIRST_NAMED_STORE_ID + self.guest.app.capabilities.stores.find_index(name)? as u32)
    }

    pub(super) fn get_store(&self, id: u32) -> Result<AnyStore<'_>, Error> {
        let (app, logger) = (&self.guest.app, &self.guest.logger);
        let store = match id {
            APP_STORE_ID => Some(AnyStore::Memory(&app.capabilities.state, logger)),
            COMPONENT_STORE_ID => Some(AnyStore::Memory(&self.guest.private_state, logger)),
            FIRST_NAMED_STORE_ID..REQUEST_STORE_FLAG => app
                .capabilities
                .stores
                .get((id - FIRST_NAMED_STORE_ID) as usize),
            REQUEST_STORE_FLAG.. => (self.request.as_ref())
                .filter(|_| id == REQUEST_STORE_FLAG | self.request_generation)
                .map(|request| AnyStore::Memory(request.request_context.state(), logger)),
        };
        store.ok_or(Error::RequestEnded)
    }
}

impl wit::Host for Context {
    fn app(&mut self) -> Result<StoreHandle> {
        self.open_store(APP_STORE_ID)
    }

    fn component(&mut self) -> Result<StoreHandle> {
        self.open_store(COMPONENT_STORE_ID)
    }

    fn request(&mut self) -> Result<StoreHandle> {
        self.request_context()?;
        self.open_store(REQUEST_STORE_FLAG | self.request_generation)
    }
}

impl stores::Host for Context {
    fn open(&mut self, name: String) -> Result<Result<StoreHandle, String>> {
        match self.find_store_id(&name) {
            Ok(id) => self.open_store(id).map(Ok),
            Err(error) => Ok(Err(error.to_string())),
        }
    }
}

/// Calls `$method` on the store that `$handle` refers to.
macro_rules! call_store {
    ($context:ident, $handle:ident.$method:ident($($argument:expr),*)) => {{
        let store = match $context.get_store($handle.rep()) {
            Ok(store) => store,
            Err(error) => return Ok(Err(error.into())),
        };
        Ok(store.$method($($argument),*).await.map_err(Into::into))
    }};
}

impl wit::HostStore for Context {
    async fn get(&mut self, store: StoreHandle, key: String) -> Reply<Option<Vec<u8>>> {
        call_store!(self, store.get(&key))
    }

    async fn set(
        &mut self,
        store: StoreHandle,
        key: String,
        value: Vec<u8>,
        ttl_ms: Option<u64>,
    ) -> Reply<()> {
        call_store!(self, store.set(&key, value, convert_ttl(ttl_ms)))
    }

    async fn delete(&mut self, store: StoreHandle, key: String) -> Reply<bool> {
        call_store!(self, store.delete(&key))
    }

    async fn keys(
        &mut self,
        store: StoreHandle,
        prefix: String,
        after: Option<String>,
    ) -> Reply<Vec<String>> {
        call_store!(self, store.keys(&prefix, after.as_deref()))
    }

    async fn increment(
        &mut self,
        store: StoreHandle,
        key: String,
        by: i64,
        ttl_ms: Option<u64>,
    ) -> Reply<i64> {
        call_store!(self, store.increment(&key, by, convert_ttl(ttl_ms)))
    }

    async fn compare_and_swap(
        &mut self,
        store: StoreHandle,
        key: String,
        expected: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
        ttl_ms: Option<u64>,
    ) -> Reply<bool> {
        call_store!(
            self,
            store.compare_and_swap(&key, expected, value, convert_ttl(ttl_ms))
        )
    }

    async fn expire(
        &mut self,
        store: StoreHandle,
        key: String,
        ttl_ms: Option<u64>,
    ) -> Reply<bool> {
        call_store!(self, store.expire(&key, convert_ttl(ttl_ms)))
    }

    fn drop(&mut self, _: StoreHandle) -> Result<()> {
        self.store_handle_count -= 1;
        Ok(())
    }
}

impl From<Error> for wit::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Full { quota } => Self::Full(quota as u64),
            Error::MemoryLimit(_) => Self::Busy,
            Error::NotACounter => Self::NotACounter,
            Error::Unavailable { .. } => Self::Unavailable(error.to_string()),
            Error::KeyTooLong
            | Error::ValueTooLarge { .. }
            | Error::Closed { .. }
            | Error::UnsupportedFormat { .. }
            | Error::RequestEnded => Self::Other(error.to_string()),
        }
    }
}

fn convert_ttl(millis: Option<u64>) -> Option<Duration> {
    millis.map(Duration::from_millis)
}
