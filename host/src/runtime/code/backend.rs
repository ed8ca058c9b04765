//! Wasmtime's engines. Concurrency support doubles the cost of every call into a guest, so only the
//! components that need it, those of WASI 0.3, run on an engine that has it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::{Context as _, Result};
use tokio::{sync::OnceCell, task::spawn_blocking};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, WasmFeatures, component::Linker};

use super::component::CodeMappings;
use crate::{
    quota::{Budget, LimitKind, Reservation, SharedResource},
    runtime::{
        idle_pools::IdlePools,
        imports::{self, Context},
        limits::ticker::Ticker,
    },
};

/// This limit is fixed at `MAX_CONCURRENT_SLOTS`. If `--max-instances` is lower, that limit is
/// reached first.
static CONCURRENT_INSTANCES: LimitKind = LimitKind::count("WASI 0.3 instance limit", None);

/// The limit per table, which is enough for an interpreter's function table.
pub(in crate::runtime) const MAX_TABLE_ELEMENTS: usize = 100_000;
/// The native stack that a guest may use.
pub(in crate::runtime) const MAX_STACK_BYTES: usize = 512 << 10;
const MAX_CONCURRENT_SLOTS: usize = 1024;
const GC_HEAP_INITIAL_BYTES: u64 = 64 * 1024;

/// The engine for which a component is compiled. The discriminants are part of the cache key.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::runtime) enum EngineKind {
    Sync,
    Concurrent,
}

impl EngineKind {
    /// Returns the settings that affect compiled code.
    pub fn build_code_config(self) -> Config {
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .max_wasm_stack(MAX_STACK_BYTES)
            .async_stack_size(4 * MAX_STACK_BYTES)
            .concurrency_support(self == Self::Concurrent)
            // Only a component that uses GC or exceptions gets a GC heap. With a nonzero initial
            // size, `Store::gc_heap_capacity` identifies such a component.
            .gc_heap_initial_size(GC_HEAP_INITIAL_BYTES)
            .wasm_backtrace_max_frames(40.try_into().ok())
            // No supported toolchain needs these features, and each adds attack surface.
            .wasm_features(WasmFeatures::MEMORY64 | WasmFeatures::THREADS, false);
        config
    }
}

/// The size of an engine's instance pool.
#[derive(Clone, Copy)]
pub(in crate::runtime) struct PoolSize {
    pub slots: usize,
    /// Up to this many freed slots stay resident while unused ones are allocated, as on reload.
    pub warm_slots: usize,
    /// The host's memory limit, in bytes.
    pub memory: usize,
}

/// An engine, with its linker and its epoch ticker.
pub(in crate::runtime) struct Backend {
    pub kind: EngineKind,
    pub engine: Engine,
    pub linker: Linker<Context>,
    pub ticker: Ticker,
    reduced_wait_count: AtomicUsize,
}

impl Backend {
    fn new(kind: EngineKind, size: PoolSize) -> Result<Self> {
        let slots = size.slots;
        let mut pool = build_pool_config(slots as u32);
        pool.max_unused_warm_slots(size.warm_slots as u32);
        if kind == EngineKind::Concurrent {
            // A blocked task retains its stack while the event loop allocates another.
            pool.total_stacks(slots as u32 * 2);
        }
        let mut config = kind.build_code_config();
        // The stacks of free slots are outside the budgets. Releasing them costs a system call for
        // each instance, which is needed only if they could add up to much of the host's memory.
        config.async_stack_zeroing(slots * MAX_STACK_BYTES > size.memory / 2);
        let engine = Engine::new(config.allocation_strategy(pool))
            .map_err(anyhow::Error::from)
            .with_context(|| {
                format!("cannot reserve address space for {slots} instances; set a lower --max-instances")
            })?;
        Ok(Self {
            kind,
            linker: imports::build_linker(&engine)?,
            ticker: Ticker::start(&engine)?,
            reduced_wait_count: AtomicUsize::new(0),
            engine,
        })
    }

    /// Records that an instance has resumed after waiting with a reduced reservation.
    ///
    /// A freed slot keeps some pages resident, outside the budgets. More instances can wait than the
    /// budget could hold in full, so those pages are released at regular intervals.
    pub fn record_reduced_wait(&self) {
        const WAITS_PER_RELEASE: usize = 64;
        if (self.reduced_wait_count.fetch_add(1, Relaxed)).is_multiple_of(WAITS_PER_RELEASE) {
            self.engine.release_idle_pool_memory();
        }
    }
}

pub(in crate::runtime) struct Backends {
    pub sync: Arc<Backend>,
    pub concurrent_slots: Arc<SharedResource>,
    /// Created on first use, with the reservation for its memory mappings.
    concurrent: OnceCell<(Arc<Backend>, [Reservation; 2])>,
    size: PoolSize,
}

impl Backends {
    pub fn new(size: PoolSize, idle_pools: &Arc<IdlePools>) -> Result<Self> {
        Ok(Self {
            sync: Arc::new(Backend::new(EngineKind::Sync, size)?),
            concurrent_slots: SharedResource::new(
                &CONCURRENT_INSTANCES,
                size.slots.min(MAX_CONCURRENT_SLOTS),
                Some(Arc::clone(idle_pools) as _),
            ),
            concurrent: OnceCell::new(),
            size,
        })
    }

    /// Returns the backend of `kind`. The concurrent engine's memory mappings are reserved from
    /// `code_mappings`.
    pub async fn get(
        &self,
        kind: EngineKind,
        code_mappings: &CodeMappings,
    ) -> Result<Arc<Backend>> {
        if kind == EngineKind::Sync {
            return Ok(Arc::clone(&self.sync));
        }
        let create_backend = || async {
            let slots = self.concurrent_slots.limit();
            // A slot with two stacks has nine mappings, and a component has seven.
            let reserve = |budget: &Arc<Budget>| {
                (budget.try_reserve(slots * 9 / 7))
                    .with_context(|| format!("cannot create {slots} WASI 0.3 instance slots"))
            };
            let mappings = [
                reserve(&code_mappings.pinned_budget)?,
                reserve(&code_mappings.budget)?,
            ];
            let size = PoolSize { slots, ..self.size };
            let backend = spawn_blocking(move || Backend::new(kind, size)).await??;
            anyhow::Ok((Arc::new(backend), mappings))
        };
        Ok(Arc::clone(
            &self.concurrent.get_or_try_init(create_backend).await?.0,
        ))
    }

    /// Returns the memory of free slots to the system.
    pub fn release_idle_memory(&self) {
        let concurrent = self.concurrent.get().map(|(backend, _)| backend);
        for backend in std::iter::once(&self.sync).chain(concurrent) {
            backend.engine.release_idle_pool_memory();
        }
    }
}

fn build_pool_config(slots: u32) -> PoolingAllocationConfig {
    // A composed component has a memory, and a few tables and core instances, per subcomponent.
    const MAX_SUBCOMPONENTS: u32 = 8;
    let mut pool = PoolingAllocationConfig::new();
    // An instantiation that is retried counts twice until its store is dropped.
    pool.total_component_instances(slots * 16)
        .total_stacks(slots)
        .total_memories(slots)
        .total_gc_heaps(slots)
        .max_memories_per_component(MAX_SUBCOMPONENTS)
        .total_tables(slots * 2)
        .max_tables_per_component(MAX_SUBCOMPONENTS * 2)
        .table_elements(MAX_TABLE_ELEMENTS)
        .total_core_instances(slots * MAX_SUBCOMPONENTS * 8)
        .max_core_instances_per_component(MAX_SUBCOMPONENTS * 8)
        // Rewriting only the pages that an instance dirtied is far cheaper than faulting them in
        // again.
        .linear_memory_keep_resident(512 << 10)
        .table_keep_resident(64 << 10)
        .async_stack_keep_resident(16 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}
