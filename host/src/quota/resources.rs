//! The resources that a host's tenants share, and one tenant's account of each.

use std::sync::Arc;

use super::{Account, LimitKind, Reclaim, SharedResource};

static MEMORY: LimitKind = LimitKind::bytes("host memory limit", Some("--host-memory-limit"));
static INSTANCES: LimitKind = LimitKind::count("instance limit", Some("--max-instances"));
static CONNECTIONS: LimitKind = LimitKind::count("connection limit", Some("--max-connections"));
static DESCRIPTORS: LimitKind = LimitKind::count(
    "file descriptor limit",
    Some("the apps' part of RLIMIT_NOFILE"),
);
static THREADS: LimitKind = LimitKind::count(
    "thread limit",
    Some("the apps' part of RLIMIT_NPROC and pids.max"),
);

/// One value for each shared resource.
#[derive(Clone)]
pub struct PerResource<T> {
    /// Bytes of instances, state and buffers.
    pub memory: T,
    /// Slots of the engine's instance pool.
    pub instances: T,
    /// Client connections that have a request in flight, except for subscribers on HTTP/1.1.
    pub connections: T,
    /// Sockets and open files.
    pub descriptors: T,
    /// Threads that work for one app, such as those of SQLite connections.
    pub threads: T,
}

pub type HostResources = PerResource<Arc<SharedResource>>;
pub type TenantAccounts = PerResource<Arc<Account>>;

impl HostResources {
    /// `idle_instances` holds the instances of all tenants that can be evicted under pressure, and
    /// `idle_code` their mapped components.
    pub fn new(
        limits: &PerResource<usize>,
        idle_instances: &Arc<dyn Reclaim>,
        idle_code: Arc<dyn Reclaim>,
    ) -> Self {
        let reclaimer = || Some(Arc::clone(idle_instances));
        Self {
            memory: SharedResource::new(&MEMORY, limits.memory, reclaimer()),
            instances: SharedResource::new(&INSTANCES, limits.instances, reclaimer()),
            connections: SharedResource::new(&CONNECTIONS, limits.connections, None),
            descriptors: SharedResource::new(&DESCRIPTORS, limits.descriptors, Some(idle_code)),
            threads: SharedResource::new(&THREADS, limits.threads, None),
        }
    }

    /// `idle_instances` holds the new tenant's instances that can be evicted under pressure.
    pub fn create_accounts(&self, idle_instances: &Arc<dyn Reclaim>) -> TenantAccounts {
        let reclaimer = || Some(Arc::clone(idle_instances));
        TenantAccounts {
            memory: self.memory.new_account(reclaimer()),
            instances: self.instances.new_account(reclaimer()),
            connections: self.connections.new_account(None),
            descriptors: self.descriptors.new_account(None),
            threads: self.threads.new_account(None),
        }
    }
}
