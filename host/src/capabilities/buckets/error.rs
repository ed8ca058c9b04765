//! The errors of bucket operations, and the HTTP status of each kind.

use std::{fmt::Display, io};

use http::StatusCode;

use crate::{
    http::{BodyError, Problem},
    quota::QuotaExceeded,
    telemetry::{
        log::{Level, LogOrigin, Logger, truncate_text},
        trace::ErrorType,
    },
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    NotGranted,
    NotFound,
    InvalidKey,
    InvalidArgument,
    PreconditionFailed,
    RangeNotSatisfiable,
    Full,
    Busy,
    Unavailable,
    /// The body of a write failed with this status.
    BodyFailed(StatusCode),
    Other,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// This text reaches the guest and its clients, so it names no path, server or credential.
    pub message: String,
    cause: Option<Cause>,
}

/// What the log says about an error.
#[derive(Debug)]
enum Cause {
    Storage(String),
    Quota(QuotaExceeded),
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            cause: None,
        }
    }

    /// Adds the text that only the operator's log may show.
    pub(super) fn with_cause(mut self, cause: impl Display) -> Self {
        self.cause = Some(Cause::Storage(truncate_text(cause.to_string())));
        self
    }

    /// Adds `directory` to the logged cause, if there is one.
    pub(super) fn with_directory(mut self, directory: &std::path::Path) -> Self {
        if let Some(Cause::Storage(cause)) = &mut self.cause {
            *cause = format!("{}: {cause}", directory.display());
        }
        self
    }

    pub(super) fn not_found() -> Self {
        Self::new(ErrorKind::NotFound, "no object has this key")
    }

    pub(super) fn precondition_failed() -> Self {
        let message = "the object's current state does not meet the condition of the write";
        Self::new(ErrorKind::PreconditionFailed, message)
    }

    pub(super) fn range_not_satisfiable() -> Self {
        let message = "the range starts at or after the end of the object";
        Self::new(ErrorKind::RangeNotSatisfiable, message)
    }

    pub(super) fn disk_full() -> Self {
        Self::new(ErrorKind::Full, "the bucket's disk is full")
    }

    pub(super) fn directory_unavailable() -> Self {
        let message = "the bucket's directory cannot be read or written";
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn get_status(&self) -> StatusCode {
        match self.kind {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::InvalidKey | ErrorKind::InvalidArgument => StatusCode::BAD_REQUEST,
            ErrorKind::PreconditionFailed => StatusCode::PRECONDITION_FAILED,
            ErrorKind::RangeNotSatisfiable => StatusCode::RANGE_NOT_SATISFIABLE,
            ErrorKind::Full => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Busy | ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::BodyFailed(status) => status,
            ErrorKind::NotGranted | ErrorKind::Other => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// Logs the cause of the error, if it has one.
    pub(crate) fn report(&self, logger: &Logger, bucket_name: &str) {
        match &self.cause {
            Some(Cause::Storage(cause)) => logger.without_buffer().log_rate_limited(
                LogOrigin::Host,
                Level::Error,
                &format_args!("bucket `{bucket_name}`: {self}: {cause}"),
                &[],
            ),
            Some(Cause::Quota(exceeded)) => exceeded.report(logger, "a bucket operation"),
            None => {}
        }
    }
}

impl From<QuotaExceeded> for Error {
    fn from(exceeded: QuotaExceeded) -> Self {
        Self {
            cause: Some(Cause::Quota(exceeded)),
            ..Self::new(ErrorKind::Busy, exceeded.to_string())
        }
    }
}

impl From<BodyError> for Error {
    fn from(error: BodyError) -> Self {
        Self::new(ErrorKind::BodyFailed(error.status), &*error.reason)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::disk_full(),
            _ => Self::directory_unavailable(),
        }
        .with_cause(error)
    }
}

impl From<Error> for Box<Problem> {
    fn from(error: Error) -> Self {
        match error.get_status() {
            StatusCode::SERVICE_UNAVAILABLE => Problem::overloaded(&error.message),
            status => Problem::new(status, error.message),
        }
    }
}

impl ErrorType for Error {
    fn get_error_type(&self) -> String {
        match self.kind {
            ErrorKind::BodyFailed(_) => "BodyFailed".into(),
            kind => format!("{kind:?}"),
        }
    }
}
