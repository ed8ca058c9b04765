//! Prepares any `text/event-stream` response: disables proxy buffering, adds keep-alive comments,
//! and aborts the stream of an `EventSource` when the app stops. Other streams drain.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use http::{
    HeaderName, HeaderValue, Method,
    header::{ACCEPT, CONTENT_ENCODING},
};
use tokio::time::{Interval, MissedTickBehavior, interval_at};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::http::{Body, BodyError, BodyStream, Frame, RequestHead, Response, is_event_stream};

const KEEP_ALIVE_COMMENT: &[u8] = b": keep-alive\n\n";
/// Unless this header is `no`, nginx holds events back until its buffer is full.
const X_ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// Returns whether the request has the form that an `EventSource` sends. Such a client reconnects
/// when its stream breaks.
pub fn is_event_source_request(head: &RequestHead) -> bool {
    head.method == Method::GET
        && (head.headers.get(ACCEPT)).is_some_and(|accept| accept == "text/event-stream")
}

/// If `response` is an event stream, disables proxy buffering and adds a comment every `keep_alive`.
/// With `abort_token`, the stream ends with an error when that token is cancelled.
pub fn prepare_response(
    response: &mut Response,
    keep_alive: Duration,
    abort_token: Option<&CancellationToken>,
) {
    if !is_event_stream(response.headers()) {
        return;
    }
    let buffering = response.headers_mut().entry(X_ACCEL_BUFFERING);
    buffering.or_insert(HeaderValue::from_static("no"));
    if response.body().length().is_some() {
        return;
    }
    let Body::Streamed(source) = mem::take(response.body_mut()) else {
        return;
    };
    let mut keep_alive_interval = interval_at(tokio::time::Instant::now() + keep_alive, keep_alive);
    keep_alive_interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let is_subscription = source.is_subscription;
    // The hub ends a subscription itself, after its queued events.
    let abort_token = abort_token.filter(|_| !is_subscription);
    let mut stream = BodyStream::from_frames(
        None,
        KeepAliveStream {
            source,
            keep_alive_interval,
            aborted: abort_token.map(|token| Box::pin(token.clone().cancelled_owned())),
            has_sent_final_chunk: false,
            is_uncompressed: !response.headers().contains_key(CONTENT_ENCODING),
            last_bytes: *b"\n\n",
        },
    );
    stream.is_subscription = is_subscription;
    *response.body_mut() = Body::Streamed(stream);
}

struct KeepAliveStream {
    source: Box<BodyStream>,
    keep_alive_interval: Interval,
    aborted: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    /// Whether a chunk has been sent since `aborted` completed. One is allowed, for queued events.
    has_sent_final_chunk: bool,
    is_uncompressed: bool,
    /// The last two bytes sent. A comment is inserted only after a blank line, between two events.
    last_bytes: [u8; 2],
}

impl Stream for KeepAliveStream {
    type Item = Result<Frame, BodyError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let is_aborted =
            (self.aborted.as_mut()).is_some_and(|wait| wait.as_mut().poll(cx).is_ready());
        if let Poll::Ready(frame) = self.source.poll_frame(cx) {
            if let Ok(Some(Frame::Data(data))) = &frame {
                // `source` is never pending if its producer is faster than the client.
                if is_aborted && mem::replace(&mut self.has_sent_final_chunk, true) {
                    return Poll::Ready(Some(Err(BodyError::stopping())));
                }
                self.last_bytes = match data[..] {
                    [.., b'\n', b'\r', b'\n'] => *b"\n\n",
                    [.., previous, last] => [previous, last],
                    [last] => [self.last_bytes[1], last],
                    [] => self.last_bytes,
                };
            }
            return Poll::Ready(frame.transpose());
        }
        if is_aborted {
            return Poll::Ready(Some(Err(BodyError::stopping())));
        }
        loop {
            ready!(self.keep_alive_interval.poll_tick(cx));
            if self.is_uncompressed && self.last_bytes == *b"\n\n" {
                return Poll::Ready(Some(Ok(Frame::Data(Bytes::from_static(
                    KEEP_ALIVE_COMMENT,
                )))));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_util::stream;
    use http::header::CONTENT_TYPE;

    use super::*;

    #[tokio::test]
    async fn a_stream_that_is_always_ready_is_aborted_after_one_more_chunk() {
        let events = stream::repeat(Ok(Bytes::from_static(b"data: 1\n\n")));
        let mut response = Response::new(Body::Streamed(BodyStream::new(None, events)));
        let media_type = HeaderValue::from_static("text/event-stream");
        response.headers_mut().insert(CONTENT_TYPE, media_type);
        let abort_token = CancellationToken::new();
        prepare_response(&mut response, Duration::from_secs(15), Some(&abort_token));
        let Body::Streamed(mut body) = response.into_body() else {
            panic!("expected a streamed body");
        };
        for _ in 0..3 {
            assert!(matches!(
                poll_fn(|cx| body.poll_chunk(cx)).await,
                Ok(Some(_))
            ));
        }
        abort_token.cancel();
        assert!(matches!(
            poll_fn(|cx| body.poll_chunk(cx)).await,
            Ok(Some(_))
        ));
        assert!(poll_fn(|cx| body.poll_chunk(cx)).await.is_err());
    }
}
