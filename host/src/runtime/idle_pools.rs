//! Finds idle instances to evict, for the host and for one tenant.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use super::Pool;
use crate::quota::Reclaim;

/// Instantiation takes microseconds, so an idle instance is evicted after this short time.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Any tenant that is short of a resource may evict an instance or code that has been idle this long.
pub(super) const COLD_IDLE_TIME: Duration = Duration::from_secs(1);
/// The number of entries that one search for something to evict examines.
pub(super) const SAMPLE_SIZE: usize = 16;

/// The host's pools that have idle instances, so that no search visits an idle tenant.
#[derive(Default)]
pub(super) struct IdlePools(Mutex<VecDeque<Weak<Pool>>>);

impl IdlePools {
    pub fn add(&self, pool: &Arc<Pool>) {
        self.0.lock().push_back(Arc::downgrade(pool));
    }

    /// Evicts the instances that have been idle for too long, and returns whether there were any.
    pub fn evict_expired(&self) -> bool {
        let counts = self
            .iter_in_rotation()
            .map(|pool| pool.evict_idle(IDLE_TIMEOUT, usize::MAX));
        counts.sum::<usize>() > 0
    }

    /// Evicts all idle instances of one pool. Returns `false` if no pool has any.
    pub fn evict_one_pool(&self) -> bool {
        self.iter_in_rotation()
            .any(|pool| pool.evict_idle(Duration::ZERO, usize::MAX) > 0)
    }

    /// Evicts the least recently used instance of a sample of pools, if it has been idle for
    /// `min_idle_time`.
    fn evict_oldest(&self, min_idle_time: Duration) -> bool {
        let pools = self
            .iter_in_rotation()
            .filter_map(|pool| Some((pool.get_oldest_use_time()?, pool)));
        let oldest = pools
            .take(SAMPLE_SIZE)
            .min_by_key(|(last_used, _)| *last_used);
        oldest.is_some_and(|(_, pool)| pool.evict_idle(min_idle_time, 1) > 0)
    }

    /// Yields each pool once, starting where the last call stopped, and deregisters the empty ones.
    fn iter_in_rotation(&self) -> impl Iterator<Item = Arc<Pool>> {
        let pool_count = self.0.lock().len();
        (0..pool_count).filter_map(|_| {
            let entry = self.0.lock().pop_front()?;
            let pool = entry.upgrade().filter(|pool| !pool.deregister_if_empty())?;
            self.0.lock().push_back(entry);
            Some(pool)
        })
    }
}

impl Reclaim for IdlePools {
    fn reclaim(&self) -> bool {
        self.evict_oldest(Duration::ZERO)
    }

    fn reclaim_cold(&self) -> bool {
        self.evict_oldest(COLD_IDLE_TIME)
    }
}

/// The pools of all of a tenant's versions, oldest first.
#[derive(Default)]
pub(super) struct TenantPools(Mutex<Vec<Weak<Pool>>>);

impl TenantPools {
    pub fn add(&self, pool: &Arc<Pool>) {
        let mut pools = self.0.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(pool));
    }
}

impl Reclaim for TenantPools {
    fn reclaim(&self) -> bool {
        let pools = Vec::from_iter(self.0.lock().iter().filter_map(Weak::upgrade));
        pools
            .iter()
            .any(|pool| pool.evict_idle(Duration::ZERO, 1) > 0)
    }
}
