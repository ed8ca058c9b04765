//! The two ways to run a version, as a server or for one command, and its lifespan operations.

use std::{
    fmt::Display,
    future::pending,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::OptionFuture};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    App, HostShutdown, Phase, StartupError,
    hooks::{ComponentHooks, log_hook_failure},
    lifespan::{AbortedWork, Lifecycle, LifespanOutcome, run_lifespan},
};
use crate::{jobs::UnknownCommand, runtime::Failure, telemetry::log::Logger};

/// How much longer than the request timeout a replaced version may drain.
const DRAIN_MARGIN: Duration = Duration::from_secs(1);

impl App {
    /// Runs the version's lifespan as a server. See [`run_lifespan`] for the parameters.
    pub async fn run(
        &self,
        host_shutdown: &HostShutdown,
        cancel_startup: impl Future<Output = Failure>,
        on_failure: impl Fn(StartupError),
        serve: impl Future<Output = ()>,
    ) -> LifespanOutcome {
        let version = RunningVersion {
            app: self,
            mode: Mode::Server,
        };
        run_lifespan(&version, host_shutdown, cancel_startup, on_failure, serve).await
    }

    /// Runs the command `name` and the tasks that it spawns, until they end or `interrupt`
    /// completes. Returns whether all of them succeeded, and logs any failure.
    pub async fn run_command(
        &self,
        name: &str,
        host_shutdown: &HostShutdown,
        interrupt: impl Future<Output = Failure>,
    ) -> Result<bool, UnknownCommand> {
        let command = self.commands.find(name)?;
        let interrupt = interrupt.inspect(|_| host_shutdown.force()).shared();
        let run_command = async {
            let result = self.commands.run(command, interrupt.clone()).await;
            log_hook_failure(&self.logger, "command", command, result).is_ok()
        };
        Ok((self.run_without_hooks(host_shutdown, interrupt.clone(), run_command)).await)
    }

    /// Runs the scheduled task `name` once, as `run_command` runs a command.
    pub async fn run_scheduled_task(
        &self,
        name: &str,
        host_shutdown: &HostShutdown,
        interrupt: impl Future<Output = Failure>,
    ) -> anyhow::Result<bool> {
        self.scheduler.find_schedule(name)?;
        (self
            .scheduler
            .prepare(&self.capabilities().stores, &self.logger))
        .await?;
        let interrupt = interrupt.inspect(|_| host_shutdown.force()).shared();
        let run_task = async {
            let result = tokio::select! {
                result = self.scheduler.run_task(name) => result,
                failure = interrupt.clone() => Err(failure.into()),
            };
            let result = result.inspect_err(|error| self.logger.error(error, &[]));
            matches!(result, Ok(Ok(())))
        };
        Ok((self.run_without_hooks(host_shutdown, interrupt.clone(), run_task)).await)
    }

    /// Runs a lifespan whose serving phase is `work`. Returns whether `work` returned `true` and
    /// every task succeeded.
    async fn run_without_hooks(
        &self,
        host_shutdown: &HostShutdown,
        interrupt: impl Future<Output = Failure>,
        work: impl Future<Output = bool>,
    ) -> bool {
        let has_succeeded = AtomicBool::new(false);
        let serve = async { has_succeeded.store(work.await, Relaxed) };
        let version = RunningVersion {
            app: self,
            mode: Mode::Command,
        };
        // The interrupt is polled here too, so that it also ends the wait for the tasks.
        let outcome = tokio::select! {
            outcome = run_lifespan(&version, host_shutdown, pending(), drop, serve) => outcome,
            outcome = interrupt.then(|_| pending()) => outcome,
        };
        outcome == LifespanOutcome::CleanShutdown
            && has_succeeded.load(Relaxed)
            && self.metrics.tasks.failed.load(Relaxed) == 0
    }
}

#[derive(PartialEq)]
enum Mode {
    Server,
    /// No hook, schedule or durable job runs, and the wait for tasks has no timeout.
    Command,
}

struct RunningVersion<'a> {
    app: &'a App,
    mode: Mode,
}

impl Lifecycle for RunningVersion<'_> {
    fn logger(&self) -> &Logger {
        &self.app.logger
    }

    fn set_phase(&self, phase: Phase) {
        *self.app.phase.lock() = phase;
        // `signal_shutdown` would be too late, because it waits for the end of `--shutdown-delay`.
        if let (Phase::Draining, Some(jobs)) = (phase, &self.app.jobs) {
            jobs.stop_claiming();
        }
    }

    async fn start(&self, interrupt: impl Future<Output = Failure>) -> Result<(), StartupError> {
        let app = self.app;
        if self.mode == Mode::Command {
            app.tasks.start();
            return Ok(());
        }
        let mut interrupt = pin!(interrupt);
        app.run_startup_migrations(interrupt.as_mut()).await?;
        let startup_timeout = app.settings().limits.startup_timeout;
        let mut interrupt = pin!(async {
            let result = timeout(startup_timeout, interrupt).await;
            result.unwrap_or_else(|_| Failure::timeout("--startup-timeout", startup_timeout))
        });
        for component in app.hooks.lock().await.iter_mut() {
            component.run_startup(interrupt.as_mut()).await?;
        }
        let report_error = |error: &dyn Display| {
            app.logger.error(error, &[]);
            StartupError::from_message(app.logger.redact(error))
        };
        let prepare = (app.scheduler).prepare(&app.capabilities().stores, &app.logger);
        prepare.await.map_err(|error| report_error(&error))?;
        if let Some(jobs) = &app.jobs {
            (jobs.check_queue().await).map_err(|error| report_error(&error))?;
            jobs.start();
        }
        app.tasks.start();
        app.scheduler.start();
        Ok(())
    }

    fn signal_shutdown(&self) {
        self.app.context.signals.stopping.cancel();
        self.app.capabilities().hub.close_all_subscribers();
    }

    fn get_drain_timeout(&self) -> Duration {
        match self.mode {
            // A reload has no deadline of its own, so every request may use its full timeout.
            Mode::Server => self.app.settings().limits.request_timeout + DRAIN_MARGIN,
            Mode::Command => Duration::MAX,
        }
    }

    fn watch_progress(&self) -> impl FnMut() -> bool {
        let mut have_tasks_progressed = self.app.tasks.watch_progress();
        let mut last_job_count = self.app.count_running_jobs();
        move || {
            let job_count = self.app.count_running_jobs();
            have_tasks_progressed()
                | (job_count < std::mem::replace(&mut last_job_count, job_count))
        }
    }

    async fn wait_until_idle(&self) {
        self.app.drain_tracker.close();
        self.app.drain_tracker.wait().await;
        // A job can spawn tasks, so jobs are awaited first.
        OptionFuture::from(self.app.jobs.as_ref().map(|jobs| jobs.wait_until_idle())).await;
        self.app.wait_for_tasks().await;
    }

    async fn abort_in_flight(&self) -> AbortedWork {
        let app = self.app;
        let (requests, websockets) = (app.admission.close(), app.open_websockets.used());
        app.tasks.close();
        app.context.signals.aborted.cancel();
        // An aborted job runs again, so it does not make the shutdown unclean.
        let jobs = OptionFuture::from(app.jobs.as_ref().map(|jobs| jobs.wait_for_attempts()));
        tokio::join!(app.admission.wait_until_idle(), app.wait_for_tasks(), jobs);
        AbortedWork {
            requests,
            websockets,
            tasks: app.tasks.aborted_count(),
        }
    }

    async fn stop(&self, deadline: Instant) -> bool {
        let app = self.app;
        // Idle instances are evicted now, because a pool that is being dropped still holds their
        // slots, and `reclaim` can no longer reach it.
        for component in &app.chain.components {
            component.pool.evict_idle(Duration::ZERO, usize::MAX);
        }
        let mut components = app.hooks.lock().await;
        let mut remaining_count = components
            .iter()
            .map(ComponentHooks::count_shutdown_calls)
            .sum();
        let mut is_clean = true;
        for component in components.iter_mut() {
            is_clean &= component.run_shutdown(deadline, &mut remaining_count).await;
        }
        if let Some(jobs) = &app.jobs {
            // The aborted jobs are released while the hooks run.
            let _ = timeout_at(deadline, jobs.wait_until_idle()).await;
        }
        let _ = timeout_at(deadline, app.capabilities().close()).await;
        is_clean
    }
}
