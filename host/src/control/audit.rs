//! Writes audit entries to the log and to the store.

use std::fmt::Display;

use super::{Actor, ControlPlane, record::format_current_time, types::AuditEntry};
use crate::telemetry::log::HOST;

pub(super) const MAX_AUDIT_ERROR_CHARS: usize = 500;

impl ControlPlane {
    /// Records an `action` on the jobs of `app`, which has failed if it has an `error`.
    pub async fn record_job_action(
        &self,
        app: &str,
        actor: &Actor,
        action: &str,
        subject: String,
        error: Option<&str>,
    ) {
        let entry = AuditEntry {
            time: format_current_time(),
            actor: actor.format_name(),
            action: action.into(),
            app: app.into(),
            version: None,
            token_id: None,
            subject: Some(subject),
            outcome: error.map_or("succeeded", |_| "failed").into(),
            error: error.map(|error| format!("{error:.MAX_AUDIT_ERROR_CHARS$}")),
        };
        log_audit_entry(&entry);
        self.store_audit_entry(&entry).await;
    }

    /// Stores an entry that belongs to no commit. A host without apps of the API has no store.
    pub(super) async fn store_audit_entry(&self, entry: &AuditEntry) {
        if let Ok(store) = self.get_primary_store()
            && let Err(error) = store.add_audit_entry(entry).await
        {
            HOST.warn(format_args!("cannot write the audit log: {error:#}"), &[]);
        }
    }
}

pub(super) fn log_audit_entry(entry: &AuditEntry) {
    let fields = [
        ("action", Some(&entry.action)),
        ("name", Some(&entry.app)),
        ("actor", Some(&entry.actor)),
        ("version", entry.version.as_ref()),
        ("token_id", entry.token_id.as_ref()),
        ("subject", entry.subject.as_ref()),
        ("outcome", Some(&entry.outcome)),
        ("error", entry.error.as_ref()),
    ];
    let fields =
        (fields.into_iter()).filter_map(|(key, value)| Some((key, value? as &dyn Display)));
    HOST.info("audit", &Vec::from_iter(fields));
}
