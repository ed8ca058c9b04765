//! Timers on the WASI monotonic clock.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use wasip2::clocks::monotonic_clock::subscribe_duration;

use super::executor;

/// Waits for `duration` without using CPU time. The request's other futures continue to run.
pub async fn sleep(duration: Duration) {
    let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
    executor::wait_until_ready(subscribe_duration(nanos)).await;
}

/// Returns the output of `future`, or drops it and returns `None` if it is pending after `limit`.
///
/// ```
/// # use sillo_guest::prelude::*;
/// # use std::time::Duration;
/// async fn limit_duration(request: Request, next: Next) -> Result<Response> {
///     let result = timeout(Duration::from_secs(2), next.run(request)).await;
///     result.ok_or_else(|| Error::from_status(504))?
/// }
/// ```
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut timer) = (pin!(future), pin!(sleep(limit)));
    poll_fn(|cx| {
        // The timer is polled first, so that it starts before `future` does.
        let expired = timer.as_mut().poll(cx);
        match future.as_mut().poll(cx) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending => expired.map(|()| None),
        }
    })
    .await
}
