//! The errors of outbound calls.

use std::{any::Any, sync::Arc};

/// An error of the caller's request body. The caller can downcast it to the body's error type.
pub type RequestBodyError = Arc<dyn Any + Send + Sync>;

/// The reason that an outbound call failed. Guests retry after the errors that mean "could not
/// connect", so a failure after the request was sent must never be reported as one of those.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the request URI has no valid HTTP origin")]
    InvalidUri,
    #[error("the request method is not allowed")]
    InvalidMethod,
    #[error("the origin is not granted")]
    OriginDenied,
    #[error("the grant allows none of the origin's addresses")]
    AddressDenied,
    #[error("the call is part of a cycle of calls between apps")]
    LoopDetected,
    #[error("a call, socket or memory limit was reached")]
    LimitReached,
    #[error("DNS lookup failed")]
    DnsFailed,
    #[error("the address is unroutable")]
    Unroutable,
    #[error("connection refused")]
    ConnectionRefused,
    #[error("connection timed out")]
    ConnectTimeout,
    #[error("the proxy opened no tunnel")]
    TunnelFailed,
    #[error("TLS protocol error")]
    TlsProtocol,
    #[error("TLS certificate error")]
    TlsCertificate,
    #[error("the request body failed before the request was sent")]
    BodyProbeFailed(RequestBodyError),
    #[error("the request body failed while it was being sent")]
    UploadFailed(RequestBodyError),
    #[error("the connection closed")]
    ConnectionTerminated,
    #[error("timed out waiting for the response head")]
    ResponseTimeout,
    #[error("timed out reading from the connection")]
    ReadTimeout,
    #[error("the response head is too large")]
    ResponseHeadTooLarge,
    #[error("the response is incomplete")]
    ResponseIncomplete,
    #[error("HTTP protocol error")]
    HttpProtocol,
}
