//! Limits the open connections, and closes idle ones when connections or descriptors are exhausted.
//!
//! A connection's descriptor is revocable usage, except while it is charged to a tenant. Requests
//! do not update the table: it is scanned, only at a limit, for a batch of connections.

use std::{
    collections::HashMap,
    future::poll_fn,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{charge::ClientCounts, connection_permit::ConnectionPermit};
use crate::{
    quota::{Budget, HostResources, LimitKind, QuotaExceeded, SharedResource, get_client_key},
    telemetry::log::HOST,
};

/// A connection that has been idle for less than this may have a request in transit.
const MIN_IDLE_TIME: Duration = Duration::from_secs(1);
/// Replaces `MIN_IDLE_TIME` for a client that has most of the connections, so that it cannot delay
/// others for long by filling the kernel's backlog too.
const MIN_IDLE_TIME_OF_MAJORITY: Duration = Duration::from_millis(250);
/// One scan closes one in this many connections, and idle connections leave the same part of the
/// descriptors free.
const BATCH_DIVISOR: usize = 16;
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(5);
/// The interval between scans is at least this multiple of a scan's duration.
const SCAN_INTERVAL_FACTOR: u32 = 20;
/// The interval between checks of whether tenants need the descriptors of idle connections.
const TRIM_INTERVAL: Duration = Duration::from_millis(100);
/// A connection that has waited this long for a permit is reported.
const WAIT_REPORT_THRESHOLD: Duration = Duration::from_secs(2);

static ADMIN_CONNECTIONS: LimitKind = LimitKind::count("admin connection limit", None);
/// The admin port's descriptors come from the part that is reserved for the host.
const MAX_ADMIN_CONNECTIONS: usize = 32;

/// The open connections of the public ports, or those of the admin port.
pub struct ConnectionTable {
    semaphore: Arc<Semaphore>,
    /// The error that describes the limit of `semaphore`.
    connection_limit: QuotaExceeded,
    /// This is `None` for the admin port.
    descriptors: Option<Arc<SharedResource>>,
    /// Returns the budget from which the admin port borrows descriptors when `semaphore` has no permit.
    get_overflow_budget: Option<Box<dyn Fn() -> Arc<Budget> + Send + Sync>>,
    /// Whether the connection limit can be reached before the descriptor limit.
    pub(super) limits_connections: bool,
    /// Whether the operator has set the connection limit, all of which one client may then use.
    pub(super) is_limit_explicit: bool,
    pub(super) client_counts: ClientCounts,
    /// Whether a connection is waiting for a permit while no other is idle for long enough.
    is_saturated: AtomicBool,
    /// The client key of the connection that has most recently waited for a permit.
    pending_client_key: AtomicU64,
    /// The connections by the address of their permit.
    entries: Mutex<HashMap<usize, Entry>>,
    next_scan: Mutex<Instant>,
    epoch: Instant,
}

struct Entry {
    permit: Arc<ConnectionPermit>,
    /// This is `None` for a trusted proxy, whose connections serve many clients.
    client_key: Option<u64>,
    waker: Waker,
}

/// Keeps a connection in the table until it is dropped.
pub(super) struct Registration<'a>(&'a Arc<ConnectionPermit>);

impl ConnectionTable {
    pub fn for_public_ports(resources: &HostResources, is_limit_explicit: bool) -> Arc<Self> {
        let (connections, descriptors) = (&resources.connections, &resources.descriptors);
        Arc::new(Self {
            descriptors: Some(Arc::clone(descriptors)),
            limits_connections: connections.limit() < descriptors.limit(),
            is_limit_explicit,
            ..Self::new(connections.exceeded())
        })
    }

    pub fn for_admin_port(
        get_overflow_budget: impl Fn() -> Arc<Budget> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            get_overflow_budget: Some(Box::new(get_overflow_budget)),
            ..Self::new(ADMIN_CONNECTIONS.exceeded(MAX_ADMIN_CONNECTIONS))
        })
    }

    fn new(connection_limit: QuotaExceeded) -> Self {
        let permit_count = connection_limit.limit.min(Semaphore::MAX_PERMITS);
        Self {
            semaphore: Arc::new(Semaphore::new(permit_count)),
            connection_limit,
            descriptors: None,
            get_overflow_budget: None,
            limits_connections: false,
            is_limit_explicit: false,
            client_counts: ClientCounts::new(),
            is_saturated: AtomicBool::new(false),
            pending_client_key: AtomicU64::new(0),
            entries: Mutex::default(),
            next_scan: Mutex::new(Instant::now()),
            epoch: Instant::now(),
        }
    }

    /// Returns the nanoseconds since the table was created.
    pub(super) fn get_timestamp(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    /// Returns whether connections should close after their current response, for others that wait.
    pub(super) fn is_saturated(&self) -> bool {
        self.is_saturated.load(Relaxed)
    }

    /// Returns the client key of a connection that cannot be accepted, if the table is saturated.
    pub(super) fn get_blocked_client_key(&self) -> Option<u64> {
        (self.is_saturated()).then(|| self.pending_client_key.load(Relaxed))
    }

    /// Returns the number of open connections that have not been upgraded to WebSockets.
    pub fn count_connections(&self) -> usize {
        self.entries.lock().len()
    }

    pub(super) fn add_revocable_descriptors(&self, count: isize) {
        if let Some(descriptors) = &self.descriptors {
            descriptors.add_revocable(count);
        }
    }

    /// Waits until the limits allow a connection from `peer`, and closes idle ones meanwhile.
    pub(super) async fn acquire_permit(self: &Arc<Self>, peer: IpAddr) -> Arc<ConnectionPermit> {
        let mut report_at = Some(Instant::now() + WAIT_REPORT_THRESHOLD);
        let slot = loop {
            let full_descriptors = (self.descriptors.as_ref())
                .filter(|descriptors| descriptors.get_total_usage() >= descriptors.limit());
            if full_descriptors.is_none()
                && let Ok(slot) = Arc::clone(&self.semaphore).try_acquire_owned()
            {
                break slot;
            }
            if let Some(get_budget) = &self.get_overflow_budget
                && let permit = ConnectionPermit::new(self, None)
                && permit.transfer_to(&get_budget()).is_ok()
            {
                self.is_saturated.store(false, Relaxed);
                return permit;
            }
            self.pending_client_key.store(get_client_key(peer), Relaxed);
            let cause = full_descriptors.map_or(self.connection_limit, |full| full.exceeded());
            if let Some(count) =
                self.evict_idle_connections(cause, |total| total / BATCH_DIVISOR + 1)
            {
                self.is_saturated.store(count == 0, Relaxed);
            }
            if report_at.take_if(|time| *time < Instant::now()).is_some() {
                let message = format_args!("connections are waiting to be accepted: {cause}");
                HOST.log_refusal(cause.kind.name, message);
            }
            if full_descriptors.is_some() {
                sleep(MIN_SCAN_INTERVAL).await;
                continue;
            }
            let acquiring = Arc::clone(&self.semaphore).acquire_owned();
            if let Ok(Ok(slot)) = timeout(MIN_SCAN_INTERVAL, acquiring).await {
                break slot;
            }
        };
        self.is_saturated.store(false, Relaxed);
        ConnectionPermit::new(self, Some(slot))
    }

    /// Closes idle connections whenever they leave too few descriptors free for tenants.
    pub(super) async fn run_trimming(&self) -> ! {
        let Some(descriptors) = &self.descriptors else {
            std::future::pending::<!>().await
        };
        let max_usage = descriptors.limit() - descriptors.limit() / BATCH_DIVISOR;
        loop {
            sleep(TRIM_INTERVAL).await;
            let excess = descriptors.get_total_usage().saturating_sub(max_usage);
            if excess > 0 {
                self.evict_idle_connections(descriptors.exceeded(), |_| excess);
            }
        }
    }

    /// Tells the longest-idle connections to close. `get_batch_size` maps the number of connections
    /// to the number to close, which includes those that are already closing. Returns how many are
    /// closing, or `None` if the previous scan was too recent.
    fn evict_idle_connections(
        &self,
        cause: QuotaExceeded,
        get_batch_size: impl FnOnce(usize) -> usize,
    ) -> Option<usize> {
        let started_at = Instant::now();
        let mut next_scan = (self.next_scan.try_lock()).filter(|time| **time <= started_at)?;
        let (entries, now) = (self.entries.lock(), self.get_timestamp());
        let mut counts = HashMap::<u64, usize>::new();
        for client_key in entries.values().filter_map(|entry| entry.client_key) {
            *counts.entry(client_key).or_default() += 1;
        }
        let majority_key = (counts.into_iter())
            .find_map(|(key, count)| (count > entries.len() / 2).then_some(key));
        let mut candidates = Vec::from_iter(entries.values().filter_map(|entry| {
            let idle_since = entry.permit.get_idle_since()?;
            let min_idle_time = match majority_key.is_some() && majority_key == entry.client_key {
                true => MIN_IDLE_TIME_OF_MAJORITY,
                false => MIN_IDLE_TIME,
            };
            let idle_time = Duration::from_nanos(now.saturating_sub(idle_since));
            (idle_time >= min_idle_time).then_some((idle_since, entry))
        }));
        candidates.sort_unstable_by_key(|(idle_since, _)| *idle_since);
        candidates.truncate(get_batch_size(entries.len()));
        for (idle_since, entry) in &candidates {
            if entry.permit.request_eviction(*idle_since) {
                let message = format_args!("an idle connection was closed: {cause}");
                HOST.log_refusal(cause.kind.name, message);
            }
            entry.waker.wake_by_ref();
        }
        let interval = MIN_SCAN_INTERVAL.max(started_at.elapsed() * SCAN_INTERVAL_FACTOR);
        *next_scan = started_at + interval;
        Some(candidates.len())
    }
}

impl<'a> Registration<'a> {
    /// Adds the connection to its table. An eviction wakes the calling task.
    pub async fn new(permit: &'a Arc<ConnectionPermit>, client_address: Option<IpAddr>) -> Self {
        let entry = Entry {
            waker: poll_fn(|cx| Poll::Ready(cx.waker().clone())).await,
            permit: Arc::clone(permit),
            client_key: client_address.map(get_client_key),
        };
        let mut entries = permit.table.entries.lock();
        entries.insert(Arc::as_ptr(permit).addr(), entry);
        Self(permit)
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut entries = self.0.table.entries.lock();
        entries.remove(&Arc::as_ptr(self.0).addr());
    }
}
