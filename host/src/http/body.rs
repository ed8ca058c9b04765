//! Request and response bodies, either buffered in full or streamed.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderMap, StatusCode};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Deadline;
use crate::quota::QuotaExceeded;

#[derive(Debug)]
pub enum Body {
    Full(Bytes),
    Streamed(Box<BodyStream>),
}

impl Default for Body {
    fn default() -> Self {
        Self::Full(Bytes::new())
    }
}

impl Body {
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Full(bytes) => Some(bytes.len() as u64),
            Self::Streamed(stream) => stream.length(),
        }
    }
}

/// The error that ended a body early.
#[derive(Clone, Debug)]
pub struct BodyError {
    /// The status is 4xx if the client is at fault. Only then may `reason` be sent to the client.
    pub status: StatusCode,
    pub reason: Arc<str>,
}

impl BodyError {
    pub fn new(status: StatusCode, reason: impl Into<Arc<str>>) -> Self {
        let reason = reason.into();
        Self { status, reason }
    }

    pub fn internal(reason: impl Into<Arc<str>>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }

    /// Returns the error for an event stream that a reload or shutdown aborts.
    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the app is stopping")
    }
}

impl From<QuotaExceeded> for BodyError {
    fn from(error: QuotaExceeded) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

/// One item of a streamed body.
#[derive(Debug)]
pub enum Frame {
    Data(Bytes),
    /// Trailers end the body. The map is not empty, and has passed `filter_trailers`.
    Trailers(Box<HeaderMap>),
}

/// A stream of chunks whose readiness can be polled without consuming one. After the last chunk,
/// every poll returns the same end or error.
pub struct BodyStream {
    source: BoxStream<'static, Result<Frame, BodyError>>,
    /// The next chunk, if it has already been read from `source`.
    buffered_chunk: Bytes,
    end: Option<Result<(), BodyError>>,
    remaining: Option<u64>,
    trailers: Option<Box<HeaderMap>>,
    /// Whether the stream is fed by channels, and so counts as a subscriber.
    pub is_subscription: bool,
    /// The deadline of the request whose client sends this body, which a bucket's write extends.
    pub(crate) request_deadline: Option<Deadline>,
    /// This is declared after `source`, so that its token is cancelled after `source` is dropped.
    drop_guard: Option<DropGuard>,
}

impl fmt::Debug for BodyStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyStream")
            .field("remaining", &self.remaining)
            .field("end", &self.end)
            .finish_non_exhaustive()
    }
}

impl BodyStream {
    pub fn new(
        length: Option<u64>,
        source: impl Stream<Item = Result<Bytes, BodyError>> + Send + 'static,
    ) -> Box<Self> {
        Self::from_frames(length, source.map_ok(Frame::Data))
    }

    pub fn from_frames(
        length: Option<u64>,
        source: impl Stream<Item = Result<Frame, BodyError>> + Send + 'static,
    ) -> Box<Self> {
        Box::new(Self {
            source: source.boxed(),
            buffered_chunk: Bytes::new(),
            end: None,
            remaining: length,
            trailers: None,
            is_subscription: false,
            request_deadline: None,
            drop_guard: None,
        })
    }

    /// Cancels `token` when this stream is dropped.
    pub fn cancel_on_drop(&mut self, token: &CancellationToken) {
        self.drop_guard = Some(token.clone().drop_guard());
    }

    /// Returns `Ready` when `poll_chunk` would, without consuming a chunk.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.buffered_chunk.is_empty() && self.end.is_none() {
            match ready!(self.source.poll_next_unpin(cx)) {
                Some(Ok(Frame::Data(chunk))) => self.buffered_chunk = chunk,
                Some(Ok(Frame::Trailers(trailers))) => {
                    (self.trailers, self.end) = (Some(trailers), Some(Ok(())));
                }
                Some(Err(error)) => self.end = Some(Err(error)),
                None => self.end = Some(Ok(())),
            }
        }
        Poll::Ready(())
    }

    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BodyError>> {
        ready!(self.poll_ready(cx));
        if let (true, Some(end)) = (self.buffered_chunk.is_empty(), &self.end) {
            return Poll::Ready(end.clone().map(|()| None));
        }
        let chunk = std::mem::take(&mut self.buffered_chunk);
        self.remaining = self.remaining.map(|n| n.saturating_sub(chunk.len() as u64));
        Poll::Ready(Ok(Some(chunk)))
    }

    /// Polls for the next chunk, and yields the trailers once after the last chunk.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        self.poll_chunk(cx).map_ok(|chunk| match chunk {
            Some(data) => Some(Frame::Data(data)),
            None => self.trailers.take().map(Frame::Trailers),
        })
    }

    /// Returns the trailer fields, if any, once `poll_chunk` has reached the end of the body.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_deref()
    }

    /// Returns the number of unread bytes, if the sender declared a length.
    pub fn length(&self) -> Option<u64> {
        self.remaining
    }

    /// Hides the declared length, so that HTTP/1.1 sends the body chunked.
    pub fn clear_length(&mut self) {
        self.remaining = None;
    }

    /// Returns whether no chunk is buffered, which `unread` would overwrite.
    pub fn can_unread(&self) -> bool {
        self.buffered_chunk.is_empty()
    }

    /// Pushes `bytes` back, so that the next read returns them.
    pub fn unread(&mut self, bytes: Bytes) {
        self.remaining = self.remaining.map(|n| n + bytes.len() as u64);
        self.buffered_chunk = bytes;
    }
}
