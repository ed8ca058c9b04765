//! The queue's side of one dispatcher: it runs steps, and knows when the next one could find work.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::OptionFuture};
use tokio::time::{Instant, sleep_until};

use super::{
    Backend, Completion, Handler, Queue, Result, Step, StepOutcome,
    session::Mode,
    step::{StepRequest, run_step},
};

/// The minimum interval between merges of the usage counters of closed connections.
const SHARD_MERGE_INTERVAL: Duration = Duration::from_secs(60);
/// A later due time is checked again after this long, in case the clock has been adjusted.
const MAX_WAIT: Duration = Duration::from_secs(3600);

pub struct Consumer {
    queue: Arc<Queue>,
    handlers: Arc<[Handler]>,
    /// The signal's count before the last step that looked for jobs.
    seen_signal_count: u64,
    /// The time from which a step may find work even without a signal.
    wake_time: Option<Instant>,
    next_shard_merge: Instant,
}

impl Queue {
    /// Returns a consumer of the jobs that `handlers` name. It must be called on the workers' runtime.
    pub fn new_consumer(self: &Arc<Self>, handlers: Vec<Handler>) -> Consumer {
        match &self.backend {
            Backend::Sqlite { file, registry, .. } => {
                registry.watcher.watch_directory(file.get_directory());
            }
            Backend::Postgres(server) => server.start_listener(),
        }
        Consumer {
            queue: Arc::clone(self),
            handlers: handlers.into(),
            seen_signal_count: 0,
            wake_time: Some(Instant::now()),
            next_shard_merge: Instant::now(),
        }
    }
}

impl Consumer {
    /// Applies `step` in one transaction. After an error it may or may not have been applied, and
    /// any job that it claimed is claimed again once its lease has expired.
    pub async fn step(&mut self, step: Step) -> Result<StepOutcome> {
        let (queue, start_time) = (&self.queue, Instant::now());
        let (signal_count, is_claiming) = (queue.signal.get_count(), step.claim_limit > 0);
        let creates_work = step.completions.iter().any(|(lease, completion)| {
            lease.is_in_limited_queue
                || !matches!(
                    completion,
                    Completion::Succeeded | Completion::Failed { .. }
                )
        });
        let request = StepRequest {
            step,
            handlers: Arc::clone(&self.handlers),
            lease_duration: queue.lease_duration(),
            merges_shards: start_time >= self.next_shard_merge,
            sqlite_file: queue.get_sqlite_file().cloned(),
        };
        if request.merges_shards {
            self.next_shard_merge = start_time + SHARD_MERGE_INTERVAL;
        }
        // A step that fails or is dropped must be repeated.
        let previous_wake_time = self.wake_time.replace(start_time);
        let result = queue.execute(Mode::Step, |session| run_step(session, request).boxed());
        let (outcome, delay) = result.await.map_err(|error| queue.report_error(error))?;
        match is_claiming {
            true => {
                self.seen_signal_count = signal_count;
                self.wake_time = delay.map(|delay| start_time + delay.min(MAX_WAIT));
            }
            false => self.wake_time = previous_wake_time,
        }
        if creates_work {
            queue.wake_consumers();
        }
        if let Backend::Postgres(server) = &queue.backend {
            server.record_claims(outcome.claimed.len());
        }
        Ok(outcome)
    }

    /// Returns whether `wait_for_work` would return at once.
    pub fn may_have_work(&self) -> bool {
        self.queue.signal.get_count() != self.seen_signal_count
            || self.wake_time.is_some_and(|time| time <= Instant::now())
    }

    /// Completes when a step may be able to claim a job. It is cancel-safe.
    pub async fn wait_for_work(&mut self) {
        if !self.may_have_work() {
            tokio::select! {
                () = self.queue.signal.wait_for_change(self.seen_signal_count) => {}
                Some(()) = OptionFuture::from(self.wake_time.map(sleep_until)) => {}
            }
        }
    }
}
