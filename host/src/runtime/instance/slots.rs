//! The reservations that an instance holds besides its memory.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::Instance;
use crate::{
    quota::{Budget, LimitKind, QuotaExceeded, Reservation, Workload},
    runtime::{Failure, Guest, Runtime, code::backend::EngineKind},
};

static PARKED_SLOTS: LimitKind = LimitKind::count(
    "parked instance limit",
    Some("three quarters of --max-instances"),
);
static PARKED_MEMORY: LimitKind = LimitKind::bytes(
    "parked instance memory limit",
    Some("three quarters of --host-memory-limit"),
);

/// The reservations that an instance holds for as long as it exists.
pub(super) struct Slots {
    _host: Reservation,
    /// `None` if the engine has no limit of its own.
    _engine: Option<Reservation>,
    _app: Reservation,
}

impl Slots {
    pub fn try_reserve(guest: &Guest, workload: Workload) -> Result<Self, QuotaExceeded> {
        let (app, slot_count) = (&guest.app.instances, count_slots(guest));
        let reserve = |budget: &Arc<Budget>| {
            // Requests leave slots for the tenant's tasks, and tasks for its hooks and reloads.
            let margin = match workload {
                Workload::Request => budget.used() / 9,
                Workload::Task => budget.used() / 20,
                Workload::Hook => 0,
            };
            budget.try_reserve_with_margin(slot_count, margin)
        };
        let is_concurrent = guest.code.backend.kind == EngineKind::Concurrent;
        Ok(Self {
            _engine: is_concurrent
                .then(|| reserve(&app.tenant.concurrent_slots))
                .transpose()?,
            _host: reserve(&app.tenant.slots)?,
            _app: app.count.try_reserve(1)?,
        })
    }
}

fn count_slots(guest: &Guest) -> usize {
    // A GC heap occupies one of the pool's linear memories.
    guest.code.slot_count + usize::from(guest.code.has_gc_heap.load(Relaxed))
}

/// The host's limits on instances that wait for the shutdown. Eviction cannot free those, so they
/// must leave capacity for requests.
pub(in crate::runtime) struct ParkingLimits {
    slots: Arc<Budget>,
    memory: Arc<Budget>,
}

impl ParkingLimits {
    pub fn new(max_slots: usize, max_bytes: usize) -> Self {
        Self {
            slots: Budget::new(&PARKED_SLOTS, max_slots - max_slots / 4, None, None),
            memory: Budget::new(&PARKED_MEMORY, max_bytes - max_bytes / 4, None, None),
        }
    }
}

impl Runtime {
    /// Returns whether parked instances use the part of their limits that is reserved for reloads.
    pub fn is_reload_headroom_in_use(&self) -> bool {
        (self.parking_limits.iter())
            .flat_map(|limits| [&limits.slots, &limits.memory])
            .any(|budget| budget.used() > budget.limit() - get_reload_headroom(budget))
    }
}

/// Returns the part of `budget` that only a version that replaces another may use.
fn get_reload_headroom(budget: &Budget) -> usize {
    budget.limit().div_ceil(16)
}

/// The reservations of a parked instance.
pub(super) struct Parking {
    _host: [Reservation; 2],
    _tenant: Reservation,
    _code: Arc<Reservation>,
}

impl Instance {
    /// Marks an instance as one that is kept until its version stops.
    pub fn park(&mut self) -> Result<(), Failure> {
        let (guest, bytes) = (
            &self.0.guest,
            self.0.store.data().memory.reservation.amount(),
        );
        let (runtime, app) = (&guest.runtime, &guest.app.instances);
        let Some(limits) = runtime
            .parking_limits
            .as_ref()
            .filter(|_| self.is_instantiated())
        else {
            return Ok(());
        };
        // Two versions are parked at once during a reload, which must work on a full host too.
        let get_headroom = |budget: &Budget| {
            if app.replaces_parked {
                0
            } else {
                get_reload_headroom(budget)
            }
        };
        let reserve = |budget: &Arc<Budget>, amount| {
            budget.try_reserve_with_headroom(amount, get_headroom(budget))
        };
        let mappings = &runtime.loader.mappings;
        let reserve_all = || {
            Ok(Parking {
                _host: [
                    reserve(&limits.slots, count_slots(guest))?,
                    reserve(&limits.memory, bytes)?,
                ],
                _tenant: app.tenant.parked_count.try_reserve(1)?,
                _code: guest
                    .code
                    .pin(mappings, get_headroom(&mappings.pinned_budget))?,
            })
        };
        let parking = reserve_all().inspect_err(|error: &QuotaExceeded| {
            error.report(&guest.logger, "a lifespan instance")
        })?;
        self.0.parking = Some(Box::new(parking));
        Ok(())
    }
}
