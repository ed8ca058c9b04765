//! Derives the limits on file descriptors and connections from the process's limits.

use rustix::process::{Resource, getrlimit};

use crate::config::HostSettings;

/// Bounds of the descriptors that are reserved for the host: its listeners, the admin port's
/// connections, pipes to compiler processes, the compile cache, and the files that a reload reads.
const MIN_HOST_DESCRIPTORS: usize = 96;
const MAX_HOST_DESCRIPTORS: usize = 512;

/// The machine memory that the default limit allows for each connection. No budget counts a
/// connection's own buffers, which a client can fill to about half of this.
const MEMORY_PER_CONNECTION: usize = 128 * 1024;
const MIN_DEFAULT_CONNECTIONS: usize = 10_000;

/// Returns how many file descriptors apps and client connections may hold together.
pub(super) fn get_app_limit() -> usize {
    let limit = getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize);
    let host_part = (limit / 8).clamp(MIN_HOST_DESCRIPTORS, MAX_HOST_DESCRIPTORS);
    limit - host_part.min(limit / 2)
}

/// Returns `--max-connections`, or its default for a machine with `total_memory` bytes.
pub(super) fn get_connection_limit(settings: &HostSettings, total_memory: usize) -> usize {
    let default_limit = (total_memory / MEMORY_PER_CONNECTION).max(MIN_DEFAULT_CONNECTIONS);
    settings.max_connections.unwrap_or(default_limit)
}
