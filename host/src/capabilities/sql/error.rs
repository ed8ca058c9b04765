//! The error type that SQLite and PostgreSQL share.

use std::fmt::Display;

use bytesize::ByteSize;

use super::Limits;
use crate::{quota::QuotaExceeded, telemetry::log::truncate_text};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Mirrors the WIT's `error-kind`. The variant names also appear in spans, as `error.type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    NotGranted,
    Closed,
    Unavailable,
    Busy,
    TimedOut,
    TooLarge,
    Rejected,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub sqlstate: Option<String>,
    pub message: String,
    /// The name of the limit that refused the statement, until the refusal has been reported.
    pub(super) limit_name: Option<&'static str>,
}

/// Converts a refused reservation of memory, a thread or descriptors.
impl From<QuotaExceeded> for Error {
    fn from(exceeded: QuotaExceeded) -> Self {
        Self::new(ErrorKind::Busy, exceeded).with_limit(exceeded.kind.name)
    }
}

impl Error {
    /// Creates an error with no SQLSTATE. A long `message` is truncated.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            sqlstate: None,
            message: truncate_text(message.to_string()),
            limit_name: None,
        }
    }

    pub(super) fn with_limit(mut self, limit_name: &'static str) -> Self {
        self.limit_name = Some(limit_name);
        self
    }

    pub fn with_sqlstate(mut self, sqlstate: &str) -> Self {
        self.sqlstate = Some(sqlstate.into());
        self
    }

    pub(super) fn timed_out(limits: &Limits) -> Self {
        let message = format_args!(
            "a statement timed out after {}; `--statement-timeout` or \
             `database_limits.statement_timeout` sets the limit",
            humantime::format_duration(limits.statement_timeout)
        );
        Self::new(ErrorKind::TimedOut, message)
    }

    /// Returns the error for a `subject` that exceeds the result limit of `limit` bytes.
    pub(super) fn too_large(subject: &str, limit: usize) -> Self {
        let message = format_args!(
            "{subject} exceeds the limit of {}; reduce its size, or raise `--result-limit` or \
             `database_limits.result`",
            ByteSize(limit as u64)
        );
        Self::new(ErrorKind::TooLarge, message).with_limit("result limit")
    }

    pub(super) fn parameter_count_mismatch(expected: usize, actual: usize) -> Self {
        let message =
            format_args!("the statement takes {expected} parameters, but was given {actual}");
        Self::new(ErrorKind::Rejected, message)
    }
}
