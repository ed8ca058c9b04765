//! One open connection's part of the limits, and the state that decides whether it can be evicted.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::ConnectionTable;
use crate::quota::{Budget, QuotaExceeded, Reservation};

pub(super) struct ConnectionPermit {
    pub table: Arc<ConnectionTable>,
    /// This is `None` for a subscriber on HTTP/1.1, and for a connection that a drain has accepted.
    slot: Mutex<Option<OwnedSemaphorePermit>>,
    /// The descriptor that takes the place of `slot` for a connection of the admin port.
    descriptor: Mutex<Option<Box<Reservation>>>,
    /// Whether the connection was accepted within the connection limit.
    pub is_within_limit: bool,
    /// Whether a request's wait for a charge has failed or been cancelled since the last charge.
    /// Further requests then do not wait, so that they cannot prevent an eviction indefinitely.
    pub has_failed_wait: AtomicBool,
    /// The number of `BusyGuard`s.
    busy_count: AtomicUsize,
    /// The table's timestamp of the end of the last charge, or of the start of the head after it.
    /// The host's own responses, such as a 404 for an unknown host name, do not change it.
    idle_since: AtomicU64,
    /// Whether no partial head has restarted the idle time since the last charge ended.
    is_head_expected: AtomicBool,
    /// The value of `idle_since` for which the table has asked the connection to close.
    evicted_idle_since: AtomicU64,
}

impl ConnectionPermit {
    /// Without `slot`, the permit is for a connection beyond the limits.
    pub fn new(table: &Arc<ConnectionTable>, slot: Option<OwnedSemaphorePermit>) -> Arc<Self> {
        table.add_revocable_descriptors(1);
        Arc::new(Self {
            table: Arc::clone(table),
            is_within_limit: slot.is_some(),
            slot: Mutex::new(slot),
            descriptor: Mutex::default(),
            has_failed_wait: AtomicBool::new(false),
            busy_count: AtomicUsize::new(0),
            idle_since: AtomicU64::new(table.get_timestamp()),
            is_head_expected: AtomicBool::new(false),
            evicted_idle_since: AtomicU64::new(u64::MAX),
        })
    }

    /// Stops counting the connection against the connection limit.
    pub fn release_slot(&self) {
        *self.slot.lock() = None;
    }

    /// Counts the connection against `budget` instead of the connection limit or another budget.
    pub fn transfer_to(&self, budget: &Arc<Budget>) -> Result<(), QuotaExceeded> {
        let mut descriptor = self.descriptor.lock();
        if !(descriptor.as_ref()).is_some_and(|descriptor| descriptor.is_from(budget)) {
            *descriptor = Some(Box::new(budget.try_reserve(1)?));
            self.release_slot();
        }
        Ok(())
    }

    /// Also cancels a requested eviction.
    pub fn restart_idle_time(&self) {
        self.idle_since.store(self.table.get_timestamp(), Relaxed);
    }

    pub fn record_charge_end(&self) {
        self.restart_idle_time();
        self.is_head_expected.store(true, Relaxed);
        self.has_failed_wait.store(false, Relaxed);
    }

    /// Restarts the idle time, at most once after each charge.
    pub fn record_partial_head(&self) {
        if self.is_head_expected.swap(false, Relaxed) {
            self.restart_idle_time();
        }
    }

    /// Returns `None` if the connection must not be evicted.
    pub fn get_idle_since(&self) -> Option<u64> {
        (self.busy_count.load(Relaxed) == 0).then(|| self.idle_since.load(Relaxed))
    }

    /// Asks the connection to close unless it has been active after `idle_since`. Returns `false` if
    /// that has already been requested.
    pub fn request_eviction(&self, idle_since: u64) -> bool {
        self.evicted_idle_since.swap(idle_since, Relaxed) != idle_since
    }

    pub fn is_evicted(&self) -> bool {
        self.get_idle_since() == Some(self.evicted_idle_since.load(Relaxed))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.table.add_revocable_descriptors(-1);
    }
}

/// Prevents the eviction of a connection until it is dropped.
pub(super) struct BusyGuard {
    pub permit: Arc<ConnectionPermit>,
}

impl BusyGuard {
    pub fn new(permit: &Arc<ConnectionPermit>) -> Self {
        permit.busy_count.fetch_add(1, Relaxed);
        let permit = Arc::clone(permit);
        Self { permit }
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.permit.busy_count.fetch_sub(1, Relaxed);
    }
}
