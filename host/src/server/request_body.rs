//! Streams a request body, and enforces its size limit and timeouts.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::Stream;
use http::StatusCode;
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, Sleep, sleep_until};

use super::activity::{Activity, MIN_PROGRESS_BYTES};
use crate::{
    http::{Body, BodyError, BodyStream, Deadline, Frame, filter_trailers},
    quota::Reservation,
};

/// Waiting for an upload of at least this many bytes per second does not count against the request
/// timeout. For a slower one, only the time that its bytes would take at this rate is exempt.
const MIN_UPLOAD_RATE: u32 = 1024;

/// A request body before its limits are known. It holds `None` if the request has no body.
pub struct RequestBody(Option<Upload>);

pub struct UploadLimits {
    pub max_bytes: usize,
    /// Maximum wait for `MIN_PROGRESS_BYTES` more bytes.
    pub client_timeout: Duration,
    pub deadline: Deadline,
}

struct Upload {
    incoming: Incoming,
    activity: Arc<Activity>,
    has_ended: bool,
    /// The app memory that covers the unread data of an HTTP/2 stream.
    window_memory: Option<Reservation>,
}

impl RequestBody {
    pub(super) fn new(incoming: Incoming, activity: &Arc<Activity>) -> Self {
        Self((!incoming.is_end_stream()).then(|| Upload {
            incoming,
            activity: Arc::clone(activity),
            has_ended: false,
            window_memory: None,
        }))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the declared length, which is 0 without a body.
    pub(super) fn get_length(&self) -> Option<u64> {
        (self.0.as_ref()).map_or(Some(0), |upload| upload.incoming.size_hint().exact())
    }

    /// Holds `reservation` until the body is dropped.
    pub(super) fn set_window_memory(&mut self, reservation: Reservation) {
        if let Some(upload) = &mut self.0 {
            upload.window_memory = Some(reservation);
        }
    }

    /// Applies `limits` to the body. Fails immediately if the declared length exceeds `max_bytes`.
    pub fn apply_limits(self, limits: UploadLimits) -> Result<Body, BodyError> {
        let Some(upload) = self.0 else {
            return Ok(Body::default());
        };
        let length = upload.incoming.size_hint().exact();
        limit_upload(upload, length, limits)
    }
}

/// Applies `limits` to `upload`. Fails immediately if its declared `length` exceeds `max_bytes`.
pub(super) fn limit_upload(
    upload: impl hyper::body::Body<Data = Bytes> + Send + Unpin + 'static,
    length: Option<u64>,
    limits: UploadLimits,
) -> Result<Body, BodyError> {
    if length.is_some_and(|length| length > limits.max_bytes as u64) {
        return Err(create_too_large_error(limits.max_bytes));
    }
    let limited = LimitedUpload {
        upload,
        received_bytes: 0,
        limits,
        wait_since_progress: Duration::ZERO,
        unexempted_wait: Duration::ZERO,
        current_wait: None,
    };
    Ok(Body::Streamed(BodyStream::from_frames(length, limited)))
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<hyper::body::Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.incoming).poll_frame(cx));
        self.has_ended = (frame.as_ref())
            .is_none_or(|frame| frame.as_ref().is_ok_and(|frame| frame.is_trailers()));
        Poll::Ready(frame)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.has_ended && !self.incoming.is_end_stream() {
            self.activity.has_unread_body.store(true, Relaxed);
        }
    }
}

struct LimitedUpload<B> {
    upload: B,
    received_bytes: usize,
    limits: UploadLimits,
    /// Time spent waiting for the client since it last completed `MIN_PROGRESS_BYTES` bytes.
    wait_since_progress: Duration,
    /// Time spent waiting for the client by which the deadline has not been extended.
    unexempted_wait: Duration,
    /// The start of the wait for the next frame, and its timer.
    current_wait: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl<B> LimitedUpload<B> {
    /// Returns `Ready` with a 408 error once the client timeout or the deadline has expired.
    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<BodyError> {
        let client_timeout = self.limits.client_timeout;
        let (wait_start, timer) = self.current_wait.get_or_insert_with(|| {
            let now = Instant::now();
            (now, Box::pin(sleep_until(now)))
        });
        let stall_expiry = *wait_start + client_timeout.saturating_sub(self.wait_since_progress);
        let upload_expiry = self.limits.deadline.upload_expiry();
        let expiry = upload_expiry.map_or(stall_expiry, |expiry| expiry.min(stall_expiry));
        if timer.deadline() != expiry {
            timer.as_mut().reset(expiry);
        }
        ready!(timer.as_mut().poll(cx));
        let reason = if expiry == stall_expiry {
            format!(
                "the request body timed out: fewer than {MIN_PROGRESS_BYTES} bytes arrived within the \
                 client timeout (--client-timeout = {client_timeout:?})"
            )
        } else {
            format!(
                "the request body timed out: the request timeout (--request-timeout = {:?}) expired \
                 after {} bytes, while the upload was paused or below {MIN_UPLOAD_RATE} bytes per second",
                self.limits.deadline.timeout(),
                self.received_bytes
            )
        };
        Poll::Ready(BodyError::new(StatusCode::REQUEST_TIMEOUT, reason))
    }

    /// Ends the current wait, and extends the deadline by the wait time that `byte_count` exempts.
    fn record_progress(&mut self, byte_count: usize) {
        if let Some((wait_start, _)) = self.current_wait.take() {
            let wait = wait_start.elapsed();
            self.wait_since_progress += wait;
            self.unexempted_wait += wait;
        }
        let allowance = Duration::from_secs(byte_count as u64) / MIN_UPLOAD_RATE;
        let extension = self.unexempted_wait.min(allowance);
        self.unexempted_wait -= extension;
        self.limits.deadline.extend(extension);
        if (self.received_bytes + byte_count) / MIN_PROGRESS_BYTES
            > self.received_bytes / MIN_PROGRESS_BYTES
        {
            self.wait_since_progress = Duration::ZERO;
        }
        self.received_bytes += byte_count;
    }
}

impl<B: hyper::body::Body<Data = Bytes> + Unpin> Stream for LimitedUpload<B> {
    type Item = Result<Frame, BodyError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = &mut *self;
        let Poll::Ready(frame) = Pin::new(&mut this.upload).poll_frame(cx) else {
            return this.poll_timeout(cx).map(|error| Some(Err(error)));
        };
        let trailers = match frame.map(|frame| frame.map(|frame| frame.into_data())) {
            Some(Ok(Ok(data))) => {
                this.record_progress(data.len());
                return Poll::Ready(Some(match this.received_bytes > this.limits.max_bytes {
                    true => Err(create_too_large_error(this.limits.max_bytes)),
                    false => Ok(Frame::Data(data)),
                }));
            }
            Some(Err(_)) => {
                let reason = "the request body is truncated or malformed";
                return Poll::Ready(Some(Err(BodyError::new(StatusCode::BAD_REQUEST, reason))));
            }
            Some(Ok(Err(frame))) => frame.into_trailers().ok().and_then(filter_trailers),
            None => None,
        };
        Poll::Ready(trailers.map(Frame::Trailers).map(Ok))
    }
}

fn create_too_large_error(max_bytes: usize) -> BodyError {
    let limit = ByteSize(max_bytes as u64);
    let reason = format!("the request body is larger than the limit (--body-limit = {limit})");
    BodyError::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
}
