//! Implements `wasi:io/poll.poll` so that a guest that waits reserves only the memory that it has
//! written. It runs again only after it has reserved all of its memory.

use std::{ops::Range, pin::pin, time::Duration};

use tokio::time::timeout;
use wasmtime::{
    Result,
    component::{
        __internal::{CanonicalAbiInfo, InstanceType, InterfaceType, LiftContext},
        ComponentType, Lift, Linker, Resource, ResourceTable,
    },
};
use wasmtime_wasi::p2::{
    DynPollable,
    bindings::io::poll::{Host as _, HostPollable as _},
};

use super::Context;
use crate::runtime::{
    code::backend::MAX_STACK_BYTES,
    limits::{memory::ResourceExhausted, pagemap::count_private_bytes},
};

/// The name under which wasmtime-wasi defines the interface.
const INTERFACE_NAME: &str = "wasi:io/poll@0.2.12";
/// Measuring costs about as much as a request, so a shorter wait keeps its full reservation. On a busy
/// host even a quick query waits for tens of milliseconds.
const MEASUREMENT_DELAY: Duration = Duration::from_secs(1);
/// Replaces `MEASUREMENT_DELAY` under memory pressure.
const PRESSURE_MEASUREMENT_DELAY: Duration = Duration::from_millis(10);
/// The instance's page tables, its Wasm tables, and the host's state for it and for its request.
const OVERHEAD_BYTES: usize = 64 * 1024;

type Pollables = Vec<Resource<DynPollable>>;

/// Replaces wasmtime-wasi's `poll`. Only an engine without concurrency may use it, since no other
/// task of the guest may run during the wait.
pub(super) fn add_to_linker(linker: &mut Linker<Context>) -> Result<()> {
    let mut interface = linker.instance(INTERFACE_NAME)?;
    interface.func_wrap_async("poll", |mut store, (argument,): (PollArgument,)| {
        Box::new(async move {
            Ok((store
                .data_mut()
                .poll_with_reduced_reservation(argument)
                .await?,))
        })
    })
}

impl Context {
    async fn poll_with_reduced_reservation(&mut self, argument: PollArgument) -> Result<Vec<u32>> {
        let handle_count = self.table.len() + argument.pollables.len();
        self.memory
            .reserve_for_handles(handle_count, &self.guest.app.quota.memory)?;
        let mut wait = pin!(wait_for_any(&mut self.table, argument.pollables));
        let (reservation, memory) = (&mut self.memory.reservation, argument.memory);
        if !reservation.should_shrink_while_waiting() {
            return wait.await;
        }
        let delay = match self.guest.app.quota.memory.is_under_pressure() {
            true => PRESSURE_MEASUREMENT_DELAY,
            false => MEASUREMENT_DELAY,
        };
        if let Ok(indices) = timeout(delay, &mut wait).await {
            return indices;
        }
        let full_bytes = reservation.amount();
        let other_bytes = full_bytes.saturating_sub(memory.len()) + OVERHEAD_BYTES;
        let measured = count_private_bytes(memory).zip(count_stack_bytes());
        let Some((memory_bytes, stack_bytes)) = measured else {
            return wait.await;
        };
        reservation.shrink_to(other_bytes + memory_bytes + stack_bytes);
        let indices = wait.await;
        if reservation.amount() < full_bytes {
            (reservation.restore_to(full_bytes).await).map_err(ResourceExhausted::from)?;
            self.guest.code.backend.record_reduced_wait();
        }
        indices
    }

    /// Returns the resource table for a call that may wait, after reserving its handles' memory. If
    /// that fails, it returns an empty table, in which the call's lookup traps.
    pub(super) fn get_table_for_wait(&mut self) -> &mut ResourceTable {
        match self
            .memory
            .reserve_for_handles(self.table.len(), &self.guest.app.quota.memory)
        {
            Ok(()) => &mut self.table,
            Err(_) => self.empty_table.get_or_insert_default(),
        }
    }
}

async fn wait_for_any(table: &mut ResourceTable, mut pollables: Pollables) -> Result<Vec<u32>> {
    match pollables.len() {
        // `block` allocates much less than `poll`.
        1 => table.block(pollables.remove(0)).await.map(|()| vec![0]),
        _ => table.poll(pollables).await,
    }
}

/// Returns the resident bytes of the caller's stack, which is the guest's fiber. That stack is four
/// times as large as the guest may use, so the range includes no page that another fiber has used.
fn count_stack_bytes() -> Option<usize> {
    const SCAN_RANGE_BYTES: usize = MAX_STACK_BYTES * 3 / 2;
    let stack_variable = 0_u8;
    let address = std::ptr::from_ref(&stack_variable).addr();
    count_private_bytes(address - SCAN_RANGE_BYTES..address + SCAN_RANGE_BYTES)
}

/// The `list<borrow<pollable>>` argument, with the addresses of the linear memory that it came from.
struct PollArgument {
    pollables: Pollables,
    memory: Range<usize>,
}

impl PollArgument {
    fn new(context: &LiftContext<'_>, pollables: Pollables) -> Self {
        let memory = context.memory().as_ptr_range();
        let memory = memory.start.addr()..memory.end.addr();
        Self { pollables, memory }
    }
}

#[expect(
    unsafe_code,
    reason = "Wasmtime exposes a component's memory only to a `Lift` implementation"
)]
// SAFETY: the layout and the type check are those of `Pollables`.
unsafe impl ComponentType for PollArgument {
    type Lower = <Pollables as ComponentType>::Lower;
    const ABI: CanonicalAbiInfo = Pollables::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        Pollables::typecheck(ty, types)
    }
}

#[expect(
    unsafe_code,
    reason = "Wasmtime exposes a component's memory only to a `Lift` implementation"
)]
// SAFETY: both methods lift a `Pollables`, and read nothing else from the guest.
unsafe impl Lift for PollArgument {
    fn linear_lift_from_flat(
        context: &mut LiftContext<'_>,
        ty: InterfaceType,
        source: &Self::Lower,
    ) -> Result<Self> {
        Pollables::linear_lift_from_flat(context, ty, source).map(|list| Self::new(context, list))
    }

    fn linear_lift_from_memory(
        context: &mut LiftContext<'_>,
        ty: InterfaceType,
        bytes: &[u8],
    ) -> Result<Self> {
        Pollables::linear_lift_from_memory(context, ty, bytes).map(|list| Self::new(context, list))
    }
}
