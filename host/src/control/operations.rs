//! The operations that change an app.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;

use super::{
    Actor, ControlError, ControlPlane, Result, Upload,
    change::{Change, Operation, check_not_suspended},
    commit::Transition,
    index::generate_token,
    types::{AppDetails, CreatedToken, VersionInfo},
};
use crate::{app::MigrationMode, config::values::check_app_name};

impl ControlPlane {
    /// Creates the app or replaces its settings, and returns it and whether it was created.
    pub async fn put_app(
        self: &Arc<Self>,
        name: &str,
        settings: Value,
    ) -> Result<(AppDetails, bool)> {
        check_app_name(name).map_err(|error| ControlError::Invalid(vec![error]))?;
        let new_id = rand::random();
        let change = Change::Put { settings, new_id };
        let transition = self.submit_change(name, &Actor::Operator, change).await?;
        let details = self.get_app(name, &Actor::Operator).await?;
        Ok((details, transition.old.is_none()))
    }

    /// Applies the JSON merge patch `patch` to the app's settings.
    pub async fn patch_app(self: &Arc<Self>, name: &str, patch: Value) -> Result<AppDetails> {
        self.change_and_describe(name, Change::Patch(patch)).await
    }

    /// Deletes the app with its versions and tokens, and waits until it has stopped on this host.
    pub async fn delete_app(self: &Arc<Self>, name: &str) -> Result<()> {
        let change = Change::Delete;
        (self.submit_change(name, &Actor::Operator, change).await).map(drop)
    }

    pub async fn suspend_app(self: &Arc<Self>, name: &str) -> Result<AppDetails> {
        self.change_and_describe(name, Change::Suspend).await
    }

    /// Ends a suspension even if the current version then fails to start, since only an app that is
    /// not suspended can get another version.
    pub async fn resume_app(self: &Arc<Self>, name: &str) -> Result<AppDetails> {
        self.change_and_describe(name, Change::Resume).await
    }

    /// Checks that the app can be deployed, and returns an empty upload for `deploy`.
    pub async fn begin_upload(self: &Arc<Self>, name: &str) -> Result<Upload> {
        let (control, name) = (Arc::clone(self), name.to_owned());
        let begin = async move {
            control.check_changeable(&name).await?;
            let stored = control.get_primary_store()?.read_app(&name).await?;
            let record = (stored.record).ok_or_else(|| ControlError::from_missing_app(&name))?;
            check_not_suspended(&name, &record)?;
            Ok(control.get_directory()?.create_upload().await?)
        };
        self.spawn(begin).await?
    }

    /// Makes `upload` the app's current version, if it starts.
    pub async fn deploy(
        self: &Arc<Self>,
        name: &str,
        upload: Upload,
        migration_mode: MigrationMode,
        actor: &Actor,
    ) -> Result<VersionInfo> {
        let (control, digest) = (Arc::clone(self), upload.get_digest());
        let operation = Operation {
            name: name.into(),
            actor: actor.clone(),
            change: Change::Deploy {
                digest: digest.clone(),
                size: upload.size(),
                migration_mode,
            },
        };
        let deploy = async move {
            let directory = control.get_directory()?;
            let save_and_run = async {
                directory.save_upload(upload).await?;
                let (shared, _lease) = control.share_component(&digest).unzip();
                control.run_operation(operation, shared).await
            };
            directory.run_pinned(&digest, save_and_run.boxed()).await
        };
        get_current_version(name, &self.spawn(deploy).await??)
    }

    /// Makes current the version whose digest starts with `version`, or else the previous one.
    pub async fn rollback(
        self: &Arc<Self>,
        name: &str,
        version: Option<String>,
        actor: &Actor,
    ) -> Result<VersionInfo> {
        let change = Change::Rollback(version);
        get_current_version(name, &self.submit_change(name, actor, change).await?)
    }

    pub async fn create_token(self: &Arc<Self>, name: &str) -> Result<CreatedToken> {
        let (token, record) = generate_token();
        let (info, change) = (record.to_info(), Change::CreateToken(record));
        self.submit_change(name, &Actor::Operator, change).await?;
        Ok(CreatedToken { info, token })
    }

    pub async fn revoke_token(self: &Arc<Self>, name: &str, id: &str) -> Result<()> {
        let change = Change::RevokeToken(id.into());
        (self.submit_change(name, &Actor::Operator, change).await).map(drop)
    }

    async fn change_and_describe(
        self: &Arc<Self>,
        name: &str,
        change: Change,
    ) -> Result<AppDetails> {
        self.submit_change(name, &Actor::Operator, change).await?;
        self.get_app(name, &Actor::Operator).await
    }

    async fn submit_change(
        self: &Arc<Self>,
        name: &str,
        actor: &Actor,
        change: Change,
    ) -> Result<Transition> {
        let (control, name, actor) = (Arc::clone(self), name.to_owned(), actor.clone());
        let run = async move {
            if matches!(change, Change::Put { .. }) {
                control.prepare_for_new_app(&name).await?;
            }
            control.check_changeable(&name).await?;
            if matches!(change, Change::Put { .. } | Change::Patch(_)) {
                // A request to another host may have just released the address.
                control.wait_for_sync().await;
            }
            let operation = Operation {
                name,
                actor,
                change,
            };
            control.run_operation(operation, None).await
        };
        self.spawn(run).await?
    }

    /// Creates the store if this is its first use.
    async fn prepare_for_new_app(self: &Arc<Self>, name: &str) -> Result<()> {
        if !self.accepts_apps {
            return Err(ControlError::Conflict(
                "this host accepts no apps through the admin API; start it with `--data-dir` or \
                 `--control-store`, or without an app"
                    .into(),
            ));
        }
        self.started.cancelled().await;
        if !self.directory.initialized() && !self.is_config_app(name) {
            self.open_standalone_store().await?;
        }
        Ok(())
    }

    /// Waits for the host's startup, and checks that `name` can be an app of the API.
    async fn check_changeable(&self, name: &str) -> Result<()> {
        self.started.cancelled().await;
        if self.tenants.shutdown.is_requested() {
            return Err(ControlError::from_shutdown());
        }
        self.check_api_app(name)
    }

    pub(super) fn check_api_app(&self, name: &str) -> Result<()> {
        if self.is_config_app(name) {
            return Err(ControlError::Conflict(format!(
                "app `{name}` is defined in the host's config, not through the admin API"
            )));
        }
        check_app_name(name).map_err(ControlError::NotFound)?;
        (self.directory.initialized()).ok_or_else(|| ControlError::from_missing_app(name))
    }
}

fn get_current_version(name: &str, transition: &Transition) -> Result<VersionInfo> {
    let mut versions = (transition.new.iter()).flat_map(|record| record.list_versions());
    (versions.find(|version| version.current)).ok_or_else(|| ControlError::from_missing_app(name))
}
