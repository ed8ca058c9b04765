//! The lifespan state machine, which drives every version from its startup to its shutdown.
//!
//! ```text
//! Loading → Starting → Serving → Draining → Stopping → Stopped
//!               └────→ Failed ─────────────────┘
//! ```

#[cfg(test)]
mod tests;

use std::{pin::pin, time::Duration};

use futures_util::future::maybe_done;
use tokio::time::{Instant, timeout};

use super::HostShutdown;
use crate::{
    runtime::Failure,
    telemetry::{Cause, log::Logger},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// The components are being compiled and validated. No hook has run.
    Loading,
    /// Lifespan contexts are entered, and then startup hooks run. No request is served.
    Starting,
    /// Startup failed or was cancelled. The version never serves a request.
    Failed,
    Serving,
    /// Readiness fails, and in-flight requests, WebSockets and tasks finish.
    Draining,
    /// Shutdown hooks run, and then lifespan contexts exit in reverse order.
    Stopping,
    Stopped,
}

impl Phase {
    pub const ALL: [Self; 7] = [
        Self::Loading,
        Self::Starting,
        Self::Failed,
        Self::Serving,
        Self::Draining,
        Self::Stopping,
        Self::Stopped,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Loading => "loading",
            Self::Starting => "starting",
            Self::Failed => "failed",
            Self::Serving => "serving",
            Self::Draining => "draining",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }
}

/// Why a version did not start. The message has been logged, and contains none of the app's secrets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartupError(pub Failure);

impl StartupError {
    pub(super) fn from_message(message: String) -> Self {
        Self(Failure::new(Cause::Error, message))
    }
}

/// How a lifespan ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LifespanOutcome {
    StartupFailed,
    /// All in-flight work finished, and every shutdown hook succeeded in time.
    CleanShutdown,
    /// Work was aborted, or a shutdown hook failed.
    UncleanShutdown,
}

/// The work that was unfinished at the end of a drain.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct AbortedWork {
    pub requests: usize,
    pub websockets: usize,
    pub tasks: usize,
}

/// The operations on a version, which [`run_lifespan`] calls in the order of the phases.
pub(super) trait Lifecycle {
    fn logger(&self) -> &Logger;

    fn set_phase(&self, phase: Phase);

    /// Runs the startup hooks until `interrupt` completes, and then starts the background work.
    async fn start(&self, interrupt: impl Future<Output = Failure>) -> Result<(), StartupError>;

    /// Closes WebSockets, ends event streams and schedules, and asks tasks to finish. Idempotent.
    fn signal_shutdown(&self);

    /// Returns how long a retired version may drain without progress while the host keeps running.
    fn get_drain_timeout(&self) -> Duration;

    /// Returns a function that reports whether the task queue has advanced since its last call.
    fn watch_progress(&self) -> impl FnMut() -> bool;

    /// Completes when no request, WebSocket or task is in flight.
    async fn wait_until_idle(&self);

    /// Refuses new work, aborts all work in flight, and waits for it to end.
    async fn abort_in_flight(&self) -> AbortedWork;

    /// Runs the shutdown hooks of the components that have started, and exits the entered contexts.
    /// Returns whether all succeeded by `deadline`.
    async fn stop(&self, deadline: Instant) -> bool;
}

/// Takes `version` through every phase.
///
/// - `cancel_startup` interrupts the startup hooks if it completes.
/// - `on_failure` is called if startup fails, before the cleanup.
/// - `serve` is first polled after a successful startup. It sends work to the version, and
///   completes when it will send no more, which retires the version.
pub(super) async fn run_lifespan(
    version: &impl Lifecycle,
    host_shutdown: &HostShutdown,
    cancel_startup: impl Future<Output = Failure>,
    on_failure: impl Fn(StartupError),
    serve: impl Future<Output = ()>,
) -> LifespanOutcome {
    let mut cancel_startup = pin!(cancel_startup);
    // `retired` is awaited in several phases, so it must stay ready once it has completed.
    let mut retired = pin!(maybe_done(serve));
    let (mut phase, mut outcome) = (Phase::Loading, LifespanOutcome::CleanShutdown);
    loop {
        version.set_phase(phase);
        phase = match phase {
            Phase::Loading => Phase::Starting,
            // The boxes keep this function's future small during the long `Serving` phase.
            Phase::Starting => match Box::pin(version.start(&mut cancel_startup)).await {
                Ok(()) => Phase::Serving,
                Err(error) => {
                    on_failure(error);
                    Phase::Failed
                }
            },
            Phase::Failed => {
                outcome = LifespanOutcome::StartupFailed;
                version.signal_shutdown();
                Box::pin(version.abort_in_flight()).await;
                Phase::Stopping
            }
            Phase::Serving => {
                tokio::select! {
                    biased;
                    () = &mut retired => {}
                    () = host_shutdown.wait_until_requested() => {}
                }
                Phase::Draining
            }
            Phase::Draining => {
                tokio::select! {
                    biased;
                    () = Box::pin(drain(version, host_shutdown, &mut retired)) => {}
                    () = Box::pin(host_shutdown.wait_for_drain_deadline()) => {}
                }
                version.signal_shutdown();
                let aborted = Box::pin(version.abort_in_flight()).await;
                if aborted != AbortedWork::default() {
                    log_aborted_work(version.logger(), aborted);
                    outcome = LifespanOutcome::UncleanShutdown;
                }
                retired.as_mut().await;
                Phase::Stopping
            }
            Phase::Stopping => {
                let is_clean = Box::pin(version.stop(host_shutdown.get_deadline())).await;
                if !is_clean && outcome == LifespanOutcome::CleanShutdown {
                    outcome = LifespanOutcome::UncleanShutdown;
                }
                Phase::Stopped
            }
            Phase::Stopped => return outcome,
        };
    }
}

/// Waits for in-flight work. `retired` must stay ready once it has completed.
async fn drain(
    version: &impl Lifecycle,
    host_shutdown: &HostShutdown,
    mut retired: impl Future<Output = ()> + Unpin,
) {
    // During `--shutdown-delay` the version keeps serving, including its WebSockets.
    tokio::select! {
        () = &mut retired => {}
        () = host_shutdown.wait_until_listeners_close() => {}
    }
    version.signal_shutdown();
    retired.await;
    let drain_timeout = version
        .get_drain_timeout()
        .max(host_shutdown.get_drain_time());
    let (mut idle, mut has_progressed) =
        (pin!(version.wait_until_idle()), version.watch_progress());
    while timeout(drain_timeout, &mut idle).await.is_err() && has_progressed() {}
}

fn log_aborted_work(logger: &Logger, aborted: AbortedWork) {
    let fields = [
        ("requests", &aborted.requests as _),
        ("websockets", &aborted.websockets as _),
        ("tasks", &aborted.tasks as _),
    ];
    logger.error(
        "the drain ended with work in flight, which was aborted",
        &fields,
    );
}
