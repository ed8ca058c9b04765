//! Runs the durable jobs of one version of an app. `capabilities::queue` stores them.

mod attempt;
mod handler;
mod runner;
mod slots;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    attempt::JobReport,
    handler::{JobHandler, NamedQueue},
};
use self::{runner::Runner, slots::Slots};
use super::TaskQueue;
use crate::{
    capabilities::queue::{self, JobFilter, JobState, Queue},
    telemetry::{log::Logger, metrics::TenantMetrics},
};

/// The parts of a version that a `Dispatcher` uses.
pub struct DispatcherContext {
    pub queue: Arc<Queue>,
    /// Jobs share the concurrency setting and the memory limit for arguments with these tasks.
    pub tasks: Arc<TaskQueue>,
    pub logger: Logger,
    pub metrics: Arc<TenantMetrics>,
    /// Cancelled when the drain ends, which aborts the running jobs.
    pub aborted: CancellationToken,
}

pub struct Dispatcher {
    pub named_queues: Vec<NamedQueue>,
    context: DispatcherContext,
    is_manual: AtomicBool,
    /// Cancelled when the version begins to drain. No job is claimed or started after that.
    draining: CancellationToken,
    /// Tracks each `Runner`, which ends once it has stored the outcome of every job that it claimed.
    runners: TaskTracker,
    attempts: TaskTracker,
}

impl Dispatcher {
    /// Fails if `handlers` disagree about a job or a named queue.
    pub fn new(handlers: Vec<JobHandler>, context: DispatcherContext) -> Result<Arc<Self>> {
        let (runners, attempts) = (TaskTracker::new(), TaskTracker::new());
        // A closed tracker still accepts tasks, and its `wait` completes whenever it is empty.
        runners.close();
        attempts.close();
        Ok(Arc::new(Self {
            named_queues: handler::group_by_queue(handlers)?,
            context,
            is_manual: AtomicBool::new(false),
            draining: CancellationToken::new(),
            runners,
            attempts,
        }))
    }

    /// Fails if the queue has a fault that no retry would resolve, such as a newer format.
    pub async fn check_queue(&self) -> Result<(), queue::Error> {
        self.context.queue.check_usable().await
    }

    /// Makes `start` do nothing, so that jobs run only in `run_pending`.
    pub fn set_manual(&self) {
        self.is_manual.store(true, Relaxed);
    }

    /// Begins to claim and run jobs, with one `Runner` for each named queue.
    pub fn start(self: &Arc<Self>) {
        if self.is_manual.load(Relaxed) {
            return;
        }
        let slots = Slots::new(self.context.tasks.max_running(), self.named_queues.len());
        for (queue, slots) in self.named_queues.iter().zip(slots) {
            let (runner, consumer) =
                Runner::new(self, queue.handlers.clone(), queue.get_limit(), slots);
            self.runners.spawn(runner.run(consumer));
        }
    }

    /// Runs one attempt of every job that is due, one at a time. `include_delayed` first makes
    /// every job due that waits for its time or for a retry.
    pub async fn run_pending(self: &Arc<Self>, include_delayed: bool) -> Result<Vec<JobReport>> {
        if include_delayed {
            let filter = JobFilter {
                state: Some(JobState::Scheduled),
                ..JobFilter::default()
            };
            self.context.queue.retry_jobs(&filter).await?;
        }
        let handlers = (self.named_queues.iter()).flat_map(|queue| queue.handlers.clone());
        let slots = Slots::new(1, 1).remove(0);
        let (runner, consumer) = Runner::new(self, handlers.collect(), None, slots);
        Ok(self.runners.spawn(runner.run_batch(consumer)).await??)
    }

    /// Claims no further job, and releases the claimed ones that have not started.
    pub fn stop_claiming(&self) {
        self.draining.cancel();
    }

    pub fn running_count(&self) -> usize {
        self.attempts.len()
    }

    /// Completes when no job is running. Outcomes may still have to be stored.
    pub async fn wait_for_attempts(&self) {
        self.attempts.wait().await;
    }

    /// Completes, after `stop_claiming`, when the outcome of every claimed job is stored.
    pub async fn wait_until_idle(&self) {
        self.runners.wait().await;
    }
}
