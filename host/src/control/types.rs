//! The JSON documents of the admin API, which the host and the command line share. Every time is
//! an RFC 3339 string in UTC.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::tenants::AppStatus;

/// The response of `GET /apps/NAME`, and of each request that changes an app's settings or state.
#[derive(Serialize, Deserialize)]
pub struct AppDetails {
    #[serde(flatten)]
    pub status: AppStatus,
    pub suspended: bool,
    /// The app's state on each live host. It is empty without a control store, for an app of the
    /// config file, and while the control store is unavailable.
    pub fleet: Vec<FleetEntry>,
    /// The redacted settings. They are present only for the operator, and for an app of the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<serde_json::Value>,
}

/// The state of one app on one host of a fleet.
#[derive(Serialize, Deserialize)]
pub struct FleetEntry {
    /// The `name` of the host's entry in `/hosts`.
    pub host: String,
    #[serde(flatten)]
    pub state: HostAppState,
}

/// What a host reports about one app.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostAppState {
    /// The version that is serving.
    pub version: Option<String>,
    /// Why the current version or settings are not serving.
    pub error: Option<String>,
}

/// One entry of `/hosts`.
#[derive(Serialize, Deserialize)]
pub struct HostInfo {
    /// A random identifier, which changes at each start of the host.
    pub id: String,
    /// The machine's name and the public port, as in `web-1:8000`.
    pub name: String,
    pub started_at: String,
    pub last_seen_at: String,
    /// The state of each app of the API, by name.
    pub apps: BTreeMap<String, HostAppState>,
}

/// One entry of `/apps/NAME/versions`.
#[derive(Clone, Serialize, Deserialize)]
pub struct VersionInfo {
    /// The first 12 hex digits of the digest.
    pub version: String,
    /// `sha256:` and 64 hex digits.
    pub digest: String,
    /// The component's size in bytes.
    pub size: u64,
    pub deployed_at: String,
    /// `operator`, or `token:ID`.
    pub deployed_by: String,
    pub current: bool,
}

/// The body of `POST /apps/NAME/rollback`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    /// A digest or a unique prefix of one, with or without `sha256:`. The default is the version
    /// that the current one replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// One entry of `/apps/NAME/tokens`.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenInfo {
    pub id: String,
    pub created_at: String,
}

/// The response of `POST /apps/NAME/tokens`, which is the only one that contains the token.
#[derive(Serialize, Deserialize)]
pub struct CreatedToken {
    #[serde(flatten)]
    pub info: TokenInfo,
    pub token: String,
}

/// One entry of `/audit`.
#[derive(Serialize, Deserialize)]
pub struct AuditEntry {
    pub time: String,
    /// `operator`, or `token:ID`.
    pub actor: String,
    /// `create`, `update`, `delete`, `deploy`, `rollback`, `suspend`, `resume`, `create-token`,
    /// `revoke-token`, `retry-jobs`, `remove-jobs` or `run-task`.
    pub action: String,
    pub app: String,
    /// The version that a deploy or rollback selected, or else the app's current one.
    pub version: Option<String>,
    /// The identifier of the token that was created or revoked.
    pub token_id: Option<String>,
    /// The jobs or the task of an action on them, such as `job 7`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// `succeeded` or `failed`.
    pub outcome: String,
    pub error: Option<String>,
}
