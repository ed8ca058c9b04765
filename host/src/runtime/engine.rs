//! The process-wide state: host budgets, the CPU scheduler and the component loader.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Result;

use super::{
    CompileCache, ComponentFile, TenantInstances,
    code::{
        backend::{Backends, PoolSize},
        component::CodeMappings,
        loader::ComponentLoader,
    },
    idle_pools::IdlePools,
    instance::ParkingLimits,
};
use crate::capabilities::{outbound::AppCalls, queue};
use crate::quota::{Budget, CpuScheduler, HostResources, PerResource};
use crate::telemetry::{
    log::{HOST, LogBufferPool},
    trace::Tracer,
};

/// A slot has two memory mappings for its stack, and up to five for its memory and tables.
const MAPPINGS_PER_SLOT: usize = 7;
/// A component has this many mappings for its code and data.
const MAPPINGS_PER_COMPONENT: usize = 7;
/// The mappings reserved for the executable, its threads and its heaps.
const OTHER_MAPPINGS: usize = 2_000;
/// Each slot reserves over 4 GiB of address space, of which a process has 128 TiB.
const MAX_SLOTS: usize = 20_000;

/// The resources that the process may use.
pub struct Capacity {
    pub workers: usize,
    pub memory: usize,
    /// Whether there is one app, and no reload can add another.
    pub is_single_app: bool,
    /// The maximum number of instances needed, if known. A smaller pool is faster to create.
    pub instances: Option<usize>,
    /// The number of apps that instantiate per request, and so benefit from warm slots.
    pub request_isolated_apps: usize,
    pub client_timeout: Duration,
    pub connections: usize,
    pub descriptors: usize,
    pub threads: usize,
}

pub struct Runtime {
    pub resources: HostResources,
    pub scheduler: Arc<CpuScheduler>,
    pub client_timeout: Duration,
    /// `None` if tracing is disabled.
    pub tracer: Option<Arc<Tracer>>,
    pub log_buffers: Arc<LogBufferPool>,
    pub app_calls: Arc<AppCalls>,
    pub job_queues: Arc<queue::Registry>,
    pub(super) loader: ComponentLoader,
    pub(super) idle_pools: Arc<IdlePools>,
    /// `None` for a single app, whose parked instances can displace only its own requests.
    pub(super) parking_limits: Option<ParkingLimits>,
}

impl Runtime {
    pub fn new(
        capacity: &Capacity,
        cache: Option<CompileCache>,
        tracer: Option<Arc<Tracer>>,
        data_dir: &Path,
    ) -> Result<Arc<Self>> {
        // Beyond the kernel's mapping limit the allocator fails too, which aborts the process.
        let mappings = read_mapping_limit();
        let components = (mappings / 3).saturating_sub(OTHER_MAPPINGS) / MAPPINGS_PER_COMPONENT;
        let slots = (mappings / 3 * 2 / MAPPINGS_PER_SLOT)
            .min(MAX_SLOTS)
            .min(capacity.instances.unwrap_or(usize::MAX));
        let idle_pools = Arc::<IdlePools>::default();
        let pool_size = PoolSize {
            slots,
            warm_slots: 2 * capacity.request_isolated_apps,
            memory: capacity.memory,
        };
        let backends = Backends::new(pool_size, &idle_pools)?;
        let code_mappings = CodeMappings::new(components, &idle_pools);
        let limits = PerResource {
            memory: capacity.memory,
            instances: slots,
            connections: capacity.connections,
            descriptors: capacity.descriptors,
            threads: capacity.threads,
        };
        let resources = HostResources::new(
            &limits,
            &(Arc::clone(&idle_pools) as _),
            code_mappings.get_descriptor_reclaimer(),
        );
        Ok(Arc::new(Self {
            job_queues: queue::Registry::new(data_dir, &resources),
            resources,
            scheduler: CpuScheduler::new(capacity.workers),
            client_timeout: capacity.client_timeout,
            loader: ComponentLoader::new(backends, code_mappings, cache, capacity.workers),
            idle_pools,
            parking_limits: (!capacity.is_single_app)
                .then(|| ParkingLimits::new(slots, capacity.memory)),
            tracer,
            app_calls: Arc::default(),
            log_buffers: LogBufferPool::new(capacity.memory),
        }))
    }

    /// Returns the budget that counts the components whose code is mapped.
    pub fn get_component_budget(&self) -> &Budget {
        &self.loader.mappings.budget
    }

    /// Logs the limit of each shared resource.
    pub fn log_limits(&self) {
        let resources = &self.resources;
        let memory = format!("{}MiB", resources.memory.limit() >> 20);
        HOST.info(
            "limits",
            &[
                ("memory", &memory),
                ("instances", &resources.instances.limit()),
                ("loaded_components", &self.get_component_budget().limit()),
                ("connections", &resources.connections.limit()),
                ("descriptors", &resources.descriptors.limit()),
                ("threads", &resources.threads.limit()),
            ],
        );
    }

    /// Evicts idle instances, unmaps idle code, and forgets expired compile errors.
    pub fn evict_unused(&self) {
        // This must come first: Wasmtime forgets which pages of a slot are resident when it unmaps the
        // code that last used the slot.
        if self.idle_pools.evict_expired() {
            self.loader.backends.release_idle_memory();
        }
        self.loader.mappings.unmap_expired();
        self.loader.forget_expired_errors();
    }

    /// Compiles `file` unless its code is cached. The code stays available until the result is dropped.
    pub async fn load_code(
        &self,
        file: &ComponentFile,
        tenant: &TenantInstances,
    ) -> Result<impl Send + use<>> {
        self.loader.load_component(file, &tenant.descriptors).await
    }

    /// Ends the backoff of the components whose compiler process was killed, so that the next load
    /// compiles them again.
    pub fn forget_killed_compilations(&self) {
        self.loader.forget_killed_compilations();
    }
}

fn read_mapping_limit() -> usize {
    const LINUX_DEFAULT: usize = 65_530;
    let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    limit
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(LINUX_DEFAULT)
}
