//! Counts a tenant's requests, failures, tasks and jobs, across its versions.

mod exposition;
mod refusals;
mod runs;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::StatusCode;
use parking_lot::Mutex;

pub use self::{
    exposition::{CONTENT_TYPE, HostSnapshot, TenantSnapshot},
    refusals::{HOST_REFUSALS, Refusals},
    runs::{RunMetrics, RunOutcome},
};
use super::Cause;

/// The inclusive upper bounds of the latency histogram's buckets.
const LATENCY_BOUNDS_MICROS: [u64; 10] = [
    250, 1_000, 5_000, 25_000, 100_000, 250_000, 1_000_000, 2_500_000, 10_000_000, 30_000_000,
];
/// The `route` label of requests that match no route. A route pattern starts with `/`.
const UNMATCHED_LABEL: &str = "unmatched";
/// The label of the routes, tasks or jobs that exceed a limit on their number, or `MAX_LABEL_BYTES`.
const OVERFLOW_LABEL: &str = "other";
// A tenant chooses its routes and statuses, so these limits bound its number of time series.
const MAX_ROUTES: usize = 500;
const MAX_LABEL_BYTES: usize = 160;
const MAX_STATUSES: usize = 16;

pub struct TenantMetrics {
    routes: Mutex<BTreeMap<String, Arc<RouteMetrics>>>,
    pub unmatched: Arc<RouteMetrics>,
    pub tasks: Arc<TaskCounts>,
    pub jobs: RunMetrics,
    pub refusals: Arc<Refusals>,
    failures: [AtomicU64; Cause::ALL.len()],
}

/// The number of background tasks that have ended, by outcome.
#[derive(Default)]
pub struct TaskCounts {
    pub succeeded: AtomicU64,
    /// This includes the tasks that were still queued when their version stopped.
    pub failed: AtomicU64,
    pub by_name: RunMetrics,
}

#[derive(Default)]
pub struct RouteMetrics(Mutex<RouteCounters>);

#[derive(Clone, Debug, Default)]
pub struct RouteCounters {
    pub by_status: Vec<(u16, u64)>,
    /// Bucket counts are not cumulative. A request above the last bound is in no bucket.
    pub by_latency: [u64; LATENCY_BOUNDS_MICROS.len()],
    pub latency: Duration,
    pub cpu: Duration,
}

impl Default for TenantMetrics {
    fn default() -> Self {
        let unmatched = Arc::<RouteMetrics>::default();
        Self {
            routes: Mutex::new([(UNMATCHED_LABEL.into(), Arc::clone(&unmatched))].into()),
            unmatched,
            tasks: Arc::default(),
            jobs: RunMetrics::default(),
            refusals: Arc::default(),
            failures: Default::default(),
        }
    }
}

impl TenantMetrics {
    /// Returns the counters of `pattern`, or those of `OVERFLOW_LABEL` if it exceeds a limit.
    pub fn get_or_insert_route(&self, pattern: &str) -> Arc<RouteMetrics> {
        let mut routes = self.routes.lock();
        let is_within_limits = pattern.len() <= MAX_LABEL_BYTES
            && (routes.len() < MAX_ROUTES || routes.contains_key(pattern));
        Arc::clone(
            routes
                .entry(
                    if is_within_limits {
                        pattern
                    } else {
                        OVERFLOW_LABEL
                    }
                    .into(),
                )
                .or_default(),
        )
    }

    pub fn record_failure(&self, cause: Cause) {
        self.failures[cause as usize].fetch_add(1, Relaxed);
    }

    fn get_failure_count(&self, cause: Cause) -> u64 {
        self.failures[cause as usize].load(Relaxed)
    }

    pub fn count_requests(&self) -> u64 {
        let routes = self.routes.lock();
        let counts = routes.values().map(|route| route.0.lock().request_count());
        counts.sum()
    }

    /// Returns the label and a copy of the counters of each route that has had a request.
    fn snapshot_routes(&self) -> Vec<(String, RouteCounters)> {
        let routes = self.routes.lock();
        routes
            .iter()
            .map(|(pattern, metrics)| (pattern.clone(), metrics.0.lock().clone()))
            .filter(|(_, counters)| counters.request_count() > 0)
            .collect()
    }
}

impl RouteMetrics {
    /// Counts one request. Beyond `MAX_STATUSES`, a new status is rounded down to its class.
    pub fn record(&self, status: StatusCode, latency: Duration, cpu: Duration) {
        let mut counters = self.0.lock();
        let by_status = &mut counters.by_status;
        let mut status = status.as_u16();
        if by_status.len() >= MAX_STATUSES
            && by_status.iter().all(|(existing, _)| *existing != status)
        {
            status -= status % 100;
        }
        match by_status
            .iter_mut()
            .find(|(existing, _)| *existing == status)
        {
            Some((_, count)) => *count += 1,
            None => by_status.push((status, 1)),
        }
        let micros = latency.as_micros() as u64;
        if let Some(bucket) = LATENCY_BOUNDS_MICROS
            .iter()
            .position(|bound| micros <= *bound)
        {
            counters.by_latency[bucket] += 1;
        }
        counters.latency += latency;
        counters.cpu += cpu;
    }
}

impl RouteCounters {
    pub fn request_count(&self) -> u64 {
        self.by_status.iter().map(|(_, count)| count).sum()
    }
}
