//! A version's job handlers, grouped by their named queue.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};

use crate::{capabilities::queue::LimitedQueue, manifest::JobEntry, runtime::Guest};

/// The fraction by which a retry's delay varies, so that jobs that failed together spread out.
const JITTER: f64 = 0.25;
/// A postponed job uses no attempt, so its delay is at least this long even with no backoff.
const MIN_POSTPONEMENT: Duration = Duration::from_secs(1);

pub struct JobHandler {
    pub guest: Arc<Guest>,
    pub entry: JobEntry,
}

pub struct NamedQueue {
    pub name: Arc<str>,
    pub concurrency: Option<u32>,
    pub handlers: Vec<Arc<JobHandler>>,
}

impl JobHandler {
    /// Returns the delay between the failure of `attempt` and the next one, of at least `min_delay`.
    pub(super) fn get_retry_delay(&self, attempt: u32, min_delay: Duration) -> Duration {
        let factor = 2_u64.saturating_pow(attempt.saturating_sub(1));
        let backoff = Duration::from_millis(self.entry.backoff_ms.saturating_mul(factor));
        self.compute_delay(backoff, min_delay)
    }

    /// Returns the delay of a postponed attempt that has been due for `wait_time`. It grows
    /// exponentially, so that a large backlog does not keep the host busy.
    pub(super) fn get_postponement(&self, wait_time: Duration, min_delay: Duration) -> Duration {
        self.compute_delay(wait_time / 2, min_delay.max(MIN_POSTPONEMENT))
    }

    /// Limits `backoff` to the job's maximum, and adds jitter.
    fn compute_delay(&self, backoff: Duration, min_delay: Duration) -> Duration {
        let backoff = backoff.min(Duration::from_millis(self.entry.max_backoff_ms));
        let jitter: f64 = rand::random_range(-JITTER..=JITTER);
        let backoff = backoff.mul_f64(1.0 + jitter);
        backoff.max(min_delay.mul_f64(1.0 + jitter.abs()))
    }
}

impl NamedQueue {
    pub(super) fn get_limit(&self) -> Option<LimitedQueue> {
        Some(LimitedQueue {
            name: Arc::clone(&self.name),
            concurrency: self.concurrency? as usize,
        })
    }
}

/// Returns the queues of `handlers`, sorted by name.
pub(super) fn group_by_queue(handlers: Vec<JobHandler>) -> Result<Vec<NamedQueue>> {
    let mut handlers_by_name = BTreeMap::<String, Arc<JobHandler>>::new();
    let mut queues = BTreeMap::<String, NamedQueue>::new();
    for handler in handlers.into_iter().map(Arc::new) {
        let (entry, queue_name) = (&handler.entry, handler.entry.queue_name());
        if let Some(other) = handlers_by_name.insert(entry.name.clone(), Arc::clone(&handler)) {
            // A router that is mounted twice lists its jobs twice.
            ensure!(
                Arc::ptr_eq(&other.guest, &handler.guest) && other.entry == *entry,
                "the job name `{}` is used twice, with different handlers or options; each job \
                 needs its own name",
                entry.name
            );
            continue;
        }
        let concurrency = entry.queue.as_ref().and_then(|queue| queue.concurrency);
        let queue = (queues.entry(queue_name.into())).or_insert_with(|| NamedQueue {
            name: queue_name.into(),
            concurrency,
            handlers: Vec::new(),
        });
        let format_limit = |limit: Option<u32>| limit.map_or("none".into(), |n| n.to_string());
        ensure!(
            queue.concurrency == concurrency,
            "the concurrency limit of queue `{queue_name}` is {} for job `{}`, but {} for job \
             `{}`; all of a queue's jobs must give the same limit",
            format_limit(queue.concurrency),
            queue.handlers[0].entry.name,
            format_limit(concurrency),
            entry.name
        );
        queue.handlers.push(Arc::clone(&handler));
    }
    Ok(queues.into_values().collect())
}
