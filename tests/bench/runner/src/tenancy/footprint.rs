//! Reads a host's usage of each limited resource.

use std::fs;

use anyhow::Result;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::host::Host;
use crate::process::{bytes_to_mib, read_proc_number};

pub struct Resource {
    pub name: &'static str,
    pub used: f64,
    pub limit: f64,
    pub limited_by: &'static str,
}

/// The usage of each resource, with resident memory at index 0.
pub type Footprint = [Resource; 5];

pub fn read_footprint(host: &Host) -> Result<Footprint> {
    let process = format!("/proc/{}", host.process.id());
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    // Resident memory is read first, because the host allocates to render `/metrics`.
    let resident = host.process.read_usage().resident_bytes;
    let metrics = host.admin.metrics()?;
    Ok([
        Resource {
            name: "Resident memory, MiB",
            used: bytes_to_mib(resident),
            limit: bytes_to_mib(System::new_with_specifics(memory)?.total_memory()),
            limited_by: "the machine",
        },
        Resource {
            name: "Mappings",
            used: fs::read_to_string(format!("{process}/maps"))?
                .lines()
                .count() as f64,
            limit: read_proc_number("", "/proc/sys/vm/max_map_count")?,
            limited_by: "`vm.max_map_count`",
        },
        Resource {
            name: "Descriptors",
            used: fs::read_dir(format!("{process}/fd"))?.count() as f64,
            limit: read_proc_number("Max open files", &format!("{process}/limits"))?,
            limited_by: "the soft limit, once started",
        },
        Resource {
            name: "Instance slots",
            used: metrics.get_gauge("sillo_host_instances")? as f64,
            limit: metrics.get_gauge("sillo_host_instances_limit")? as f64,
            limited_by: "`sillo_host_instances_limit`",
        },
        Resource {
            name: "Memory budget, MiB",
            used: bytes_to_mib(metrics.get_gauge("sillo_host_memory_bytes")?),
            limit: bytes_to_mib(metrics.get_gauge("sillo_host_memory_limit_bytes")?),
            limited_by: "`sillo_host_memory_limit_bytes`",
        },
    ])
}
