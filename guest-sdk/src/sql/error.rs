//! SQL errors, and the HTTP status that each kind maps to.

use std::{fmt, panic::Location};

use crate::{Error, runtime::host::sql as host};

pub(super) type Caller = &'static Location<'static>;

/// The source of an [`Error`] from a database operation. Get it with [`Error::downcast_ref`], or
/// handle it with [`App::on_error`](crate::App::on_error).
///
/// ```
/// # use sillo_guest::{prelude::*, sql::ErrorKind};
/// fn map_duplicate(error: Error) -> Error {
///     match error.sql_kind() {
///         Some(ErrorKind::UniqueViolation) => Error::new(409, "the name is already in use"),
///         _ => error,
///     }
/// }
/// ```
#[derive(Debug)]
pub struct SqlError {
    kind: ErrorKind,
    sqlstate: Option<String>,
    message: String,
}

/// The category of a [`SqlError`], which is the same on SQLite and PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operator has not granted a database of this name.
    NotGranted,
    /// The pool was closed, or the transaction has ended.
    Closed,
    /// The database cannot be reached: a 503. A write may or may not have happened.
    Unavailable,
    /// No connection, lock or memory was available: a 503.
    Busy,
    /// The statement was cancelled at its timeout: a 504.
    TimedOut,
    /// The statement, a value, the result or the database file exceeds its size limit.
    TooLarge,
    /// A unique index or primary key already has the value.
    UniqueViolation,
    /// A foreign key would reference a row that does not exist.
    ForeignKeyViolation,
    /// A `not null` column would be null.
    NotNullViolation,
    /// A `check` constraint does not hold.
    CheckViolation,
    /// A deadlock or serialization failure occurred. The entire transaction can be retried.
    Conflict,
    /// The database rejected the statement for another reason, such as invalid SQL.
    Rejected,
    /// `fetch_one` found no row.
    NoRows,
    /// A row cannot be deserialized as the requested type, or a parameter cannot be encoded.
    Conversion,
}

impl SqlError {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the SQLSTATE code, such as `23505`. SQLite has one only for constraint violations.
    pub fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }

    pub(super) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            sqlstate: None,
            message: message.to_string(),
        }
    }

    pub(super) fn from_host(error: host::Error) -> Self {
        let kind = match (error.kind, error.sqlstate.as_deref()) {
            (host::ErrorKind::NotGranted, _) => ErrorKind::NotGranted,
            (host::ErrorKind::Closed, _) => ErrorKind::Closed,
            (host::ErrorKind::Unavailable, _) => ErrorKind::Unavailable,
            (host::ErrorKind::Busy, _) => ErrorKind::Busy,
            (host::ErrorKind::TimedOut, _) => ErrorKind::TimedOut,
            (host::ErrorKind::TooLarge, _) => ErrorKind::TooLarge,
            (_, Some("23505")) => ErrorKind::UniqueViolation,
            (_, Some("23503")) => ErrorKind::ForeignKeyViolation,
            (_, Some("23502")) => ErrorKind::NotNullViolation,
            (_, Some("23514")) => ErrorKind::CheckViolation,
            (_, Some("40001" | "40P01")) => ErrorKind::Conflict,
            (host::ErrorKind::Rejected, _) => ErrorKind::Rejected,
        };
        Self {
            kind,
            sqlstate: error.sqlstate,
            message: error.message,
        }
    }

    /// Wraps the error in an [`Error`]. A 500 logs `caller`; the host has logged a 503's or 504's cause.
    pub(super) fn into_error(self, caller: Caller) -> Error {
        let (mut wire, _) = match self.kind {
            ErrorKind::Unavailable | ErrorKind::Busy => {
                Error::new(503, &self.message).header("retry-after", 1)
            }
            ErrorKind::TimedOut => Error::new(504, &self.message),
            _ => Error::from_status(500),
        }
        .into_parts();
        if wire.detail.is_none() {
            wire.message = Some(format!("{self} (at {caller})"));
        }
        Error::from_parts(wire, Some(Box::new(self)))
    }
}

impl Error {
    /// Returns the [`ErrorKind`], if the source of this error is a [`SqlError`].
    pub fn sql_kind(&self) -> Option<ErrorKind> {
        self.downcast_ref().map(SqlError::kind)
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for SqlError {}
