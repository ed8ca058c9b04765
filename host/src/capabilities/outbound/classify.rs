//! Classifies the errors of hyper, rustls and sockets, for the caller and for retries.

use std::{
    error::Error as StdError,
    io::{self, ErrorKind},
    iter,
};

use tokio_rustls::rustls;

use super::Error;

type Cause = dyn StdError + 'static;

/// Converts an error of the TCP or TLS handshake.
pub(super) fn convert_connect_error(error: &Cause) -> Error {
    if let Some(rustls::Error::InvalidCertificate(_)) = find_cause(error) {
        return Error::TlsCertificate;
    }
    match iter_causes(error).filter_map(get_io_error_kind).last() {
        Some(ErrorKind::ConnectionRefused) => Error::ConnectionRefused,
        Some(ErrorKind::TimedOut) => Error::ConnectTimeout,
        // Only the TLS handshake reads or writes before HTTP starts.
        Some(
            ErrorKind::InvalidData
            | ErrorKind::UnexpectedEof
            | ErrorKind::ConnectionReset
            | ErrorKind::BrokenPipe,
        ) => Error::TlsProtocol,
        _ => Error::Unroutable,
    }
}

/// Converts an error that occurred while sending a request or reading its response.
pub(super) fn convert_transfer_error(error: &Cause) -> Error {
    if let Some(body_error) = find_cause::<Error>(error) {
        return body_error.clone();
    }
    let hyper_error = find_cause::<hyper::Error>(error);
    if hyper_error.is_some_and(hyper::Error::is_parse_too_large) {
        return Error::ResponseHeadTooLarge;
    }
    let is_closed =
        hyper_error.is_some_and(|error| !matches!(classify_for_retry(error), RetryClass::Fatal));
    match iter_causes(error).find_map(get_io_error_kind) {
        Some(ErrorKind::TimedOut) => Error::ReadTimeout,
        Some(ErrorKind::UnexpectedEof) => Error::ResponseIncomplete,
        Some(ErrorKind::InvalidData | ErrorKind::InvalidInput) => Error::HttpProtocol,
        None if !is_closed => Error::HttpProtocol,
        _ => Error::ConnectionTerminated,
    }
}

/// What a failed attempt shows about whether the server processed the request.
pub(super) enum RetryClass {
    /// The request was never written, or its stream is above the last one that a GOAWAY accepts
    /// (RFC 9113 §8.7).
    ClosedBeforeProcessing,
    /// The server reset the stream with `REFUSED_STREAM`, so it has not processed the request.
    StreamRefused,
    /// The connection closed, and the server may have processed the request.
    ClosedBeforeResponse,
    Fatal,
}

/// Classifies an error that hyper returned instead of a response head.
pub(super) fn classify_for_retry(error: &hyper::Error) -> RetryClass {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let remote_error = find_cause::<h2::Error>(error).filter(|error| error.is_remote());
    let is_disconnected = matches!(
        iter_causes(error).find_map(get_io_error_kind),
        Some(BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
    );
    if error.is_canceled() || remote_error.is_some_and(h2::Error::is_go_away) {
        RetryClass::ClosedBeforeProcessing
    } else if remote_error.and_then(h2::Error::reason) == Some(h2::Reason::REFUSED_STREAM) {
        RetryClass::StreamRefused
    } else if error.is_incomplete_message() || is_disconnected {
        RetryClass::ClosedBeforeResponse
    } else {
        RetryClass::Fatal
    }
}

fn iter_causes(error: &Cause) -> impl Iterator<Item = &Cause> {
    // An I/O error's `source` skips the error that it wraps.
    iter::successors(Some(error), |&cause| {
        match cause.downcast_ref::<io::Error>() {
            Some(error) => Some(error.get_ref()?),
            None => cause.source(),
        }
    })
}

fn find_cause<T: StdError + 'static>(error: &Cause) -> Option<&T> {
    iter_causes(error).find_map(|cause| cause.downcast_ref())
}

fn get_io_error_kind(cause: &Cause) -> Option<ErrorKind> {
    cause.downcast_ref().map(io::Error::kind)
}
