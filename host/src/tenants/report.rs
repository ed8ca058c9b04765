//! The JSON documents that the admin API returns from `/apps` and `/reload`.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Origin;
use crate::app::Usage;

/// One entry of `/apps`.
#[derive(Default, Serialize, Deserialize)]
pub struct AppStatus {
    pub name: String,
    pub phase: String,
    pub required: bool,
    #[serde(default)]
    pub origin: Origin,
    /// Whether the app has a public address. If it has, empty `hosts` match every host name.
    #[serde(default = "is_public_by_default")]
    pub public: bool,
    pub hosts: Vec<String>,
    pub prefix: Option<String>,
    pub version: Option<String>,
    /// Number of versions that have started.
    pub deploys: u64,
    /// The error in the app's settings, or else that of the last deployment. An older version may
    /// still be serving.
    pub error: Option<String>,
    /// Whether `error` is in the app's settings, which only the operator may read.
    #[serde(skip)]
    pub has_settings_error: bool,
    pub requests: u64,
    pub cpu_seconds: f64,
    /// The sum over the serving version and the `draining` ones.
    #[serde(flatten)]
    pub usage: Usage,
    /// The versions that have been replaced or removed and have not yet stopped, oldest first.
    #[serde(default)]
    pub draining: Vec<DrainingVersion>,
}

fn is_public_by_default() -> bool {
    true
}

#[derive(Serialize, Deserialize)]
pub struct DrainingVersion {
    pub version: String,
    pub phase: String,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The outcome of a reload for one tenant.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "outcome", content = "error")]
pub enum DeployOutcome {
    Unchanged,
    Started,
    Replaced,
    Removed,
    Failed(String),
}

impl DeployOutcome {
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Failed(message) => Some(message),
            _ => None,
        }
    }
}

impl Display for DeployOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unchanged => f.write_str("unchanged"),
            Self::Started => f.write_str("started"),
            Self::Replaced => f.write_str("replaced"),
            Self::Removed => f.write_str("removed"),
            Self::Failed(error) => write!(f, "failed: {error}"),
        }
    }
}

pub struct ReloadRequest {
    /// The only app to reload, or `None` for the whole config.
    pub app: Option<String>,
    pub report_sender: oneshot::Sender<ReloadReport>,
}

/// The result of a reload.
#[derive(Default, Serialize, Deserialize)]
pub struct ReloadReport {
    pub apps: BTreeMap<String, DeployOutcome>,
    /// One message for each part of the config that was not applied.
    pub errors: Vec<String>,
    /// For each tenant that has any, the number of tasks that its draining versions have yet to finish.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub draining_tasks: BTreeMap<String, usize>,
}

impl ReloadReport {
    pub fn is_success(&self) -> bool {
        self.errors.is_empty()
            && !self
                .apps
                .values()
                .any(|app| matches!(app, DeployOutcome::Failed(_)))
    }
}
