//! Reserves the memory of instances, and makes one that needs more wait until there is some.
//!
//! Instances that each hold memory and wait for more could deadlock. Each reservation therefore
//! leaves a margin. One instance at a time holds a lease on that margin, so that it can finish.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Backoff, Budget, LimitKind, QuotaExceeded, Reservation};

static LONG_LIVED_MEMORY: LimitKind = LimitKind::bytes(
    "task or hook memory limit",
    Some("its default without --total-memory-limit"),
);

/// What an instance is used for.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    /// Requests and WebSocket events.
    Request,
    /// Tasks and durable jobs, which have been accepted, and so wait instead of being refused.
    Task,
    /// Lifespan hooks, readiness checks and commands, which are few and need no margin.
    Hook,
}

/// The memory that the instances of one workload hold. Versions that share a budget share this too.
pub struct WorkloadUsage {
    reserved_bytes: Arc<Budget>,
    /// Counts the part of `reserved_bytes` whose instances are waiting for more.
    blocked_bytes: Arc<Budget>,
    /// The token of the instance that may use the margin, and when it last needed to.
    margin_lease: Mutex<Option<(Weak<()>, Instant)>>,
}

/// The source of memory for one version's instances of one workload.
pub struct WorkloadMemory {
    pub workload: Workload,
    pub usage: Arc<WorkloadUsage>,
    pub budget: Arc<Budget>,
    /// The most that one instance can need.
    pub max_instance_bytes: usize,
    /// The most that all of the workload's instances may hold.
    pub max_total_bytes: usize,
}

/// The memory that one instance has reserved.
pub struct InstanceReservation {
    memory: Arc<WorkloadMemory>,
    reservation: Reservation,
    reserved_bytes: Reservation,
    /// Dropping the token ends the instance's lease on the margin.
    lease_token: Option<Arc<()>>,
    /// The limit that the instance is waiting for.
    blocking_limit: Option<QuotaExceeded>,
}

impl WorkloadUsage {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            reserved_bytes: Budget::unlimited(),
            blocked_bytes: Budget::unlimited(),
            margin_lease: Mutex::default(),
        })
    }
}

impl Workload {
    /// Returns how long the lease on the margin lasts after its holder last needed it. Without that
    /// expiry, a stream or a task that never ends would keep the margin from all others.
    fn get_lease_time(self) -> Duration {
        Duration::from_secs(if self == Self::Task { 10 } else { 1 })
    }

    /// Returns how long all instances may be blocked before one of them fails.
    fn get_stall_timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::Request => 1,
            Self::Task => 600,
            Self::Hook => 10,
        })
    }
}

impl WorkloadMemory {
    /// Returns an empty reservation.
    pub fn new_reservation(self: &Arc<Self>) -> InstanceReservation {
        InstanceReservation {
            memory: Arc::clone(self),
            reservation: self.budget.new_reservation(),
            reserved_bytes: self.usage.reserved_bytes.new_reservation(),
            lease_token: None,
            blocking_limit: None,
        }
    }

    /// Reserves `bytes` for a new instance, if that leaves enough for the others to finish.
    pub fn try_reserve(
        self: &Arc<Self>,
        bytes: usize,
    ) -> Result<InstanceReservation, QuotaExceeded> {
        let mut reservation = self.new_reservation();
        match self.workload {
            // This margin also leaves memory for bodies, queued requests and tasks.
            Workload::Request => {
                reservation.try_grow_to(bytes, self.usage.reserved_bytes.used() / 3)?
            }
            // The lease lets a task start beside a large one that never ends.
            Workload::Task | Workload::Hook => {
                let margin = self.get_growth_margin();
                reservation.try_grow_or_lease(bytes, margin, margin / 4)?;
            }
        }
        Ok(reservation)
    }

    /// Returns the margin for growth. It is proportional to the usage, so the first instance needs
    /// none, and a small tenant stays small under the sharing rule.
    fn get_growth_margin(&self) -> usize {
        let reserved_bytes = self.usage.reserved_bytes.used();
        let limit = || self.budget.limit().min(self.max_total_bytes);
        self.max_instance_bytes.min(match self.workload {
            Workload::Request => reserved_bytes / 4,
            Workload::Task => reserved_bytes.saturating_mul(3).min(limit() / 2),
            Workload::Hook => 0,
        })
    }

    /// Returns the margin for an instance that resumes. It leaves memory for bodies, which cannot wait.
    fn get_resume_margin(&self) -> usize {
        self.max_instance_bytes
            .min(self.usage.reserved_bytes.used() / 8)
    }
}

impl InstanceReservation {
    pub fn amount(&self) -> usize {
        self.reservation.amount()
    }

    /// Returns the limit that the instance is waiting for, or was when its wait was cancelled.
    pub fn blocking_limit(&self) -> Option<QuotaExceeded> {
        self.blocking_limit
    }

    /// Returns whether the workload's usage is high enough to justify measuring a waiting instance.
    pub fn should_shrink_while_waiting(&self) -> bool {
        const MIN_USAGE_BYTES: usize = 16 << 20;
        let memory = &self.memory;
        memory.usage.reserved_bytes.used() >= MIN_USAGE_BYTES.min(memory.budget.limit() / 8)
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.reservation.shrink_to(bytes);
        self.reserved_bytes.shrink_to(bytes);
    }

    /// Lets another instance use the margin.
    pub fn release_lease(&mut self) {
        self.lease_token = None;
    }

    /// Grows the reservation to `bytes`, and waits if that is not yet possible.
    pub async fn grow_to(&mut self, bytes: usize) -> Result<(), QuotaExceeded> {
        self.wait_and_grow_to(bytes, WorkloadMemory::get_growth_margin)
            .await
    }

    /// Undoes `shrink_to`, and waits if that is not yet possible.
    pub async fn restore_to(&mut self, bytes: usize) -> Result<(), QuotaExceeded> {
        self.wait_and_grow_to(bytes, WorkloadMemory::get_resume_margin)
            .await
    }

    async fn wait_and_grow_to(
        &mut self,
        bytes: usize,
        get_margin: fn(&WorkloadMemory) -> usize,
    ) -> Result<(), QuotaExceeded> {
        let (mut backoff, mut blocked, mut stalled_at) = (Backoff::new(), None, None);
        while bytes > self.amount()
            && let Err(error) = self.try_grow_or_lease(bytes, get_margin(&self.memory), 0)
        {
            let (memory, usage) = (&self.memory, &self.memory.usage);
            if blocked.is_none() {
                blocked = Some(usage.blocked_bytes.try_reserve(self.amount())?);
            }
            // An instance that is not blocked will release its memory when it finishes.
            let is_stalled = self.lease_token.is_some()
                && usage.blocked_bytes.used() >= usage.reserved_bytes.used();
            stalled_at = is_stalled.then(|| stalled_at.unwrap_or_else(Instant::now));
            if bytes > memory.budget.limit()
                || stalled_at
                    .is_some_and(|time| time.elapsed() >= memory.workload.get_stall_timeout())
            {
                return Err(error);
            }
            self.blocking_limit = Some(error);
            Box::pin(backoff.wait()).await;
        }
        self.blocking_limit = None;
        Ok(())
    }

    /// Grows to `bytes` with `margin`, or else with `leased_margin` if it can take the lease.
    fn try_grow_or_lease(
        &mut self,
        bytes: usize,
        margin: usize,
        leased_margin: usize,
    ) -> Result<(), QuotaExceeded> {
        match self.try_grow_to(bytes, margin) {
            Err(_) if self.try_acquire_lease() => self.try_grow_to(bytes, leased_margin),
            result => result,
        }
    }

    /// Takes or renews the lease on the margin, and returns whether this instance now holds it.
    fn try_acquire_lease(&mut self) -> bool {
        let token = self.lease_token.take().unwrap_or_default();
        let mut lease = self.memory.usage.margin_lease.lock();
        let is_available = lease.as_ref().is_none_or(|(holder, renewed_at)| {
            holder.strong_count() == 0
                || holder.ptr_eq(&Arc::downgrade(&token))
                || renewed_at.elapsed() >= self.memory.workload.get_lease_time()
        });
        if is_available {
            *lease = Some((Arc::downgrade(&token), Instant::now()));
            self.lease_token = Some(token);
        }
        is_available
    }

    fn try_grow_to(&mut self, bytes: usize, margin: usize) -> Result<(), QuotaExceeded> {
        let (memory, growth) = (&self.memory, bytes.saturating_sub(self.amount()));
        if memory.usage.reserved_bytes.used() + growth + margin > memory.max_total_bytes {
            return Err(LONG_LIVED_MEMORY.exceeded(memory.max_total_bytes));
        }
        self.reservation.try_grow_with_margin(growth, margin)?;
        self.reserved_bytes.try_grow(growth)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    static MEMORY: LimitKind = LimitKind::bytes("memory limit", None);
    const SECOND: Duration = Duration::from_secs(1);

    fn create_memory(workload: Workload) -> Arc<WorkloadMemory> {
        Arc::new(WorkloadMemory {
            workload,
            usage: WorkloadUsage::new(),
            budget: Budget::new(&MEMORY, 1000, None, None),
            max_instance_bytes: 500,
            max_total_bytes: usize::MAX,
        })
    }

    /// Runs an instance that starts with 10 bytes, and grows by 10 each second to `peak_bytes`.
    async fn run_instance(
        memory: &Arc<WorkloadMemory>,
        peak_bytes: usize,
    ) -> Result<(), QuotaExceeded> {
        let mut reservation = loop {
            match memory.try_reserve(10) {
                Ok(reservation) => break reservation,
                Err(_) => sleep(SECOND).await,
            }
        };
        for bytes in (20..=peak_bytes).step_by(10) {
            sleep(SECOND).await;
            reservation.grow_to(bytes).await?;
        }
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn tasks_that_together_need_ten_times_the_budget_all_finish() {
        let memory = create_memory(Workload::Task);
        let results = join_all((0..25).map(|_| run_instance(&memory, 400))).await;
        assert_eq!(results, [Ok(()); 25]);
        assert_eq!(memory.budget.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_each_need_less_than_the_margin_all_finish() {
        let memory = create_memory(Workload::Request);
        let results = join_all((0..100).map(|_| run_instance(&memory, 150))).await;
        assert_eq!(results, [Ok(()); 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadlock_of_requests_ends_when_one_of_them_fails() {
        let memory = create_memory(Workload::Request);
        let results = join_all((0..2).map(|_| run_instance(&memory, 900))).await;
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_task_that_never_ends_does_not_block_the_others() {
        let memory = create_memory(Workload::Task);
        let mut endless = memory.try_reserve(10).unwrap();
        endless.grow_to(300).await.unwrap();
        endless.grow_to(700).await.unwrap();
        let results = join_all((0..3).map(|_| run_instance(&memory, 200))).await;
        assert_eq!(results, [Ok(()); 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn memory_pressure_that_fails_a_request_only_delays_a_task() {
        for (workload, expected) in [
            (Workload::Task, Ok(())),
            (Workload::Request, Err(MEMORY.exceeded(1000))),
        ] {
            let memory = create_memory(workload);
            let pressure = memory.budget.try_reserve(985).unwrap();
            let end_pressure = async {
                sleep(60 * SECOND).await;
                drop(pressure);
            };
            assert_eq!(
                tokio::join!(run_instance(&memory, 100), end_pressure).0,
                expected
            );
        }
    }
}
