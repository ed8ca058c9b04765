//! One interface for in-memory stores and named stores, which reports their refusals.

use std::time::Duration;

use super::named::{MAX_VALUE_BYTES, NamedStore, build_key_range, convert_ttl};
use crate::{
    capabilities::state::{Error, MAX_KEY_BYTES, Store},
    telemetry::log::Logger,
};

/// A reference to either kind of store. Operations on an in-memory store complete immediately. A
/// key that is too long to write is treated as absent.
#[derive(Clone, Copy)]
pub enum AnyStore<'a> {
    Memory(&'a Store, &'a Logger),
    Named(&'a NamedStore),
}

impl AnyStore<'_> {
    pub async fn get(self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.report_refusal(match self {
            Self::Memory(store, _) => Ok(store.get(key)),
            Self::Named(_) if key.len() > MAX_KEY_BYTES => Ok(None),
            Self::Named(store) => store.backend()?.get(key).await,
        })
    }

    pub async fn set(self, key: &str, value: Vec<u8>, ttl: Option<Duration>) -> Result<(), Error> {
        self.report_refusal(match self {
            Self::Memory(store, _) => store.set(key, value, ttl),
            Self::Named(_) if key.len() > MAX_KEY_BYTES => Err(Error::KeyTooLong),
            Self::Named(store) => {
                let value = self.report_refusal(store.reserve_value(value))?;
                store.backend()?.set(key, value, convert_ttl(ttl)).await
            }
        })
    }

    pub async fn delete(self, key: &str) -> Result<bool, Error> {
        self.report_refusal(match self {
            Self::Memory(store, _) => Ok(store.delete(key)),
            Self::Named(_) if key.len() > MAX_KEY_BYTES => Ok(false),
            Self::Named(store) => store.backend()?.delete(key).await,
        })
    }

    pub async fn keys(self, prefix: &str, after: Option<&str>) -> Result<Vec<String>, Error> {
        self.report_refusal(match self {
            Self::Memory(store, _) => Ok(store.keys(prefix, after)),
            Self::Named(store) => store.backend()?.keys(build_key_range(prefix, after)).await,
        })
    }

    pub async fn increment(
        self,
        key: &str,
        delta: i64,
        ttl: Option<Duration>,
    ) -> Result<i64, Error> {
        self.report_refusal(match self {
            Self::Memory(store, _) => store.increment(key, delta, ttl),
            Self::Named(_) if key.len() > MAX_KEY_BYTES => Err(Error::KeyTooLong),
            Self::Named(store) => {
                store
                    .backend()?
                    .increment(key, delta, convert_ttl(ttl))
                    .await
            }
        })
    }

    pub async fn compare_and_swap(
        self,
        key: &str,
        expected: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
        ttl: Option<Duration>,
    ) -> Result<bool, Error> {
        self.report_refusal(match self {
            Self::Memory(store, _) => store.compare_and_swap(key, expected.as_deref(), value, ttl),
            Self::Named(_)
                if expected
                    .as_ref()
                    .is_some_and(|bytes| bytes.len() > MAX_VALUE_BYTES) =>
            {
                Ok(false)
            }
            Self::Named(_) if key.len() > MAX_KEY_BYTES => match (expected, value) {
                (None, Some(_)) => Err(Error::KeyTooLong),
                (expected, _) => Ok(expected.is_none()),
            },
            Self::Named(store) => {
                let reserve = |bytes: Option<_>| {
                    self.report_refusal(bytes.map(|bytes| store.reserve_value(bytes)).transpose())
                };
                let (backend, ttl) = (store.backend()?, convert_ttl(ttl));
                (backend.compare_and_swap(key, reserve(expected)?, reserve(value)?, ttl)).await
            }
        })
    }

    pub async fn expire(self, key: &str, ttl: Option<Duration>) -> Result<bool, Error> {
        self.report_refusal(match self {
            Self::Memory(store, _) => Ok(store.expire(key, ttl)),
            Self::Named(_) if key.len() > MAX_KEY_BYTES => Ok(false),
            Self::Named(store) => store.backend()?.expire(key, convert_ttl(ttl)).await,
        })
    }

    fn report_refusal<T>(self, result: Result<T, Error>) -> Result<T, Error> {
        result.inspect_err(|error| match self {
            Self::Memory(_, logger) => error.report_refusal(logger),
            Self::Named(store) => error.report_refusal(store.logger()),
        })
    }
}
