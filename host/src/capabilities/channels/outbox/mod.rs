//! The bounded queue of events that are waiting to be sent to one subscriber.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Event;
use crate::quota::{QuotaExceeded, Reservation};

/// Number of queued bytes that justifies a separate write.
const BATCH_BYTES: usize = 64 * 1024;
/// The backlog may reach this multiple of its limit during a burst, because a publisher can queue
/// events faster than even a fast client reads them.
const MAX_BURST_FACTOR: usize = 4;
/// How long the backlog may stay above its limit.
const MAX_BURST_DURATION: Duration = Duration::from_secs(1);
/// Number of slots that an empty queue retains. No memory is reserved for them.
const IDLE_CAPACITY: usize = 8;
/// Maximum length of a close reason: a control frame's 125 bytes, less the code (RFC 6455 §5.5).
const MAX_REASON_BYTES: usize = 123;

/// The WebSocket close code and reason with which a subscriber ends.
#[derive(Clone)]
pub struct Close {
    pub code: u16,
    pub reason: String,
    /// The limit that a message from the client has exceeded. It is reported, but not sent.
    pub exceeded: Option<QuotaExceeded>,
}

impl Close {
    pub const GOING_AWAY: u16 = 1001;
    /// The client's close frame had no code. This code is never sent.
    pub const NO_STATUS: u16 = 1005;
    /// The connection ended without a close frame. This code is never sent.
    pub const ABNORMAL: u16 = 1006;
    pub const INTERNAL_ERROR: u16 = 1011;
    pub const TRY_AGAIN_LATER: u16 = 1013;

    pub fn new(code: u16, reason: &str) -> Self {
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
        Self {
            code,
            reason,
            exceeded: None,
        }
    }

    pub(super) fn going_away() -> Self {
        Self::new(Self::GOING_AWAY, "the app is stopping or being replaced")
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum PushOutcome {
    Queued,
    /// The backlog limit or a memory limit was exceeded, so the outbox was emptied and closed.
    Overflowed,
    Closed,
}

pub struct Outbox {
    max_bytes: usize,
    state: Mutex<State>,
}

struct State {
    queue: VecDeque<Arc<Event>>,
    /// The sum of the costs of the events in `queue`.
    queued_bytes: usize,
    over_limit_since: Option<Instant>,
    /// Covers the slots of `queue`. Each event has one reservation, however many queues hold it.
    reservation: Reservation,
    close: Option<Close>,
    /// Wakes the task that writes events to the client.
    reader_waker: Option<Waker>,
    /// Wakes a handler that is waiting in `poll_capacity`.
    sender_waker: Option<Waker>,
}

impl Outbox {
    pub(super) fn new(max_bytes: usize, reservation: Reservation) -> Arc<Self> {
        let state = Mutex::new(State {
            queue: VecDeque::new(),
            queued_bytes: 0,
            over_limit_since: None,
            reservation,
            close: None,
            reader_waker: None,
            sender_waker: None,
        });
        Arc::new(Self { max_bytes, state })
    }

    pub(super) fn push(&self, event: &Arc<Event>) -> PushOutcome {
        let mut state = self.state.lock();
        if state.close.is_some() {
            return PushOutcome::Closed;
        }
        if state.check_overflow(self.max_bytes) || !state.try_reserve_slot() {
            (state.queue, state.queued_bytes) = (VecDeque::new(), 0);
            state.reservation.shrink_to(0);
            state.set_closed(Close::new(
                Close::TRY_AGAIN_LATER,
                "the client has fallen behind",
            ));
            return PushOutcome::Overflowed;
        }
        state.queued_bytes += event.compute_cost();
        state.queue.push_back(Arc::clone(event));
        take_and_wake(&mut state.reader_waker);
        PushOutcome::Queued
    }

    /// Rejects further events. Queued events are still sent. Only the first `close` is recorded.
    pub fn close(&self, close: Close) {
        self.state.lock().set_closed(close);
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().close.is_some()
    }

    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<Close> {
        let mut state = self.state.lock();
        state.close.clone().map(Poll::Ready).unwrap_or_else(|| {
            register_waker(&mut state.reader_waker, cx);
            Poll::Pending
        })
    }

    /// Pops the next event. Returns `None` once the outbox is closed and empty.
    pub fn poll_pop(&self, cx: &mut Context<'_>) -> Poll<Option<Arc<Event>>> {
        let mut state = self.state.lock();
        let Some(event) = state.queue.pop_front() else {
            state.queue.shrink_to(IDLE_CAPACITY);
            state.reservation.shrink_to(0);
            if state.close.is_some() {
                return Poll::Ready(None);
            }
            register_waker(&mut state.reader_waker, cx);
            return Poll::Pending;
        };
        state.queued_bytes -= event.compute_cost();
        if state.queued_bytes < self.get_high_water_mark() {
            take_and_wake(&mut state.sender_waker);
        }
        Poll::Ready(Some(event))
    }

    /// Unregisters a running reader that will poll again, so that its own sends do not wake it.
    pub fn clear_reader_waker(&self) {
        self.state.lock().reader_waker = None;
    }

    /// Returns whether enough bytes are queued to write them without waiting for more.
    pub fn has_full_batch(&self) -> bool {
        self.state.lock().queued_bytes >= BATCH_BYTES.min(self.get_high_water_mark())
    }

    /// Returns whether a handler should wait before it sends more.
    pub fn is_full(&self) -> bool {
        self.state.lock().queued_bytes >= self.get_high_water_mark()
    }

    /// Returns `Ready` once the backlog is below the high-water mark or the outbox is closed.
    pub fn poll_capacity(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if state.queued_bytes < self.get_high_water_mark() || state.close.is_some() {
            return Poll::Ready(());
        }
        register_waker(&mut state.sender_waker, cx);
        Poll::Pending
    }

    fn get_high_water_mark(&self) -> usize {
        self.max_bytes / 2 + 1
    }
}

impl State {
    /// Returns whether the backlog exceeds `max_bytes` beyond the burst size or duration.
    fn check_overflow(&mut self, max_bytes: usize) -> bool {
        if self.queued_bytes <= max_bytes {
            self.over_limit_since = None;
            return false;
        }
        let since = self.over_limit_since.get_or_insert_with(Instant::now);
        self.queued_bytes / MAX_BURST_FACTOR > max_bytes || since.elapsed() > MAX_BURST_DURATION
    }

    /// Returns whether the queue has a free slot, or memory was reserved for it to grow.
    fn try_reserve_slot(&mut self) -> bool {
        let length = self.queue.len();
        // A full queue doubles its capacity.
        length < self.queue.capacity().max(IDLE_CAPACITY)
            || self
                .reservation
                .try_grow(length * size_of::<Arc<Event>>())
                .is_ok()
    }

    fn set_closed(&mut self, close: Close) {
        self.close.get_or_insert(close);
        take_and_wake(&mut self.reader_waker);
        take_and_wake(&mut self.sender_waker);
    }
}

fn register_waker(waker: &mut Option<Waker>, cx: &Context<'_>) {
    if !waker
        .as_ref()
        .is_some_and(|registered| registered.will_wake(cx.waker()))
    {
        *waker = Some(cx.waker().clone());
    }
}

fn take_and_wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

#[cfg(test)]
mod tests;
