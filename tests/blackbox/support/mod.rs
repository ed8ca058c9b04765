//! Provides the test harness. A test chooses a guest, sets flags, sends a request and asserts:
//!
//! ```ignore
//! let host = run("probe").flags("--body-limit 1KiB").start();
//! host.post("/echo", vec![0; 2000]).assert_problem(413);
//! ```
//!
//! Every wait panics after `TEST_TIMEOUT`, and a failed test prints the host's log.

pub mod servers;

mod admin;
mod certificate;
mod client;
mod config_directory;
mod guests;
mod host;
mod launch;
mod log;
mod process;
mod reply;
mod small_disk;
mod socket;
mod websocket;

use std::time::{Duration, Instant};

pub use rustix::process::Signal;
pub use serde_json::{Value, json};

pub use self::{
    admin::BlockedRequest,
    certificate::Certificate,
    client::{Client, Download, PendingReply, Request, Upload},
    config_directory::*,
    guests::{guest, guest_names, workspace},
    host::Host,
    launch::{Launch, run, run_config, run_path, sillo_host},
    log::Log,
    process::Process,
    reply::Reply,
    small_disk::SmallDisk,
    socket::Socket,
};

/// This timeout bounds every wait. It allows for compiling a component on a loaded machine.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Tests pass this value to a timeout setting that must not expire.
pub const LONG_TIMEOUT: &str = "1h";

pub const MIB: usize = 1 << 20;

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TEST_TIMEOUT;
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "timed out after {TEST_TIMEOUT:?} waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_contains(text: &str, pattern: &str) {
    assert!(text.contains(pattern), "`{pattern}` is not in:\n{text}");
}

#[track_caller]
pub fn assert_not_contains(text: &str, pattern: &str) {
    assert!(!text.contains(pattern), "`{pattern}` is in:\n{text}");
}

/// Returns pseudo-random bytes seeded by `length`, so a lost or reordered chunk is detectable.
pub fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}
