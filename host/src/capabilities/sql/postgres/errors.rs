//! Converts PostgreSQL's errors to the error type that both backends share.

use std::io;

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorFields;

use crate::capabilities::sql::{Error, ErrorKind};

pub(super) const FEATURE_NOT_SUPPORTED: &str = "0A000";
pub(super) const DIVISION_BY_ZERO: &str = "22012";
pub(super) const INVALID_PARAMETER_VALUE: &str = "22023";
pub(super) const INVALID_TEXT_REPRESENTATION: &str = "22P02";
pub(super) const READ_ONLY_SQL_TRANSACTION: &str = "25006";
pub(super) const NO_ACTIVE_SQL_TRANSACTION: &str = "25P01";
pub(super) const SERIALIZATION_FAILURE: &str = "40001";
pub(super) const INSUFFICIENT_PRIVILEGE: &str = "42501";

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Error::new(ErrorKind::Unavailable, error)
    }
}

impl Error {
    pub(super) fn has_sqlstate(&self, sqlstate: &str) -> bool {
        self.sqlstate.as_deref() == Some(sqlstate)
    }
}

/// The fields of an ErrorResponse or NoticeResponse, except the detail, which quotes row values.
#[derive(Default)]
struct ServerMessage {
    severity: String,
    sqlstate: String,
    message: String,
}

impl ServerMessage {
    fn parse(mut fields: ErrorFields<'_>) -> Self {
        let mut parsed = Self::default();
        while let Ok(Some(field)) = fields.next() {
            let target = match field.type_() {
                // Unlike `S`, `V` is never localized. PgBouncer's own errors, all fatal, omit it.
                b'V' => &mut parsed.severity,
                b'C' => &mut parsed.sqlstate,
                b'M' => &mut parsed.message,
                _ => continue,
            };
            *target = String::from_utf8_lossy(field.value_bytes()).into_owned();
        }
        parsed
    }
}

/// Converts an ErrorResponse. The result has a SQLSTATE only if the session remains usable.
pub(super) fn from_error_response(fields: ErrorFields<'_>) -> Error {
    let parsed = ServerMessage::parse(fields);
    match parsed.severity == "ERROR" {
        true => rejection_error(&parsed.sqlstate, parsed.message),
        false => Error::new(ErrorKind::Unavailable, parsed.message),
    }
}

/// Returns the message of a notice whose severity is WARNING.
pub(super) fn get_warning(fields: ErrorFields<'_>) -> Option<String> {
    let parsed = ServerMessage::parse(fields);
    (parsed.severity == "WARNING").then_some(parsed.message)
}

/// Returns a `Rejected` error, after which the connection can be drained and reused.
pub(super) fn rejection_error(sqlstate: &str, message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Rejected, message).with_sqlstate(sqlstate)
}

pub(super) fn copy_unsupported_error() -> Error {
    Error::new(
        ErrorKind::Rejected,
        "`copy` is not supported; use `insert` or `select`",
    )
}

pub(super) fn protocol_error() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "the server sent a malformed or unexpected message",
    )
}

pub(super) fn format_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}
