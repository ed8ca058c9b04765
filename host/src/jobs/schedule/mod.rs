//! Scheduled tasks. Each tick runs once across versions and replicas, and runs never overlap.

#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod recurrence;
mod scheduler;

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::recurrence::{Recurrence, get_unix_time_ms};
pub use self::scheduler::Scheduler;
use super::TaskQueue;
use crate::{
    capabilities::stores::{Claim, ClaimFailed, Lease},
    manifest::ScheduleEntry,
    runtime::{Failure, Guest, SpawnError},
    telemetry::{
        Cause,
        log::{Level, LogOrigin},
    },
};

/// Timers do not follow adjustments of the wall clock, so it is read again at this interval.
const MAX_SLEEP_MS: u64 = 30_000;
const CLAIM_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const RUN_NOW_RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// A run whose lease was not renewed is aborted this long before another replica could start the
/// task, to allow for clock skew between the replicas.
const ABORT_MARGIN: Duration = Duration::from_secs(1);

/// The reason why a tick was skipped.
#[derive(Debug, thiserror::Error)]
enum TickError {
    #[error("the previous run is still in progress")]
    StillRunning,
    #[error("{0} is unavailable, and the claim timed out")]
    ClaimTimeout(&'static str),
    #[error("{0} is unavailable, and this version of the app is stopping")]
    ClaimCancelled(&'static str),
    #[error(transparent)]
    Spawn(#[from] SpawnError),
}

/// The state of a tenant's schedules, by component and name, which its versions share.
#[derive(Default)]
pub struct ScheduleRegistry(Mutex<HashMap<String, Weak<ScheduleState>>>);

struct ScheduleState {
    /// Identifies this host's claims, so that any of its versions can repeat one that failed.
    claimant_id: u64,
    /// The last tick that was started, skipped or claimed by another replica. This mutex is held
    /// during a claim.
    last_tick: tokio::sync::Mutex<u64>,
    /// The tick that a version most recently began to wait for.
    pending_tick: AtomicU64,
    /// This mutex is held from the queuing of the task until it ends.
    run_lock: Arc<tokio::sync::Mutex<()>>,
}

impl Default for ScheduleState {
    fn default() -> Self {
        Self {
            claimant_id: rand::random(),
            last_tick: tokio::sync::Mutex::default(),
            pending_tick: AtomicU64::default(),
            run_lock: Arc::default(),
        }
    }
}

impl ScheduleRegistry {
    fn get_or_create_state(&self, key: &str) -> Arc<ScheduleState> {
        let mut states = self.0.lock();
        states.retain(|_, state| state.strong_count() > 0);
        let state = states.get(key).and_then(Weak::upgrade).unwrap_or_default();
        states.insert(key.into(), Arc::downgrade(&state));
        state
    }
}

pub struct Schedule {
    pub name: Arc<str>,
    pub recurrence: Recurrence,
    guest: Arc<Guest>,
    tasks: Arc<TaskQueue>,
    task_id: u32,
    /// Identifies the schedule in every version and on every replica.
    key: String,
    state: Arc<ScheduleState>,
    /// This mutex is held during each attempt to claim a tick, and until a won tick's task is queued.
    claim_lock: tokio::sync::Mutex<()>,
}

impl Schedule {
    pub fn new(
        guest: &Arc<Guest>,
        entry: &ScheduleEntry,
        tasks: &Arc<TaskQueue>,
        registry: &ScheduleRegistry,
    ) -> Result<Arc<Self>> {
        let name = guest
            .task_names
            .get()
            .and_then(|names| names.get(&entry.task));
        let name = Arc::clone(name.with_context(|| {
            format!(
                "a schedule refers to task {}, which the manifest does not declare",
                entry.task
            )
        })?);
        let component = guest.logger.component.as_deref().unwrap_or("");
        let key = format!("{component}/{name}");
        Ok(Arc::new(Self {
            recurrence: Recurrence::new(entry)
                .with_context(|| format!("invalid schedule for `{name}`"))?,
            state: registry.get_or_create_state(&key),
            key,
            claim_lock: tokio::sync::Mutex::default(),
            guest: Arc::clone(guest),
            tasks: Arc::clone(tasks),
            task_id: entry.task,
            name,
        }))
    }

    /// Returns whether the task is the app's own, and not that of a hook or middleware component.
    pub fn is_from_app_component(&self) -> bool {
        self.guest.logger.component.is_none()
    }

    /// Runs ticks until the version begins to drain. Ticks missed during a system suspend are
    /// coalesced into one.
    async fn run_loop(self: Arc<Self>) {
        let stopping = self.guest.stopping();
        let pending_tick = self.state.pending_tick.load(Relaxed);
        let mut time = self
            .recurrence
            .get_start_time(get_unix_time_ms(), pending_tick);
        while let Some(tick) = self.recurrence.find_next_tick(time) {
            self.state.pending_tick.store(tick, Relaxed);
            stopping.run_until_cancelled(wait_until(tick)).await;
            if stopping.is_cancelled() {
                return;
            }
            let claim_start_time = get_unix_time_ms();
            if let Err(reason) = self.run_tick(tick).await {
                let message = format_args!("schedule `{}` skips a tick: {reason}", self.name);
                (self.guest.logger).log_rate_limited(LogOrigin::Host, Level::Warn, &message, &[]);
            }
            // A claim can time out after the next tick is due, and that tick must still be claimed.
            let is_claimed = *self.state.last_tick.lock().await >= tick;
            time = tick.max(if is_claimed {
                get_unix_time_ms()
            } else {
                claim_start_time
            });
        }
    }

    /// Claims `tick` and queues the task, unless another version or replica has claimed it.
    async fn run_tick(self: &Arc<Self>, tick: u64) -> Result<(), TickError> {
        let stopping = self.guest.stopping();
        let deadline = self.recurrence.get_claim_deadline(tick);
        loop {
            let claim_lock = self.claim_lock.lock().await;
            let mut last_tick = self.state.last_tick.lock().await;
            if *last_tick >= tick || stopping.is_cancelled() {
                return Ok(());
            }
            let Some(coordinator) = self.guest.capabilities().stores.schedule_coordinator() else {
                *last_tick = tick;
                return self.enqueue_task(None).map(drop);
            };
            let claim = coordinator.claim_tick(&self.key, tick, self.state.claimant_id);
            match claim.await {
                Ok(claim) => {
                    *last_tick = tick;
                    return match claim {
                        Claim::Won(lease) => self.enqueue_task(Some(lease)).map(drop),
                        Claim::PerHost => self.enqueue_task(None).map(drop),
                        Claim::Taken => Ok(()),
                        Claim::Running => Err(TickError::StillRunning),
                    };
                }
                Err(ClaimFailed) => drop((claim_lock, last_tick)),
            }
            let backend_name = coordinator.backend_name();
            let backoff = tokio::time::sleep(CLAIM_RETRY_INTERVAL);
            if get_unix_time_ms() + CLAIM_RETRY_INTERVAL.as_millis() as u64 >= deadline {
                return Err(TickError::ClaimTimeout(backend_name));
            }
            if (stopping.run_until_cancelled(backoff).await).is_none() {
                return Err(TickError::ClaimCancelled(backend_name));
            }
        }
    }

    /// Runs the task between ticks, after any run that is in progress here or on another replica.
    async fn run_now(self: &Arc<Self>) -> Result<Result<(), Failure>> {
        let coordinator = self.guest.capabilities().stores.schedule_coordinator();
        loop {
            drop(self.state.run_lock.lock().await);
            let claim = match coordinator {
                Some(coordinator) => {
                    let claim =
                        coordinator.claim_tick(&self.key, get_unix_time_ms(), rand::random());
                    let backend_name = coordinator.backend_name();
                    claim
                        .await
                        .map_err(|ClaimFailed| anyhow!("{backend_name} is unavailable"))?
                }
                None => Claim::PerHost,
            };
            let queued = match claim {
                Claim::Won(lease) => self.enqueue_task(Some(lease)),
                Claim::PerHost => self.enqueue_task(None),
                Claim::Taken | Claim::Running => Err(TickError::StillRunning),
            };
            match queued {
                Ok(result) => return Ok(result.await.unwrap_or_else(|_| Err(Failure::aborted()))),
                Err(TickError::StillRunning) => tokio::time::sleep(RUN_NOW_RETRY_INTERVAL).await,
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Queues one run, and returns the receiver of its result.
    fn enqueue_task(
        self: &Arc<Self>,
        lease: Option<Lease>,
    ) -> Result<oneshot::Receiver<Result<(), Failure>>, TickError> {
        let run_lock = Arc::clone(&self.state.run_lock).try_lock_owned();
        let run_lock = run_lock.map_err(|_| TickError::StillRunning)?;
        let schedule = Arc::clone(self);
        let abort_signal = Box::pin(async move {
            let _run_guard = run_lock;
            match lease {
                Some(lease) => schedule.wait_for_lease_loss(lease).await,
                None => std::future::pending().await,
            }
        });
        let (result_sender, result_receiver) = oneshot::channel();
        self.tasks.enqueue(
            &self.guest,
            self.task_id,
            Vec::new(),
            None,
            Some(abort_signal),
            Some(result_sender),
        )?;
        Ok(result_receiver)
    }

    /// Completes when another replica could start the task: `lease` has expired, and a tick is due.
    /// An outage that ends between two ticks therefore aborts no run.
    async fn wait_for_lease_loss(&self, mut lease: Lease) -> Failure {
        loop {
            lease.wait_for_expiry(ABORT_MARGIN).await;
            let next_tick = self
                .recurrence
                .find_next_tick(get_unix_time_ms())
                .unwrap_or(u64::MAX);
            tokio::select! {
                biased;
                () = lease.wait_for_renewal() => {}
                () = wait_until(next_tick - ABORT_MARGIN.as_millis() as u64) => break,
            }
        }
        Failure::new(
            Cause::Timeout,
            "aborted, because its lease could not be renewed and another replica may run the next \
             tick",
        )
    }
}

/// Sleeps until the wall clock reaches `time`, in milliseconds since the Unix epoch.
async fn wait_until(time: u64) {
    while let Some(remaining_ms @ 1..) = time.checked_sub(get_unix_time_ms()) {
        tokio::time::sleep(Duration::from_millis(remaining_ms.min(MAX_SLEEP_MS))).await;
    }
}
