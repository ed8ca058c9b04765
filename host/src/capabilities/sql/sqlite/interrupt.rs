//! Stops a statement at its deadline or on request from another thread, and pauses it while its
//! tenant's statements would take more than their part of the cores.

use std::{
    cell::RefCell,
    sync::{Arc, LazyLock},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rusqlite::{Connection, InterruptHandle, Result};

use crate::quota::Account;

const STEPS_BETWEEN_CHECKS: i32 = 1000;
/// The time that a statement runs between pauses. A shorter statement never pauses.
const TIME_SLICE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A paused statement notices its deadline or its cancellation within this time.
const PAUSE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The threads per core that a tenant may keep runnable while no other tenant has one. More would
/// finish no sooner, and together would outweigh the higher priority of the workers.
const MAX_RUNNABLE_PER_CORE: usize = 2;

static CORE_COUNT: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

thread_local! {
    /// The interrupt of the statement that this thread is running.
    static CURRENT: RefCell<Option<Arc<StatementInterrupt>>> = const { RefCell::new(None) };
}

pub(super) struct StatementInterrupt {
    /// This is `None` between statements.
    timing: Mutex<Option<Timing>>,
    handle: Mutex<Option<InterruptHandle>>,
    threads: Arc<Account>,
}

struct Timing {
    deadline: Instant,
    slice_start: Instant,
}

impl StatementInterrupt {
    pub fn new(threads: &Arc<Account>) -> Arc<Self> {
        Arc::new(Self {
            timing: Mutex::default(),
            handle: Mutex::default(),
            threads: Arc::clone(threads),
        })
    }

    pub fn install(self: &Arc<Self>, connection: &mut Connection) -> Result<()> {
        *self.handle.lock() = Some(connection.get_interrupt_handle());
        let interrupt = Arc::clone(self);
        connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(move || interrupt.should_stop()))
    }

    pub fn set_timeout(&self, timeout: Duration) {
        let slice_start = Instant::now();
        *self.timing.lock() = Some(Timing {
            deadline: slice_start + timeout,
            slice_start,
        });
    }

    pub fn clear_timeout(&self) {
        *self.timing.lock() = None;
    }

    /// Stops the statement. It also expires the deadline, because `InterruptHandle::interrupt` has
    /// no effect on a statement that has not started.
    pub fn cancel_statement(&self) {
        self.set_timeout(Duration::ZERO);
        if let Some(handle) = &*self.handle.lock() {
            handle.interrupt();
        }
    }

    pub fn is_expired(&self) -> bool {
        let timing = self.timing.lock();
        (timing.as_ref()).is_some_and(|timing| timing.deadline <= Instant::now())
    }

    /// Returns whether the deadline has passed. Otherwise, it first pauses if a pause is due.
    pub fn should_stop(&self) -> bool {
        let resume_time = {
            let (Some(timing), now) = (&mut *self.timing.lock(), Instant::now()) else {
                return false;
            };
            if timing.deadline <= now {
                return true;
            }
            if now < timing.slice_start + TIME_SLICE {
                return false;
            }
            let own_count = self.threads.used();
            let other_count = self.threads.resource().used().saturating_sub(own_count);
            let factor = compute_pause_factor(own_count, other_count, *CORE_COUNT);
            let pause = (now - timing.slice_start).mul_f64(factor).min(MAX_PAUSE);
            timing.slice_start = now + pause;
            timing.slice_start
        };
        while let Some(pause) = resume_time.checked_duration_since(Instant::now()) {
            thread::sleep(pause.min(PAUSE_CHECK_INTERVAL));
            if self.is_expired() {
                return true;
            }
        }
        false
    }

    /// Runs `statement` with `is_current_statement_expired` referring to this interrupt.
    pub fn set_current_during<T>(self: &Arc<Self>, statement: impl FnOnce() -> T) -> T {
        struct ClearOnDrop;

        impl Drop for ClearOnDrop {
            fn drop(&mut self) {
                CURRENT.set(None);
            }
        }

        // The time that the statement has waited for a thread is not part of its time slice.
        if let Some(timing) = &mut *self.timing.lock() {
            timing.slice_start = Instant::now();
        }
        CURRENT.set(Some(Arc::clone(self)));
        let _guard = ClearOnDrop;
        statement()
    }
}

pub(super) fn is_current_statement_expired() -> bool {
    CURRENT.with_borrow(|interrupt| (interrupt.as_ref()).is_some_and(|it| it.is_expired()))
}

/// Returns the length of a pause as a multiple of the time slice before it. The kernel shares the
/// cores between threads, so a tenant with `own_count` of them would starve other tenants'
/// `other_count`. With these pauses, it uses the cores that they leave, and at least half.
fn compute_pause_factor(own_count: usize, other_count: usize, core_count: usize) -> f64 {
    let allowed_count = match other_count {
        0 => core_count * MAX_RUNNABLE_PER_CORE,
        _ => (core_count.saturating_sub(other_count)).max(core_count.div_ceil(2)),
    };
    own_count.saturating_sub(allowed_count) as f64 / allowed_count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_pauses_only_for_the_cores_that_other_tenants_need() {
        for (own_count, other_count, core_count, expected) in [
            (4, 0, 2, 0.0),
            (40, 0, 2, 9.0),
            (1, 5, 2, 0.0),
            (5, 1, 2, 4.0),
            (5, 3, 8, 0.0),
            (20, 30, 8, 4.0),
        ] {
            let factor = compute_pause_factor(own_count, other_count, core_count);
            assert_eq!(factor, expected);
        }
    }
}
