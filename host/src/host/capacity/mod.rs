//! Sizes the runtime from the config and from the machine's resources.

mod descriptors;
mod threads;

use std::sync::Arc;

use anyhow::Result;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{
    config::Config,
    runtime::{Capacity, CompileCache, Isolation, Runtime},
    telemetry::{log::HOST, trace::Tracer},
};

/// Maximum number of tenants without `isolation = "request"` that are assumed to need a new instance
/// for each request, as wasi:http 0.2 components do. The true number is unknown until they load.
const MAX_ASSUMED_REQUEST_ISOLATED_APPS: usize = 32;
/// During reloads, one version may still drain while its successor is being replaced.
const MAX_CONCURRENT_VERSIONS: usize = 3;

pub(crate) fn create_runtime(config: &Config, tracer: Option<Arc<Tracer>>) -> Result<Arc<Runtime>> {
    let (capacity, cache) = (plan_capacity(config), open_compile_cache(config));
    Runtime::new(&capacity, cache, tracer, &config.data_dir)
}

fn plan_capacity(config: &Config) -> Capacity {
    let total_memory = get_total_memory();
    let memory = config.host.memory.unwrap_or(total_memory / 2);
    let single_app = config
        .apps
        .list_valid()
        .next()
        .filter(|_| config.is_single_app);
    let required_instances = single_app
        .and_then(|app| Some(app.settings.get_max_instances()? * MAX_CONCURRENT_VERSIONS));
    let request_isolated_count = (config.apps.list_valid())
        .filter(|app| app.settings.isolation == Isolation::Request)
        .count();
    let other_count = match config.accepts_api_apps && config.has_admin_api() {
        true => usize::MAX,
        false => config.apps.iter().count() - request_isolated_count,
    };
    Capacity {
        workers: config.host.workers,
        memory,
        is_single_app: config.is_single_app,
        instances: config.host.max_instances.or(required_instances),
        request_isolated_apps: request_isolated_count
            + other_count
                .saturating_sub(1)
                .min(MAX_ASSUMED_REQUEST_ISOLATED_APPS),
        client_timeout: config.host.client_timeout,
        connections: descriptors::get_connection_limit(&config.host, total_memory),
        descriptors: descriptors::get_app_limit(),
        threads: threads::divide_threads(&config.host),
    }
}

/// Returns the machine's memory in bytes, or the limit of the process's cgroup if that is lower.
fn get_total_memory() -> usize {
    let mut system = System::new().expect("sysinfo supports this operating system");
    let pid = Pid::from_u32(std::process::id());
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing(),
    );
    // The root cgroup has a container's limit, and the process's own has systemd's `MemoryMax`.
    let cgroups = [
        system.cgroup_limits(),
        system.process(pid).and_then(Process::cgroup_limits),
    ];
    let limits = cgroups
        .into_iter()
        .flatten()
        .map(|limits| limits.total_memory);
    limits
        .fold(system.total_memory(), u64::min)
        .try_into()
        .unwrap_or(usize::MAX)
}

/// Opens the compile cache. An unusable one only makes startup slower, so the error is only logged.
fn open_compile_cache(config: &Config) -> Option<CompileCache> {
    let directory = config.cache_dir.as_ref()?;
    let log_warning = |error: &_| {
        let directory = directory.display();
        HOST.warn(
            format_args!("not using the compile cache in {directory}: {error}"),
            &[],
        );
    };
    CompileCache::open(directory).inspect_err(log_warning).ok()
}
