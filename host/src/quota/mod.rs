//! Accounting for the resources that tenants share: memory, counted slots and CPU time.

mod admission;
mod backoff;
mod budget;
mod clients;
mod cpu_scheduler;
mod resources;
mod revocable;
mod sharing;
pub mod thread_pool;
mod workload;

use std::sync::Arc;

pub use self::{
    admission::{Admission, AdmissionError, AdmissionLimits, AdmissionPermit},
    backoff::Backoff,
    budget::{Budget, LimitKind, QuotaExceeded, Reclaim, Reservation, with_drop_guard},
    clients::{ClientMap, get_client_key, get_client_margin},
    cpu_scheduler::{CpuAccount, CpuScheduler, get_thread_cpu_time, is_metering},
    resources::{HostResources, PerResource, TenantAccounts},
    sharing::{Account, SharedResource},
    workload::{InstanceReservation, Workload, WorkloadMemory, WorkloadUsage},
};

/// The accounts that the host charges when it works on an app's behalf.
#[derive(Clone)]
pub struct AppQuota {
    /// Bytes of instances, state and buffered bodies. Its limit applies to all versions together.
    pub memory: Arc<Budget>,
    /// The tenant's CPU account, which all of its versions share.
    pub cpu: Arc<CpuAccount>,
}
