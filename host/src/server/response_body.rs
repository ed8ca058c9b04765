//! Adapts a response for hyper. The host alone decides its framing.

use std::{
    io, mem,
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH, TRAILER},
};
use hyper::body::{Frame, SizeHint};

use super::{
    activity::{InFlight, Phase, UnsentChunk},
    stream_memory::STREAM_BYTES,
};
use crate::{
    http::{Body, Response},
    quota::with_drop_guard,
};

pub(super) struct ResponseBody {
    body: Body,
    in_flight: InFlight,
    is_http2: bool,
    has_flushed_before_error: bool,
}

/// Sets the framing headers of `response`, and records the response in the connection's activity.
pub(super) fn prepare_response(
    mut response: Response,
    is_head: bool,
    version: Version,
    mut in_flight: InFlight,
) -> http::Response<ResponseBody> {
    let status = response.status();
    let has_no_body = status == StatusCode::NO_CONTENT || status == StatusCode::NOT_MODIFIED;
    if is_head || has_no_body {
        // An empty body from a HEAD handler does not imply that the GET response is empty.
        let length = mem::take(response.body_mut()).length();
        if let Some(length) = length.filter(|length| *length > 0 && !has_no_body) {
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
    }
    let is_http2 = version == Version::HTTP_2;
    let is_http1_subscription =
        !is_http2 && matches!(response.body(), Body::Streamed(stream) if stream.is_subscription);
    let is_upgrade = status == StatusCode::SWITCHING_PROTOCOLS;
    if let Some(reservation) = &mut in_flight.stream_memory {
        reservation.shrink_to(STREAM_BYTES);
    }
    if is_http1_subscription || is_upgrade {
        in_flight.convert_to_subscriber();
    }
    let activity = &in_flight.activity;
    // The connection cannot be reused after it has released its slot, or with an unread body. If
    // others wait for its slot, announcing the close ensures that no request is in transit.
    let should_close = !is_upgrade && activity.permit.table.is_saturated();
    if is_http1_subscription
        || !is_http2 && (should_close || activity.has_unread_body.load(Relaxed))
    {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(CONNECTION, close);
    }
    // HTTP/1.1 has trailers only in the chunked coding.
    if matches!(response.body(), Body::Streamed(_))
        && version == Version::HTTP_11
        && response.headers().contains_key(TRAILER)
        && let Body::Streamed(stream) = response.body_mut()
    {
        stream.clear_length();
    }
    if version == Version::HTTP_10 && response.body().length().is_none() {
        in_flight.activity.is_close_delimited.store(true, Relaxed);
    }
    in_flight.record_response(match version {
        Version::HTTP_2 => Phase::Multiplexed,
        Version::HTTP_11 if response.body().length().is_none() => Phase::ChunkedBody,
        _ => Phase::UnchunkedBody,
    });
    in_flight.set_waiting_on_app(false);
    response.map(|body| ResponseBody {
        body,
        in_flight,
        is_http2,
        has_flushed_before_error: false,
    })
}

impl hyper::body::Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = &mut *self;
        let frame = match &mut this.body {
            Body::Full(bytes) if bytes.is_empty() => Ok(None),
            Body::Full(bytes) => Ok(Some(crate::http::Frame::Data(mem::take(bytes)))),
            Body::Streamed(stream) => {
                let frame = stream.poll_frame(cx);
                this.in_flight.set_waiting_on_app(frame.is_pending());
                ready!(frame)
            }
        };
        Poll::Ready(match frame {
            // HTTP/2 flow control can delay data while the socket appears idle.
            Ok(Some(crate::http::Frame::Data(data))) if this.is_http2 => {
                let unsent = UnsentChunk::new(&this.in_flight.activity);
                // hyper drops a complete body at once, but its stream lasts until the data is sent.
                let is_complete = matches!(this.body, Body::Full(_));
                let stream_memory = this.in_flight.stream_memory.take_if(|_| is_complete);
                let guards = (unsent, stream_memory, this.in_flight.shared_charge.clone());
                Some(Ok(Frame::data(with_drop_guard(data, guards))))
            }
            Ok(Some(crate::http::Frame::Data(data))) => Some(Ok(Frame::data(data))),
            Ok(Some(crate::http::Frame::Trailers(trailers))) => {
                Some(Ok(Frame::trailers(*trailers)))
            }
            Ok(None) => None,
            // hyper discards its write buffer on an error, so yield once to let it flush first.
            Err(_) if !mem::replace(&mut this.has_flushed_before_error, true) => {
                let _ = std::pin::pin!(tokio::task::yield_now()).poll(cx);
                return Poll::Pending;
            }
            Err(error) => Some(Err(io::Error::other(error.reason.to_string()))),
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.body, Body::Full(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        self.body
            .length()
            .map(SizeHint::with_exact)
            .unwrap_or_default()
    }
}
