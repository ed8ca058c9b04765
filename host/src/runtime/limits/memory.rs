//! The memory limit of one instance.

use std::sync::Arc;

use wasmtime::{ResourceLimiterAsync, Result};

use crate::{
    quota::{Budget, InstanceReservation, LimitKind, QuotaExceeded, Reservation},
    runtime::code::backend::{MAX_STACK_BYTES, MAX_TABLE_ELEMENTS},
};

/// Limits the total size of an instance's memories, tables and GC heap, and reserves it from the
/// app's memory budget.
pub(in crate::runtime) struct MemoryLimiter {
    limit: usize,
    used: usize,
    /// While the guest can run, the reservation is at least `used`.
    pub reservation: InstanceReservation,
    /// The host's memory for the instance's resource handles, if it has had many.
    handle_reservation: Option<Reservation>,
    last_error: Option<ResourceExhausted>,
}

pub(in crate::runtime) static INSTANCE_MEMORY: LimitKind =
    LimitKind::bytes("instance memory limit", Some("--memory-limit"));

/// The least that an instance reserves, since a guest with a tiny memory can still fill its stack.
pub(in crate::runtime) const MIN_RESERVED_BYTES: usize = MAX_STACK_BYTES;

/// The trap with which the host stops a guest that needs more than a limit allows.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(in crate::runtime) enum ResourceExhausted {
    /// The instance exceeded its own limit, so a retry would fail too.
    #[error(transparent)]
    InstanceMemory(QuotaExceeded),
    /// The app or the host is out of memory or instance slots, so a retry may succeed.
    #[error(transparent)]
    SharedBudget(#[from] QuotaExceeded),
}

impl MemoryLimiter {
    pub fn new(limit: usize, reservation: InstanceReservation) -> Self {
        Self {
            limit,
            used: 0,
            reservation,
            handle_reservation: None,
            last_error: None,
        }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Returns the error of the most recent growth that was denied.
    pub fn last_error(&self) -> Option<ResourceExhausted> {
        self.last_error
    }

    /// Reserves from `budget` the host's memory for `handle_count` resource handles. It is called
    /// before each wait, since only waiting instances can be numerous.
    pub fn reserve_for_handles(
        &mut self,
        handle_count: usize,
        budget: &Arc<Budget>,
    ) -> Result<(), ResourceExhausted> {
        const BYTES_PER_HANDLE: usize = 256;
        const UNRESERVED_HANDLES: usize = 128;
        if handle_count <= UNRESERVED_HANDLES {
            return Ok(());
        }
        let reservation = (self.handle_reservation).get_or_insert_with(|| budget.new_reservation());
        // The table never shrinks, so neither does the reservation.
        let bytes = reservation.amount().max(handle_count * BYTES_PER_HANDLE);
        reservation
            .try_resize(bytes)
            .map_err(|error| *self.last_error.insert(error.into()))
    }

    /// Reserves `bytes`, or traps. Few guests handle a failed `memory.grow`, and a trap lets the
    /// log name the limit.
    async fn grow(&mut self, bytes: usize) -> Result<bool> {
        let used = self.used.saturating_add(bytes);
        let exhausted = if used > self.limit {
            ResourceExhausted::InstanceMemory(INSTANCE_MEMORY.exceeded(self.limit))
        } else if let Err(error) = self.reservation.grow_to(used.max(MIN_RESERVED_BYTES)).await {
            ResourceExhausted::SharedBudget(error)
        } else {
            self.used = used;
            return Ok(true);
        };
        self.last_error = Some(exhausted);
        Err(exhausted.into())
    }
}

#[async_trait::async_trait]
impl ResourceLimiterAsync for MemoryLimiter {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        max: Option<usize>,
    ) -> Result<bool> {
        if max.is_some_and(|max| desired > max) {
            return Ok(false);
        }
        self.grow(desired - current).await
    }

    async fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        max: Option<usize>,
    ) -> Result<bool> {
        if desired > max.unwrap_or(usize::MAX).min(MAX_TABLE_ELEMENTS) {
            return Ok(false);
        }
        self.grow((desired - current) * size_of::<usize>()).await
    }
}
