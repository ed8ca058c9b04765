//! Delays a connection's task so that messages from several tasks share one write.

use std::{future::poll_fn, pin::Pin, task::Poll};

/// Polls `connection`, but first yields once to the back of the run queue while `is_shared`.
/// Otherwise tokio runs the task as soon as another wakes it, and each message costs a write.
pub fn yield_before_poll<F: Future>(
    mut connection: Pin<&mut F>,
    is_shared: impl Fn() -> bool,
) -> impl Future<Output = F::Output> {
    let mut has_yielded = false;
    poll_fn(move |cx| {
        has_yielded = !has_yielded && is_shared();
        if has_yielded {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        connection.as_mut().poll(cx)
    })
}
