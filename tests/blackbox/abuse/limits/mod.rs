//! Tests each documented limit at its value, one above it and far above it, in a host with a kernel
//! memory limit.

mod clients;
mod components;
mod guests;
mod manifests;

use std::{
    ops::Deref,
    time::{Duration, Instant},
};

use crate::support::*;

const KIB: usize = 1024;

/// `ulimit -d` also counts reserved memory, such as the stacks and tables of idle instance slots.
fn limit_memory(launch: Launch) -> Launch {
    let launch = launch.flags("--max-instances 40 --workers 2");
    launch.with_shell_script(r#"ulimit -d 786432 && exec "$0" "$@""#)
}

struct MemoryLimitedHost(Host);

impl MemoryLimitedHost {
    #[track_caller]
    fn start(launch: Launch) -> Self {
        Self(limit_memory(launch).start_until_ready())
    }

    /// Asserts that peak resident memory is below `max_mib`, then that the host stops cleanly.
    #[track_caller]
    fn assert_peak_memory_and_stop(self, max_mib: usize) -> Log {
        let peak = self.process().read_status_bytes("VmHWM") / MIB;
        assert!(peak < max_mib, "the host's memory reached {peak} MiB");
        self.0.stop()
    }
}

impl Deref for MemoryLimitedHost {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.0
    }
}

/// Asserts that `operation` takes under 15 s, which suffices for a debug build on a loaded machine
/// and is below every timeout.
#[track_caller]
fn assert_fast<T>(operation: impl FnOnce() -> T) -> T {
    let start_time = Instant::now();
    let result = operation();
    assert!(
        start_time.elapsed() < Duration::from_secs(15),
        "the operation took 15 s or more"
    );
    result
}
