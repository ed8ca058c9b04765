//! The operations on tenants that the admin API defines.
//!
//! Each may be called on any tokio runtime, and runs to its end even if its future is dropped. The
//! caller orders the operations on one app; if two overlap, the later cancels the earlier.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::sync::oneshot;

use super::{
    DeployContext, DeployOutcome, Inactivity, InvalidTenant, Origin, PendingOutcome, Tenant,
    TenantConfig, Tenants,
    candidate::Candidate,
    plan::{Action, Entry, Plan},
    rollout::Rollout,
};
use crate::app::MigrationMode;

/// Makes a change durable. It is first polled when nothing else can fail, and before the change has
/// any effect on requests.
pub type Commit = BoxFuture<'static, Result<(), String>>;

/// Why an operation has changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum AppError {
    /// The config has an app of that name, or another app has the address.
    #[error("{0}")]
    Conflict(String),
    /// The version did not load or start.
    #[error("{0}")]
    Startup(String),
    #[error("{0}")]
    Commit(String),
    #[error("the operation was cancelled by a later one on the same app, or by shutdown")]
    Cancelled,
}

/// An app as the control store has it.
pub enum StoredApp {
    Active(TenantConfig),
    Inactive(TenantConfig, Inactivity),
    Invalid(Box<InvalidTenant>),
}

impl Tenants {
    /// Starts a version, runs `commit`, and then switches to the version and its addresses. A failure
    /// is not retried. `commit` also runs if the same release is serving already.
    pub async fn deploy_app(
        self: &Arc<Self>,
        config: TenantConfig,
        migration_mode: MigrationMode,
        commit: Commit,
    ) -> Result<DeployOutcome, AppError> {
        self.change_app(StoredApp::Active(config), migration_mode, commit)
            .await
    }

    /// Runs `commit`, and then makes the app respond with 503 at its addresses. A serving version
    /// drains in the background.
    pub async fn declare_app(
        self: &Arc<Self>,
        config: TenantConfig,
        inactivity: Inactivity,
        commit: Commit,
    ) -> Result<(), AppError> {
        let app = StoredApp::Inactive(config, inactivity);
        self.change_app(app, MigrationMode::Verify, commit)
            .await
            .map(drop)
    }

    /// Removes the app `name` if the admin API defines it, and waits until its versions have stopped.
    pub async fn remove_app(self: &Arc<Self>, name: &str) {
        let Some(tenant) = (self.find(name)).filter(|tenant| tenant.origin() == Origin::Api) else {
            return;
        };
        let tenants = Arc::clone(self);
        let remove = async move {
            tenants.apply_immediately(Plan {
                removed: vec![Arc::clone(&tenant)],
                ..Plan::default()
            });
            tenant.wait_until_stopped().await;
            tenant.state.log_buffer.clear();
            let context = Arc::clone(&tenants.context);
            (context.run_blocking(move |_| tenants.remove_job_queue(tenant.name()))).await;
        };
        self.context.run_on_workers(remove).await;
    }

    /// Deletes the default job queue of a deleted app that has no tenant, unless the config uses it.
    pub async fn remove_orphaned_job_queue(self: &Arc<Self>, name: &str) {
        self.context.config_started.cancelled().await;
        if self.find(name).is_none() {
            let (tenants, name) = (Arc::clone(self), name.to_owned());
            (self
                .context
                .run_blocking(move |_| tenants.remove_job_queue(&name)))
            .await;
        }
    }

    /// Deletes the default job queue of the removed app `name`, so that a later app of that name runs
    /// none of its jobs. It is kept if another app has that namespace. Blocks on file I/O.
    fn remove_job_queue(&self, name: &str) {
        let queues = &self.context.runtime.job_queues;
        if queues.get_default_path(name).exists()
            && !self.list().iter().any(|tenant| tenant.has_namespace(name))
            && let Err(error) = queues.remove_default_queue(name)
        {
            let message = format_args!("cannot remove the job queue of app `{name}`: {error}");
            crate::telemetry::log::HOST.warn(message, &[]);
        }
    }

    /// Applies `apps`, which are durable already. An app with no serving version is retried, and one
    /// that conflicts with another fails alone. No version starts before `start` has been called.
    pub async fn restore_apps(
        self: &Arc<Self>,
        apps: Vec<StoredApp>,
    ) -> Vec<(String, PendingOutcome)> {
        let tenants = Arc::clone(self);
        let restore = move |_: &Arc<DeployContext>| {
            Vec::from_iter(tenants.apply_immediately(tenants.plan_stored_apps(apps)))
        };
        self.context.run_blocking(restore).await
    }

    /// Blocks on file I/O.
    fn plan_stored_apps(&self, apps: Vec<StoredApp>) -> Plan {
        let mut reader = self.context.digests.new_reader();
        let entries = apps.into_iter().map(|app| match app {
            StoredApp::Active(config) => self.plan_deployment(config, Origin::Api, &mut reader),
            StoredApp::Inactive(config, inactivity) => self.plan_deactivation(config, inactivity),
            StoredApp::Invalid(invalid) => self.plan_rejection(*invalid, Origin::Api),
        });
        Plan {
            entries: entries.collect(),
            ..Plan::default()
        }
    }

    async fn change_app(
        self: &Arc<Self>,
        app: StoredApp,
        migration_mode: MigrationMode,
        commit: Commit,
    ) -> Result<DeployOutcome, AppError> {
        let tenants = Arc::clone(self);
        let change = async move {
            let planner = Arc::clone(&tenants);
            let plan = (tenants.context).run_blocking(move |_| planner.plan_stored_apps(vec![app]));
            let (rollout, mut entries) = tenants.begin_rollout(plan.await);
            let entry = entries.pop().expect("the plan has one entry");
            let result = tenants
                .commit_entry(&rollout, entry, migration_mode, commit)
                .await;
            // After a failure, this removes the tenant if the rollout has added it.
            let planned = match result {
                Ok(_) => Arc::clone(&rollout.table),
                Err(_) => tenants.table.load_full(),
            };
            tenants.install_reserved_placements(&rollout, &planned);
            result
        };
        self.context.run_on_workers(change).await
    }

    async fn commit_entry(
        &self,
        rollout: &Rollout,
        entry: Entry,
        migration_mode: MigrationMode,
        commit: Commit,
    ) -> Result<DeployOutcome, AppError> {
        let tenant = entry.tenant;
        let is_cancelled = || self.shutdown.is_requested() || !rollout.controls(&tenant);
        let outcome = match entry.action {
            Action::RejectConflict(message) => return Err(AppError::Conflict(message)),
            Action::Reject(errors) => return Err(AppError::Startup(errors.join("; "))),
            _ if is_cancelled() => return Err(AppError::Cancelled),
            Action::Deactivate {
                inactivity,
                namespace,
            } => {
                commit.await.map_err(AppError::Commit)?;
                tenant.deactivate(inactivity, namespace);
                DeployOutcome::Unchanged
            }
            Action::Deploy(candidate) => {
                match commit_version(&tenant, candidate, migration_mode, commit).await {
                    Ok(outcome) => outcome,
                    Err(AppError::Startup(_)) if is_cancelled() => return Err(AppError::Cancelled),
                    Err(error) => {
                        tenant.resume_deployment();
                        return Err(error);
                    }
                }
            }
        };
        tenant.set_required(entry.required);
        Ok(outcome)
    }
}

async fn commit_version(
    tenant: &Arc<Tenant>,
    candidate: Candidate,
    migration_mode: MigrationMode,
    commit: Commit,
) -> Result<DeployOutcome, AppError> {
    if tenant.is_serving(&candidate) {
        commit.await.map_err(AppError::Commit)?;
        return Ok(tenant.deploy(candidate).wait().await);
    }
    let (failure_sender, mut commit_failure) = oneshot::channel();
    let commit = commit.inspect_err(|_| _ = failure_sender.send(()));
    match tenant
        .deploy_once(candidate, migration_mode, commit.boxed())
        .wait()
        .await
    {
        DeployOutcome::Failed(message) if commit_failure.try_recv().is_ok() => {
            Err(AppError::Commit(message))
        }
        DeployOutcome::Failed(message) => Err(AppError::Startup(message)),
        outcome => Ok(outcome),
    }
}
