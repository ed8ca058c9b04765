//! Tests the outbox's ordering, limits, memory accounting and wakeups.

use std::{
    iter,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::Wake,
};

use tokio::time::advance;

use super::{PushOutcome::*, *};
use crate::{
    capabilities::channels::Payload,
    quota::{Budget, LimitKind},
};

static MEMORY_LIMIT: LimitKind = LimitKind::bytes("memory limit", None);
const SLOT_BYTES: usize = size_of::<Arc<Event>>();

#[derive(Default)]
struct WakeCounter(AtomicUsize);

impl Wake for WakeCounter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Returns a waker, and a function that returns how many times it was woken.
fn create_waker() -> (Waker, impl Fn() -> usize) {
    let counter = Arc::<WakeCounter>::default();
    (Arc::clone(&counter).into(), move || counter.0.load(Relaxed))
}

fn create_event(number: u8) -> Arc<Event> {
    let (data, is_text) = (vec![number].into(), false);
    Arc::new(Payload { data, is_text }.into())
}

/// Returns an outbox whose backlog limit is the cost of `event_count` events.
fn create_outbox(event_count: usize, memory: &Arc<Budget>) -> Arc<Outbox> {
    let max_bytes = event_count * create_event(0).compute_cost();
    Outbox::new(max_bytes, memory.new_reservation())
}

#[track_caller]
fn push_events(outbox: &Outbox, numbers: impl IntoIterator<Item = u8>) {
    for number in numbers {
        assert_eq!(outbox.push(&create_event(number)), Queued, "{number}");
    }
}

fn poll_number(outbox: &Outbox, waker: &Waker) -> Poll<Option<u8>> {
    let poll = outbox.poll_pop(&mut Context::from_waker(waker));
    poll.map(|event| event.map(|event| event.payload.data[0]))
}

fn drain_numbers(outbox: &Outbox) -> Vec<u8> {
    let pop_number = || match poll_number(outbox, Waker::noop()) {
        Poll::Ready(number) => number,
        Poll::Pending => None,
    };
    iter::from_fn(pop_number).collect()
}

fn poll_close_code(outbox: &Outbox, waker: &Waker) -> Poll<u16> {
    let poll = outbox.poll_closed(&mut Context::from_waker(waker));
    poll.map(|close| close.code)
}

#[track_caller]
fn assert_next_push_overflows(outbox: &Outbox) {
    assert_eq!(outbox.push(&create_event(0)), Overflowed);
    assert_eq!(poll_number(outbox, Waker::noop()), Poll::Ready(None));
    let code = poll_close_code(outbox, Waker::noop());
    assert_eq!(code, Poll::Ready(Close::TRY_AGAIN_LATER));
    assert_eq!(outbox.push(&create_event(0)), Closed);
}

#[test]
fn events_are_popped_in_the_order_of_their_pushes() {
    let outbox = create_outbox(100, &Budget::unlimited());
    push_events(&outbox, 0..5);
    assert_eq!(poll_number(&outbox, Waker::noop()), Poll::Ready(Some(0)));
    push_events(&outbox, 5..50);
    assert_eq!(drain_numbers(&outbox), Vec::from_iter(1..50));
    assert_eq!(poll_number(&outbox, Waker::noop()), Poll::Pending);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_above_the_burst_factor_overflows_immediately() {
    let outbox = create_outbox(10, &Budget::unlimited());
    push_events(&outbox, 0..=10 * MAX_BURST_FACTOR as u8);
    assert_next_push_overflows(&outbox);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_above_the_limit_overflows_after_the_burst_duration() {
    let outbox = create_outbox(10, &Budget::unlimited());
    push_events(&outbox, 0..12);
    advance(MAX_BURST_DURATION).await;
    push_events(&outbox, [12]);
    advance(Duration::from_millis(1)).await;
    assert_next_push_overflows(&outbox);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_returns_to_the_limit_restarts_the_burst_duration() {
    let outbox = create_outbox(10, &Budget::unlimited());
    for _ in 0..3 {
        push_events(&outbox, 0..20);
        advance(2 * MAX_BURST_DURATION).await;
        assert_eq!(drain_numbers(&outbox), Vec::from_iter(0..20));
    }
}

#[test]
fn queue_growth_is_reserved_until_the_queue_is_drained_or_dropped() {
    let memory = Budget::unlimited();
    let outbox = create_outbox(100, &memory);
    push_events(&outbox, 0..IDLE_CAPACITY as u8);
    assert_eq!(memory.used(), 0);
    push_events(&outbox, 0..50);
    let added_slots = outbox.state.lock().queue.capacity() - IDLE_CAPACITY;
    assert_eq!(memory.used(), added_slots * SLOT_BYTES);
    drain_numbers(&outbox);
    assert_eq!(memory.used(), 0);
    push_events(&outbox, 0..50);
    assert_eq!(memory.used(), added_slots * SLOT_BYTES);
    drop(outbox);
    assert_eq!(memory.used(), 0);
}

#[test]
fn a_refused_reservation_overflows_and_releases_the_queue_and_its_events() {
    let memory = Budget::new(&MEMORY_LIMIT, IDLE_CAPACITY * SLOT_BYTES, None, None);
    let (outbox, event) = (create_outbox(100, &memory), create_event(0));
    for _ in 0..2 * IDLE_CAPACITY {
        assert_eq!(outbox.push(&event), Queued);
    }
    assert_eq!(memory.used(), memory.limit());
    assert_eq!(outbox.push(&event), Overflowed);
    assert_eq!((memory.used(), Arc::strong_count(&event)), (0, 1));
}

#[test]
fn closing_delivers_queued_events_and_retains_the_first_code() {
    let outbox = create_outbox(10, &Budget::unlimited());
    push_events(&outbox, 0..3);
    outbox.close(Close::going_away());
    outbox.close(Close::new(1000, ""));
    assert_eq!(outbox.push(&create_event(3)), Closed);
    assert_eq!(drain_numbers(&outbox), [0, 1, 2]);
    assert_eq!(poll_number(&outbox, Waker::noop()), Poll::Ready(None));
    let code = poll_close_code(&outbox, Waker::noop());
    assert_eq!(code, Poll::Ready(Close::GOING_AWAY));
}

#[test]
fn a_registered_reader_is_woken_once_by_a_push_or_a_close() {
    let outbox = create_outbox(10, &Budget::unlimited());
    let (waker, count_wakes) = create_waker();
    assert!(poll_number(&outbox, &waker).is_pending());
    push_events(&outbox, 0..2);
    assert_eq!(count_wakes(), 1);

    assert!(poll_close_code(&outbox, &waker).is_pending());
    outbox.clear_reader_waker();
    push_events(&outbox, [2]);
    assert_eq!(count_wakes(), 1);

    let (new_waker, count_new_wakes) = create_waker();
    assert!(poll_close_code(&outbox, &waker).is_pending());
    assert!(poll_close_code(&outbox, &new_waker).is_pending());
    outbox.close(Close::going_away());
    assert_eq!((count_wakes(), count_new_wakes()), (1, 1));
}

#[test]
fn a_blocked_sender_is_woken_below_the_high_water_mark_and_by_a_close() {
    let outbox = create_outbox(10, &Budget::unlimited());
    let (waker, count_wakes) = create_waker();
    let has_capacity = || (outbox.poll_capacity(&mut Context::from_waker(&waker))).is_ready();
    push_events(&outbox, 0..7);
    for expected_wakes in [0, 1] {
        assert!(outbox.is_full() && !has_capacity());
        assert!(poll_number(&outbox, Waker::noop()).is_ready());
        assert_eq!(count_wakes(), expected_wakes);
    }
    assert!(has_capacity());
    push_events(&outbox, [7]);
    assert!(!has_capacity());
    outbox.close(Close::going_away());
    assert_eq!((count_wakes(), has_capacity()), (2, true));
}
