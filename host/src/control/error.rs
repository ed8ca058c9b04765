//! The errors of the control plane's operations.

/// Why an operation changed nothing. No message contains a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ControlError {
    /// The app, version or token does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The token was revoked, or its app deleted, while the operation was waiting or running.
    #[error("the token has been revoked")]
    Revoked,
    /// The operation conflicts with the config file, another app's address, or the app's state.
    #[error("{0}")]
    Conflict(String),
    /// There is one message for each invalid setting or parameter.
    #[error("{}", .0.join("; "))]
    Invalid(Vec<String>),
    /// The version did not load or start. The message names the hook and its error.
    #[error("{0}")]
    StartFailed(String),
    /// The store cannot be used, or the host is starting or stopping. If the connection to
    /// PostgreSQL was lost during a commit, the change may still take effect.
    #[error("{0}")]
    Unavailable(String),
}

pub type Result<T, E = ControlError> = std::result::Result<T, E>;

impl ControlError {
    pub(super) fn from_missing_app(name: &str) -> Self {
        Self::NotFound(format!("there is no app `{name}`"))
    }

    pub(super) fn from_shutdown() -> Self {
        Self::Unavailable("the host is stopping".into())
    }
}

/// Converts an error of a database or of the data directory.
impl From<anyhow::Error> for ControlError {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(format!("the store is unavailable: {error:#}"))
    }
}
