//! A connection to SQLite or PostgreSQL, and the factory that opens it.

use std::{path::PathBuf, sync::Arc};

use tokio::time::timeout;

use super::{Error, ErrorKind, Limits, Outcome, Result, Statement, postgres, sqlite};
use crate::{
    capabilities::CapabilityContext,
    telemetry::log::{Level, LogOrigin},
};

/// Opens connections to one database, and holds the settings that they share.
pub(super) struct ConnectionFactory {
    pub name: String,
    pub backend: Backend,
    pub limits: Limits,
    pub context: CapabilityContext,
}

pub(super) enum Backend {
    Sqlite(PathBuf),
    Postgres(Arc<postgres::Connector>),
}

pub(super) enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(Box<postgres::Connection>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConnectionState {
    Idle,
    InTransaction,
    /// The session may hold a setting, lock or temporary table that its next user must not see.
    Dirty,
    /// A statement was dropped before it completed, so the connection must be closed.
    Abandoned,
}

impl ConnectionFactory {
    pub async fn connect(&self) -> Result<Connection> {
        Ok(match &self.backend {
            Backend::Sqlite(path) => {
                Connection::Sqlite(sqlite::Connection::open(path, self).await?)
            }
            Backend::Postgres(connector) => {
                Connection::Postgres(postgres::Connection::open(connector, self).await?.into())
            }
        })
    }

    /// Reports a refusal by a limit, and logs an `Unavailable`, `Busy` or `TimedOut` error. The
    /// message of those becomes a summary, because the cause can reveal the database's address and
    /// user.
    pub fn report_error(&self, mut error: Error) -> Error {
        let (logger, limit_name) = (&self.context.logger, error.limit_name.take());
        let state = match error.kind {
            ErrorKind::Unavailable => "is unavailable",
            ErrorKind::Busy => "is busy",
            ErrorKind::TimedOut => "timed out",
            _ if limit_name.is_some() => "refused a statement",
            _ => return error,
        };
        let summary = format!("database `{}` {state}", self.name);
        let log_message = format!("{summary}: {}", error.message);
        match limit_name {
            Some(limit_name) => logger.log_refusal(limit_name, log_message),
            None if error.kind == ErrorKind::Unavailable => {
                let logger = logger.without_buffer();
                logger.log_rate_limited(LogOrigin::Host, Level::Warn, &log_message, &[]);
            }
            None => logger.log_rate_limited(LogOrigin::Host, Level::Warn, &log_message, &[]),
        }
        if error.kind != ErrorKind::TooLarge {
            error.message = summary;
        }
        error
    }
}

impl Connection {
    pub async fn run(
        &mut self,
        statement: Statement,
        factory: &ConnectionFactory,
    ) -> Result<Outcome> {
        let run = async {
            match self {
                Self::Sqlite(connection) => connection.run(statement, factory).await,
                Self::Postgres(connection) => connection.run(&statement, factory).await,
            }
        };
        let result = timeout(factory.limits.statement_timeout, run).await;
        result.unwrap_or_else(|_| {
            let blocking_limit = match self {
                Self::Sqlite(connection) => connection.get_blocking_limit(),
                Self::Postgres(_) => None,
            };
            Err(blocking_limit.map_or_else(|| Error::timed_out(&factory.limits), Error::from))
        })
    }

    pub fn state(&self) -> ConnectionState {
        match self {
            Self::Sqlite(connection) => connection.state,
            Self::Postgres(connection) => connection.state(),
        }
    }

    /// Rolls back any transaction and discards session state. After a failure, `state` is not
    /// `Idle`.
    pub async fn reset_session(&mut self, factory: &ConnectionFactory) {
        if self.state() == ConnectionState::InTransaction {
            let _ = self.run(Statement::rollback(), factory).await;
        }
        // A dirty SQLite connection is closed instead, because opening another is cheap.
        if let (ConnectionState::Dirty, Self::Postgres(connection)) = (self.state(), self) {
            let _ = timeout(factory.limits.statement_timeout, connection.reset()).await;
        }
    }

    /// Checks, without blocking, whether an idle connection can be reused.
    pub fn is_healthy(&mut self) -> bool {
        match self {
            Self::Sqlite(_) => true,
            Self::Postgres(connection) => connection.is_healthy(),
        }
    }

    /// Cancels any running statement and closes the connection, which rolls back any transaction.
    pub async fn close(self, factory: &ConnectionFactory) {
        match self {
            Self::Sqlite(connection) => connection.close(factory).await,
            Self::Postgres(connection) => Box::pin(connection.close()).await,
        }
    }
}
