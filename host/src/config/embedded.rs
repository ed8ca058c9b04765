//! The config of an embedded host. Its settings are parsed as flags, so they have the same defaults
//! and validation as on the command line.

use std::{collections::HashSet, error::Error, ffi::OsString, fmt, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use clap::{
    Args, FromArgMatches,
    error::{ContextKind, ErrorKind},
};

use super::{AppDefaults, AppOptions, Config, Flags, values};
use crate::{
    http::host_name::HostPattern,
    telemetry::log::MultiError,
    tenants::{Placement, RoutingTable, TenantConfig, TenantDefinitions},
};

/// One app of an embedded host: its component, where it is served, and what it may use.
///
/// The settings are those of an `[apps.NAME]` table in the config file, and have the same defaults,
/// except that an app is required. They are validated when the host starts or reloads.
///
/// ```
/// use std::time::Duration;
///
/// let app = sillo_host::AppConfig::new("shop", "shop.wasm")
///     .host("shop.example.com")
///     .secret("API_KEY", "correct-horse")
///     .request_timeout(Duration::from_secs(5))
///     .flags(["--database", "main=sqlite:shop.db"]);
/// ```
#[derive(Clone)]
#[must_use]
pub struct AppConfig {
    name: String,
    component: PathBuf,
    hosts: Vec<String>,
    prefix: Option<String>,
    trust_group: Option<String>,
    is_public: bool,
    is_required: bool,
    /// Each variable's name and value, and whether the value is a secret.
    variables: Vec<(String, String, bool)>,
    flags: Vec<OsString>,
}

impl AppConfig {
    /// Returns an app that runs the component file at `component`, and receives every request.
    /// `name` identifies the app in the log, in metrics, in stores and across reloads.
    pub fn new(name: impl Into<String>, component: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            component: component.into(),
            hosts: Vec::new(),
            prefix: None,
            trust_group: None,
            is_public: true,
            is_required: true,
            variables: Vec::new(),
            flags: Vec::new(),
        }
    }

    /// Adds a host name at which the app is served, such as `shop.example.com` or `*.example.com`.
    pub fn host(mut self, pattern: impl Into<String>) -> Self {
        self.hosts.push(pattern.into());
        self
    }

    /// Serves the app below the path `prefix`, such as `/shop`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = Some(prefix.into());
        self
    }

    /// Lets the app share a host name, and therefore cookies, with the other apps of the group `name`.
    pub fn trust_group(mut self, name: impl Into<String>) -> Self {
        self.trust_group = Some(name.into());
        self
    }

    /// Sets whether the app has an address. One that has none can only be called by other apps, and
    /// must have no host name or prefix.
    pub fn public(mut self, is_public: bool) -> Self {
        self.is_public = is_public;
        self
    }

    /// Sets whether the host's startup and readiness depend on this app. An app that is not required
    /// starts in the background, and is retried with backoff if it fails.
    pub fn required(mut self, is_required: bool) -> Self {
        self.is_required = is_required;
        self
    }

    /// Sets a variable in the guest's environment, which is otherwise empty.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into(), false));
        self
    }

    /// Sets a variable like [`env`](Self::env), and redacts its value from logs, spans and errors.
    /// A value shorter than 4 bytes is not redacted.
    pub fn secret(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into(), true));
        self
    }

    /// Limits the memory of each instance to `bytes` (`--memory-limit`).
    pub fn memory_limit(self, bytes: usize) -> Self {
        self.flags([format!("--memory-limit={bytes}B")])
    }

    /// Limits the guest's CPU time for each request (`--cpu-limit`).
    pub fn cpu_limit(self, duration: Duration) -> Self {
        self.flags([format!(
            "--cpu-limit={}",
            humantime::format_duration(duration)
        )])
    }

    /// Limits the time from a request's arrival to its response head (`--request-timeout`).
    pub fn request_timeout(self, duration: Duration) -> Self {
        self.flags([format!(
            "--request-timeout={}",
            humantime::format_duration(duration)
        )])
    }

    /// Adds any app flags of `sillo-host run`, such as grants and the other limits, with one
    /// argument per item.
    pub fn flags(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.flags.extend(arguments.into_iter().map(Into::into));
        self
    }

    fn to_tenant_config(&self, defaults: &AppOptions) -> Result<TenantConfig, String> {
        values::check_app_name(&self.name)?;
        (self.is_public || self.hosts.is_empty() && self.prefix.is_none())
            .ok_or("an app that is not public must have no host name or prefix")?;
        let mut options: AppOptions = parse_flags(&self.flags)?;
        for (name, value, is_secret) in &self.variables {
            options.set_variable(name, value, *is_secret)?;
        }
        let hosts = self.hosts.iter().map(|host| host.parse::<HostPattern>());
        options.grants.mail.check_sender(&defaults.grants.mail)?;
        let options = options.merge_with_defaults(defaults);
        let settings = options.resolve_defaults(&self.name, self.component.clone());
        settings.check_job_queue()?;
        Ok(TenantConfig {
            settings,
            placement: Placement {
                hosts: hosts
                    .collect::<Result<_, _>>()
                    .map_err(|error| error.to_string())?,
                prefix: self
                    .prefix
                    .as_deref()
                    .map_or(Ok(None), values::parse_prefix)?,
                trust_group: self.trust_group.clone(),
                is_private: !self.is_public,
            },
            required: self.is_required,
        })
    }
}

impl fmt::Debug for AppConfig {
    /// Variables and flags are omitted, because they may contain credentials.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppConfig")
            .field("name", &self.name)
            .field("component", &self.component)
            .field("hosts", &self.hosts)
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}

/// Builds the config. An error has one line for each app that is invalid.
pub(super) fn read(flags: &[OsString], apps: &[AppConfig]) -> Result<Config> {
    // The CPU scheduler needs the number of workers, which the embedder's runtime determines.
    let worker_count = tokio::runtime::Handle::current().metrics().num_workers();
    let flags: Flags = parse_flags(flags).map_err(anyhow::Error::msg)?;
    let mut config = Config::new(flags.resolve_host_settings());
    config.host.workers = worker_count;
    let (mut table, mut names, mut errors) = (RoutingTable::default(), HashSet::new(), Vec::new());
    let mut tenants = Vec::new();
    for app in apps {
        let result = app.to_tenant_config(&flags.app).and_then(|tenant| {
            names
                .insert(&app.name)
                .ok_or("another app has the same name")?;
            table
                .insert(&app.name, tenant.placement.clone(), ())
                .map(|()| tenant)
                .map_err(|error| error.to_string())
        });
        match result {
            Ok(tenant) => tenants.push(tenant),
            Err(error) => errors.push(format!("app `{:.100}`: {error}", app.name)),
        }
    }
    config.apps = TenantDefinitions::from_configs(tenants);
    config.app_defaults = AppDefaults::from_flags(&flags.app).into();
    match errors.is_empty() {
        true => config.apply_flags(&flags),
        false => Err(anyhow!(MultiError(errors))),
    }
}

pub(super) fn parse_flags<T: Args + FromArgMatches>(flags: &[OsString]) -> Result<T, String> {
    let command = clap::Command::new("")
        .no_binary_name(true)
        .disable_help_flag(true)
        .args_override_self(true);
    let matches = T::augment_args(command).try_get_matches_from(flags);
    matches
        .and_then(|matches| T::from_arg_matches(&matches))
        .map_err(|error| describe_flag_error(&error))
}

/// Formats `error` without the rejected argument, which clap would quote. It may be a credential.
fn describe_flag_error(error: &clap::Error) -> String {
    let argument = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let flag = argument
        .as_deref()
        .filter(|argument| argument.starts_with("--"));
    match (flag, error.source(), error.kind().as_str()) {
        (Some(flag), Some(cause), _) => format!("invalid value for '{flag}': {cause}"),
        (Some(flag), None, Some(kind)) => format!("{kind}: '{flag}'"),
        _ if error.kind() == ErrorKind::UnknownArgument => {
            "an argument is neither a flag nor a flag's value".into()
        }
        // `RedactingParser` formats its own message, which has no context and omits the value.
        _ => error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("error: ")
            .into(),
    }
}
