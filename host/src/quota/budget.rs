//! Limits on a countable resource, such as bytes or instance slots.

use std::{
    fmt::{self, Display},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use bytesize::ByteSize;

use super::Account;

/// Describes what a [`Budget`] limits, for error messages.
#[derive(Debug, PartialEq)]
pub struct LimitKind {
    /// The limit's name, such as `app memory limit`.
    pub name: &'static str,
    /// The flag or system setting that changes the limit, or `None` if the limit is fixed.
    pub setting: Option<&'static str>,
    pub is_bytes: bool,
}

impl LimitKind {
    pub const fn bytes(name: &'static str, setting: Option<&'static str>) -> Self {
        Self {
            name,
            setting,
            is_bytes: true,
        }
    }

    pub const fn count(name: &'static str, setting: Option<&'static str>) -> Self {
        Self {
            name,
            setting,
            is_bytes: false,
        }
    }

    /// Returns the error for an operation that `limit` does not allow.
    pub fn exceeded(&'static self, limit: usize) -> QuotaExceeded {
        QuotaExceeded { kind: self, limit }
    }
}

/// A limit was reached. The current usage is left out because guests can read this error, and the
/// usage of a host-wide budget would reveal other tenants' activity.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub struct QuotaExceeded {
    pub kind: &'static LimitKind,
    pub limit: usize,
}

impl Display for QuotaExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} reached (", self.kind.name)?;
        if let Some(setting) = self.kind.setting {
            write!(f, "{setting} = ")?;
        }
        match self.kind.is_bytes {
            true => write!(f, "{})", ByteSize(self.limit as u64)),
            false => write!(f, "{})", self.limit),
        }
    }
}

/// A cache whose entries hold reservations that it can release under pressure.
pub trait Reclaim: Send + Sync {
    /// Evicts one entry. Returns `false` if the cache was empty.
    fn reclaim(&self) -> bool;

    /// Evicts one entry that has not been used recently. Returns `false` if it finds none.
    fn reclaim_cold(&self) -> bool {
        false
    }
}

/// A usage counter with a limit. Usage is added and released through a [`Reservation`].
pub struct Budget {
    kind: &'static LimitKind,
    limit: usize,
    used: AtomicUsize,
    /// The tenant's account of a shared resource, which every reservation also counts against.
    pub(super) account: Option<Arc<Account>>,
    /// Whether `limit` applies to the account's usage rather than to `used`.
    limits_account: bool,
    /// A cache whose entries are evicted before a reservation is refused.
    reclaimer: Option<Arc<dyn Reclaim>>,
}

static COUNTER_RANGE: LimitKind = LimitKind::count("counter range", None);

impl Budget {
    pub fn new(
        kind: &'static LimitKind,
        limit: usize,
        account: Option<Arc<Account>>,
        reclaimer: Option<Arc<dyn Reclaim>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            kind,
            limit,
            used: AtomicUsize::new(0),
            account,
            limits_account: false,
            reclaimer,
        })
    }

    /// Returns the budget of one version of a tenant. `limit` applies to the sum over all of the
    /// tenant's versions, and `used` counts only this one.
    pub fn for_version(
        kind: &'static LimitKind,
        limit: usize,
        account: &Arc<Account>,
    ) -> Arc<Self> {
        Arc::new(Self {
            kind,
            limit,
            used: AtomicUsize::new(0),
            account: Some(Arc::clone(account)),
            limits_account: true,
            reclaimer: account.reclaimer.clone(),
        })
    }

    /// Returns a budget that only the sharing rule limits.
    pub fn for_account(account: &Arc<Account>) -> Arc<Self> {
        Self::new(&COUNTER_RANGE, usize::MAX, Some(Arc::clone(account)), None)
    }

    /// Returns a budget that only counts usage.
    pub fn unlimited() -> Arc<Self> {
        Self::new(&COUNTER_RANGE, usize::MAX, None, None)
    }

    /// Returns the lower of the budget's own limit and that of its shared resource.
    pub fn limit(&self) -> usize {
        let shared_limit = self
            .account
            .as_ref()
            .map(|account| account.resource().limit());
        self.limit.min(shared_limit.unwrap_or(usize::MAX))
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Returns whether a quarter of this budget, or half of its shared resource, is in use.
    pub fn is_under_pressure(&self) -> bool {
        let resource = self.account.as_ref().map(|account| account.resource());
        self.used() >= self.limit() / 4
            || resource.is_some_and(|resource| resource.used() >= resource.limit() / 2)
    }

    /// Returns an empty reservation, which can grow later.
    pub fn new_reservation(self: &Arc<Self>) -> Reservation {
        let budget = Arc::clone(self);
        Reservation { budget, amount: 0 }
    }

    /// Returns a reservation of `amount`.
    pub fn try_reserve(self: &Arc<Self>, amount: usize) -> Result<Reservation, QuotaExceeded> {
        self.try_reserve_with_headroom(amount, 0)
    }

    /// Returns a reservation of `amount`, as [`Reservation::try_grow_with_headroom`] allows.
    pub fn try_reserve_with_headroom(
        self: &Arc<Self>,
        amount: usize,
        headroom: usize,
    ) -> Result<Reservation, QuotaExceeded> {
        let mut reservation = self.new_reservation();
        reservation.try_grow_with_headroom(amount, headroom)?;
        Ok(reservation)
    }

    /// Returns a reservation of `amount`, as [`Reservation::try_grow_with_margin`] allows.
    pub fn try_reserve_with_margin(
        self: &Arc<Self>,
        amount: usize,
        margin: usize,
    ) -> Result<Reservation, QuotaExceeded> {
        let mut reservation = self.new_reservation();
        reservation.try_grow_with_margin(amount, margin)?;
        Ok(reservation)
    }

    fn try_acquire(
        &self,
        amount: usize,
        headroom: usize,
        shared_margin: usize,
    ) -> Result<(), QuotaExceeded> {
        let (limited_counter, other_counter) = match &self.account {
            Some(account) if self.limits_account => (&account.used, Some(&self.used)),
            Some(account) => (&self.used, Some(&account.used)),
            None => (&self.used, None),
        };
        let exceeded = self.kind.exceeded(self.limit);
        let required = amount.saturating_add(headroom);
        let max_used = self.limit.checked_sub(required).ok_or(exceeded)?;
        let add_amount = |used| (used <= max_used).then(|| used + amount);
        while limited_counter
            .try_update(Relaxed, Relaxed, add_amount)
            .is_err()
        {
            if !self.reclaimer.as_ref().is_some_and(|cache| cache.reclaim()) {
                return Err(exceeded);
            }
        }
        let Some((account, other_counter)) = self.account.as_ref().zip(other_counter) else {
            return Ok(());
        };
        other_counter.fetch_add(amount, Relaxed);
        account.try_acquire(amount, shared_margin).inspect_err(|_| {
            self.used.fetch_sub(amount, Relaxed);
            account.used.fetch_sub(amount, Relaxed);
        })
    }

    fn release(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
        if let Some(account) = &self.account {
            account.release(amount);
        }
    }
}

/// An amount of a [`Budget`] that is released on drop.
pub struct Reservation {
    budget: Arc<Budget>,
    amount: usize,
}

impl Reservation {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn is_from(&self, budget: &Arc<Budget>) -> bool {
        Arc::ptr_eq(&self.budget, budget)
    }

    /// Adds `amount`. On an error the reservation is unchanged.
    pub fn try_grow(&mut self, amount: usize) -> Result<(), QuotaExceeded> {
        self.try_grow_with_headroom(amount, 0)
    }

    /// Adds `amount` if that leaves at least `headroom` of this budget unused. The shared resource
    /// needs no headroom.
    pub fn try_grow_with_headroom(
        &mut self,
        amount: usize,
        headroom: usize,
    ) -> Result<(), QuotaExceeded> {
        self.budget.try_acquire(amount, headroom, 0)?;
        self.amount += amount;
        Ok(())
    }

    /// Adds `amount` if both this budget and the shared resource would then still grant `margin`.
    pub fn try_grow_with_margin(
        &mut self,
        amount: usize,
        margin: usize,
    ) -> Result<(), QuotaExceeded> {
        self.budget.try_acquire(amount, margin, margin)?;
        self.amount += amount;
        Ok(())
    }

    /// Grows or shrinks the reservation to `amount`. Shrinking never fails.
    pub fn try_resize(&mut self, amount: usize) -> Result<(), QuotaExceeded> {
        self.shrink_to(amount);
        match amount - self.amount {
            0 => Ok(()),
            growth => self.try_grow(growth),
        }
    }

    /// Releases the part of the reservation that exceeds `amount`.
    pub fn shrink_to(&mut self, amount: usize) {
        if amount < self.amount {
            self.budget.release(self.amount - amount);
            self.amount = amount;
        }
    }

    /// Moves up to `amount` into a new reservation.
    pub fn split_off(&mut self, amount: usize) -> Self {
        let mut part = self.budget.new_reservation();
        part.amount = amount.min(self.amount);
        self.amount -= part.amount;
        part
    }

    /// Moves the entire amount to `data`, which releases it when its last slice is dropped.
    pub fn attach(&mut self, data: Bytes) -> Bytes {
        with_drop_guard(data, self.split_off(self.amount))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// Returns `data` as a buffer that drops `guard` when its last slice is dropped.
pub fn with_drop_guard(data: Bytes, guard: impl Send + 'static) -> Bytes {
    struct GuardedBytes<G> {
        data: Bytes,
        _guard: G,
    }

    impl<G> AsRef<[u8]> for GuardedBytes<G> {
        fn as_ref(&self) -> &[u8] {
            &self.data
        }
    }

    Bytes::from_owner(GuardedBytes {
        data,
        _guard: guard,
    })
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::quota::SharedResource;

    static APP: LimitKind = LimitKind::bytes("app limit", Some("--app-limit"));
    static HOST: LimitKind = LimitKind::count("host limit", None);

    #[derive(Default)]
    struct Cache(Mutex<Vec<Reservation>>);

    impl Reclaim for Cache {
        fn reclaim(&self) -> bool {
            self.0.lock().pop().is_some()
        }
    }

    #[test]
    fn an_error_names_the_budget_that_refused_and_changes_no_usage() {
        let host = SharedResource::new(&HOST, 100, None);
        let [first, second] =
            [(); 2].map(|()| Budget::new(&APP, 80, Some(host.new_account(None)), None));
        let mut held = first.try_reserve(80).unwrap();
        assert_eq!(held.try_grow(1), Err(APP.exceeded(80)));
        assert_eq!(second.try_reserve(21).err(), Some(HOST.exceeded(100)));
        assert_eq!([first.used(), second.used(), host.used()], [80, 0, 80]);
        drop(held);
        assert_eq!([first.used(), host.used()], [0, 0]);
    }

    #[test]
    fn an_error_message_has_the_limit_its_value_and_its_setting() {
        let message = APP.exceeded(2048).to_string();
        assert_eq!(message, "app limit reached (--app-limit = 2.0 KiB)");
        assert_eq!(HOST.exceeded(7).to_string(), "host limit reached (7)");
    }

    #[test]
    fn a_tenants_versions_share_one_limit() {
        let account = SharedResource::new(&HOST, 1000, None).new_account(None);
        let [old, new] = [(); 2].map(|()| Budget::for_version(&APP, 100, &account));
        let _held = (old.try_reserve(70).unwrap(), new.try_reserve(30).unwrap());
        assert_eq!(new.try_reserve(1).err(), Some(APP.exceeded(100)));
        assert_eq!([old.used(), new.used(), account.used()], [70, 30, 100]);
    }

    #[test]
    fn headroom_applies_only_to_the_budget_and_a_margin_also_to_the_shared_resource() {
        let account = SharedResource::new(&HOST, 60, None).new_account(None);
        let mut reservation = Budget::new(&APP, 100, Some(account), None).new_reservation();
        assert_eq!(
            reservation.try_grow_with_margin(60, 1),
            Err(HOST.exceeded(60))
        );
        assert!(reservation.try_grow_with_headroom(60, 41).is_err());
        assert!(reservation.try_grow_with_headroom(60, 40).is_ok());
        assert!(reservation.try_grow(usize::MAX).is_err());
    }

    #[test]
    fn a_full_budget_evicts_only_as_much_as_it_needs() {
        let cache = Arc::<Cache>::default();
        let budget = Budget::new(&APP, 100, None, Some(cache.clone()));
        let entries = [30; 3].map(|size| budget.try_reserve(size).unwrap());
        cache.0.lock().extend(entries);
        assert!(budget.try_reserve(101).is_err());
        assert_eq!(cache.0.lock().len(), 3, "eviction could not have helped");
        let _held = budget.try_reserve(50).unwrap();
        assert_eq!((cache.0.lock().len(), budget.used()), (1, 80));
    }

    #[test]
    fn attached_bytes_hold_their_reservation_until_the_last_slice_is_dropped() {
        let budget = Budget::unlimited();
        let data = budget.try_reserve(4).unwrap().attach("data".into());
        let slice = data.slice(..1);
        drop(data);
        assert_eq!(budget.used(), 4);
        drop(slice);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn usage_equals_the_sum_of_reservations_after_any_operations() {
        let mut rng = fastrand::Rng::with_seed(1);
        let host = SharedResource::new(&HOST, 1000, None);
        let apps = [(); 3].map(|()| Budget::for_version(&APP, 500, &host.new_account(None)));
        let mut reservations = Vec::from_iter(apps.iter().map(Budget::new_reservation));
        for _ in 0..5000 {
            let (index, amount) = (rng.usize(..reservations.len()), rng.usize(..400));
            match rng.u8(..4) {
                0 => _ = reservations[index].try_grow(amount),
                1 => _ = reservations[index].try_resize(amount),
                2 if index >= apps.len() => drop(reservations.swap_remove(index)),
                _ => {
                    let part = reservations[index].split_off(amount);
                    reservations.push(part);
                }
            }
            let total: usize = reservations.iter().map(Reservation::amount).sum();
            assert_eq!(host.used(), total);
            assert_eq!(apps.iter().map(|app| app.used()).sum::<usize>(), total);
            assert!(total <= 1000 && apps.iter().all(|app| app.used() <= 500));
        }
    }
}
