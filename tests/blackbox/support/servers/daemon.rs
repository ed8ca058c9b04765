//! Manages the process of a server that a test starts.

use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, kill_process};

use crate::support::*;

#[derive(Default)]
pub struct Daemon(Option<Child>);

impl Daemon {
    /// Returns `true` once `is_ready`, which receives the process id, passes, or `false` if the
    /// process exits first.
    pub fn start(&mut self, command: &mut Command, is_ready: impl Fn(u32) -> bool) -> bool {
        let spawned = command.stdin(Stdio::null()).spawn();
        let report_missing = |error| panic!("this test needs {:?}: {error}", command.get_program());
        let process = self.0.insert(spawned.unwrap_or_else(report_missing));
        let mut has_exited = false;
        wait_until("the server is ready or exits", || {
            has_exited = process.try_wait().unwrap().is_some();
            has_exited || is_ready(process.id())
        });
        self.0.take_if(|_| has_exited).is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) {
        if let Some(mut process) = self.0.take() {
            // The call fails only if the process has already exited.
            let _ = kill_process(Pid::from_child(&process), signal);
            wait_until("the server exits", || process.try_wait().unwrap().is_some());
        }
    }
}

/// Calls `start` with free ports until it succeeds, because another test can bind a port first.
pub fn retry_on_free_ports(mut start: impl FnMut(u16) -> bool) {
    wait_until("the server starts", || {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        start(address.unwrap().port())
    });
}
