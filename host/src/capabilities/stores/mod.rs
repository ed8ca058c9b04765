//! Named stores, which outlive the process, and the state that an app's replicas share.

mod any;
mod named;
mod redis;
mod replicas;
mod sqlite;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use self::{
    any::AnyStore,
    redis::{Listener, RedisUnavailable, RedisUrl, RedisUrlError},
    replicas::{
        CLAIM_RETENTION, Claim, ClaimFailed, Inbox, Lease, Replicas, ScheduleCoordinator,
        ScheduleDatabase, TokenBucket,
    },
};
use self::{
    named::NamedStore, redis::RedisStore, replicas::build_pool_grants, sqlite::SqliteStore,
};
use super::{CapabilityContext, sql::worker, state};

/// The version of the stored layouts. Any change that an older host would misread increments it.
const FORMAT: i64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    #[error("a store's URL must be `sqlite:PATH`, `redis://HOST` or `rediss://HOST`")]
    UnsupportedScheme,
    #[error(transparent)]
    Sqlite(#[from] worker::SqlitePathError),
    #[error(transparent)]
    Redis(#[from] RedisUrlError),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the store `{store}` was not granted; add `--store {store}=URL`, or `stores.{store} = \"URL\"` \
     under `[apps.{app}]`, where URL is `sqlite:PATH` or `redis://HOST`"
)]
pub struct StoreNotGranted {
    /// The name that the guest requested, truncated to 100 characters.
    store: String,
    app: String,
}

#[derive(Clone, PartialEq)]
pub enum Location {
    Sqlite(PathBuf),
    Redis(RedisUrl),
}

#[derive(Clone, PartialEq)]
pub struct Grants {
    pub stores: BTreeMap<String, Location>,
    /// Separates the app's data from other data in the same file or server. `None` means the app's
    /// name.
    pub namespace: Option<String>,
    /// The quota of each store, in bytes.
    pub quota: usize,
    pub replicas: Option<RedisUrl>,
    /// The PostgreSQL database that coordinates schedules instead of `replicas`.
    pub schedule_database: Option<ScheduleDatabase>,
}

impl Grants {
    pub fn list_secrets(&self) -> Vec<String> {
        let servers = self.stores.values().filter_map(Location::as_redis);
        let servers = servers.chain(&self.replicas);
        let databases = self.schedule_database.iter();
        let passwords =
            databases.flat_map(|database| build_pool_grants(&database.location).list_secrets());
        servers
            .flat_map(RedisUrl::list_secrets)
            .chain(passwords)
            .collect()
    }
}

impl Location {
    /// Parses `url`, whose paths are relative to `directory`. No error quotes the URL, which may
    /// contain a password.
    pub fn parse(url: &str, directory: &Path) -> Result<Self, LocationError> {
        match url.trim().split_once(':') {
            Some(("sqlite", path)) => worker::parse_path(path, directory)
                .map(Self::Sqlite)
                .map_err(LocationError::from),
            Some(("redis" | "rediss" | "valkey" | "valkeys", _)) => Ok(Self::Redis(url.parse()?)),
            _ => Err(LocationError::UnsupportedScheme),
        }
    }

    pub fn as_redis(&self) -> Option<&RedisUrl> {
        match self {
            Self::Sqlite(_) => None,
            Self::Redis(url) => Some(url),
        }
    }
}

/// The named stores and replica connections of one running version of an app.
pub struct Stores {
    named: Vec<NamedStore>,
    replicas: Option<Arc<Replicas>>,
    schedule_coordinator: Option<ScheduleCoordinator>,
    app: String,
}

impl Stores {
    pub fn new(grants: &Grants, context: &CapabilityContext) -> Self {
        let namespace = grants.namespace.as_ref().unwrap_or(&context.app);
        let named = grants.stores.iter().map(|(name, location)| {
            let config = StoreConfig {
                namespace: namespace.clone(),
                name: name.clone(),
                quota: grants.quota,
                context: context.clone(),
            };
            match location {
                Location::Sqlite(path) => NamedStore::new(SqliteStore::new(path, &config), config),
                Location::Redis(url) => NamedStore::new(RedisStore::new(url, &config), config),
            }
        });
        let replicas =
            (grants.replicas.as_ref()).map(|url| Arc::new(Replicas::new(url, namespace, context)));
        let schedule_coordinator = (grants.schedule_database.as_ref())
            .map(|database| ScheduleCoordinator::from_postgres(database, namespace, context))
            .or_else(|| replicas.as_ref().map(ScheduleCoordinator::from_redis));
        Self {
            named: named.collect(),
            replicas,
            schedule_coordinator,
            app: context.app.clone(),
        }
    }

    /// Returns the index of the store named `name`.
    pub fn find_index(&self, name: &str) -> Result<usize, StoreNotGranted> {
        let index = self.named.iter().position(|store| store.name() == name);
        index.ok_or_else(|| StoreNotGranted {
            store: format!("{name:.100}"),
            app: self.app.clone(),
        })
    }

    pub fn get(&self, index: usize) -> Option<AnyStore<'_>> {
        self.named.get(index).map(AnyStore::Named)
    }

    /// Returns `None` if the app has no Redis server for its replicas.
    pub fn replicas(&self) -> Option<&Arc<Replicas>> {
        self.replicas.as_ref()
    }

    /// Returns `None` if schedules are per host.
    pub fn schedule_coordinator(&self) -> Option<&ScheduleCoordinator> {
        self.schedule_coordinator.as_ref()
    }

    pub async fn close(&self) {
        if let Some(coordinator) = &self.schedule_coordinator {
            coordinator.close().await;
        }
        if let Some(replicas) = &self.replicas {
            replicas.disconnect();
        }
        futures_util::future::join_all(self.named.iter().map(NamedStore::close)).await;
    }
}

/// Identifies the store that a backend serves, with its quota and its app.
#[derive(Clone)]
struct StoreConfig {
    namespace: String,
    name: String,
    quota: usize,
    context: CapabilityContext,
}

impl StoreConfig {
    fn build_unavailable_error(&self) -> state::Error {
        let store = self.name.clone();
        state::Error::Unavailable { store }
    }

    fn build_format_error(&self, found: impl ToString) -> state::Error {
        state::Error::UnsupportedFormat {
            store: self.name.clone(),
            found: found.to_string(),
            supported: FORMAT,
        }
    }
}
