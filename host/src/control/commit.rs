//! Runs one operation: starts the version that it needs, commits it, and records its outcome.
//!
//! Operations take effect in the order of their commits: a commit succeeds only if the record is the
//! one that it read, and is otherwise computed again. On one host, those that start a version also
//! hold the app's lock, so they run in the order of their arrival.

use std::sync::Arc;

use futures_util::{FutureExt, future::OptionFuture};
use tokio::{sync::oneshot, task::spawn_blocking};

use super::{
    ControlError, ControlPlane, Result,
    audit::log_audit_entry,
    change::{Change, Operation},
    fleet::ComponentTransfer,
    record::AppRecord,
    store::{Revision, StoredRecord},
    unwrap_task_result,
};
use crate::{
    app::MigrationMode,
    tenants::{AppError, Inactivity},
};

/// The number of versions that one operation starts, if other hosts keep changing the app meanwhile.
const MAX_START_ATTEMPTS: usize = 3;
const MAX_COMMIT_ATTEMPTS: usize = 100;

/// An app's record before and after a commit. `None` means that the app does not exist.
pub(super) struct Transition {
    pub old: Option<AppRecord>,
    pub new: Option<AppRecord>,
    /// Whether the new record changes what this host should serve.
    changes_deployment: bool,
}

impl ControlPlane {
    /// Runs `operation`. Its commit waits for `transfer`, which stores its component for the fleet.
    pub(super) async fn run_operation(
        self: &Arc<Self>,
        operation: Operation,
        transfer: Option<ComponentTransfer>,
    ) -> Result<Transition> {
        let operation = Arc::new(operation);
        let result = match operation.change {
            Change::CreateToken(_) | Change::RevokeToken(_) => self.change_tokens(&operation).await,
            Change::Delete | Change::Suspend | Change::Resume => {
                self.commit_then_reconcile(&operation).await
            }
            _ => self.start_then_commit(&operation, transfer).await,
        };
        if let Err(error) = &result {
            self.record_failure(&operation, error).await;
        }
        result
    }

    async fn change_tokens(self: &Arc<Self>, operation: &Operation) -> Result<Transition> {
        let transition = self.commit_unconditionally(operation).await?;
        // The record may include a change of another host that the poll will now skip.
        if transition.changes_deployment {
            drop(self.reconcile_apps(vec![operation.name.clone()]).await);
        }
        Ok(transition)
    }

    async fn commit_then_reconcile(self: &Arc<Self>, operation: &Operation) -> Result<Transition> {
        let transition = self.commit_unconditionally(operation).await?;
        let outcomes = self.reconcile_apps(vec![operation.name.clone()]).await;
        outcomes.await;
        Ok(transition)
    }

    /// This takes no lock, so that a revocation or suspension does not wait for the app's deploys.
    async fn commit_unconditionally(&self, operation: &Operation) -> Result<Transition> {
        let transition = self.commit(operation, None, None).await?;
        let transition = transition.ok_or_else(build_contention_error)?;
        self.finish_commit(&transition).await;
        Ok(transition)
    }

    async fn start_then_commit(
        self: &Arc<Self>,
        operation: &Arc<Operation>,
        transfer: Option<ComponentTransfer>,
    ) -> Result<Transition> {
        let name = &operation.name;
        let _lock = self.lock_app(name.clone()).await;
        for _ in 0..MAX_START_ATTEMPTS {
            let stored = self.get_primary_store()?.read_app(name).await?;
            let record = operation.apply_to(stored.record.as_ref())?;
            let record = record.ok_or_else(|| ControlError::from_missing_app(name))?;
            // The host may have been killed before it had removed the deleted app's job queue.
            if stored.record.is_none() && stored.revision > 0 {
                self.tenants.remove_orphaned_job_queue(name).await;
            }
            let attempt = self
                .deploy_record(operation, &record, transfer.clone())
                .boxed();
            let transition = match record.get_active_digest() {
                Some(digest) => self.get_directory()?.run_pinned(digest, attempt).await,
                None => attempt.await,
            };
            if let Some(transition) = transition? {
                return Ok(transition);
            }
        }
        Err(build_contention_error())
    }

    /// Deploys `record`, with the commit of `operation` before the switch. Returns `None` if another
    /// host has changed the app so that `operation` now results in another deployment.
    async fn deploy_record(
        self: &Arc<Self>,
        operation: &Arc<Operation>,
        record: &AppRecord,
        transfer: Option<ComponentTransfer>,
    ) -> Result<Option<Transition>> {
        let (name, directory) = (&operation.name, self.get_directory()?);
        let digest = record.current.as_deref().unwrap_or_default();
        let path = directory.get_component_path(digest);
        let config = {
            let (defaults, name) = (self.defaults.load_full(), name.clone());
            let settings = record.settings.clone();
            spawn_blocking(move || defaults.read_app(&name, &settings, path))
        };
        let config = unwrap_task_result(config.await)?;
        let config = config.map_err(|invalid| {
            operation.withhold_from_token(ControlError::Invalid(invalid.errors))
        })?;
        if let (Some(fleet), Some(digest)) = (&self.fleet, record.get_active_digest()) {
            directory.download_component(&fleet.store, digest).await?;
        }
        if self.has_other_app(name, Some(record)) {
            self.remove_tenant(name).await;
        }

        let (result_sender, mut result_receiver) = oneshot::channel();
        let commit = {
            let (control, operation) = (Arc::clone(self), Arc::clone(operation));
            let deployment_hash = Some(record.hash_deployment());
            let synced_revision = (self.get_synced_revision())
                .filter(|_| matches!(operation.change, Change::Put { .. } | Change::Patch(_)));
            async move {
                let result = match OptionFuture::from(transfer).await {
                    Some(Err(error)) => Err(error),
                    _ => (control.commit(&operation, deployment_hash, synced_revision)).await,
                };
                let is_committed = matches!(result, Ok(Some(_)));
                let _ = result_sender.send(result);
                is_committed.ok_or_else(|| "the change was not stored".to_owned())
            }
        };
        let mode = match operation.change {
            Change::Deploy { migration_mode, .. } => migration_mode,
            _ => MigrationMode::Verify,
        };
        let result = match get_inactivity(record) {
            None => (self.tenants.deploy_app(config, mode, commit.boxed()).await).map(drop),
            Some(inactivity) => {
                (self.tenants.declare_app(config, inactivity, commit.boxed())).await
            }
        };
        let transition = match result_receiver.try_recv() {
            Ok(Ok(Some(transition))) => Some(transition),
            Ok(uncommitted) => return uncommitted,
            Err(_) => None,
        };
        if let Some(transition) = &transition {
            self.record_deployment(name, record, result.is_ok());
            self.finish_commit(transition).await;
        }
        match result {
            Ok(()) => Ok(transition),
            Err(_) if transition.is_some() => Err(ControlError::Unavailable(
                "the change was stored, but this host has not applied it yet".into(),
            )),
            Err(AppError::Conflict(message)) => {
                Err(operation.withhold_from_token(ControlError::Conflict(message)))
            }
            Err(AppError::Startup(message)) => Err(ControlError::StartFailed(message)),
            Err(_) if self.tenants.shutdown.is_requested() => Err(ControlError::from_shutdown()),
            Err(_) => Err(ControlError::Conflict(format!(
                "app `{name}` was suspended or deleted during the change"
            ))),
        }
    }

    /// Applies `operation` to the latest record, and stores the result with its audit entry.
    /// Returns `None`, and stores nothing, if the result does not have `deployment_hash`. A new
    /// address must not conflict with any app that has changed after `synced_revision`.
    async fn commit(
        &self,
        operation: &Operation,
        deployment_hash: Option<u64>,
        synced_revision: Option<Revision>,
    ) -> Result<Option<Transition>> {
        let store = self.get_primary_store()?;
        let mut placement_check = self.begin_placement_check(synced_revision).await;
        for _ in 0..MAX_COMMIT_ATTEMPTS {
            let old = store.read_app(&operation.name).await?;
            let new = operation.apply_to(old.record.as_ref())?;
            if deployment_hash.is_some()
                && deployment_hash != new.as_ref().map(AppRecord::hash_deployment)
            {
                return Ok(None);
            }
            let latest_allowed = match (&mut placement_check, &new) {
                (Some(check), Some(new)) => check.check_record(&old, new).await?,
                _ => None,
            };
            let entry = operation.build_audit_entry(old.record.is_some(), Ok(new.as_ref()));
            let write = store.write_app(&old, new.as_ref(), &entry, latest_allowed);
            let Some(revision) = write.await? else {
                continue;
            };
            log_audit_entry(&entry);
            let stored = StoredRecord {
                name: old.name,
                revision,
                record: new.clone(),
            };
            return Ok(Some(Transition {
                changes_deployment: self.accept_record(stored, None),
                old: old.record,
                new,
            }));
        }
        Err(build_contention_error())
    }

    /// Updates the index and the local copy with `stored`, and returns whether that changes what the
    /// host should serve. An older revision is ignored, unless the host has `replaceable_revision`.
    pub(super) fn accept_record(
        &self,
        stored: StoredRecord,
        replaceable_revision: Option<Revision>,
    ) -> bool {
        let mut index = self.index.lock();
        let revision = index.get_revision(&stored.name);
        let is_newer = Some(stored.revision) > revision;
        let is_restored = revision == replaceable_revision && revision != Some(stored.revision);
        if !is_newer && !is_restored {
            return false;
        }
        let has_changed = index.update_app(&stored);
        if let Some(fleet) = &self.fleet {
            fleet.add_unsaved_record(stored);
        }
        has_changed
    }

    /// Does the part of a commit for which the switch to a version need not wait.
    async fn finish_commit(&self, transition: &Transition) {
        let Some(directory) = self.directory.get() else {
            return;
        };
        if let Some(fleet) = &self.fleet {
            return fleet.save_copy(directory).await;
        }
        let [old, new] = [&transition.old, &transition.new]
            .map(|record| AppRecord::list_digests(record.as_ref()));
        let evicted = old.difference(&new).map(|digest| String::from(*digest));
        directory.collect_unused(evicted.collect()).await;
    }

    async fn record_failure(&self, operation: &Operation, error: &ControlError) {
        let did_exist = self.index.lock().contains_app(&operation.name);
        let entry = operation.build_audit_entry(did_exist, Err(error));
        log_audit_entry(&entry);
        if !matches!(error, ControlError::Unavailable(_)) {
            self.store_audit_entry(&entry).await;
        }
    }
}

/// Returns why `record` has no version to serve, or `None` if it has one.
pub(super) fn get_inactivity(record: &AppRecord) -> Option<Inactivity> {
    match (record.suspended, &record.current) {
        (true, _) => Some(Inactivity::Suspended),
        (false, None) => Some(Inactivity::Undeployed),
        (false, Some(_)) => None,
    }
}

fn build_contention_error() -> ControlError {
    ControlError::Conflict("other changes kept being committed first; try again".into())
}
