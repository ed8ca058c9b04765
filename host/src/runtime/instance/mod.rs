//! Creates an instance of a component, and runs calls into it under its limits.

mod calls;
mod reuse;
mod slots;

use std::{
    pin::pin,
    sync::{Arc, Once, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;
use wasmtime::{
    GcHeapOutOfMemory, PoolConcurrencyLimitError, Result, Store, UpdateDeadline, component, ensure,
};

pub use self::calls::HookCall;
use self::slots::{Parking, Slots};
pub(super) use self::{reuse::DiscardReason, slots::ParkingLimits};
use super::{
    Failure, Guest, RequestContext,
    bindings::exports::sillo::host::{handler, socket_handler},
    code::{component::MappedCode, linked::LinkedComponent},
    imports::{Context, MAX_HANDLES},
    limits::{
        memory::MIN_RESERVED_BYTES,
        supervise::{CallError, CpuLimit, supervise},
    },
    wasi_http_handler,
};
use crate::{
    quota::{Backoff, InstanceReservation, QuotaExceeded, Workload},
    telemetry::{
        Cause,
        log::{Level, LogOrigin},
        trace::Trace,
    },
};

/// How long an instantiation is retried while the engine's pool is releasing its free slots' memory.
const POOL_RETRY_TIME: Duration = Duration::from_millis(500);

const TASK_WAIT_WARNING_TIME: Duration = Duration::from_secs(30);

/// An instance of a guest. Its first call instantiates it, so that instantiation counts against
/// that call's limits. It must be dropped after any failure other than `Cause::Error`.
pub struct Instance(Box<Inner>);

struct Inner {
    guest: Arc<Guest>,
    store: Store<Context>,
    /// Declared after `store`, so that the code stays mapped until the store is dropped.
    instantiated: Option<Instantiated>,
    /// Declared after `store`, so that the reservations outlive the store's pool allocations.
    slots: Option<Slots>,
    parking: Option<Box<Parking>>,
    may_use_snapshot: bool,
}

pub(super) struct Instantiated {
    pub wasi_http_handler: Option<wasi_http_handler::Handler>,
    instance: component::Instance,
    handler: Option<handler::Guest>,
    /// The export is resolved on first use.
    socket_handler: OnceLock<socket_handler::Guest>,
    /// The bytes of memory in use before the first call.
    baseline_bytes: usize,
    code: Arc<MappedCode>,
}

impl Instantiated {
    fn exports(&self) -> &LinkedComponent {
        &self.code.linked
    }
}

impl Instance {
    /// Creates an instance for hooks. Its first call waits for its slots and memory.
    pub fn new(guest: &Arc<Guest>) -> Self {
        let memory = guest.app.instances.get_memory(Workload::Hook);
        Self::from_reservations(guest, memory.new_reservation(), None, false)
    }

    /// Creates an instance like `new`, but from the guest's snapshot if it has one.
    pub fn for_readiness(guest: &Arc<Guest>) -> Self {
        let mut instance = Self::new(guest);
        instance.0.may_use_snapshot = true;
        instance
    }

    /// Waits for the slots and memory of a task's instance, until the version's work is aborted.
    pub async fn for_task(guest: &Arc<Guest>) -> Result<Self, Failure> {
        let (start, warning) = (Instant::now(), Once::new());
        let log_long_wait = |error: &QuotaExceeded| {
            if start.elapsed() >= TASK_WAIT_WARNING_TIME {
                let message =
                    format_args!("a task has waited {TASK_WAIT_WARNING_TIME:?} to start: {error}");
                warning.call_once(|| {
                    (guest.logger).log_rate_limited(LogOrigin::Host, Level::Warn, &message, &[])
                });
            }
        };
        let reserve = || Self::try_reserve(guest, Workload::Task).inspect_err(log_long_wait);
        guest
            .app
            .wait_for_instance(reserve, std::future::pending())
            .await
    }

    /// Creates an instance with its slots and its initial memory reserved.
    pub(super) fn try_reserve(
        guest: &Arc<Guest>,
        workload: Workload,
    ) -> Result<Self, QuotaExceeded> {
        let slots = Slots::try_reserve(guest, workload)?;
        let memory = guest.app.instances.get_memory(workload);
        let memory = memory.try_reserve(guest.initial_bytes.load(Relaxed))?;
        Ok(Self::from_reservations(guest, memory, Some(slots), true))
    }

    fn from_reservations(
        guest: &Arc<Guest>,
        memory: InstanceReservation,
        slots: Option<Slots>,
        may_use_snapshot: bool,
    ) -> Self {
        let mut store = Store::new(&guest.code.backend.engine, Context::new(guest, memory));
        store.limiter_async(|context| &mut context.memory);
        // Cap the data lifted per host call, since a valid value cannot exceed linear memory.
        store.set_hostcall_fuel(guest.app.limits.memory);
        store.set_max_component_handles(MAX_HANDLES);
        if let Some(tasks_and_streams) = store.concurrent_resource_table() {
            tasks_and_streams.set_max_capacity(MAX_HANDLES);
        }
        store.epoch_deadline_callback(|store| {
            let preempted = store
                .data()
                .guest
                .app
                .instances
                .preempted_calls
                .try_reserve(1)?;
            let wait_for_time_slice = async move {
                // Unlike `UpdateDeadline::Yield`, `yield_now` lets the worker poll sockets and
                // timers first.
                tokio::task::yield_now().await;
                drop(preempted);
            };
            Ok(UpdateDeadline::YieldCustom(
                1,
                Box::pin(wait_for_time_slice),
            ))
        });
        Self(Box::new(Inner {
            guest: Arc::clone(guest),
            store,
            instantiated: None,
            slots,
            parking: None,
            may_use_snapshot,
        }))
    }

    pub(super) fn context(&mut self) -> &mut Context {
        self.0.store.data_mut()
    }

    /// Sets the trace of the next call. A request supplies its own trace instead.
    pub(super) fn set_trace(&mut self, trace: Option<Arc<Trace>>) {
        self.0.store.data_mut().trace = trace;
    }

    pub fn is_instantiated(&self) -> bool {
        self.0.instantiated.is_some()
    }

    /// Invalidates the request's handles.
    pub(super) fn end_request(&mut self) -> Option<Arc<dyn RequestContext>> {
        self.0.store.data_mut().end_call(None)
    }

    /// Instantiates the component if necessary, and runs `call` until it returns, exceeds `cpu`, or
    /// `interrupt` completes.
    pub(super) async fn enter<T, I: Future<Output = Failure>>(
        &mut self,
        cpu: CpuLimit,
        interrupt: impl FnOnce() -> I,
        call: impl AsyncFnOnce(&mut Store<Context>, &Instantiated) -> Result<T>,
    ) -> Result<T, Failure> {
        let Inner {
            guest,
            store,
            instantiated,
            slots,
            may_use_snapshot,
            ..
        } = &mut *self.0;
        let mut blocking_limit = None;
        let result = {
            let run = pin!(async {
                // Boxing these futures keeps the future of every other call small.
                if slots.is_none() {
                    *slots = Some(Box::pin(wait_for_hook_slots(guest, &mut blocking_limit)).await);
                }
                store.set_epoch_deadline(1);
                let instantiated = match instantiated {
                    Some(instantiated) => instantiated,
                    None => instantiated.insert(
                        Box::pin(instantiate(
                            guest,
                            store,
                            *may_use_snapshot,
                            &mut blocking_limit,
                        ))
                        .await?,
                    ),
                };
                call(store, instantiated).await
            });
            let supervised = pin!(supervise(&guest.code.backend.ticker, cpu, interrupt, run));
            guest.app.quota.cpu.run(supervised).await.0
        };
        let memory = &mut store.data_mut().memory;
        memory.reservation.release_lease();
        let failure = match result {
            Ok(value) => return Ok(value),
            Err(CallError::Limit(failure)) => {
                match blocking_limit.or(memory.reservation.blocking_limit()) {
                    Some(error) if failure.cause == Cause::Timeout => error.into(),
                    _ => failure,
                }
            }
            Err(CallError::Trap(mut error)) => {
                // Wasmtime discards the limiter's error when the GC heap cannot grow, and a refusal
                // of handle memory shows as an unknown handle.
                if (error.is::<GcHeapOutOfMemory<()>>()
                    || error.is::<component::ResourceTableError>())
                    && let Some(exhausted) = memory.last_error()
                {
                    error = error.context(exhausted);
                }
                Failure::from_trap(&error, store.data_mut().trap_message.take())
            }
        };
        store.data_mut().end_call(Some(&failure));
        Err(failure)
    }
}

/// Waits for the slots of a hook's instance. `blocking_limit` is set for as long as it waits.
async fn wait_for_hook_slots(guest: &Guest, blocking_limit: &mut Option<QuotaExceeded>) -> Slots {
    Backoff::retry(|| Slots::try_reserve(guest, Workload::Hook), blocking_limit).await
}

async fn instantiate(
    guest: &Arc<Guest>,
    store: &mut Store<Context>,
    may_use_snapshot: bool,
    blocking_limit: &mut Option<QuotaExceeded>,
) -> Result<Instantiated> {
    let snapshot = may_use_snapshot
        .then(|| guest.snapshot.get_mapped())
        .flatten();
    let is_snapshot = snapshot.is_some();
    let code = match snapshot.or_else(|| guest.code.get_mapped()) {
        Some(code) => code,
        None => {
            let (mappings, tenant) = (&guest.runtime.loader.mappings, &guest.app.instances.tenant);
            Box::pin(
                guest
                    .code
                    .get_or_map(mappings, &tenant.descriptors, blocking_limit),
            )
            .await?
        }
    };
    let (exports, mut first_failure_time) = (&code.linked, None);
    let instance = loop {
        match exports.pre.instantiate_async(&mut *store).await {
            Err(error)
                if error.is::<PoolConcurrencyLimitError>()
                    && first_failure_time
                        .get_or_insert_with(Instant::now)
                        .elapsed()
                        < POOL_RETRY_TIME =>
            {
                Box::pin(tokio::time::sleep(POOL_RETRY_TIME / 10)).await;
            }
            result => break result?,
        }
    };
    if store.gc_heap_capacity() > 0 {
        guest.code.has_gc_heap.store(true, Relaxed);
    }
    // A snapshot has already run `app()`, and its fingerprint has been checked.
    if let Some(manifest) = exports.manifest.as_ref().filter(|_| !is_snapshot) {
        let manifest = manifest.load(&mut *store, &instance)?;
        let started_at = Instant::now();
        let fingerprint = manifest.call_fingerprint(&mut *store).await?;
        guest.record_init_time(started_at.into_std());
        ensure!(
            fingerprint == *guest.fingerprint.get_or_init(|| fingerprint),
            "manifest fingerprint mismatch: `app()` built other routes, middleware or hooks than \
             it did at load; it must not depend on the time, random numbers or the order of a \
             hash map"
        );
    }
    let baseline_bytes = store.data().memory.used();
    let initial_bytes = baseline_bytes.max(MIN_RESERVED_BYTES);
    // An unconditional store would contend for the cache line.
    if guest.initial_bytes.load(Relaxed) != initial_bytes {
        guest.initial_bytes.store(initial_bytes, Relaxed);
    }
    let handler = exports.handler.as_ref();
    let wasi_http_handler = exports.wasi_http_handler.as_ref();
    Ok(Instantiated {
        wasi_http_handler: wasi_http_handler
            .map(|export| export.load(store, &instance))
            .transpose()?,
        handler: handler
            .map(|indices| indices.load(&mut *store, &instance))
            .transpose()?,
        socket_handler: OnceLock::new(),
        baseline_bytes,
        instance,
        code,
    })
}
