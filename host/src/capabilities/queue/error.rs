//! The queue's errors, which keep the operator's hosts, paths and credentials from a guest.

use std::fmt::Display;

use super::{Backend, Queue};
use crate::{
    capabilities::sql,
    quota::QuotaExceeded,
    telemetry::log::{Level, LogOrigin},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(super) const DISK_FULL: &str = "53100";
/// The SQLSTATE that this module gives to tables of an unknown format.
pub(super) const UNKNOWN_FORMAT: &str = "55000";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// No schema on the role's `search_path` is usable.
const INVALID_SCHEMA_NAME: &str = "3F000";
const IN_FAILED_TRANSACTION: &str = "25P02";
/// The class of serialization failures and deadlocks.
const TRANSACTION_ROLLBACK_CLASS: &str = "40";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// Repeating the request cannot succeed.
    Invalid,
    /// A quota or another limit refused the request, which has had no effect.
    Busy,
    /// The database failed. The request may or may not have taken effect.
    Unavailable,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// The text for a guest.
    pub message: String,
    /// The database's own error, which only the operator may see.
    pub cause: Option<String>,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            cause: None,
        }
    }

    /// Converts the error of a statement in a guest's transaction, which `sql` has reported.
    pub(super) fn from_transaction(error: sql::Error) -> Self {
        let kind = match (error.kind, error.sqlstate.as_deref().unwrap_or_default()) {
            (sql::ErrorKind::Closed, _) | (_, IN_FAILED_TRANSACTION) => ErrorKind::Invalid,
            (sql::ErrorKind::Busy, _) => ErrorKind::Busy,
            (_, sqlstate) if sqlstate.starts_with(TRANSACTION_ROLLBACK_CLASS) => ErrorKind::Busy,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, error)
    }
}

pub(super) fn is_permanent(error: &sql::Error) -> bool {
    matches!(
        error.sqlstate.as_deref(),
        Some(UNKNOWN_FORMAT | INSUFFICIENT_PRIVILEGE | INVALID_SCHEMA_NAME)
    )
}

impl Queue {
    /// Logs `error` with its cause, and returns it with a summary as its message.
    pub(super) fn report_error(&self, error: sql::Error) -> Error {
        let (kind, summary) = match (error.kind, error.sqlstate.as_deref()) {
            (_, Some(UNKNOWN_FORMAT)) => (
                ErrorKind::Unavailable,
                "has a format that this host cannot read",
            ),
            (_, Some(DISK_FULL)) => (ErrorKind::Unavailable, "is out of disk space"),
            (_, Some(INSUFFICIENT_PRIVILEGE | INVALID_SCHEMA_NAME)) => (
                ErrorKind::Unavailable,
                "needs a role that may create and write its tables",
            ),
            (sql::ErrorKind::Busy, _) => (ErrorKind::Busy, "is busy"),
            (sql::ErrorKind::TimedOut, _) => (ErrorKind::Unavailable, "timed out"),
            _ => (ErrorKind::Unavailable, "is unavailable"),
        };
        let message = format!("the job queue {summary}");
        let logger = self.context.logger.without_buffer();
        let may_wait_for_app = kind == ErrorKind::Busy && !self.database_names.is_empty();
        let cause = logger.redact(match &self.backend {
            Backend::Sqlite { file, .. } if may_wait_for_app => format!(
                "{}: {error}; an open transaction of the app blocks the queue, so an enqueue \
                 inside one needs `.transaction(...)`",
                file.path.display()
            ),
            Backend::Sqlite { file, .. } => format!("{}: {error}", file.path.display()),
            Backend::Postgres(_) => error.message,
        });
        let log_message = format_args!("{message}: {cause}");
        logger.log_rate_limited(LogOrigin::Host, Level::Error, &log_message, &[]);
        Error {
            kind,
            message,
            cause: Some(cause),
        }
    }

    /// Counts and logs the refusal of a job.
    pub(super) fn report_refusal(&self, exceeded: QuotaExceeded) -> Error {
        exceeded.report(&self.context.logger, "a job");
        Error::new(ErrorKind::Busy, exceeded)
    }
}
