//! Sends a request, and retries it when a retry cannot duplicate a side effect.

use std::time::Duration;

use http::{Response, StatusCode, header::CONNECTION, request::Parts};
use hyper::body::Incoming;
use tokio::time::{sleep, timeout};

use super::{
    Error,
    call::Call,
    classify::{self, RetryClass},
    headers,
    pool::{Pool, Reuse},
    upload::ReplayableBody,
};
use crate::http::has_header_token;

/// The delay before each retry of a request that a server refuses. There is one retry per entry.
const BACKOFF_MILLISECONDS: [u64; 5] = [0, 20, 40, 80, 160];

/// Sends the request and returns once the response head arrives. The caller limits the total time.
pub(super) async fn send_with_retries(
    pool: &Pool,
    head: Parts,
    body: ReplayableBody,
    call: &Call,
    connect_timeout: Option<Duration>,
) -> Result<Response<Incoming>, Error> {
    let mut backoff = BACKOFF_MILLISECONDS.into_iter();
    // The error of an earlier attempt that the server may have processed.
    let mut ambiguous_error = None;
    loop {
        let reuse = match ambiguous_error {
            // The other idle connections are older than the one that was closed.
            Some(_) => Reuse::SkipIdleHttp1,
            None => Reuse::Any,
        };
        let checkout = pool.check_out(&head.uri, reuse);
        let checkout = match connect_timeout {
            Some(limit) => (timeout(limit, checkout).await).unwrap_or(Err(Error::ConnectTimeout)),
            None => checkout.await,
        };
        let mut connection = match checkout {
            Ok(connection) => connection,
            // A connect error would wrongly tell the guest that nothing was sent.
            Err(error) => return Err(ambiguous_error.unwrap_or(error)),
        };
        let stream_permit = connection.take_stream_permit();
        let (is_http2, is_reused) = (stream_permit.is_some(), connection.is_reused);
        *call.stream_permit.lock() = stream_permit;
        // RFC 9110 §9.2.2 allows one automatic retry of an idempotent request.
        let may_retry = is_reused && head.method.is_idempotent() && ambiguous_error.is_none();
        let upload = body.begin_attempt(is_http2 || may_retry);

        let error = match connection.send(headers::build_request(&head, upload)).await {
            Ok(response) if may_retry && is_idle_timeout(&response) && body.try_rewind() => {
                ambiguous_error = Some(Error::ConnectionTerminated);
                continue;
            }
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let call_error = classify::convert_transfer_error(&error);
        let delay = match classify::classify_for_retry(&error) {
            // This retry uses no backoff step: under load, a call can miss many connections in a
            // row. The call that opens a connection does use one, so retries still end if the
            // server serves no request.
            RetryClass::ClosedBeforeProcessing if is_reused => Some(0),
            RetryClass::ClosedBeforeProcessing | RetryClass::StreamRefused => backoff.next(),
            RetryClass::ClosedBeforeResponse if may_retry => {
                ambiguous_error = Some(Error::ConnectionTerminated);
                Some(0)
            }
            RetryClass::ClosedBeforeResponse | RetryClass::Fatal => None,
        };
        match delay.filter(|_| body.try_rewind()) {
            None => return Err(call_error),
            Some(0) => {}
            Some(milliseconds) => sleep(Duration::from_millis(milliseconds)).await,
        }
    }
}

/// Returns whether `response` is the 408 with which some servers close an idle connection
/// (RFC 9110 §15.5.9).
fn is_idle_timeout(response: &Response<Incoming>) -> bool {
    response.status() == StatusCode::REQUEST_TIMEOUT
        && has_header_token(response.headers(), CONNECTION, "close")
}
