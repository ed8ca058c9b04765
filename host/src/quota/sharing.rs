//! The one rule by which tenants share each of the host's resources.
//!
//! A tenant may take what is unused, but must leave an amount free that grows with its own usage.
//! As the resource fills, the tenant that holds the most is therefore refused first, and tenants
//! that compete for it converge on equal shares. The check reads two counters, and visits no other
//! tenant.

use std::{
    sync::{
        Arc,
        atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{LimitKind, QuotaExceeded, Reclaim};

/// One part in this many is the reserve, which only tenants with a small usage can enter.
const RESERVE_DIVISOR: usize = 16;
/// Within the reserve, a tenant must leave this many times its own usage free.
const RESERVE_FREE_FACTOR: usize = 4;
const RECENT_REFUSAL_WINDOW: Duration = Duration::from_secs(2);

/// A host-wide limit. Usage is added through the [`Budget`](super::Budget)s of its accounts.
pub struct SharedResource {
    kind: &'static LimitKind,
    limit: usize,
    used: AtomicUsize,
    /// Usage that belongs to no tenant, and that the host gives up on demand.
    pub(super) revocable: AtomicIsize,
    account_count: AtomicUsize,
    /// When a tenant within its share was last refused.
    refused_at: Mutex<Option<Instant>>,
    /// A cache of all tenants' entries, which are evicted before a reservation is refused.
    reclaimer: Option<Arc<dyn Reclaim>>,
}

/// One tenant's usage of a [`SharedResource`], across its versions.
pub struct Account {
    resource: Arc<SharedResource>,
    pub(super) used: AtomicUsize,
    /// A cache of this tenant's entries.
    pub(super) reclaimer: Option<Arc<dyn Reclaim>>,
}

impl SharedResource {
    pub fn new(
        kind: &'static LimitKind,
        limit: usize,
        reclaimer: Option<Arc<dyn Reclaim>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            kind,
            limit,
            used: AtomicUsize::new(0),
            revocable: AtomicIsize::new(0),
            account_count: AtomicUsize::new(0),
            refused_at: Mutex::default(),
            reclaimer,
        })
    }

    pub fn new_account(self: &Arc<Self>, reclaimer: Option<Arc<dyn Reclaim>>) -> Arc<Account> {
        self.account_count.fetch_add(1, Relaxed);
        Arc::new(Account {
            resource: Arc::clone(self),
            used: AtomicUsize::new(0),
            reclaimer,
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Returns whether a tenant within its share was refused in the last `RECENT_REFUSAL_WINDOW`.
    pub fn has_recent_refusal(&self) -> bool {
        (self.refused_at.lock()).is_some_and(|time| time.elapsed() < RECENT_REFUSAL_WINDOW)
    }

    /// Returns the error for a reservation that the rule does not allow.
    pub fn exceeded(&self) -> QuotaExceeded {
        self.kind.exceeded(self.limit)
    }

    /// Returns how much an account that holds `usage` must leave free. It is zero if there is no
    /// other account.
    fn get_required_free(&self, usage: usize) -> usize {
        if self.account_count.load(Relaxed) == 1 {
            return 0;
        }
        // The first unit is exempt, so that the last free unit can be used.
        let usage = usage.saturating_sub(1);
        let outside_reserve = self.limit.saturating_add(usage).div_ceil(RESERVE_DIVISOR);
        outside_reserve.min(usage.saturating_mul(RESERVE_FREE_FACTOR))
    }
}

impl Account {
    pub fn resource(&self) -> &SharedResource {
        &self.resource
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Adds `amount` to the resource's usage, if the rule would also allow `margin` more. The caller
    /// has already added `amount` to `self.used`.
    pub(super) fn try_acquire(&self, amount: usize, margin: usize) -> Result<(), QuotaExceeded> {
        let resource = &*self.resource;
        let exceeded = resource.exceeded();
        let requested = amount.saturating_add(margin);
        let available = resource.limit.checked_sub(requested).ok_or(exceeded)?;
        loop {
            let required_free = resource.get_required_free(self.used().saturating_add(margin));
            let add_amount = |used: usize| {
                (used.saturating_add(required_free) <= available).then(|| used + amount)
            };
            if resource
                .used
                .try_update(Relaxed, Relaxed, add_amount)
                .is_ok()
            {
                return Ok(());
            }
            // Only a tenant within its share, or small enough for the reserve, can evict what others
            // have just used.
            let is_within_share = required_free < resource.limit.div_ceil(RESERVE_DIVISOR)
                || self.used() <= resource.limit / resource.account_count.load(Relaxed);
            let (shared_cache, own_cache) = (resource.reclaimer.as_ref(), self.reclaimer.as_ref());
            let has_evicted = shared_cache.is_some_and(|cache| cache.reclaim_cold())
                || own_cache.is_some_and(|cache| cache.reclaim())
                || shared_cache.is_some_and(|cache| is_within_share && cache.reclaim());
            if !has_evicted {
                if is_within_share {
                    *resource.refused_at.lock() = Some(Instant::now());
                }
                return Err(exceeded);
            }
        }
    }

    pub(super) fn release(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
        self.resource.used.fetch_sub(amount, Relaxed);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.resource.account_count.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::{Budget, Reservation};

    static HOST: LimitKind = LimitKind::count("host limit", None);

    fn create_budgets<const N: usize>(limit: usize) -> [Arc<Budget>; N] {
        let resource = SharedResource::new(&HOST, limit, None);
        [(); N].map(|()| Budget::for_account(&resource.new_account(None)))
    }

    fn reserve_until_refused(budget: &Arc<Budget>) -> Reservation {
        let mut reservation = budget.new_reservation();
        while reservation.try_grow(1).is_ok() {}
        reservation
    }

    #[test]
    fn a_sole_tenant_can_use_the_entire_limit() {
        let [budget] = create_budgets(1000);
        assert_eq!(reserve_until_refused(&budget).amount(), 1000);
    }

    #[test]
    fn a_tenant_borrows_what_is_unused_but_each_later_tenant_still_gets_a_part() {
        let budgets = create_budgets::<8>(10_000);
        let held = budgets.each_ref().map(reserve_until_refused);
        let amounts = held.each_ref().map(Reservation::amount);
        assert_eq!(amounts, [8823, 519, 132, 106, 84, 68, 54, 43]);
    }

    #[test]
    fn competing_tenants_converge_on_equal_shares() {
        let mut rng = fastrand::Rng::with_seed(1);
        let budgets = create_budgets::<4>(1000);
        let mut held = budgets.each_ref().map(reserve_until_refused);
        for _ in 0..20_000 {
            // The first tenant is always the first to ask for what has been released.
            let released = &mut held[rng.usize(..4)];
            released.shrink_to(released.amount().saturating_sub(1));
            for reservation in &mut held {
                while reservation.try_grow(1).is_ok() {}
            }
        }
        let amounts = held.each_ref().map(Reservation::amount);
        assert!(
            amounts.iter().all(|amount| (210..=250).contains(amount)),
            "{amounts:?}"
        );
    }

    #[test]
    fn the_last_unit_of_a_small_limit_goes_to_a_tenant_that_has_none() {
        let [first, second] = create_budgets(4);
        let held = [&first, &second].map(reserve_until_refused);
        assert_eq!(held.each_ref().map(Reservation::amount), [3, 1]);
    }

    #[test]
    fn only_a_small_tenant_evicts_the_recently_used_entries_of_others() {
        struct WarmCache(Mutex<Vec<Reservation>>);

        impl Reclaim for WarmCache {
            fn reclaim(&self) -> bool {
                self.0.lock().pop().is_some()
            }
        }

        let cache = Arc::new(WarmCache(Mutex::default()));
        let resource = SharedResource::new(&HOST, 1600, Some(cache.clone()));
        let [owner, large, small] =
            [(); 3].map(|()| Budget::for_account(&resource.new_account(None)));
        let entry = owner.try_reserve(100).unwrap();
        cache.0.lock().push(entry);
        let _held = [&large, &small].map(|budget| {
            assert_eq!(owner.used(), 100);
            reserve_until_refused(budget)
        });
        assert_eq!(owner.used(), 0);
    }
}
