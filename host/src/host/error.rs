//! The errors of the embedding API.

use std::collections::BTreeMap;

use crate::{
    telemetry::log::MultiError,
    tenants::{PreloadError, ReloadReport, RequiredTenantFailed},
};

/// Why a host did not start, reload or stop as requested. No message contains an app's secrets.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// [`init`](crate::init) has not been called.
    #[error("call `sillo_host::init()` at the start of `main`, before starting a host")]
    NotInitialized,

    /// The settings are invalid, or the machine cannot provide them, as with an address that is in
    /// use. There is one message for each problem. No hook has run.
    #[error("{}", .0.join("\n"))]
    Config(Vec<String>),

    /// A required app's component cannot be read, compiled or instantiated. There is one message for
    /// each such app. No hook has run.
    #[error("{}", .0.join("\n"))]
    Load(Vec<String>),

    /// A required app's startup failed. Everything that had started has been shut down.
    #[error("app `{app}` failed to start: {message}")]
    #[non_exhaustive]
    Startup {
        /// The app's name.
        app: String,
        /// The hook that failed, and its error.
        message: String,
    },

    /// The apps started, but a listener could not be opened. The apps have been shut down.
    #[error("{0}")]
    Listen(String),

    /// A reload was not applied, or only in part.
    #[error("the reload failed: {}", list_reload_errors(failed_apps, errors))]
    #[non_exhaustive]
    Reload {
        /// The error of each app that failed to load or start, by name.
        failed_apps: BTreeMap<String, String>,
        /// The problems with the configuration itself.
        errors: Vec<String>,
    },

    /// The host stopped before the operation was complete.
    #[error("the host has stopped")]
    Stopped,

    /// A required app's work was aborted, or one of its shutdown hooks failed.
    #[error("work was aborted or a shutdown hook failed; the log has the details")]
    UncleanShutdown,
}

impl Error {
    pub(super) fn from_config_error(error: anyhow::Error) -> Self {
        Self::Config(MultiError::collect_messages(error))
    }

    pub(super) fn check_report(report: ReloadReport) -> Result<(), Self> {
        if report.is_success() {
            return Ok(());
        }
        let failed_apps = (report.apps.iter())
            .filter_map(|(name, outcome)| Some((name.clone(), outcome.error()?.into())));
        Err(Self::Reload {
            failed_apps: failed_apps.collect(),
            errors: report.errors,
        })
    }

    pub(crate) fn from_preload_error(PreloadError(messages): PreloadError) -> Self {
        Self::Load(messages)
    }

    pub(super) fn from_startup_failure(
        RequiredTenantFailed { name, message }: RequiredTenantFailed,
    ) -> Self {
        Self::Startup { app: name, message }
    }
}

fn list_reload_errors(failed_apps: &BTreeMap<String, String>, errors: &[String]) -> String {
    let app_errors = failed_apps
        .iter()
        .map(|(name, error)| format!("app `{name}`: {error}"));
    Vec::from_iter(app_errors.chain(errors.iter().cloned())).join("; ")
}
