//! One tenant across its versions: the version that is serving, and the deployment of the next.

mod app_calls;
mod deployment;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::deployment::PendingOutcome;
use self::deployment::{ApiOperation, DeploymentTask};
use super::{
    AppStatus, Commit, DeployContext,
    candidate::Candidate,
    report::DrainingVersion,
    start_queue::{BatchPermit, StartPermit, StartQueue},
};
use crate::{
    app::{App, MigrationMode, Phase, Release, Settings, TenantState},
    pipeline::Pipeline,
    telemetry::log::Logger,
};

/// Where a tenant is defined.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Config,
    Api,
}

/// Why a tenant is not meant to run a version.
#[derive(Clone, Copy, PartialEq)]
pub enum Inactivity {
    /// No version has been uploaded yet.
    Undeployed,
    Suspended,
}

impl Inactivity {
    /// Returns the tenant's `phase` in its status.
    fn name(self) -> &'static str {
        match self {
            Self::Undeployed => "undeployed",
            Self::Suspended => "suspended",
        }
    }
}

pub struct Tenant {
    pub state: TenantState,
    origin: Origin,
    /// The generation of the latest rollout that has this tenant in its plan.
    generation: AtomicU64,
    /// Whether the host's startup, readiness and exit status depend on this tenant.
    is_required: AtomicBool,
    /// Whether a version aborted work or had a failing hook during the host's shutdown.
    pub(super) has_unclean_shutdown: AtomicBool,
    pub logger: Logger,
    context: Arc<DeployContext>,
    /// The serving version's pipeline. It changes only while `versions` is locked.
    pipeline: ArcSwapOption<Pipeline>,
    versions: Mutex<Versions>,
}

#[derive(Default)]
struct Versions {
    serving: Option<ServingVersion>,
    /// Every version that has served and has not yet stopped, oldest first.
    running: Vec<Arc<App>>,
    /// Cancels the latest deployment on drop, unless its version is already serving.
    deployment: Option<DropGuard>,
    attempt: Option<Box<Attempt>>,
    /// The settings of the deployment that `deploy` began, until it has succeeded or given up.
    pending_settings: Option<Arc<Settings>>,
    /// The number of deployment tasks that have not ended.
    task_count: u32,
    inactivity: Option<Inactivity>,
    /// The `namespace` setting, while `inactivity` is set.
    inactive_namespace: Option<Box<str>>,
    /// The name of the config file that defines the tenant.
    file_name: Option<Arc<str>>,
    /// The error in the latest settings, which were therefore not deployed.
    settings_error: Option<Arc<str>>,
    last_error: Option<String>,
    has_finished_attempt: bool,
    deploy_count: u64,
}

struct ServingVersion {
    app: Arc<App>,
    /// Retires the version on drop, or on sending the permit that it holds until it has stopped.
    retire_sender: oneshot::Sender<BatchPermit>,
}

/// A deployment's attempt to start a version, whose outcome has not been reported yet.
struct Attempt {
    phase: Phase,
    /// The release that is being deployed, or `None` if its component files could not be read.
    release: Option<Release>,
    outcome: PendingOutcome,
    /// Cancelled when another app's call waits for `outcome`.
    skip_queue: CancellationToken,
}

impl Tenant {
    pub(super) fn new(name: &str, origin: Origin, context: &Arc<DeployContext>) -> Arc<Self> {
        let state = TenantState::new(&context.runtime);
        Arc::new(Self {
            origin,
            generation: AtomicU64::new(0),
            is_required: AtomicBool::new(false),
            has_unclean_shutdown: AtomicBool::new(false),
            logger: Logger {
                app: Some(name.into()),
                buffer: Some(Arc::clone(&state.log_buffer)),
                ..Logger::default()
            },
            state,
            context: Arc::clone(context),
            pipeline: ArcSwapOption::empty(),
            versions: Mutex::default(),
        })
    }

    pub fn name(&self) -> &str {
        self.logger.app.as_deref().unwrap_or_default()
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub(super) fn get_generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    pub(super) fn set_generation(&self, generation: u64) {
        self.generation.store(generation, Relaxed);
    }

    pub(super) fn get_file_name(&self) -> Option<Arc<str>> {
        self.versions.lock().file_name.clone()
    }

    pub(super) fn set_file_name(&self, file_name: Option<Arc<str>>) {
        self.versions.lock().file_name = file_name;
    }

    /// Returns whether no version is serving, and the tenant will try to start one until it succeeds.
    pub fn is_retrying(&self) -> bool {
        let versions = self.versions.lock();
        versions.serving.is_none() && versions.pending_settings.is_some()
    }

    /// Returns whether a version is serving, starting or being retried.
    pub(super) fn is_active(&self) -> bool {
        let versions = self.versions.lock();
        versions.serving.is_some() || versions.pending_settings.is_some()
    }

    /// Returns the serving version's pipeline. Holding it delays that version's shutdown.
    pub(super) fn get_pipeline(&self) -> Option<Arc<Pipeline>> {
        self.pipeline.load_full()
    }

    /// Returns the serving version. Holding it does not delay its shutdown.
    pub fn get_serving_app(&self) -> Option<Arc<App>> {
        self.versions.lock().get_serving_app().cloned()
    }

    /// Returns the settings of the serving version, or else of one that is starting or being retried.
    pub fn get_active_settings(&self) -> Option<Arc<Settings>> {
        let versions = self.versions.lock();
        let serving = versions.get_serving_app().map(|app| &app.release.settings);
        serving.or(versions.pending_settings.as_ref()).cloned()
    }

    /// Returns whether the tenant's `namespace` setting is `name`, even while it is inactive.
    pub(super) fn has_namespace(&self, name: &str) -> bool {
        match self.get_active_settings() {
            Some(settings) => settings.grants.stores.namespace.as_deref() == Some(name),
            None => self.versions.lock().inactive_namespace.as_deref() == Some(name),
        }
    }

    pub(super) fn is_required(&self) -> bool {
        self.is_required.load(Relaxed)
    }

    pub(super) fn set_required(self: &Arc<Self>, is_required: bool) {
        if self.is_required.swap(is_required, Relaxed) != is_required {
            self.update_readiness_index(&self.versions.lock());
        }
    }

    fn update_readiness_index(self: &Arc<Self>, versions: &Versions) {
        let has_checks = (versions.get_serving_app()).is_some_and(|app| app.has_readiness_checks());
        (self.context.readiness).update_tenant(self, self.is_required() && has_checks);
    }

    /// Returns `false` if this tenant's serving version is not ready.
    pub(super) async fn passes_readiness(self: Arc<Self>) -> bool {
        let (app, _pipeline) = {
            let versions = self.versions.lock();
            (versions.get_serving_app().cloned(), self.get_pipeline())
        };
        let Some(app) = app else { return true };
        // A reload may replace the version during its checks.
        app.is_ready().await
            || self
                .get_serving_app()
                .is_some_and(|current| !Arc::ptr_eq(&current, &app))
    }

    pub(super) fn has_finished_attempt(&self) -> bool {
        self.versions.lock().has_finished_attempt
    }

    /// Waits in `queue`, and then loads `candidate`. Its startup may use the same permit.
    pub(super) async fn load(
        &self,
        candidate: Candidate,
        queue: &StartQueue,
    ) -> (Result<Arc<App>>, StartPermit) {
        let (context, runtime) = (&self.context, &self.context.runtime);
        // The boxes keep the future small while it is queued.
        let candidate = Box::pin(candidate.fetch(context)).await;
        let compile = async {
            match &candidate {
                Candidate::Read(release) => {
                    Some(Box::pin(release.load_code(runtime, &self.state)).await)
                }
                _ => None,
            }
        };
        let skip_queue = self.get_skip_queue_token();
        let (_code, permit) = (queue.admit_version(&self.state.cpu, &skip_queue, compile)).await;
        let result = match candidate {
            Candidate::Unread(..) => unreachable!("`fetch` reads the files"),
            Candidate::Unreadable(_, error) => Err(error),
            Candidate::Read(release) => Box::pin(App::load(runtime, &self.state, release)).await,
            Candidate::Loaded(app) => Ok(app),
        };
        (result, permit)
    }

    /// Deploys `candidate` in a task, unless the same release is already serving or starting. Any
    /// other deployment is cancelled.
    pub(super) fn deploy(self: &Arc<Self>, candidate: Candidate) -> PendingOutcome {
        match candidate {
            Candidate::Unread(..) if self.is_active() => self.deploy_after_pull(candidate),
            _ => self.deploy_if_changed(candidate, &mut self.versions.lock()),
        }
    }

    /// Cancels nothing until the pull has shown whether `candidate` differs from what is running.
    fn deploy_after_pull(self: &Arc<Self>, candidate: Candidate) -> PendingOutcome {
        let (tenant, generation) = (Arc::clone(self), self.get_generation());
        let (outcome_sender, outcome_receiver) = watch::channel(None);
        let deploy = async move {
            let candidate = candidate.fetch(&tenant.context).await;
            let outcome = {
                let mut versions = tenant.versions.lock();
                match tenant.get_generation() == generation {
                    true => tenant.deploy_if_changed(candidate, &mut versions),
                    false if versions.is_serving(&candidate) => PendingOutcome::Unchanged,
                    false => return,
                }
            };
            outcome_sender.send_replace(Some(outcome.wait().await));
        };
        let cancelled = self.context.shutdown.new_child_token();
        tokio::spawn(cancelled.run_until_cancelled_owned(deploy));
        PendingOutcome::Deploying(outcome_receiver)
    }

    fn deploy_if_changed(
        self: &Arc<Self>,
        candidate: Candidate,
        versions: &mut Versions,
    ) -> PendingOutcome {
        (versions.inactivity, versions.settings_error) = (None, None);
        if let Some(attempt) = &versions.attempt
            && attempt.release.is_some()
            && attempt.release.as_ref() == candidate.release()
            && versions.pending_settings.is_some()
        {
            return attempt.outcome.clone();
        }
        if versions.is_serving(&candidate) {
            versions.cancel_deployment();
            versions.last_error = None;
            return PendingOutcome::Unchanged;
        }
        versions.pending_settings = Some(Arc::clone(candidate.settings()));
        self.spawn_deployment(candidate, None, versions)
    }

    pub(super) fn is_serving(&self, candidate: &Candidate) -> bool {
        self.versions.lock().is_serving(candidate)
    }

    /// Deploys `candidate` in a task that runs `commit` before the switch, and that does not retry a
    /// failure. Any other deployment is cancelled.
    pub(super) fn deploy_once(
        self: &Arc<Self>,
        candidate: Candidate,
        migration_mode: MigrationMode,
        commit: Commit,
    ) -> PendingOutcome {
        let operation = ApiOperation {
            migration_mode,
            commit,
        };
        self.spawn_deployment(candidate, Some(operation), &mut self.versions.lock())
    }

    /// Begins again the deployment that a failed `deploy_once` has cancelled, if there was one.
    pub(super) fn resume_deployment(self: &Arc<Self>) {
        let mut versions = self.versions.lock();
        if let Some(settings) = versions.pending_settings.clone() {
            self.spawn_deployment(Candidate::new_unread(settings), None, &mut versions);
        }
    }

    fn spawn_deployment(
        self: &Arc<Self>,
        candidate: Candidate,
        operation: Option<ApiOperation>,
        versions: &mut Versions,
    ) -> PendingOutcome {
        let cancelled = self.context.shutdown.new_child_token();
        versions.deployment = Some(cancelled.clone().drop_guard());
        let task = DeploymentTask::new(self, cancelled, operation);
        let outcome = task.subscribe_to_outcome();
        versions.task_count += 1;
        versions.attempt = Some(Box::new(Attempt {
            phase: Phase::Loading,
            release: candidate.release().cloned(),
            outcome: outcome.clone(),
            skip_queue: CancellationToken::new(),
        }));
        self.context.deployments.spawn(task.run(candidate));
        outcome
    }

    /// Reports `error` in the tenant's settings. The serving version and the deployment continue.
    pub(super) fn reject(&self, error: String) -> PendingOutcome {
        let (mut versions, error) = (self.versions.lock(), Arc::<str>::from(error));
        versions.settings_error = Some(Arc::clone(&error));
        versions.has_finished_attempt |= versions.attempt.is_none();
        PendingOutcome::Rejected(error)
    }

    /// Retires the tenant until its next deployment.
    pub(super) fn deactivate(self: &Arc<Self>, inactivity: Inactivity, namespace: Option<String>) {
        {
            let mut versions = self.versions.lock();
            versions.inactive_namespace = namespace.map(Box::from);
            (versions.inactivity, versions.settings_error) = (Some(inactivity), None);
        }
        self.retire();
    }

    /// Cancels the deployment, and lets the serving version drain and stop.
    pub(super) fn retire(self: &Arc<Self>) {
        let mut versions = self.versions.lock();
        self.pipeline.store(None);
        versions.cancel_deployment();
        (versions.serving, versions.has_finished_attempt) = (None, true);
        self.update_readiness_index(&versions);
    }

    /// Completes when no version is loading, serving or stopping.
    pub(super) async fn wait_until_stopped(&self) {
        loop {
            let deployment_ended = self.context.deployment_ended.notified();
            if self.versions.lock().task_count == 0 {
                return;
            }
            deployment_ended.await;
        }
    }

    pub(super) fn list_draining_versions(&self) -> Vec<DrainingVersion> {
        self.versions.lock().list_draining()
    }

    /// Returns the status without `public`, `hosts` and `prefix`, which are in the routing table.
    pub(super) fn get_status(&self) -> AppStatus {
        let versions = self.versions.lock();
        let app = versions.get_serving_app();
        let retired_app = versions
            .running
            .last()
            .filter(|_| versions.deployment.is_none());
        let phase = app
            .map(|app| app.phase())
            .or(versions.attempt.as_ref().map(|attempt| attempt.phase))
            .map(Phase::name)
            .or(versions.inactivity.map(Inactivity::name))
            .or(retired_app.map(|app| app.phase().name()));
        let phase = phase.unwrap_or(match self.context.shutdown.is_requested() {
            true => Phase::Stopping.name(),
            false => Phase::Failed.name(),
        });
        let draining = versions.list_draining();
        let mut usage = app.map(|app| app.get_usage()).unwrap_or_default();
        for version in &draining {
            usage += &version.usage;
        }
        AppStatus {
            name: self.name().into(),
            phase: phase.into(),
            required: self.is_required(),
            origin: self.origin,
            version: app.map(|app| app.release.format_version()),
            deploys: versions.deploy_count,
            error: (versions.settings_error.as_deref())
                .or(versions.last_error.as_deref())
                .map(String::from),
            has_settings_error: versions.settings_error.is_some(),
            requests: self.state.metrics.count_requests(),
            cpu_seconds: self.state.cpu.get_cpu_time().as_secs_f64(),
            usage,
            draining,
            ..AppStatus::default()
        }
    }
}

impl Versions {
    fn is_serving(&self, candidate: &Candidate) -> bool {
        (self.get_serving_app()).is_some_and(|app| Some(&app.release) == candidate.release())
    }

    fn cancel_deployment(&mut self) {
        (self.deployment, self.attempt, self.pending_settings) = (None, None, None);
    }

    fn get_serving_app(&self) -> Option<&Arc<App>> {
        self.serving.as_ref().map(|version| &version.app)
    }

    fn list_draining(&self) -> Vec<DrainingVersion> {
        let is_serving = |app| {
            self.get_serving_app()
                .is_some_and(|serving| Arc::ptr_eq(serving, app))
        };
        let versions = self.running.iter().filter(|app| !is_serving(app));
        Vec::from_iter(versions.map(|app| DrainingVersion {
            version: app.release.format_version(),
            phase: app.phase().name().into(),
            usage: app.get_usage(),
        }))
    }
}
