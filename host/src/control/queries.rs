//! The operations that only read. Those on one app use the local copy, so they work in an outage.

use std::sync::Arc;

use super::{
    Actor, ControlError, ControlPlane, Result,
    record::{AppRecord, TokenRecord},
    settings::redact_settings,
    types::{AppDetails, AuditEntry, HostInfo, TokenInfo, VersionInfo},
};
use crate::{config::values::check_app_name, tenants::AppStatus};

impl ControlPlane {
    /// Describes an app of the API or of the config. Only the operator gets its settings.
    pub async fn get_app(self: &Arc<Self>, name: &str, actor: &Actor) -> Result<AppDetails> {
        let (mut record, mut fleet) = (None, Vec::new());
        if !self.is_config_app(name) {
            record = Some(self.read_record(name).await?);
            let (control, name) = (Arc::clone(self), name.to_owned());
            let list_states = async move { control.list_fleet_entries(&name).await };
            fleet = self.spawn(list_states).await?;
        }
        // A new app has no tenant until this host has downloaded its component.
        let status = self.tenants.find(name).map_or_else(
            || AppStatus {
                name: name.into(),
                phase: "loading".into(),
                ..AppStatus::default()
            },
            |tenant| self.tenants.get_status(&tenant),
        );
        Ok(AppDetails {
            status,
            suspended: record.as_ref().is_some_and(|record| record.suspended),
            fleet,
            settings: (record.filter(|_| matches!(actor, Actor::Operator)))
                .map(|record| redact_settings(record.settings)),
        })
    }

    /// Returns the app's history, with the most recently deployed version first.
    pub async fn list_versions(self: &Arc<Self>, name: &str) -> Result<Vec<VersionInfo>> {
        Ok(self.read_record(name).await?.list_versions().collect())
    }

    pub async fn list_tokens(self: &Arc<Self>, name: &str) -> Result<Vec<TokenInfo>> {
        let record = self.read_record(name).await?;
        Ok(record.tokens.iter().map(TokenRecord::to_info).collect())
    }

    /// Returns the newest `limit` entries, of `app` or of all apps, with the newest first.
    pub async fn list_audit_entries(
        self: &Arc<Self>,
        app: Option<&str>,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        (app.map_or(Ok(()), check_app_name)).map_err(|error| ControlError::Invalid(vec![error]))?;
        let (control, app) = (Arc::clone(self), app.map(String::from));
        let list = async move {
            match control.get_primary_store() {
                Ok(store) => Ok(store.list_audit_entries(app.as_deref(), limit).await?),
                Err(_) => Ok(Vec::new()),
            }
        };
        self.spawn(list).await?
    }

    /// Returns the live hosts of the fleet, or none if there is no control store.
    pub async fn list_hosts(self: &Arc<Self>) -> Result<Vec<HostInfo>> {
        let control = Arc::clone(self);
        let list = async move {
            match &control.fleet {
                Some(fleet) => Ok(fleet.store.list_hosts().await?),
                None => Ok(Vec::new()),
            }
        };
        self.spawn(list).await?
    }

    async fn read_record(self: &Arc<Self>, name: &str) -> Result<AppRecord> {
        self.check_api_app(name)?;
        let (control, name) = (Arc::clone(self), name.to_owned());
        let read = async move {
            control.wait_for_sync().await;
            let stored = control.read_local_apps(&[&name]).await?.pop();
            (stored.and_then(|stored| stored.record))
                .ok_or_else(|| ControlError::from_missing_app(&name))
        };
        self.spawn(read).await?
    }
}
