//! Fair sharing of CPU time between tenants, however many requests each has running.
//!
//! Every poll of a tenant's work advances that tenant's virtual time. A tenant may run up to one
//! quantum ahead of the scheduler's virtual clock. Beyond that it is throttled: its polls are
//! serialized, and each first yields to other tenants and then advances the clock. The scheduler is
//! work-conserving, so a throttled tenant loses nothing while no other tenant has work.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::ready,
    time::Duration,
};

use futures_util::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::{sync::Mutex, task::yield_now, time::Instant};

/// The quantum per worker. It is shorter than an epoch tick, so that a guest in a busy loop is
/// throttled after every tick.
const QUANTUM_NANOS: u64 = 400_000;
/// A tenant that ran on this worker within this time is assumed to have more requests arriving.
const RECENT_ACTIVITY_WINDOW: Duration = Duration::from_micros(300);
/// The maximum yield time, as a multiple of the duration of the tenant's last poll.
const MAX_YIELD_FACTOR: u32 = 4;
const MAX_YIELD_TIME: Duration = Duration::from_millis(250);

thread_local! {
    /// Set during a metered poll, so that nested `CpuAccount::run` calls do not count it again.
    static IS_METERING: Cell<bool> = const { Cell::new(false) };
    /// The id of the last unthrottled account to run on this thread, and when its poll ended.
    static LAST_UNTHROTTLED: Cell<Option<(usize, Instant)>> = const { Cell::new(None) };
}

pub struct CpuScheduler {
    clock_nanos: AtomicU64,
    quantum_nanos: u64,
    account_count: AtomicU64,
}

impl CpuScheduler {
    pub fn new(worker_count: usize) -> Arc<Self> {
        Arc::new(Self {
            clock_nanos: AtomicU64::new(0),
            quantum_nanos: QUANTUM_NANOS * worker_count as u64,
            account_count: AtomicU64::new(0),
        })
    }

    pub fn new_account(self: &Arc<Self>) -> Arc<CpuAccount> {
        self.account_count.fetch_add(1, Relaxed);
        Arc::new(CpuAccount {
            scheduler: Arc::clone(self),
            virtual_nanos: AtomicU64::new(0),
            total_nanos: AtomicU64::new(0),
            last_poll_nanos: AtomicU64::new(0),
            throttle_lock: Mutex::new(()),
        })
    }
}

/// One tenant's CPU usage.
pub struct CpuAccount {
    scheduler: Arc<CpuScheduler>,
    /// The tenant's virtual time, which is compared with the scheduler's clock.
    virtual_nanos: AtomicU64,
    total_nanos: AtomicU64,
    last_poll_nanos: AtomicU64,
    /// Serializes the tenant's polls, in FIFO order, while it is throttled.
    throttle_lock: Mutex<()>,
}

impl CpuAccount {
    /// Returns the total time that has been charged to the account.
    pub fn get_cpu_time(&self) -> Duration {
        Duration::from_nanos(self.total_nanos.load(Relaxed))
    }

    /// Runs `work`, metering and throttling each poll. Returns its output and the time charged.
    pub fn run<F: Future>(
        &self,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = (F::Output, Duration)> {
        let mut throttle: Option<BoxFuture<'_, u64>> = None;
        let mut total = Duration::ZERO;
        poll_fn(move |cx| {
            if IS_METERING.get() {
                return work.as_mut().poll(cx).map(|output| (output, total));
            }
            let mut precharged_nanos = None;
            if throttle.is_some() || !self.is_within_quantum() {
                let wait = throttle.get_or_insert_with(|| Box::pin(self.wait_while_throttled()));
                precharged_nanos = Some(ready!(wait.as_mut().poll(cx)));
                throttle = None;
            }
            let (start, metering) = (Instant::now(), MeteringGuard::enter());
            let poll = work.as_mut().poll(cx);
            drop(metering);
            let end = Instant::now();
            self.charge_time(end - start, precharged_nanos.unwrap_or(0));
            if precharged_nanos.is_none() {
                LAST_UNTHROTTLED.set(Some((self.id(), end)));
            }
            total += end - start;
            poll.map(|output| (output, total))
        })
    }

    /// Runs `work` on tokio's blocking pool, and charges the CPU time that it takes.
    pub async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> std::io::Result<T> {
        let account = Arc::clone(self);
        let task = tokio::task::spawn_blocking(move || {
            let start = get_thread_cpu_time();
            let output = work();
            account.charge_time(get_thread_cpu_time() - start, 0);
            output
        });
        Ok(task.await?)
    }

    fn is_within_quantum(&self) -> bool {
        let scheduler = &*self.scheduler;
        scheduler.account_count.load(Relaxed) == 1
            || self.virtual_nanos.load(Relaxed)
                <= scheduler.clock_nanos.load(Relaxed) + scheduler.quantum_nanos
    }

    /// Yields to other tenants, then charges an estimate of the next poll and returns it. Without
    /// that advance charge, the next waiter would pass on the same credit while this one runs.
    async fn wait_while_throttled(&self) -> u64 {
        let _guard = self.throttle_lock.lock().await;
        let last_poll_nanos = self.last_poll_nanos.load(Relaxed);
        let max_yield_time = Duration::from_nanos(last_poll_nanos) * MAX_YIELD_FACTOR;
        let deadline = Instant::now() + max_yield_time.min(MAX_YIELD_TIME);
        // The first yield polls the I/O driver, and the second runs the tasks that it has woken.
        let mut yield_count = 0;
        while !self.is_within_quantum() {
            if yield_count >= 2 && (!self.is_other_tenant_active() || Instant::now() >= deadline) {
                let virtual_nanos = self.virtual_nanos.load(Relaxed);
                self.scheduler.clock_nanos.fetch_max(virtual_nanos, Relaxed);
                break;
            }
            yield_now().await;
            yield_count += 1;
        }
        self.virtual_nanos.fetch_add(last_poll_nanos, Relaxed);
        last_poll_nanos
    }

    fn is_other_tenant_active(&self) -> bool {
        LAST_UNTHROTTLED
            .get()
            .is_some_and(|(id, end)| id != self.id() && end.elapsed() < RECENT_ACTIVITY_WINDOW)
    }

    fn charge_time(&self, time: Duration, precharged_nanos: u64) {
        let nanos = time.as_nanos() as u64;
        self.total_nanos.fetch_add(nanos, Relaxed);
        if self.scheduler.account_count.load(Relaxed) > 1 || precharged_nanos > 0 {
            // Virtual time never lags the clock, so an idle tenant accumulates no credit.
            let clock = self.scheduler.clock_nanos.load(Relaxed);
            let advance = |time: u64| time.saturating_sub(precharged_nanos).max(clock) + nanos;
            self.virtual_nanos.update(Relaxed, Relaxed, advance);
            self.last_poll_nanos.store(nanos, Relaxed);
        }
    }

    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for CpuAccount {
    fn drop(&mut self) {
        self.scheduler.account_count.fetch_sub(1, Relaxed);
    }
}

/// Returns whether the current poll is being charged to an account.
pub fn is_metering() -> bool {
    IS_METERING.get()
}

/// Sets `IS_METERING` until it is dropped, including by a panic.
struct MeteringGuard;

impl MeteringGuard {
    fn enter() -> Self {
        IS_METERING.set(true);
        Self
    }
}

impl Drop for MeteringGuard {
    fn drop(&mut self) {
        IS_METERING.set(false);
    }
}

/// Returns the calling thread's CPU time, which excludes time when the thread was descheduled.
pub fn get_thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// Simulates computation: the paused clock moves during the current poll.
    fn consume_cpu(time: Duration) {
        tokio::time::advance(time).now_or_never();
    }

    /// Runs `task_count` tasks for each account, each using `poll_time` per poll, for `duration`.
    async fn run_busy_tasks(loads: &[(&Arc<CpuAccount>, usize, Duration)], duration: Duration) {
        let deadline = Instant::now() + duration;
        let mut tasks = tokio::task::JoinSet::new();
        // Simulates the executor's overhead. Without it, no time would pass while all tasks yield.
        let overhead = tokio::spawn(async {
            loop {
                consume_cpu(Duration::from_micros(5));
                yield_now().await;
            }
        });
        for &(account, task_count, poll_time) in loads {
            for account in std::iter::repeat_n(Arc::clone(account), task_count) {
                tasks.spawn(async move {
                    let work = pin!(async {
                        while Instant::now() < deadline {
                            consume_cpu(poll_time);
                            yield_now().await;
                        }
                    });
                    account.run(work).await;
                });
            }
        }
        tasks.join_all().await;
        overhead.abort();
    }

    fn assert_equal_shares(first: Duration, second: Duration) {
        let ratio = first.div_duration_f64(second);
        assert!((0.67..1.5).contains(&ratio), "{first:?} and {second:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn only_time_within_polls_is_charged_and_nested_calls_count_once() {
        let account = CpuScheduler::new(1).new_account();
        let work = pin!(async {
            consume_cpu(2 * MILLISECOND);
            tokio::time::sleep(Duration::from_secs(60)).await;
            let nested = pin!(async { consume_cpu(3 * MILLISECOND) });
            account.run(nested).await;
        });
        assert_eq!(account.run(work).await.1, 5 * MILLISECOND);
        assert_eq!(account.get_cpu_time(), 5 * MILLISECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_with_many_tasks_gets_the_same_share_as_one_with_a_single_task() {
        let scheduler = CpuScheduler::new(1);
        let [many, single] = [(); 2].map(|()| scheduler.new_account());
        let loads = [(&many, 20, MILLISECOND), (&single, 1, MILLISECOND)];
        run_busy_tasks(&loads, Duration::from_secs(1)).await;
        assert_equal_shares(many.get_cpu_time(), single.get_cpu_time());
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_with_long_polls_gets_the_same_share_as_one_with_short_polls() {
        let scheduler = CpuScheduler::new(1);
        let [long, short] = [(); 2].map(|()| scheduler.new_account());
        let loads = [(&long, 4, MILLISECOND), (&short, 4, MILLISECOND / 50)];
        run_busy_tasks(&loads, Duration::from_secs(1)).await;
        assert_equal_shares(long.get_cpu_time(), short.get_cpu_time());
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_tenant_leaves_its_share_to_others_and_accumulates_no_credit() {
        let scheduler = CpuScheduler::new(1);
        let [busy, idle] = [(); 2].map(|()| scheduler.new_account());
        let duration = Duration::from_secs(1);
        run_busy_tasks(&[(&busy, 4, MILLISECOND)], duration).await;
        let time_alone = busy.get_cpu_time();
        assert!(time_alone > duration * 95 / 100, "{time_alone:?}");

        run_busy_tasks(
            &[(&busy, 4, MILLISECOND), (&idle, 4, MILLISECOND)],
            duration,
        )
        .await;
        assert_equal_shares(busy.get_cpu_time() - time_alone, idle.get_cpu_time());
    }
}
