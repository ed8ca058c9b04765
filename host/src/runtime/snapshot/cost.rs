//! Decides when `app()` has run often and long enough to justify compiling a snapshot.

use std::time::{Duration, Instant};

/// The initialization time of a small app, which a snapshot would barely reduce.
const BASELINE_INIT_TIME: Duration = Duration::from_micros(5);
/// The cap on one sample, so that one slow `app()` or one preemption cannot reach the threshold.
const MAX_SAMPLE_TIME: Duration = Duration::from_micros(500);
const SNAPSHOT_THRESHOLD: Duration = Duration::from_millis(100);
/// The total is reset after this window, or every app would eventually reach the threshold.
const WINDOW: Duration = Duration::from_secs(60);

pub(super) struct InitCost {
    window_start: Instant,
    total: Duration,
}

impl InitCost {
    pub fn new(window_start: Instant) -> Self {
        let total = Duration::ZERO;
        Self {
            window_start,
            total,
        }
    }

    /// Records one run of `app()`. Returns `true` only for the run that reaches the threshold.
    pub fn record_run(&mut self, started_at: Instant, time: Duration) -> bool {
        if self.total >= SNAPSHOT_THRESHOLD {
            return false;
        }
        if started_at.duration_since(self.window_start) > WINDOW {
            *self = Self::new(started_at);
        }
        self.total += time.min(MAX_SAMPLE_TIME).saturating_sub(BASELINE_INIT_TIME);
        self.total >= SNAPSHOT_THRESHOLD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_snapshots(interval: Duration, time: Duration) -> usize {
        let start = Instant::now();
        let mut cost = InitCost::new(start);
        (0..100_000)
            .filter(|&run| cost.record_run(start + interval * run, time))
            .count()
    }

    #[test]
    fn only_frequent_slow_runs_trigger_a_snapshot_and_only_once() {
        let (short_interval, long_interval) = (Duration::from_millis(10), Duration::from_secs(1));
        assert_eq!(count_snapshots(short_interval, MAX_SAMPLE_TIME), 1);
        assert_eq!(count_snapshots(short_interval, BASELINE_INIT_TIME), 0);
        assert_eq!(count_snapshots(long_interval, Duration::from_secs(1)), 0);
    }
}
