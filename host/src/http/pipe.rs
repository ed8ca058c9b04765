//! A bounded pipe that carries a body from the guest that writes it to its reader.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{BodyError, BodyStream, Frame};
use crate::quota::Reservation;

/// The pipe is full at this many bytes. Small writes are coalesced to save system calls.
const CAPACITY: usize = 128 * 1024;
/// A larger write is queued as its own chunk, since copying it would cost more than a system call.
const MAX_COALESCED_WRITE_BYTES: usize = 16 * 1024;
/// The reader's stall timeout is multiplied by its last chunk's size in these units, because it
/// takes no further chunk until it has sent that one to the client.
const BYTES_PER_TIMEOUT: usize = 32 * 1024;
/// Bytes reserved for a trailer field's entry in its map, besides its name and value.
const TRAILER_FIELD_OVERHEAD: usize = 128;

pub struct Pipe {
    state: Mutex<State>,
    pub reader_dropped: CancellationToken,
}

struct State {
    /// The unread chunks, each of which is non-empty.
    queued: VecDeque<Vec<u8>>,
    /// The reservation's amount equals the number of queued bytes.
    reservation: Reservation,
    /// Bytes still to be written, if a length was declared.
    remaining_bytes: Option<u64>,
    end: Option<Result<(), BodyError>>,
    /// The error of a rejected write. The body lacks that data, so it must fail with this error.
    write_error: Option<BodyError>,
    trailers: Option<Box<HeaderMap>>,
    /// This is held until the pipe is dropped, because the reader's `BodyStream` keeps the
    /// trailers.
    trailer_reservation: Option<Reservation>,
    /// While the pipe is full, the time when it filled or the reader last took a chunk.
    full_since: Option<Instant>,
    last_chunk_bytes: usize,
    reader_waker: Option<Waker>,
    writer_waker: Option<Waker>,
}

pub fn pipe(length: Option<u64>, reservation: Reservation) -> (Arc<Pipe>, Box<BodyStream>) {
    let pipe = Arc::new(Pipe {
        state: Mutex::new(State {
            queued: VecDeque::new(),
            reservation,
            remaining_bytes: length,
            end: None,
            write_error: None,
            trailers: None,
            trailer_reservation: None,
            full_since: None,
            last_chunk_bytes: 0,
            reader_waker: None,
            writer_waker: None,
        }),
        reader_dropped: CancellationToken::new(),
    });
    let reader = BodyStream::from_frames(length, Reader(Arc::clone(&pipe)));
    (pipe, reader)
}

impl Pipe {
    /// Returns `Ready` when the pipe has capacity for a write, or has ended.
    pub fn poll_capacity(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if state.full_since.is_none() || state.end.is_some() {
            return Poll::Ready(());
        }
        state.writer_waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Queues `data`, and returns whether the pipe has capacity for more.
    pub fn write(&self, data: Vec<u8>) -> Result<bool, BodyError> {
        let mut state = self.state.lock();
        if let Some(Err(error)) = &state.end {
            return Err(error.clone());
        }
        if let Some(remaining_bytes) = state
            .remaining_bytes
            .filter(|remaining_bytes| *remaining_bytes < data.len() as u64)
        {
            state.write_error = Some(BodyError::internal(format!(
                "the body is longer than was declared: a write of {} bytes exceeds the remaining {remaining_bytes}",
                data.len()
            )));
        } else if state.write_error.is_none()
            && let Err(error) = state.reservation.try_grow(data.len())
        {
            state.write_error = Some(error.into());
        }
        if let Some(error) = &state.write_error {
            return Err(error.clone());
        }
        state.remaining_bytes = state
            .remaining_bytes
            .map(|remaining_bytes| remaining_bytes - data.len() as u64);
        match state.queued.back_mut() {
            Some(last) if data.len() <= MAX_COALESCED_WRITE_BYTES => last.extend_from_slice(&data),
            _ if data.is_empty() => {}
            _ => state.queued.push_back(data),
        }
        if state.reservation.amount() >= CAPACITY {
            state.full_since = Some(Instant::now());
        }
        wake(&mut state.reader_waker);
        Ok(state.full_since.is_none())
    }

    /// Replaces the fields that follow the body if it ends without a failure. If they exceed the
    /// memory budget, this call and the body fail.
    pub fn set_trailers(&self, trailers: Option<Box<HeaderMap>>) -> Result<(), BodyError> {
        let mut state = self.state.lock();
        (state.trailers, state.trailer_reservation) = (None, None);
        let Some(trailers) = trailers else {
            return Ok(());
        };
        let sizes = (trailers.iter())
            .map(|(name, value)| name.as_str().len() + value.len() + TRAILER_FIELD_OVERHEAD);
        let mut reservation = state.reservation.split_off(0);
        if let Err(error) = reservation.try_grow(sizes.sum()) {
            return Err(state.write_error.get_or_insert(error.into()).clone());
        }
        (state.trailers, state.trailer_reservation) = (Some(trailers), Some(reservation));
        Ok(())
    }

    /// Ends the body. Returns the error that the reader gets, or `None` if the body is complete or
    /// had already ended.
    pub fn finish(&self, failure: Option<BodyError>) -> Option<BodyError> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return None;
        }
        let length_error = state
            .remaining_bytes
            .filter(|remaining_bytes| *remaining_bytes > 0)
            .map(|remaining_bytes| {
                BodyError::internal(format!(
                    "the body is shorter than was declared: {remaining_bytes} bytes are missing"
                ))
            });
        let error = failure.or(state.write_error.take()).or(length_error);
        state.end = Some(error.clone().map_or(Ok(()), Err));
        wake(&mut state.reader_waker);
        wake(&mut state.writer_waker);
        error
    }

    /// Completes when the reader is dropped, or has stalled for `timeout` while the pipe is full.
    pub async fn wait_for_reader_drop_or_stall(&self, timeout: Duration) {
        let stalled = async {
            loop {
                let (now, deadline) = (
                    Instant::now(),
                    self.state.lock().get_stall_deadline(timeout),
                );
                if deadline.is_some_and(|deadline| deadline <= now) {
                    return;
                }
                let next_check = now + timeout;
                tokio::time::sleep_until(deadline.map_or(next_check, |at| at.min(next_check)))
                    .await;
            }
        };
        self.reader_dropped.run_until_cancelled(stalled).await;
        self.finish(Some(BodyError::internal("the client has stopped reading")));
    }

    /// Fails the body once `response_closed` and `stopping` are both cancelled. Middleware that
    /// waits for the next chunk would otherwise keep an idle producer running throughout the drain.
    pub async fn abort_when_orphaned(
        &self,
        response_closed: &CancellationToken,
        stopping: &CancellationToken,
    ) {
        response_closed.cancelled().await;
        stopping.cancelled().await;
        self.finish(Some(BodyError::stopping()));
    }
}

impl State {
    /// Returns when the reader counts as stalled, or `None` if the pipe is not full.
    fn get_stall_deadline(&self, timeout: Duration) -> Option<Instant> {
        let timeout_count = self.last_chunk_bytes.div_ceil(BYTES_PER_TIMEOUT).max(1);
        Some(self.full_since? + timeout * timeout_count as u32)
    }

    fn take_chunk(&mut self) -> Option<Bytes> {
        // The last declared byte is withheld until the body ends successfully, because the client
        // would treat the body as complete on receiving it.
        let withheld_bytes =
            usize::from(self.remaining_bytes == Some(0) && !matches!(self.end, Some(Ok(()))));
        let readable_bytes = self.reservation.amount().saturating_sub(withheld_bytes);
        if readable_bytes == 0 {
            return None;
        }
        let mut data = self.queued.pop_front()?;
        if data.len() > readable_bytes {
            self.queued.push_front(data.split_off(readable_bytes));
        }
        if data.len() == readable_bytes {
            self.full_since = None;
            wake(&mut self.writer_waker);
        } else if let Some(since) = &mut self.full_since {
            *since = Instant::now();
        }
        self.last_chunk_bytes = data.len();
        Some(self.reservation.split_off(data.len()).attach(data.into()))
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

struct Reader(Arc<Pipe>);

impl Stream for Reader {
    type Item = Result<Frame, BodyError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut state = self.0.state.lock();
        if let Some(data) = state.take_chunk() {
            return Poll::Ready(Some(Ok(Frame::Data(data))));
        }
        match &state.end {
            Some(Ok(())) => Poll::Ready(state.trailers.take().map(Frame::Trailers).map(Ok)),
            Some(Err(error)) => Poll::Ready(Some(Err(error.clone()))),
            None => {
                state.reader_waker = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0
            .finish(Some(BodyError::internal("the client has disconnected")));
        self.0.reader_dropped.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::{Budget, LimitKind};

    static MEMORY: LimitKind = LimitKind::bytes("memory limit", None);

    #[test]
    fn taking_a_chunk_restarts_the_stall_timeout_in_proportion_to_its_size() {
        let (budget, timeout) = (
            Budget::new(&MEMORY, 2 * CAPACITY, None, None),
            Duration::from_secs(30),
        );
        let (pipe, _reader) = pipe(None, budget.new_reservation());
        let get_stall_deadline = || pipe.state.lock().get_stall_deadline(timeout);
        assert!(matches!(
            pipe.write(vec![0; 3 * BYTES_PER_TIMEOUT]),
            Ok(true)
        ));
        assert_eq!(get_stall_deadline(), None);
        assert!(matches!(pipe.write(vec![0; CAPACITY]), Ok(false)));
        assert!(get_stall_deadline().unwrap() <= Instant::now() + timeout);

        let before_read = Instant::now();
        assert!(pipe.state.lock().take_chunk().is_some());
        assert!(get_stall_deadline().unwrap() >= before_read + 3 * timeout);
        assert!(pipe.state.lock().take_chunk().is_some());
        assert_eq!(get_stall_deadline(), None);
    }

    #[test]
    fn trailers_count_against_the_budget_until_the_body_is_dropped() {
        let budget = Budget::new(&MEMORY, 1500, None, None);
        let build_trailers = || {
            let mut trailers = HeaderMap::new();
            trailers.insert("x-checksum", "a".repeat(1000).parse().unwrap());
            Some(Box::new(trailers))
        };
        let (first_pipe, first_reader) = pipe(None, budget.new_reservation());
        for _ in 0..2 {
            assert!(first_pipe.set_trailers(build_trailers()).is_ok());
        }
        assert!(first_pipe.finish(None).is_none());
        drop(first_pipe);

        let (second_pipe, _second_reader) = pipe(None, budget.new_reservation());
        assert!(second_pipe.set_trailers(build_trailers()).is_err());
        assert!(second_pipe.finish(None).is_some());
        drop(first_reader);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn only_queued_bytes_stay_reserved_when_the_reader_lags() {
        let (budget, size) = (
            Budget::new(&MEMORY, CAPACITY, None, None),
            MAX_COALESCED_WRITE_BYTES + 1,
        );
        let (pipe, _reader) = pipe(None, budget.new_reservation());
        assert!(pipe.write(vec![0; size]).is_ok());
        for number in 1..100 {
            assert!(pipe.write(vec![number; size]).is_ok());
            let chunk = pipe.state.lock().take_chunk();
            assert_eq!(chunk, Some(vec![number - 1; size].into()));
            drop(chunk);
            assert_eq!(budget.used(), size);
        }
    }
}
