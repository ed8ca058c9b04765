//! Supervises a call into a guest. The limits are checked whenever the guest yields, which it does
//! at every epoch tick.

use std::{
    cell::LazyCell,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::Poll,
    time::{Duration, Instant},
};

use crate::{
    quota::get_thread_cpu_time,
    runtime::{
        AppContext, Failure,
        limits::ticker::{TICK, Ticker},
    },
    telemetry::Cause,
};

/// The CPU time that a call may use.
#[derive(Clone, Copy)]
pub(in crate::runtime) struct CpuLimit {
    pub time: Duration,
    /// The interval at which the used time is reset, for calls of unbounded duration.
    pub reset_interval: Option<Duration>,
}

impl CpuLimit {
    pub const NONE: Self = Self {
        time: Duration::MAX,
        reset_interval: None,
    };
}

impl AppContext {
    pub(in crate::runtime) fn get_cpu_limit(&self) -> CpuLimit {
        CpuLimit {
            time: self.limits.cpu_time,
            reset_interval: None,
        }
    }

    /// Returns the limit for streams and tasks, which is reset once per request timeout.
    pub(in crate::runtime) fn get_periodic_cpu_limit(&self) -> CpuLimit {
        CpuLimit {
            time: self.limits.cpu_time,
            reset_interval: Some(self.limits.request_timeout),
        }
    }
}

pub(in crate::runtime) enum CallError {
    Trap(wasmtime::Error),
    Limit(Failure),
}

/// Runs `call` until it ends, exceeds `cpu`, or `interrupt` completes. After an error, the
/// store must be dropped.
///
/// `interrupt` is created when the guest first yields, so a short call sets no timer.
pub(in crate::runtime) fn supervise<T, I: Future<Output = Failure>>(
    ticker: &Ticker,
    cpu: CpuLimit,
    interrupt: impl FnOnce() -> I,
    mut call: Pin<&mut impl Future<Output = wasmtime::Result<T>>>,
) -> impl Future<Output = Result<T, CallError>> {
    let to_limit_error = |failure| Err(CallError::Limit(failure));
    let (mut used_time, mut period_start) = (Duration::ZERO, None);
    let mut interrupt = LazyCell::new(|| Box::pin(interrupt()));
    poll_fn(move |cx| {
        let has_yielded = period_start.is_some();
        if has_yielded
            && let Poll::Ready(failure) = LazyCell::force_mut(&mut interrupt).as_mut().poll(cx)
        {
            return Poll::Ready(to_limit_error(failure));
        }
        ticker.mark_active();
        // Reading the CPU clock is a system call, so it is skipped until the call has used one
        // tick.
        let cpu_before = (used_time >= TICK).then(get_thread_cpu_time);
        let resumed_at = has_yielded.then(Instant::now);
        match catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(cx))) {
            Ok(Poll::Ready(result)) => return Poll::Ready(result.map_err(CallError::Trap)),
            Ok(Poll::Pending) => {}
            Err(_) => {
                let message = "the host panicked in a call from the guest";
                return Poll::Ready(to_limit_error(Failure::new(Cause::Trap, message)));
            }
        }
        let now = Instant::now();
        let period_start = period_start.get_or_insert(now);
        if cpu
            .reset_interval
            .is_some_and(|period| now - *period_start >= period)
        {
            (used_time, *period_start) = (Duration::ZERO, now);
        }
        used_time += match (cpu_before, resumed_at) {
            (Some(before), _) => get_thread_cpu_time() - before,
            (None, Some(resumed_at)) => TICK.min(now - resumed_at),
            (None, None) => TICK / 2,
        };
        if used_time > cpu.time {
            let message = format!("CPU limit reached (--cpu-limit = {:?})", cpu.time);
            return Poll::Ready(to_limit_error(Failure::new(Cause::Cpu, message)));
        }
        match has_yielded {
            true => Poll::Pending,
            false => LazyCell::force_mut(&mut interrupt)
                .as_mut()
                .poll(cx)
                .map(to_limit_error),
        }
    })
}
