//! The signals that stop and reload the host.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::telemetry::log::HOST;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// The SIGHUP stream. It is created at startup, because the default action ends the process.
    pub reload: Option<Signal>,
    /// The SIGHUP stream, once `stop_on_hangup` has moved it here from `reload`.
    hangup_stop: Option<Signal>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        // By default SIGXFSZ kills the process. With a handler, which tokio never removes, a write
        // beyond RLIMIT_FSIZE fails as it does on a full disk.
        drop(signal(SignalKind::from_raw(
            rustix::process::Signal::XFSZ.as_raw(),
        ))?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            reload: Some(signal(SignalKind::hangup())?),
            hangup_stop: None,
        })
    }

    /// Makes SIGHUP stop the host, not reload it.
    pub fn stop_on_hangup(&mut self) {
        self.hangup_stop = self.reload.take();
    }

    /// Waits for a stop signal, and returns its name.
    pub async fn wait_for_stop(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
            Some(()) = async { self.hangup_stop.as_mut()?.recv().await } => "SIGHUP",
        }
    }

    /// Runs `future`, a step before the listeners open. Returns `None` if a stop signal interrupts it.
    pub async fn run_until_stopped<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            output = future => Some(output),
            signal = self.wait_for_stop() => {
                HOST.error(format_args!("{signal} before startup was complete"), &[]);
                None
            }
        }
    }
}
