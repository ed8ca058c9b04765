//! The error that a guest receives. It never contains the server's address or text.

use std::{fmt::Display, time::Duration};

use crate::telemetry::trace::ErrorType;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Mirrors the WIT's `error-kind`. The variant names also appear in spans, as `error.type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    NotGranted,
    Invalid,
    Refused,
    Deferred,
    RateLimited,
    Unavailable,
    Unconfirmed,
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub reply_code: Option<u16>,
    /// The address that the server refused.
    pub recipient: Option<String>,
    pub retry_after: Option<Duration>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            reply_code: None,
            recipient: None,
            retry_after: None,
        }
    }

    pub(super) fn invalid(cause: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, format_args!("invalid mail: {cause}"))
    }
}

impl ErrorType for Error {
    fn get_error_type(&self) -> String {
        format!("{:?}", self.kind)
    }
}
