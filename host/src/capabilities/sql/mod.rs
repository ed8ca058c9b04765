//! SQL databases: pools of SQLite and PostgreSQL connections, which one version of an app owns.

mod batch;
mod connection;
mod database;
mod error;
pub mod migrations;
mod pool;
mod postgres;
mod row_reader;
mod row_writer;
mod sqlite;
mod statement;
mod transaction;
mod value;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;

#[cfg(feature = "fuzzing")]
pub use self::postgres::fuzz::check_postgres_array;
pub use self::sqlite::{
    backup::back_up_file,
    worker::{configure_library as configure_sqlite, parse_path as parse_sqlite_path},
};
pub use self::{
    database::Database,
    error::{Error, ErrorKind, Result},
    row_reader::decode_rows,
    statement::{Outcome, Statement},
    transaction::Transaction,
    value::Value,
};
pub(super) use self::{
    pool::PooledConnection,
    sqlite::{enforce_wal_limit, get_wal_limit, to_value_ref, worker},
};
use super::CapabilityContext;

#[derive(Clone, PartialEq)]
pub struct Grants {
    pub locations: BTreeMap<String, Location>,
    pub limits: Limits,
}

/// Limits that apply separately to each database of an app.
#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    pub max_connections: usize,
    pub statement_timeout: Duration,
    /// Maximum size in bytes of one result, and of one statement's parameters.
    pub max_result_size: usize,
    /// Maximum size in bytes of a SQLite database file.
    pub max_file_size: usize,
}

#[derive(Clone, PartialEq)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Arc<postgres::PostgresUrl>),
}

/// A database URL is invalid. No message quotes the URL, which could contain a password.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error(
        "unsupported URL scheme; expected `sqlite:PATH` or `postgres://USER:PASSWORD@HOST/DATABASE`"
    )]
    UnsupportedScheme,
    #[error(transparent)]
    Sqlite(#[from] worker::SqlitePathError),
    #[error(transparent)]
    Postgres(#[from] postgres::PostgresUrlError),
}

impl Location {
    /// Parses a database URL, and resolves the paths in it relative to `directory`.
    pub fn parse(url: &str, directory: &Path) -> Result<Self, UrlError> {
        let url = url.trim();
        match url.split_once(':') {
            Some(("sqlite", path)) => Ok(Self::Sqlite(worker::parse_path(path, directory)?)),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(
                postgres::PostgresUrl::parse(url, directory)?.into(),
            )),
            _ => Err(UrlError::UnsupportedScheme),
        }
    }
}

impl Grants {
    pub fn list_secrets(&self) -> Vec<String> {
        let passwords = self.locations.values().map(|location| match location {
            Location::Sqlite(_) => None,
            Location::Postgres(url) => url.get_password(),
        });
        passwords.flatten().collect()
    }
}

pub struct Databases(BTreeMap<String, Arc<Database>>);

impl Databases {
    pub fn new(grants: &Grants, context: &CapabilityContext) -> Self {
        let databases = grants.locations.iter().map(|(name, location)| {
            let database = Database::new(name, location, grants.limits, context);
            (name.clone(), Arc::new(database))
        });
        Self(databases.collect())
    }

    pub fn get(&self, name: &str) -> Result<Arc<Database>> {
        self.0.get(name).cloned().ok_or_else(|| {
            Error::new(
                ErrorKind::NotGranted,
                format_args!(
                    "database `{name:.100}` was not granted to this app; grant it with \
                 `--database {name:.100}=URL`, or under `databases` in the config file"
                ),
            )
        })
    }

    pub async fn close(&self) {
        join_all(self.0.values().map(|database| database.close())).await;
    }
}
