//! The errors of bucket operations.

use std::fmt;

use super::{host, operation::Caller};
use crate::Error;

/// The source of an [`Error`] from a bucket operation. Get it with [`Error::downcast_ref`], or
/// handle it with [`App::on_error`](crate::App::on_error).
#[derive(Debug)]
pub struct BucketError {
    kind: ErrorKind,
    message: String,
}

/// The category of a [`BucketError`], which is the same for a directory and for S3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operator has not granted a bucket of this name: a 500.
    NotGranted,
    /// No object has the key: a 404.
    NotFound,
    /// The key is invalid: a 400.
    InvalidKey,
    /// A content type, entity tag, file name, range, page size or lifetime is invalid: a 400.
    InvalidArgument,
    /// The condition of `if_absent` or `if_match` does not hold: a 412.
    PreconditionFailed,
    /// The range starts at or after the end of the object: a 416.
    RangeNotSatisfiable,
    /// The bucket's quota or its disk is full: a 507.
    Full,
    /// No memory, descriptor or lock was available: a 503.
    Busy,
    /// The storage is unreachable or has timed out: a 503. A write may or may not have happened.
    Unavailable,
    /// The body that was to be stored failed. The status is the body's, such as 400 or 413.
    BodyFailed,
    /// Any other failure, such as credentials that the server rejects: a 500.
    Other,
}

impl BucketError {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Wraps the host's `error` in an [`Error`]. A 500 logs `caller`.
pub(super) fn convert_error(error: host::Error, caller: Caller) -> Error {
    let kind = match error.kind {
        host::ErrorKind::NotGranted => ErrorKind::NotGranted,
        host::ErrorKind::NotFound => ErrorKind::NotFound,
        host::ErrorKind::InvalidKey => ErrorKind::InvalidKey,
        host::ErrorKind::InvalidArgument => ErrorKind::InvalidArgument,
        host::ErrorKind::PreconditionFailed => ErrorKind::PreconditionFailed,
        host::ErrorKind::RangeNotSatisfiable => ErrorKind::RangeNotSatisfiable,
        host::ErrorKind::Full => ErrorKind::Full,
        host::ErrorKind::Busy => ErrorKind::Busy,
        host::ErrorKind::Unavailable => ErrorKind::Unavailable,
        host::ErrorKind::BodyFailed => ErrorKind::BodyFailed,
        host::ErrorKind::Other => ErrorKind::Other,
    };
    let message = error.message;
    let (mut wire, _) = match error.status {
        500 => Error::from_status(500),
        503 => Error::busy(&message),
        status => Error::new(status, &message),
    }
    .into_parts();
    if wire.detail.is_none() {
        wire.message = Some(format!("{message} (at {caller})"));
    }
    Error::from_parts(wire, Some(Box::new(BucketError { kind, message })))
}

impl Error {
    /// Returns the [`ErrorKind`], if the source of this error is a [`BucketError`].
    pub fn bucket_kind(&self) -> Option<ErrorKind> {
        self.downcast_ref().map(BucketError::kind)
    }
}

impl fmt::Display for BucketError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for BucketError {}
