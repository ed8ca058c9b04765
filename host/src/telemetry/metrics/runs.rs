//! Counts the runs of a tenant's tasks or durable jobs, by name.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;

use super::{MAX_LABEL_BYTES, OVERFLOW_LABEL};

/// The inclusive upper bounds of the duration histogram's buckets.
pub(super) const DURATION_BOUNDS_SECONDS: [f64; 9] =
    [0.005, 0.025, 0.1, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0];
/// A tenant chooses the names, and each version may have new ones, so this bounds its time series.
const MAX_NAMES: usize = 256;

/// How one run ended. A task only succeeds or fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunOutcome {
    Succeeded,
    /// The run failed, and is not retried.
    Failed,
    /// The run failed, and the job has attempts left.
    Retried,
    /// The host aborted the run, which is repeated without using an attempt.
    Interrupted,
}

impl RunOutcome {
    /// The `outcome` label of each variant, in the order of their declaration.
    pub(super) const LABELS: [&str; 4] = ["succeeded", "failed", "retried", "interrupted"];
}

#[derive(Default)]
pub struct RunMetrics(Mutex<BTreeMap<String, RunCounters>>);

#[derive(Clone, Debug, Default)]
pub(super) struct RunCounters {
    pub by_outcome: [u64; RunOutcome::LABELS.len()],
    /// Bucket counts are not cumulative. The last bucket has no upper bound.
    pub by_duration: [u64; DURATION_BOUNDS_SECONDS.len() + 1],
    pub duration: Duration,
}

impl RunMetrics {
    /// Counts one run of `name`, or of `OVERFLOW_LABEL` if that name would exceed a limit.
    pub fn record(&self, name: &str, outcome: RunOutcome, duration: Duration) {
        let mut by_name = self.0.lock();
        let has_capacity = name.len() <= MAX_LABEL_BYTES && by_name.len() < MAX_NAMES;
        let counters = match by_name.get_mut(name) {
            Some(counters) => counters,
            None => {
                let label = if has_capacity { name } else { OVERFLOW_LABEL };
                by_name.entry(label.into()).or_default()
            }
        };
        let seconds = duration.as_secs_f64();
        counters.by_outcome[outcome as usize] += 1;
        counters.by_duration[DURATION_BOUNDS_SECONDS.partition_point(|bound| *bound < seconds)] +=
            1;
        counters.duration += duration;
    }

    pub(super) fn snapshot(&self) -> BTreeMap<String, RunCounters> {
        self.0.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_beyond_the_limits_share_one_label() {
        let metrics = RunMetrics::default();
        let names = (0..MAX_NAMES + 9).map(|index| format!("job-{index}"));
        for name in names.chain(["job-0".into(), "x".repeat(MAX_LABEL_BYTES + 1)]) {
            metrics.record(&name, RunOutcome::Retried, Duration::from_secs(1));
        }
        let snapshot = metrics.snapshot();
        assert_eq!(snapshot.len(), MAX_NAMES + 1);
        assert_eq!(snapshot["job-0"].by_outcome, [0, 0, 2, 0]);
        assert_eq!(snapshot[OVERFLOW_LABEL].by_duration[3], 10);
    }
}
