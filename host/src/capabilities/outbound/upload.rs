//! The request body of a call. It records its frames, so that a retry can replay them.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    Error,
    call::{Call, Caller, FramePoll},
};
use crate::{
    http::MAX_HEAD_BYTES,
    quota::{Budget, Reservation},
};

/// A call that has sent more than this many bytes is not retried.
const MAX_RECORDED_BYTES: usize = 4 << 20;
/// Bytes reserved for each recorded frame, in addition to its data.
const FRAME_OVERHEAD_BYTES: usize = 256;
/// How long `probe_content` waits for the guest to write or finish the body.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// A request body across all attempts of one call. An empty body is `None`, and allocates nothing.
pub(super) struct ReplayableBody(Option<Arc<Mutex<Recorder>>>);

/// A request body as hyper reads it in one attempt, or as another app reads it.
pub struct Upload {
    recorder: Option<Arc<Mutex<Recorder>>>,
    attempt_number: usize,
}

type DynBody = dyn Body<Data = Bytes, Error = Error> + Send + Unpin;

struct Recorder<B: ?Sized = DynBody> {
    is_source_finished: bool,
    caller: Weak<Caller>,
    call: Arc<Call>,
    /// Only the `Upload` with this number may read.
    attempt_number: usize,
    frames: Vec<Frame<Bytes>>,
    /// Index in `frames` of the next frame to send in the current attempt.
    next_index: usize,
    is_recording: bool,
    /// Whether `frames` has everything that was read from `source`.
    is_replayable: bool,
    reservation: Reservation,
    /// Bytes of the app's memory budget that recording must leave free.
    memory_headroom: usize,
    /// The caller's body. As the last field it can be unsized, so erasing its type needs no box.
    source: B,
}

impl ReplayableBody {
    pub fn new(
        source: impl Body<Data = Bytes, Error: Send + Sync> + Send + Unpin + 'static,
        caller: &Arc<Caller>,
        call: &Arc<Call>,
        memory: &Arc<Budget>,
    ) -> Self {
        Self((!source.is_end_stream()).then(|| -> Arc<Mutex<Recorder>> {
            Arc::new(Mutex::new(Recorder {
                source: source.map_err(|error| Error::UploadFailed(Arc::new(error))),
                is_source_finished: false,
                caller: Arc::downgrade(caller),
                call: Arc::clone(call),
                attempt_number: 0,
                frames: Vec::new(),
                next_index: 0,
                is_recording: false,
                is_replayable: true,
                reservation: memory.new_reservation(),
                memory_headroom: memory.limit() / 2,
            }))
        }))
    }

    /// Waits for the first frame, and makes the body empty if it ends without one. Most wasi:http
    /// libraries open a body stream for every request, even a GET.
    pub async fn probe_content(&mut self) -> Result<(), Error> {
        let Some(recorder) = &self.0 else {
            return Ok(());
        };
        let first_frame = poll_fn(|cx| recorder.lock().poll_source(cx));
        match timeout(PROBE_TIMEOUT, first_frame).await {
            Ok(Some(Ok(frame))) => recorder.lock().frames.push(frame),
            Ok(Some(Err(Error::UploadFailed(error)))) => return Err(Error::BodyProbeFailed(error)),
            Ok(Some(Err(error))) => return Err(error),
            Ok(None) => self.0 = None,
            Err(_elapsed) => {}
        }
        Ok(())
    }

    /// Returns the body for the current attempt. Without `is_recording`, the call cannot be retried
    /// once the attempt has read from the guest.
    pub fn begin_attempt(&self, is_recording: bool) -> Upload {
        let attempt_number = self.0.as_ref().map_or(0, |recorder| {
            let mut recorder = recorder.lock();
            recorder.is_recording = is_recording;
            recorder.attempt_number
        });
        Upload {
            recorder: self.0.clone(),
            attempt_number,
        }
    }

    /// Ends the current attempt and returns to the first frame. Returns `false`, and changes
    /// nothing, if a frame that was sent has not been recorded.
    pub fn try_rewind(&self) -> bool {
        self.0.as_ref().is_none_or(|recorder| {
            let mut recorder = recorder.lock();
            if recorder.is_replayable {
                recorder.attempt_number += 1;
                recorder.next_index = 0;
            }
            recorder.is_replayable
        })
    }
}

impl Drop for ReplayableBody {
    /// Stops recording, because no retry can follow. The last attempt may continue sending.
    fn drop(&mut self) {
        if let Some(recorder) = &self.0 {
            let mut recorder = recorder.lock();
            recorder.is_recording = false;
            if recorder.next_index == recorder.frames.len() {
                recorder.discard_recording();
            }
        }
    }
}

impl Recorder {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> FramePoll {
        let frame = match self.frames.get(self.next_index) {
            Some(recorded_frame) => {
                self.next_index += 1;
                Some(Ok(clone_frame(recorded_frame)))
            }
            None => ready!(self.poll_source(cx)).inspect(|result| match result {
                Ok(frame) => self.record_frame(frame),
                Err(_) => self.discard_recording(),
            }),
        };
        *self.call.uploaded_at.lock() = Some(Instant::now());
        Poll::Ready(frame)
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> FramePoll {
        if self.is_source_finished {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut self.source).poll_frame(cx));
        // A body whose instance was dropped must not be sent as if it were complete.
        if (self.caller.upgrade()).is_none_or(|caller| caller.has_ended()) {
            return Poll::Ready(Some(Err(Error::ConnectionTerminated)));
        }
        self.is_source_finished = frame.is_none();
        Poll::Ready(frame)
    }

    fn record_frame(&mut self, frame: &Frame<Bytes>) {
        let byte_count = frame.data_ref().map_or(MAX_HEAD_BYTES, Bytes::len) + FRAME_OVERHEAD_BYTES;
        let can_record = self.is_recording
            && self.is_replayable
            && self.reservation.amount() + byte_count <= MAX_RECORDED_BYTES
            && (self.reservation)
                .try_grow_with_headroom(byte_count, self.memory_headroom)
                .is_ok();
        if can_record {
            self.frames.push(clone_frame(frame));
            self.next_index += 1;
        } else {
            self.discard_recording();
        }
    }

    fn discard_recording(&mut self) {
        (self.frames, self.next_index, self.is_replayable) = (Vec::new(), 0, false);
        self.reservation.shrink_to(0);
    }
}

fn clone_frame(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.trailers_ref() {
        Some(trailers) => Frame::trailers(trailers.clone()),
        None => Frame::data(frame.data_ref().cloned().unwrap_or_default()),
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        let Some(recorder) = &self.recorder else {
            return Poll::Ready(None);
        };
        let mut recorder = recorder.lock();
        match recorder.attempt_number == self.attempt_number {
            true => recorder.poll_frame(cx),
            false => Poll::Ready(Some(Err(Error::ConnectionTerminated))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.recorder.as_ref().is_none_or(|recorder| {
            let recorder = recorder.lock();
            recorder.attempt_number == self.attempt_number
                && recorder.next_index == recorder.frames.len()
                && (recorder.is_source_finished || recorder.source.is_end_stream())
        })
    }
}
