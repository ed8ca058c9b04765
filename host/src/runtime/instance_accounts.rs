//! The accounts from which a tenant's and a version's instances reserve their slots and memory.

use std::sync::Arc;

use super::{Runtime, idle_pools::TenantPools};
use crate::quota::{Budget, TenantAccounts, Workload, WorkloadMemory, WorkloadUsage};

/// The state that the instances of all of a tenant's versions share.
pub struct TenantInstances {
    pub(super) pools: Arc<TenantPools>,
    pub(super) slots: Arc<Budget>,
    /// The slots of the engine for WASI 0.3.
    pub(super) concurrent_slots: Arc<Budget>,
    /// The open files of the components that the tenant has loaded.
    pub(super) descriptors: Arc<Budget>,
    pub(super) parked_count: Arc<Budget>,
    request_usage: Arc<WorkloadUsage>,
    task_usage: Arc<WorkloadUsage>,
}

/// The state that the instances of one version share.
pub struct VersionInstances {
    /// Counts the version's instances.
    pub count: Arc<Budget>,
    /// Counts the calls that have used up their time slice, and are waiting for another.
    pub preempted_calls: Arc<Budget>,
    pub(super) tenant: Arc<TenantInstances>,
    /// Whether an earlier version had parked instances when this one was loaded.
    pub(super) replaces_parked: bool,
    memory: [Arc<WorkloadMemory>; 3],
}

impl Runtime {
    /// Returns the default limit on the memory of a tenant's tasks, or of its hooks. They have no
    /// timeout, so memory that they borrowed might never return to the other tenants.
    pub fn get_max_long_lived_bytes(&self, max_instance_bytes: usize) -> usize {
        match self.parking_limits {
            Some(_) => {
                (self.resources.memory.limit() / 4).max(max_instance_bytes.saturating_mul(2))
            }
            None => usize::MAX,
        }
    }

    /// Opens a new tenant's account of each shared resource.
    pub fn create_tenant_accounts(&self) -> (TenantAccounts, Arc<TenantInstances>) {
        let pools = Arc::<TenantPools>::default();
        let accounts = self.resources.create_accounts(&(Arc::clone(&pools) as _));
        let concurrent_slots = &self.loader.backends.concurrent_slots;
        let instances = TenantInstances {
            slots: Budget::for_account(&accounts.instances),
            concurrent_slots: Budget::for_account(
                &concurrent_slots.new_account(Some(Arc::clone(&pools) as _)),
            ),
            descriptors: Budget::for_account(&accounts.descriptors),
            parked_count: Budget::unlimited(),
            request_usage: WorkloadUsage::new(),
            task_usage: WorkloadUsage::new(),
            pools,
        };
        (accounts, Arc::new(instances))
    }
}

impl VersionInstances {
    /// `max_long_lived_bytes` limits the memory of the tenant's tasks, and that of this version's hooks.
    pub fn new(
        tenant: &Arc<TenantInstances>,
        memory: &Arc<Budget>,
        max_instance_bytes: usize,
        max_long_lived_bytes: usize,
    ) -> Self {
        let workloads = [
            (
                Workload::Request,
                Arc::clone(&tenant.request_usage),
                usize::MAX,
            ),
            (
                Workload::Task,
                Arc::clone(&tenant.task_usage),
                max_long_lived_bytes,
            ),
            (Workload::Hook, WorkloadUsage::new(), max_long_lived_bytes),
        ];
        Self {
            count: Budget::unlimited(),
            preempted_calls: Budget::unlimited(),
            tenant: Arc::clone(tenant),
            replaces_parked: tenant.parked_count.used() > 0,
            memory: workloads.map(|(workload, usage, max_total_bytes)| {
                Arc::new(WorkloadMemory {
                    workload,
                    usage,
                    budget: Arc::clone(memory),
                    max_instance_bytes,
                    max_total_bytes,
                })
            }),
        }
    }

    pub(super) fn get_memory(&self, workload: Workload) -> &Arc<WorkloadMemory> {
        &self.memory[workload as usize]
    }
}
