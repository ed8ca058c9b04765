//! A database that is granted to an app, with its connection pools.

use std::sync::Arc;

use super::{
    Error, ErrorKind, Limits, Location, Outcome, Result, Statement,
    connection::{Backend, ConnectionFactory},
    pool::{Pool, PooledConnection},
    postgres::Connector,
    statement::TransactionControl,
};
use crate::capabilities::CapabilityContext;

/// Each running SQLite statement has a thread, so more readers would only compete for cores.
const MAX_SQLITE_READERS: usize = 4;

pub struct Database {
    pub(super) factory: Arc<ConnectionFactory>,
    readers: Arc<Pool>,
    /// SQLite allows one writer at a time, so this pool has one connection: writers queue in order,
    /// and neither poll the file lock nor block readers. For PostgreSQL it is the `readers` pool.
    writers: Arc<Pool>,
}

impl Database {
    pub(in crate::capabilities) fn new(
        name: &str,
        location: &Location,
        limits: Limits,
        context: &CapabilityContext,
    ) -> Self {
        let factory = Arc::new(ConnectionFactory {
            name: name.into(),
            backend: match location {
                Location::Sqlite(path) => Backend::Sqlite(path.clone()),
                Location::Postgres(url) => Backend::Postgres(Connector::new(url, context).into()),
            },
            limits,
            context: context.clone(),
        });
        let new_pool = |size| Pool::new(&factory, size);
        let (readers, writers) = match location {
            Location::Sqlite(_) => (
                new_pool(limits.max_connections.min(MAX_SQLITE_READERS)),
                new_pool(1),
            ),
            Location::Postgres(_) => {
                let shared = new_pool(limits.max_connections);
                (Arc::clone(&shared), shared)
            }
        };
        Self {
            factory,
            readers,
            writers,
        }
    }

    pub fn name(&self) -> &str {
        &self.factory.name
    }

    pub fn dialect(&self) -> &'static str {
        match self.factory.backend {
            Backend::Sqlite(_) => "sqlite",
            Backend::Postgres(_) => "postgres",
        }
    }

    pub async fn open(&self) -> Result<Outcome> {
        self.readers.reopen();
        self.writers.reopen();
        let connection = self.readers.check_out().await;
        connection.map_err(|error| self.factory.report_error(error))?;
        Ok(Outcome::default())
    }

    pub async fn close(&self) {
        // The pools close in sequence, so that SQLite's last connection removes the write-ahead
        // log.
        self.readers.close().await;
        self.writers.close().await;
    }

    /// Checks that the database responds. While this waits for a connection, another statement's
    /// success proves it too, so a busy pool does not fail a readiness check.
    pub async fn ping(&self) -> Result<Outcome> {
        let sql = match self.factory.backend {
            Backend::Sqlite(_) => "select 1 from sqlite_schema limit 1",
            Backend::Postgres(_) => "select 1",
        };
        let report = |error| self.factory.report_error(error);
        let mut connection = tokio::select! {
            biased;
            connection = self.readers.check_out() => connection.map_err(report)?,
            result = self.readers.wait_for_success() => {
                return result.map(|()| Outcome::default()).map_err(report);
            }
        };
        let statement = Statement::query(sql.into(), Vec::new(), Some(0));
        connection.run(statement).await.map_err(report)
    }

    /// Checks a guest's `statement` against the limits, and reserves app memory for it.
    pub fn admit(&self, statement: Statement) -> Result<Statement> {
        (statement.admit(&self.factory)).map_err(|error| self.factory.report_error(error))
    }

    /// Runs `statement` outside a transaction. It is never retried once it may have taken effect,
    /// so no write is applied twice.
    pub async fn run(&self, statement: Statement) -> Result<Outcome> {
        let is_shared = Arc::ptr_eq(&self.readers, &self.writers);
        let pool = match is_shared || statement.is_likely_read_only() {
            true => &self.readers,
            false => &self.writers,
        };
        let report = |error| self.factory.report_error(error);
        let mut connection = pool.check_out().await.map_err(report)?;
        let outcome = connection.run(statement).await.map_err(report)?;
        if connection.is_in_transaction() {
            return Err(Error::new(
                ErrorKind::Rejected,
                "the SQL left a transaction open, so it was rolled back; call `begin` for one \
                 that spans several calls",
            ));
        }
        Ok(outcome)
    }

    /// Runs one of the host's own statements. An error is not logged, and keeps its cause.
    pub async fn run_unreported(&self, statement: Statement) -> Result<Outcome> {
        self.writers.check_out().await?.run(statement).await
    }

    /// Returns a connection for the host's own statements. An error is not logged.
    pub(in crate::capabilities) async fn check_out(&self) -> Result<PooledConnection> {
        self.writers.check_out().await
    }

    pub(super) async fn begin(&self) -> Result<PooledConnection> {
        let sql = match self.factory.backend {
            // A deferred transaction locks at its first write, which can fail without waiting.
            Backend::Sqlite(_) => "begin immediate",
            Backend::Postgres(_) => "begin",
        };
        let mut connection = self.writers.check_out().await?;
        let statement = Statement::control_transaction(TransactionControl::Begin, sql);
        connection.run(statement).await?;
        Ok(connection)
    }
}
