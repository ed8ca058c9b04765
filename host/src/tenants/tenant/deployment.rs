//! The task that loads a version, runs its lifespan, and retries it if it does not start.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{Attempt, Origin, ServingVersion, Tenant, Versions};
use crate::{
    app::{App, LifespanOutcome, MigrationMode, Phase, Settings, StartupError},
    oci::{Reference, TagPolicy},
    runtime::Failure,
    telemetry::Cause,
    tenants::{
        Commit, DeployOutcome,
        candidate::Candidate,
        host_paths::remove_host_paths,
        start_queue::{BatchPermit, StartPermit},
    },
};

const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// This many attempts may fail with `Cause::Overload` while other versions are starting, before the
/// failure is reported as the outcome.
const MAX_UNREPORTED_ATTEMPTS: u32 = 2;
const CANCELLED_MESSAGE: &str = "deployment cancelled by a newer reload or by shutdown";

type OutcomeSender = watch::Sender<Option<DeployOutcome>>;

/// The outcome of a deployment, which may still be running.
#[derive(Clone)]
pub enum PendingOutcome {
    Unchanged,
    /// No deployment has begun, because of this error in the tenant's settings.
    Rejected(Arc<str>),
    Deploying(watch::Receiver<Option<DeployOutcome>>),
}

impl PendingOutcome {
    pub async fn wait(self) -> DeployOutcome {
        let mut receiver = match self {
            Self::Unchanged => return DeployOutcome::Unchanged,
            Self::Rejected(error) => return DeployOutcome::Failed(error.to_string()),
            Self::Deploying(receiver) => receiver,
        };
        let outcome = receiver.wait_for(Option::is_some).await.ok();
        let outcome = outcome.and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| DeployOutcome::Failed(CANCELLED_MESSAGE.into()))
    }
}

/// What an operation of the admin API adds to a deployment.
pub(super) struct ApiOperation {
    pub migration_mode: MigrationMode,
    pub commit: Commit,
}

/// The task lasts until its version has stopped.
pub(super) struct DeploymentTask {
    tenant: Arc<Tenant>,
    /// This sender is `None` from the report of an outcome until the next attempt.
    outcome_sender: Mutex<Option<OutcomeSender>>,
    cancelled: CancellationToken,
    /// The future to run between a successful startup and the switch.
    commit: Mutex<Option<Commit>>,
    /// Whether the task was given a `commit`, in which case it ends at its first reported failure.
    has_commit: bool,
    /// The mode that replaces that of the settings.
    migration_mode: Option<MigrationMode>,
    attempt_count: u32,
    /// Whether another version was starting when the current attempt had loaded.
    was_contended: bool,
    has_reported_failure: AtomicBool,
}

impl DeploymentTask {
    pub fn new(
        tenant: &Arc<Tenant>,
        cancelled: CancellationToken,
        operation: Option<ApiOperation>,
    ) -> Self {
        Self {
            tenant: Arc::clone(tenant),
            outcome_sender: Mutex::default(),
            cancelled,
            has_commit: operation.is_some(),
            migration_mode: operation.as_ref().map(|operation| operation.migration_mode),
            commit: Mutex::new(operation.map(|operation| operation.commit)),
            attempt_count: 0,
            was_contended: false,
            has_reported_failure: AtomicBool::new(false),
        }
    }

    /// Returns the next outcome that the task will report.
    pub fn subscribe_to_outcome(&self) -> PendingOutcome {
        let mut sender = self.outcome_sender.lock();
        PendingOutcome::Deploying(sender.get_or_insert_default().subscribe())
    }

    pub async fn run(mut self, candidate: Candidate) {
        self.run_attempts(candidate).await;
        self.tenant.versions.lock().task_count -= 1;
        self.tenant.context.deployment_ended.notify_waiters();
    }

    /// Retries with exponential backoff for as long as the tenant has no version to serve, or no
    /// failure has been reported. Each attempt loads a new version with its own `app.state`, after
    /// the contexts of the failed one have exited.
    async fn run_attempts(&mut self, mut candidate: Candidate) {
        if self.tenant.origin == Origin::Api && !self.has_commit {
            // The listeners wait for the config's required tenants, so those are queued first.
            let config_started = self.tenant.context.config_started.cancelled();
            self.cancelled.run_until_cancelled(config_started).await;
        }
        let (settings, release) = (candidate.settings().clone(), candidate.release().cloned());
        let tag_policy = match candidate {
            Candidate::Unread(_, policy) => policy,
            _ => TagPolicy::Cached,
        };
        let mut backoff = INITIAL_BACKOFF;
        while self.run_attempt(candidate, &settings).await == Some(LifespanOutcome::StartupFailed) {
            candidate = match (self.tenant.get_serving_app(), &release) {
                _ if self.has_commit && self.has_reported_failure.load(Relaxed) => return,
                (None, _) => Candidate::Unread(Arc::clone(&settings), tag_policy),
                // Only a reload may replace a serving version with files that have changed since.
                (Some(_), Some(release)) if !self.has_reported_failure.load(Relaxed) => {
                    Candidate::Read(release.clone())
                }
                (Some(_), _) => return,
            };
            let delay = self.cancelled.run_until_cancelled(sleep(backoff));
            if delay.await.is_none() {
                return;
            }
            backoff = (backoff * 2).min(MAX_BACKOFF);
            let mut logger = self.tenant.logger.clone();
            logger.level = settings.log_level;
            logger.info("retrying the deployment", &[]);
        }
    }

    /// Returns `None` if the deployment is cancelled before its version has loaded.
    async fn run_attempt(
        &mut self,
        candidate: Candidate,
        settings: &Settings,
    ) -> Option<LifespanOutcome> {
        let tenant = &self.tenant;
        let queue = match self.has_reported_failure.load(Relaxed) {
            true => &tenant.context.retry_queue,
            false => &tenant.context.start_queue,
        };
        // The box keeps this function's future small while the version is serving.
        let load = Box::pin(
            self.cancelled
                .run_until_cancelled(tenant.load(candidate, queue)),
        );
        let (result, mut permit) = load.await?;
        self.attempt_count = self.attempt_count.saturating_add(1);
        self.was_contended = tenant.context.start_queue.is_contended();
        let app = match result {
            Ok(app) => app,
            Err(error) => {
                let cause = error.downcast_ref().map(|failure: &Failure| failure.cause);
                let mut message = format!("{error:#}");
                if tenant.origin == Origin::Api {
                    message = remove_host_paths(&message, settings);
                }
                tenant.logger.error(&message, &[]);
                self.fail_attempt(cause.unwrap_or(Cause::Error), message);
                return Some(LifespanOutcome::StartupFailed);
            }
        };
        if let Some(mode) = self.migration_mode {
            app.set_migration_mode(mode);
        }
        if self.migration_mode == Some(MigrationMode::Apply) {
            // Migrations can run for hours, which must not delay the startup of other tenants.
            permit.expire_after(settings.limits.startup_timeout);
        }
        let outcome = self.run_version(&app, permit).await;
        if outcome == LifespanOutcome::UncleanShutdown && tenant.context.shutdown.is_requested() {
            tenant.has_unclean_shutdown.store(true, Relaxed);
        }
        Some(outcome)
    }

    async fn run_version(&self, app: &Arc<App>, permit: StartPermit) -> LifespanOutcome {
        self.update_if_current(|versions| {
            versions.attempt = Some(Box::new(Attempt {
                phase: Phase::Starting,
                release: Some(app.release.clone()),
                outcome: self.subscribe_to_outcome(),
                skip_queue: CancellationToken::new(),
            }));
        });
        let cancel_startup = async {
            self.cancelled.cancelled().await;
            Failure::new(Cause::Cancelled, CANCELLED_MESSAGE)
        };
        let on_failure = |StartupError(failure)| self.fail_attempt(failure.cause, failure.message);
        let mut successor_permit = None;
        let serve = async {
            let (retire_sender, retired) = oneshot::channel();
            let permit = permit.into_batch_permit();
            let commit = (self.commit.lock().take()).filter(|_| !self.cancelled.is_cancelled());
            let outcome_if_cancelled = match commit {
                // A cancellation cannot undo the commit, so it does not make the deployment fail.
                Some(commit) => match commit.await {
                    Ok(()) => DeployOutcome::Started,
                    Err(message) => return self.finish_attempt(DeployOutcome::Failed(message)),
                },
                None => DeployOutcome::Failed(CANCELLED_MESSAGE.into()),
            };
            self.record_pull(app).await;
            let outcome = self
                .update_if_current(|versions| self.switch_to(app, retire_sender, permit, versions));
            self.finish_attempt(outcome.unwrap_or(outcome_if_cancelled));
            successor_permit = retired.await.ok();
        };
        let shutdown = &self.tenant.context.shutdown;
        let outcome = app.run(shutdown, cancel_startup, on_failure, serve).await;
        (self.tenant.versions.lock().running).retain(|other| !Arc::ptr_eq(other, app));
        drop(successor_permit);
        outcome
    }

    /// Makes a restart use the component of `app`, if that was pulled from a registry.
    async fn record_pull(&self, app: &App) {
        let (settings, pulls) = (app.settings(), &self.tenant.context.pulls);
        if let Some(reference) = settings
            .pulled_reference
            .as_deref()
            .and_then(Reference::from_path)
            && !self.cancelled.is_cancelled()
        {
            Box::pin(pulls.record_started(&reference, &settings.component)).await;
        }
    }

    /// Routes new requests to `app`, and retires the previous version, which then holds `permit`.
    fn switch_to(
        &self,
        app: &Arc<App>,
        retire_sender: oneshot::Sender<BatchPermit>,
        permit: BatchPermit,
        versions: &mut Versions,
    ) -> DeployOutcome {
        let tenant = &self.tenant;
        let outcome = match tenant.pipeline.swap(Some(app.create_pipeline())) {
            Some(_) => DeployOutcome::Replaced,
            None => DeployOutcome::Started,
        };
        let version = ServingVersion {
            app: Arc::clone(app),
            retire_sender,
        };
        if let Some(previous) = versions.serving.replace(version) {
            let _ = previous.retire_sender.send(permit);
        }
        versions.running.push(Arc::clone(app));
        versions.deploy_count += 1;
        if self.has_commit {
            (versions.inactivity, versions.settings_error) = (None, None);
            versions.pending_settings = None;
        }
        tenant.update_readiness_index(versions);
        (app.logger).info(&outcome, &[("version", &app.release.format_version())]);
        outcome
    }

    fn fail_attempt(&self, cause: Cause, message: String) {
        let is_contended = self.was_contended || self.tenant.context.start_queue.is_contended();
        let is_transient = cause == Cause::Overload
            && is_contended
            && self.attempt_count <= MAX_UNREPORTED_ATTEMPTS;
        if !is_transient || self.has_reported_failure.load(Relaxed) {
            self.has_reported_failure.store(true, Relaxed);
            self.finish_attempt(DeployOutcome::Failed(message));
        }
    }

    fn finish_attempt(&self, outcome: DeployOutcome) {
        self.update_if_current(|versions| {
            (versions.attempt, versions.has_finished_attempt) = (None, true);
            if versions.serving.is_some() && !self.has_commit {
                versions.pending_settings = None;
            }
            versions.last_error = outcome.error().map(String::from);
        });
        if let Some(sender) = self.outcome_sender.lock().take() {
            sender.send_replace(Some(outcome));
        }
    }

    /// Calls `update`, unless this deployment has been cancelled.
    fn update_if_current<T>(&self, update: impl FnOnce(&mut Versions) -> T) -> Option<T> {
        let mut versions = self.tenant.versions.lock();
        (!self.cancelled.is_cancelled()).then(|| update(&mut versions))
    }
}
