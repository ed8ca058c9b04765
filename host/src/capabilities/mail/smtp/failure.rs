//! Classifies the failures of SMTP sessions, and separates the guest's part from the operator's.

use std::{error::Error as _, fmt::Display, io};

use lettre::transport::smtp::Error as SmtpError;

use crate::capabilities::mail::{Error, ErrorKind};

/// The server is closing the connection.
const CLOSING_CODE: u16 = 421;
/// The server requires authentication or TLS, which says nothing about the message.
const AUTHENTICATION_REQUIRED_CODE: u16 = 530;

pub(super) struct Failure {
    pub error: Box<Error>,
    /// The cause for the log, which may name the operator's hosts or account.
    pub cause: String,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Display, cause: impl Display) -> Self {
        Self {
            error: Box::new(Error::new(kind, message)),
            cause: cause.to_string(),
        }
    }

    pub fn unavailable(message: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message, cause)
    }

    pub fn from_connect_error(error: io::Error) -> Self {
        let message = format_args!("cannot connect to the mail server: {}", error.kind());
        Self::unavailable(message, &error)
    }

    /// Converts the error of a command. `subject` names what a negative reply refuses.
    pub fn from_smtp_error(error: &SmtpError, subject: &str) -> Self {
        let Some(code) = error.status().map(u16::from) else {
            return Self::unavailable("the connection to the mail server failed", error);
        };
        let (kind, verb) = match code {
            CLOSING_CODE | AUTHENTICATION_REQUIRED_CODE => (ErrorKind::Unavailable, "refused"),
            ..500 => (ErrorKind::Deferred, "deferred"),
            _ => (ErrorKind::Refused, "refused"),
        };
        let text = error.source().map(ToString::to_string).unwrap_or_default();
        let enhanced_code = find_enhanced_code(&text).map(|code| format!(" {code}"));
        let enhanced_code = enhanced_code.unwrap_or_default();
        let message = format_args!("the mail server {verb} {subject} ({code}{enhanced_code})");
        let mut failure = Self::new(kind, message, format_args!("{code} {text}"));
        failure.error.reply_code = Some(code);
        failure
    }

    /// Converts an error of the greeting, STARTTLS or authentication. Even a 5xx reply is worth a
    /// retry, since it refuses the operator's settings and not the message.
    pub fn from_setup_error(error: &SmtpError, subject: &str) -> Self {
        let mut failure = Self::from_smtp_error(error, subject);
        failure.error.kind = ErrorKind::Unavailable;
        failure
    }
}

/// Returns the RFC 3463 status code at the start of `text`, such as `5.1.1`.
fn find_enhanced_code(text: &str) -> Option<&str> {
    let word = text.split_whitespace().next()?;
    let is_number = |part: &str| part.len() <= 3 && part.parse::<u16>().is_ok();
    (word.split('.').count() == 3 && word.split('.').all(is_number)).then_some(word)
}
