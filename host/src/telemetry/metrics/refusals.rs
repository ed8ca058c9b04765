//! Counts the work that each limit has refused.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// The minimum time between two log lines about one limit.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// The refusals that concern no tenant, such as that of a connection.
pub static HOST_REFUSALS: Refusals = Refusals(Mutex::new(BTreeMap::new()));

/// Counters by the name of the limit.
#[derive(Default)]
pub struct Refusals(Mutex<BTreeMap<&'static str, Counter>>);

#[derive(Default)]
struct Counter {
    count: u64,
    logged_at: Option<Instant>,
}

impl Refusals {
    /// Counts one refusal. If a log line is due, returns the limit's total count.
    pub fn record(&self, limit_name: &'static str) -> Option<u64> {
        let mut counters = self.0.lock();
        let counter = counters.entry(limit_name).or_default();
        counter.count += 1;
        if counter
            .logged_at
            .is_some_and(|time| time.elapsed() < LOG_INTERVAL)
        {
            return None;
        }
        counter.logged_at = Some(Instant::now());
        Some(counter.count)
    }

    /// Returns the `limit` label and the count of each limit that has refused work.
    pub fn snapshot(&self) -> Vec<(String, u64)> {
        let format_label = |name: &str| name.trim_end_matches(" limit").replace(' ', "_");
        let counters = self.0.lock();
        Vec::from_iter((counters.iter()).map(|(name, counter)| (format_label(name), counter.count)))
    }
}
