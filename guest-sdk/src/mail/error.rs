//! Mail errors, and the HTTP status that each kind maps to.

use std::{fmt, panic::Location, time::Duration};

use crate::{Error, runtime::host::mail as host};

/// The source of an [`Error`] from [`Mail::send`](super::Mail::send). Get it with
/// [`Error::downcast_ref`], or handle it with [`App::on_error`](crate::App::on_error).
///
/// ```
/// # use sillo_guest::{mail::MailError, prelude::*};
/// fn map_refused_recipient(error: Error) -> Error {
///     match error.downcast_ref().and_then(MailError::recipient) {
///         Some(address) if error.is_permanent() => Error::new(422, format!("{address} has no mailbox")),
///         _ => error,
///     }
/// }
/// ```
#[derive(Debug)]
pub struct MailError(pub(super) host::Error);

/// The category of a [`MailError`]. After any but `Unconfirmed`, no recipient has the mail.
///
/// `Invalid` and `Refused` are [permanent](Error::is_permanent), so a durable job does not retry them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operator has not granted a server and a sender: a 500.
    NotGranted,
    /// A value is invalid or exceeds a limit, or the sender is not allowed: a 500.
    Invalid,
    /// The server refused the mail or a recipient with a 5xx reply: a 502.
    Refused,
    /// The server refused the mail or a recipient with a 4xx reply: a 503.
    Deferred,
    /// The app has reached `--mail-rate`: a 503.
    RateLimited,
    /// The server is unreachable or refuses the host, or the host is short of a resource: a 503.
    Unavailable,
    /// The server did not reply to the complete mail, and may or may not deliver it: a 504.
    Unconfirmed,
    /// Any other failure: a 500.
    Other,
}

impl MailError {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        match self.0.kind {
            host::ErrorKind::NotGranted => ErrorKind::NotGranted,
            host::ErrorKind::Invalid => ErrorKind::Invalid,
            host::ErrorKind::Refused => ErrorKind::Refused,
            host::ErrorKind::Deferred => ErrorKind::Deferred,
            host::ErrorKind::RateLimited => ErrorKind::RateLimited,
            host::ErrorKind::Unavailable => ErrorKind::Unavailable,
            host::ErrorKind::Unconfirmed => ErrorKind::Unconfirmed,
            host::ErrorKind::Other => ErrorKind::Other,
        }
    }

    /// Returns the server's reply code, such as 550.
    pub fn reply_code(&self) -> Option<u16> {
        self.0.reply_code
    }

    /// Returns the address that the server refused or deferred.
    pub fn recipient(&self) -> Option<&str> {
        self.0.recipient.as_deref()
    }

    /// Returns the time until `--mail-rate` allows this mail, if that is the cause.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after_ms.map(Duration::from_millis)
    }

    /// Wraps the error in an [`Error`]. The detail of a 503 or 504 reaches the client, so it omits
    /// the recipient. Any other error is unhandled, and logs `caller`.
    pub(super) fn into_error(self, caller: &'static Location<'static>) -> Error {
        let kind = self.kind();
        let retry_seconds = self.0.retry_after_ms.map_or(1, |ms| ms.div_ceil(1000));
        let (mut wire, _) = match kind {
            ErrorKind::Deferred | ErrorKind::RateLimited | ErrorKind::Unavailable => {
                Error::new(503, &self.0.message).header("retry-after", retry_seconds)
            }
            ErrorKind::Unconfirmed => Error::new(504, &self.0.message),
            ErrorKind::Refused => Error::from_status(502),
            _ => Error::from_status(500),
        }
        .into_parts();
        if wire.detail.is_none() {
            wire.message = Some(format!("{self} (at {caller})"));
        }
        let error = Error::from_parts(wire, Some(Box::new(self)));
        match kind {
            ErrorKind::Invalid | ErrorKind::Refused => error.permanent(),
            _ => error,
        }
    }
}

impl Error {
    /// Returns the [`ErrorKind`], if the source of this error is a [`MailError`].
    pub fn mail_kind(&self) -> Option<ErrorKind> {
        self.downcast_ref().map(MailError::kind)
    }
}

impl fmt::Display for MailError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        match self.recipient() {
            Some(address) => write!(f, ": {address}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for MailError {}
