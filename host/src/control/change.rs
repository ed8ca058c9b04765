//! The changes that the API can make to an app, as functions of its stored record.

use serde_json::Value;

use super::{
    AppToken, ControlError, Result,
    audit::MAX_AUDIT_ERROR_CHARS,
    record::{AppRecord, TokenRecord, VersionRecord, format_current_time, format_version},
    settings,
    types::AuditEntry,
};
use crate::{app::MigrationMode, tenants::log_rejection};

const MAX_TOKENS_PER_APP: usize = 100;

/// The owner of the token that a request has.
#[derive(Clone)]
pub enum Actor {
    Operator,
    Token(AppToken),
}

impl Actor {
    pub(super) fn format_name(&self) -> String {
        match self {
            Self::Operator => "operator".into(),
            Self::Token(token) => format!("token:{}", token.id),
        }
    }
}

pub(super) enum Change {
    /// `new_id` becomes the app's identifier if the app does not exist.
    Put {
        settings: Value,
        new_id: u64,
    },
    Patch(Value),
    Delete,
    Deploy {
        digest: String,
        size: u64,
        /// This is not stored, so a restart or another host only verifies the migrations.
        migration_mode: MigrationMode,
    },
    Rollback(Option<String>),
    Suspend,
    Resume,
    CreateToken(TokenRecord),
    RevokeToken(String),
}

pub(super) struct Operation {
    pub name: String,
    pub actor: Actor,
    pub change: Change,
}

impl Operation {
    /// Returns the record that results from this operation, or `None` if it deletes the app.
    pub fn apply_to(&self, record: Option<&AppRecord>) -> Result<Option<AppRecord>> {
        if let Actor::Token(token) = &self.actor
            && !record.is_some_and(|record| record.tokens.iter().any(|other| other.id == token.id))
        {
            return Err(ControlError::Revoked);
        }
        let mut record = match (record, &self.change) {
            (Some(record), _) => record.clone(),
            (None, Change::Put { new_id, .. }) => AppRecord::new(*new_id),
            (None, _) => return Err(ControlError::from_missing_app(&self.name)),
        };
        match &self.change {
            Change::Put { settings, .. } => {
                settings::check_storable(settings)?;
                record.settings = settings.clone();
            }
            Change::Patch(patch) => {
                settings::apply_merge_patch(&mut record.settings, patch);
                settings::check_storable(&record.settings)?;
            }
            Change::Delete => return Ok(None),
            Change::Deploy { digest, size, .. } => {
                check_not_suspended(&self.name, &record)?;
                record.add_version(VersionRecord {
                    digest: digest.clone(),
                    size: *size,
                    deployed_at: format_current_time(),
                    deployed_by: self.actor.format_name(),
                });
            }
            Change::Rollback(selector) => {
                check_not_suspended(&self.name, &record)?;
                record.roll_back(selector.as_deref())?;
            }
            Change::Suspend => record.suspended = true,
            Change::Resume => record.suspended = false,
            Change::CreateToken(_) if record.tokens.len() >= MAX_TOKENS_PER_APP => {
                return Err(ControlError::Conflict(format!(
                    "the app has {MAX_TOKENS_PER_APP} tokens, which is the limit; revoke one first"
                )));
            }
            Change::CreateToken(token) => record.tokens.push(token.clone()),
            Change::RevokeToken(id) => {
                let index = record.tokens.iter().position(|token| token.id == *id);
                // The message omits `id`, in case a token was given in its place.
                let message = "the app has no token with that id";
                let index = index.ok_or_else(|| ControlError::NotFound(message.into()))?;
                record.tokens.remove(index);
            }
        }
        Ok(Some(record))
    }

    /// Returns `error`, which is about the app's settings, only to the operator: it may name another
    /// app, or a file of the host.
    pub fn withhold_from_token(&self, error: ControlError) -> ControlError {
        let Actor::Token(_) = self.actor else {
            return error;
        };
        log_rejection(&self.name, &error.to_string());
        let message = "the app's settings cannot be applied on this host; its log has the details";
        ControlError::Conflict(message.into())
    }

    /// Returns the audit entry for this operation, whose `outcome` is the app's new record or an
    /// error. `did_exist` is whether the app existed before it.
    pub fn build_audit_entry(
        &self,
        did_exist: bool,
        outcome: Result<Option<&AppRecord>, &ControlError>,
    ) -> AuditEntry {
        let action = match &self.change {
            Change::Put { .. } if !did_exist => "create",
            Change::Put { .. } | Change::Patch(_) => "update",
            Change::Delete => "delete",
            Change::Deploy { .. } => "deploy",
            Change::Rollback(_) => "rollback",
            Change::Suspend => "suspend",
            Change::Resume => "resume",
            Change::CreateToken(_) => "create-token",
            Change::RevokeToken(_) => "revoke-token",
        };
        let digest = match (&self.change, outcome) {
            (Change::Deploy { digest, .. }, _) => Some(digest),
            (_, Ok(Some(record))) => record.current.as_ref(),
            _ => None,
        };
        let token_id = match (&self.change, outcome) {
            (Change::CreateToken(TokenRecord { id, .. }) | Change::RevokeToken(id), Ok(_)) => {
                Some(id.clone())
            }
            _ => None,
        };
        let error = outcome.err().map(|error| match error {
            // These messages may quote a value that was meant to be a secret.
            ControlError::Invalid(_) => "invalid settings or parameters".into(),
            _ => String::from_iter(error.to_string().chars().take(MAX_AUDIT_ERROR_CHARS)),
        });
        AuditEntry {
            time: format_current_time(),
            actor: self.actor.format_name(),
            action: action.into(),
            app: self.name.clone(),
            version: digest.map(|digest| format_version(digest)),
            token_id,
            subject: None,
            outcome: outcome.map_or("failed", |_| "succeeded").into(),
            error,
        }
    }
}

/// A version becomes current only by starting, which a suspended app must not do.
pub(super) fn check_not_suspended(name: &str, record: &AppRecord) -> Result<()> {
    match record.suspended {
        true => Err(ControlError::Conflict(format!(
            "app `{name}` is suspended; the operator must resume it first"
        ))),
        false => Ok(()),
    }
}
