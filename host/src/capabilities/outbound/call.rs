//! The state of an open call, and its response body.

use std::{
    mem,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};

use super::{Error, classify, connection::StreamPermit};
use crate::{
    http::{self, app_call::CallSource},
    quota::Reservation,
};

pub(super) type FramePoll = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// The request, hook or task on whose behalf calls are made. Each call that a guest can still read
/// from holds a reference.
pub struct Caller {
    pub(super) source: CallSource,
    has_ended: AtomicBool,
}

impl Caller {
    pub fn new(source: CallSource) -> Arc<Self> {
        let has_ended = AtomicBool::new(false);
        Arc::new(Self { source, has_ended })
    }

    /// Marks the caller as ended, which makes its unfinished uploads fail.
    pub fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }
}

/// The state that a call's request and response bodies share. The call counts against the
/// concurrency limit until both are dropped.
pub(super) struct Call {
    /// The time at which the connection last accepted a frame of the request body.
    pub uploaded_at: Mutex<Option<Instant>>,
    /// Holds a permit while the call uses an HTTP/2 connection.
    pub stream_permit: Mutex<Option<StreamPermit>>,
    /// Reservations of one call slot and of the call's receive window.
    pub _reservations: [Reservation; 2],
}

/// The response body of an outbound call.
pub struct ResponseBody {
    pub(super) body: BodySource,
    pub(super) read_timeout: Duration,
    /// Enforces `read_timeout`. It runs only while the guest waits for the server.
    pub(super) timer: Option<Pin<Box<Sleep>>>,
    pub(super) _guards: (Arc<Caller>, Arc<Call>),
}

pub(super) enum BodySource {
    Network(Incoming),
    App(http::Body),
}

impl BodySource {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> FramePoll {
        Poll::Ready(match self {
            Self::Network(body) => ready!(Pin::new(body).poll_frame(cx))
                .map(|frame| frame.map_err(|error| classify::convert_transfer_error(&error))),
            Self::App(http::Body::Full(bytes)) => Some(Ok(Frame::data(mem::take(bytes)))),
            Self::App(http::Body::Streamed(stream)) => match ready!(stream.poll_frame(cx)) {
                Ok(Some(http::Frame::Data(data))) => Some(Ok(Frame::data(data))),
                Ok(Some(http::Frame::Trailers(trailers))) => Some(Ok(Frame::trailers(*trailers))),
                Ok(None) => None,
                // The reason is the callee's own, and is in its log.
                Err(_) => Some(Err(Error::ResponseIncomplete)),
            },
        })
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        let this = &mut *self;
        // hyper would report the end only after the connection's task is polled again.
        if this.is_end_stream() {
            return Poll::Ready(None);
        }
        if let Poll::Ready(frame) = this.body.poll_frame(cx) {
            this.timer = None;
            return Poll::Ready(frame);
        }
        let timer = (this.timer).get_or_insert_with(|| Box::pin(sleep(this.read_timeout)));
        ready!(timer.as_mut().poll(cx));
        Poll::Ready(Some(Err(Error::ReadTimeout)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.body {
            BodySource::Network(body) => body.is_end_stream(),
            BodySource::App(body) => matches!(body, http::Body::Full(bytes) if bytes.is_empty()),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.body {
            BodySource::Network(body) => body.size_hint(),
            BodySource::App(body) => body.length().map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}
