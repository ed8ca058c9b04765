//! The storage of durable jobs, in SQLite or PostgreSQL. The module `jobs` runs them.
//!
//! A job is a row of `sillo_jobs`. No operation on a job's path reads more rows than it changes, so
//! a backlog slows none of them. A guest that is granted the queue's database can write its tables,
//! so no stored value is trusted.

mod consumer;
mod enqueue;
mod error;
mod job;
mod management;
mod postgres;
mod query;
mod registry;
mod schema;
mod session;
mod signal;
mod sqlite;
mod step;
mod usage;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::{
    consumer::Consumer,
    error::{Error, ErrorKind, Result},
    job::*,
    registry::{Registry, get_default_queue_path},
    sqlite::LeaseLock,
};
use self::{
    enqueue::PendingEnqueues,
    postgres::PostgresServer,
    session::{Mode, Operation},
    signal::Signal,
    sqlite::SqliteFile,
};
use super::{CapabilityContext, sql};
use crate::quota::Budget;

#[derive(Clone, PartialEq)]
pub struct Grants {
    /// `None` selects the namespace's own SQLite file in `data_dir`.
    pub location: Option<Box<Location>>,
    pub limits: Limits,
}

#[derive(Clone, PartialEq)]
pub enum Location {
    Url(sql::Location),
    /// The name of a database that the app is granted.
    Database(String),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    /// The maximum number of a namespace's jobs that have not succeeded.
    pub max_jobs: usize,
    /// The maximum total size of those jobs and of the retained keys.
    pub max_bytes: usize,
    pub lease_duration: Duration,
}

impl Grants {
    pub fn list_secrets(&self) -> Vec<String> {
        match self.location.as_deref() {
            Some(Location::Url(sql::Location::Postgres(url))) => Vec::from_iter(url.get_password()),
            _ => Vec::new(),
        }
    }

    /// Returns the queue's database, or `None` for the default file. It fails if `location` names a
    /// database that is not among `databases`.
    pub fn resolve_location<'a>(
        &'a self,
        databases: &'a sql::Grants,
    ) -> Result<Option<&'a sql::Location>, String> {
        match self.location.as_deref() {
            None => Ok(None),
            Some(Location::Url(location)) => Ok(Some(location)),
            Some(Location::Database(name)) => {
                databases.locations.get(name).map(Some).ok_or_else(|| {
                    format!(
                        "the job queue's database `{name}` is not granted to the app; grant it with \
                         `--database {name}=URL` or under `databases`, or give the queue's URL"
                    )
                })
            }
        }
    }
}

/// The jobs of one namespace, as one version of an app sees them.
pub struct Queue {
    namespace: Arc<str>,
    backend: Backend,
    limits: Limits,
    /// The names under which the app is granted the queue's database.
    database_names: Box<[String]>,
    context: CapabilityContext,
    /// Set when a commit may have given the namespace's consumers work.
    signal: Arc<Signal>,
    pending: Mutex<PendingEnqueues>,
    last_recount: Mutex<Option<Instant>>,
}

enum Backend {
    Sqlite {
        file: Arc<SqliteFile>,
        registry: Arc<Registry>,
        /// The worker is created at first use, so a tenant without jobs does not hold its memory.
        writer: OnceLock<Box<sql::worker::SqliteWorker>>,
    },
    Postgres(Arc<PostgresServer>),
}

impl Queue {
    /// Creates a queue without any I/O. The config's reader has checked `resolve_location`.
    pub fn new(
        registry: &Arc<Registry>,
        grants: &super::Grants,
        context: &CapabilityContext,
    ) -> Arc<Self> {
        let namespace = grants.stores.namespace.as_ref().unwrap_or(&context.app);
        let databases = &grants.databases;
        let location = grants.queue.resolve_location(databases).unwrap_or_default();
        let database_names = Box::<[_]>::from_iter(
            (databases.locations.iter())
                .filter(|(_, granted)| Some(*granted) == location)
                .map(|(name, _)| name.clone()),
        );
        let open_file = |file: SqliteFile| {
            let signal = registry.watcher.get_signal(&file.notification_path);
            let backend = Backend::Sqlite {
                file: Arc::new(file),
                registry: Arc::clone(registry),
                writer: OnceLock::new(),
            };
            (backend, signal)
        };
        let (backend, signal) = match location {
            None => open_file(SqliteFile::new_default(
                &registry.get_default_path(namespace),
                namespace,
            )),
            Some(sql::Location::Sqlite(path)) => {
                let limits = (!database_names.is_empty()).then_some(databases.limits);
                open_file(SqliteFile::new(path, namespace, limits))
            }
            Some(location @ sql::Location::Postgres(_)) => {
                let server = registry.get_server(location, context);
                let signal = server.get_signal(namespace);
                (Backend::Postgres(server), signal)
            }
        };
        Arc::new(Self {
            namespace: namespace.as_str().into(),
            backend,
            limits: grants.queue.limits,
            database_names,
            context: context.clone(),
            signal,
            pending: Mutex::default(),
            last_recount: Mutex::default(),
        })
    }

    /// Returns how long a lease lasts, measured from before the step that took or renewed it.
    pub fn lease_duration(&self) -> Duration {
        self.limits.lease_duration
    }

    /// Keeps every lease that has not yet expired valid until the lock is dropped. Only a SQLite file
    /// that an app or another program may write has such a lock.
    pub fn lock_leases(&self) -> Option<LeaseLock> {
        let descriptors = Budget::for_account(&self.context.accounts.descriptors);
        (self.get_sqlite_file()?).lock_leases(&self.namespace, &descriptors)
    }

    fn get_sqlite_file(&self) -> Option<&Arc<SqliteFile>> {
        match &self.backend {
            Backend::Sqlite { file, .. } => Some(file),
            Backend::Postgres(_) => None,
        }
    }

    /// Returns the value of a span's `db.system.name`.
    pub fn system_name(&self) -> &'static str {
        match self.backend {
            Backend::Sqlite { .. } => "sqlite",
            Backend::Postgres(_) => "postgresql",
        }
    }

    /// Fails if the queue has a fault that no retry would resolve. An outage is not such a fault.
    pub async fn check_usable(&self) -> Result<()> {
        match self.execute(Mode::Step, |_| async { Ok(()) }.boxed()).await {
            Err(error) if error::is_permanent(&error) => Err(self.report_error(error)),
            _ => Ok(()),
        }
    }

    pub async fn close(&self) {
        match &self.backend {
            Backend::Sqlite { file, writer, .. } => {
                file.send_pending_notification();
                if let Some(writer) = writer.get() {
                    writer.close().await;
                }
            }
            Backend::Postgres(server) => server.send_notifications().await,
        }
    }

    /// Runs `operation`. Unless `mode` is `Enqueue`, a missing SQLite file gives `T::default()`.
    async fn execute<T: Default + Send + 'static>(
        &self,
        mode: Mode,
        operation: impl Operation<T>,
    ) -> sql::Result<T> {
        let namespace = &self.namespace;
        match &self.backend {
            Backend::Sqlite { file, .. } if mode != Mode::Enqueue && !file.exists() => {
                Ok(T::default())
            }
            // A scan has its own connection, so that it delays no job.
            Backend::Sqlite { file, .. } if mode == Mode::Scan => {
                let reader = file.create_worker(&self.context);
                file.execute(&reader, namespace, mode, operation).await
            }
            Backend::Sqlite { file, writer, .. } => {
                let writer = writer.get_or_init(|| file.create_worker(&self.context).into());
                file.execute(writer, namespace, mode, operation).await
            }
            Backend::Postgres(server) => Box::pin(server.execute(namespace, mode, operation)).await,
        }
    }

    /// Wakes the namespace's consumers in this process and in others, after a commit.
    fn wake_consumers(&self) {
        self.signal.set();
        match &self.backend {
            Backend::Sqlite { file, .. } => file.schedule_notification(),
            Backend::Postgres(server) => server.notify_replicas(&self.namespace),
        }
    }
}
