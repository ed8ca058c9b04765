//! Gathers the values that `/metrics` reports.

pub(super) use crate::telemetry::metrics::CONTENT_TYPE;
use crate::{
    app::Phase,
    telemetry::metrics::{HOST_REFUSALS, HostSnapshot, TenantSnapshot},
    tenants::Tenants,
};

/// Returns the body of a `/metrics` response.
pub(super) fn render(tenants: &Tenants, connection_count: usize) -> String {
    let tenant_snapshots = tenants.list_with_removed().into_iter().map(|tenant| {
        let status = tenants.get_status(&tenant);
        let phases = Phase::ALL.map(|phase| (phase.name(), status.phase == phase.name()));
        TenantSnapshot {
            name: status.name,
            counters: (&*tenant.state.metrics).into(),
            phases: phases.into(),
            cpu_seconds: status.cpu_seconds,
            deploys: status.deploys,
            memory_bytes: status.usage.memory_bytes,
            state_bytes: status.usage.state_bytes,
            instances: status.usage.instances,
            requests_running: status.usage.running,
            requests_queued: status.usage.queued,
            subscribers: status.usage.subscribers,
            tasks_running: status.usage.tasks_running,
            tasks_queued: status.usage.tasks_queued,
            jobs_running: status.usage.jobs_running,
            versions_draining: status.draining.len(),
        }
    });
    let resources = &tenants.runtime.resources;
    #[rustfmt::skip]
    let gauges = vec![
        ("host_memory_bytes", "Memory reserved by all apps.", resources.memory.used()),
        ("host_memory_limit_bytes", "Memory limit of all apps together.", resources.memory.limit()),
        ("host_instances", "Instance slots in use.", resources.instances.used()),
        ("host_instances_limit", "Total instance slots.", resources.instances.limit()),
        ("host_components_loaded", "Components whose code is mapped.", tenants.runtime.get_component_budget().used()),
        ("host_descriptors", "File descriptors reserved by all apps.", resources.descriptors.used()),
        ("host_descriptors_limit", "File descriptor limit of all apps together.", resources.descriptors.limit()),
        ("host_connections", "Open client connections, except WebSockets.", connection_count),
        ("host_connections_limit", "Connection limit of all apps together.", resources.connections.limit()),
        ("host_threads", "Threads reserved by all apps.", resources.threads.used()),
        ("host_threads_limit", "Thread limit of all apps together.", resources.threads.limit()),
    ];
    let snapshot = HostSnapshot {
        tenants: tenant_snapshots.collect(),
        refusals: HOST_REFUSALS.snapshot(),
        gauges,
    };
    snapshot.into_text()
}
