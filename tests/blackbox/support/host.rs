//! Controls a running `sillo-host` process, which is killed when its `Host` is dropped.

use std::{
    net::SocketAddr,
    ops::Deref,
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use rustix::process::{Pid, kill_process};

use super::{Client, Log, Signal, process::Process, wait_until};

/// A host dereferences to an HTTP/1.1 client of its public port.
pub struct Host {
    process: Child,
    client: OnceLock<Client>,
    /// The log merges standard output and standard error.
    pub log: Log,
}

impl Host {
    pub(super) fn spawn(mut command: Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        command.stdin(Stdio::null());
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        Self {
            process: command.spawn().unwrap(),
            client: OnceLock::new(),
            log: Log::capture(format!("{command:?}"), reader),
        }
    }

    /// Waits until the host listens.
    #[track_caller]
    pub fn client(&self) -> &Client {
        let connect = || Client::new(self.wait_for_address("listening on http://"));
        self.client.get_or_init(connect)
    }

    /// Waits until the host listens for TLS.
    #[track_caller]
    pub fn tls_client(&self) -> Client {
        Client::new(self.wait_for_address("listening on https://"))
    }

    #[track_caller]
    pub fn admin(&self) -> Client {
        Client::new(self.wait_for_address("admin on http://"))
    }

    /// Polls `/readyz`, which starts to pass shortly after the public port opens.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        wait_until("/readyz returns 200", || {
            self.admin().get("/readyz").status == 200
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn process(&self) -> Process {
        Process(Pid::from_child(&self.process))
    }

    /// Sends SIGTERM, and returns once the host has acted on it.
    #[track_caller]
    pub fn begin_drain(&self) {
        self.signal(Signal::TERM);
        self.log.wait_for_line("SIGTERM: draining");
    }

    /// Sends SIGTERM, asserts exit code 0, and returns the complete log.
    #[track_caller]
    pub fn stop(self) -> Log {
        self.signal(Signal::TERM);
        self.assert_exit_code(0)
    }

    /// Waits for the process to exit, asserts that its code is `status`, and returns the complete
    /// log.
    #[track_caller]
    pub fn assert_exit_code(mut self, status: i32) -> Log {
        let process = &mut self.process;
        wait_until("the host exits", || process.try_wait().unwrap().is_some());
        self.log.wait_for_end();
        assert_eq!(process.wait().unwrap().code(), Some(status), "exit status");
        self.log.clone()
    }

    #[track_caller]
    fn wait_for_address(&self, log_prefix: &str) -> SocketAddr {
        let line = self.log.wait_for_line(log_prefix);
        let (_, rest) = line.split_once(log_prefix).unwrap();
        rest.split(['"', ' ']).next().unwrap().parse().unwrap()
    }
}

impl Deref for Host {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.client()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Both calls fail only if the process has already exited.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
