//! The error type of an outbound call, and the HTTP status that each kind maps to.

use std::fmt::{self, Display};

use wasip2::http::types::ErrorCode;

use super::url::Url;
use crate::{Error, StatusCode, runtime::host::http};

/// The source of an [`Error`] from an outbound call. Get it with [`Error::downcast_ref`], or handle
/// it for the whole app with `on_error`. Its message includes the origin, but no path or query.
///
/// ```
/// # use sillo_guest::prelude::*;
/// use sillo_guest::client::{Failure, FailureKind};
///
/// fn is_timeout(error: &Error) -> bool {
///     error.downcast_ref().map(Failure::kind) == Some(FailureKind::Timeout)
/// }
/// ```
#[derive(Debug)]
pub struct Failure {
    kind: FailureKind,
    message: String,
}

/// The category of a [`Failure`], which determines the status that the app's client receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The URL, the method or a header is invalid: 500.
    InvalidRequest,
    /// The operator's grants do not allow the call, or it would close a cycle between apps: 502.
    Denied,
    /// No connection could be made, so nothing was sent: 502.
    Connect,
    /// The response was truncated, malformed, too large once decoded, or redirected too often: 502.
    BadResponse,
    /// [`error_for_status`](super::Response::error_for_status) rejected this status: 502.
    Status(StatusCode),
    /// The app has reached its limit of concurrent calls: 503.
    Busy,
    /// A timeout expired: 504.
    Timeout,
}

impl Failure {
    /// Returns the category of the failure.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl FailureKind {
    pub(super) fn into_error(self, message: String) -> Error {
        let wire = http::Error {
            status: match self {
                Self::InvalidRequest => 500,
                Self::Denied | Self::Connect | Self::BadResponse | Self::Status(_) => 502,
                Self::Busy => 503,
                Self::Timeout => 504,
            },
            detail: None,
            extensions: None,
            headers: Vec::new(),
            message: Some(message.clone()),
        };
        let kind = self;
        Error::from_parts(wire, Some(Box::new(Failure { kind, message })))
    }

    /// Returns an error whose message gives the origin of `url` and `reason`.
    pub(super) fn into_call_error(self, url: &Url, reason: impl Display) -> Error {
        self.into_error(format!("the call to {} failed: {reason}", url.origin()))
    }
}

/// Converts the `wasi:http` error `code` of a call to `url`.
pub(super) fn convert_error_code(url: &Url, code: &ErrorCode) -> Error {
    use {ErrorCode as Code, FailureKind::*};
    let (kind, reason) = match code {
        Code::LoopDetected => (
            Denied,
            "it is part of a cycle of calls between apps, or nested too deep",
        ),
        Code::HttpRequestDenied if url.is_internal() => (
            Denied,
            "neither --allow-app nor --allow-outbound allows it; the host's log has the reason",
        ),
        Code::HttpRequestDenied => (Denied, "the origin is not granted by --allow-outbound"),
        Code::DestinationIpProhibited => (
            Denied,
            "a wildcard grant does not allow non-public addresses",
        ),
        Code::HttpRequestUriInvalid => (InvalidRequest, "the URL is not valid"),
        Code::HttpRequestMethodInvalid => (InvalidRequest, "the method is not allowed"),
        Code::HttpRequestBodySize(_) => (
            InvalidRequest,
            "the body's size differs from its declared length",
        ),
        Code::DnsError(_) => (Connect, "the DNS lookup failed"),
        Code::ConnectionRefused => (Connect, "the connection was refused"),
        Code::DestinationIpUnroutable => (Connect, "the address is unreachable"),
        Code::DestinationUnavailable => (Connect, "the outbound proxy did not open a tunnel"),
        Code::TlsCertificateError => (Connect, "the certificate is not trusted for that host name"),
        Code::TlsProtocolError => (Connect, "TLS failed"),
        Code::ConnectionLimitReached => (Busy, "the app has reached its limit of concurrent calls"),
        Code::ConnectionTimeout => (Timeout, "the connection attempt timed out"),
        Code::HttpResponseTimeout | Code::ConnectionReadTimeout => {
            (Timeout, "the server sent no data within --outbound-timeout")
        }
        Code::ConnectionTerminated | Code::HttpResponseIncomplete => {
            (BadResponse, "the connection closed early")
        }
        Code::HttpResponseHeaderSectionSize(_) => {
            (BadResponse, "the response headers are too large")
        }
        _ => (BadResponse, "HTTP protocol error"),
    };
    kind.into_call_error(url, reason)
}
