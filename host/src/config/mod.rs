//! Converts flags and the config file to plain settings structs.

mod app;
mod app_options;
mod app_tables;
mod control_store;
mod document;
mod embedded;
mod file;
mod grants;
mod json;
mod middleware;
mod options;
mod secret;
mod source;
mod tracing;
pub mod values;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use tokio_rustls::TlsAcceptor;

pub use self::{
    app::AppDefaults, embedded::AppConfig, file::read_admin_settings, options::HostSettings,
    source::ConfigSource,
};
use self::{app_options::AppOptions, options::HostOptions, tracing::TraceOptions};
use crate::{
    capabilities::{outbound::OriginPattern, sql},
    oci::Reference,
    server::{Certificates, ReloadableServerConfig},
    telemetry::otlp::OtlpExporterConfig,
    tenants::{Placement, TenantConfig, TenantDefinitions},
};

/// The environment variable that supplies the admin token if the config has no `admin_token`.
pub const ADMIN_TOKEN_VARIABLE: &str = "SILLO_ADMIN_TOKEN";

/// The default `data_dir`, relative to the config file or else to the working directory.
const DEFAULT_DATA_DIR: &str = ".sillo";

/// A flag overrides the config file's top-level key, or its key in `[defaults]`.
#[derive(Clone, clap::Args)]
pub struct Flags {
    #[command(flatten, next_help_heading = "Host")]
    host: HostOptions,
    /// Directory for compiled components [default: sillo-host in the user's cache directory]
    #[arg(long, value_name = "DIR", env = "SILLO_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
    /// Directory for job queues, deployed versions and pulled components, created at first use
    /// [default: .sillo beside the config file, or in the working directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Replaces the default of `data_dir`. Unlike the flag, it does not enable the admin API's apps.
    #[arg(skip)]
    pub default_data_dir: Option<PathBuf>,
    /// A PostgreSQL database that holds the admin API's apps for several hosts
    #[arg(long, value_name = "URL", value_parser = control_store::FLAG_PARSER)]
    control_store: Option<sql::Location>,
    /// Trust X-Forwarded-For, -Proto, -Host and -Port from this address or network; repeatable
    #[arg(long = "trusted-proxy", value_name = "NET", value_parser = values::parse_network)]
    trusted_proxies: Vec<IpNet>,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key for --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve the admin port over TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "admin_tls_key")]
    admin_tls_cert: Option<PathBuf>,
    /// The PEM private key for --admin-tls-cert
    #[arg(long, value_name = "FILE", requires = "admin_tls_cert")]
    admin_tls_key: Option<PathBuf>,
    #[command(flatten)]
    tracing: TraceOptions,

    #[command(flatten, next_help_heading = "App")]
    app: AppOptions,
}

pub struct Config {
    pub host: HostSettings,
    pub cache_dir: Option<PathBuf>,
    /// A separate address for TLS. If it is `None`, any certificates apply to `host.listen`.
    pub tls_listen: Option<SocketAddr>,
    pub server: ReloadableServerConfig,
    tracing: TraceOptions,
    pub otlp_exporter: Option<OtlpExporterConfig>,
    pub data_dir: PathBuf,
    /// The PostgreSQL database that holds the admin API's apps instead of `data_dir`.
    pub control_store: Option<sql::Location>,
    pub accepts_api_apps: bool,
    /// The defaults that the apps of the admin API inherit.
    pub app_defaults: Arc<AppDefaults>,
    pub apps: TenantDefinitions,
    pub file_extent: FileExtent,
    /// Whether the config has one app and no reload can add another. That app may then use all of
    /// the host's memory.
    pub is_single_app: bool,
}

/// How much of a config its file has. A file that is being written has less than it will have.
#[derive(Clone, Copy, PartialEq)]
pub enum FileExtent {
    Empty,
    /// The file has neither `apps` nor `include`.
    WithoutApps,
    /// This is also the extent of a config that has no file.
    WithApps,
}

impl Flags {
    /// Returns the host settings from the flags and defaults alone, without a config file.
    pub fn resolve_host_settings(&self) -> HostSettings {
        self.host.resolve_defaults()
    }

    /// Makes an app that has no `--mail` write its mail to the log.
    pub fn with_mail_logging(mut self) -> Self {
        self.app.grants.mail.falls_back_to_log = true;
        self
    }

    /// Grants `origins`, as `--allow-outbound` does.
    pub fn add_outbound_origins(&mut self, origins: Vec<OriginPattern>) {
        self.app.grants.outbound.allow_outbound.extend(origins);
    }
}

impl Config {
    /// Returns whether the host has both an admin port and an operator's token.
    pub fn has_admin_api(&self) -> bool {
        self.host.admin.is_some() && self.server.admin_token.is_some()
    }

    /// Applies the flags and environment variables that override any source's settings.
    fn apply_flags(self, flags: &Flags) -> Result<Self> {
        let mut config = self;
        let get_user_cache_dir = || Some(dirs::cache_dir()?.join("sillo-host"));
        config.cache_dir = (flags.cache_dir.clone())
            .or(config.cache_dir)
            .or_else(get_user_cache_dir);
        config.otlp_exporter = flags.tracing.resolve_exporter(&config.tracing)?;
        let server_config = &mut config.server;
        server_config.admin_token = server_config
            .admin_token
            .take()
            .or_else(read_admin_token_from_environment);
        if !flags.trusted_proxies.is_empty() {
            server_config
                .trusted_proxies
                .clone_from(&flags.trusted_proxies);
        }
        if let (Some(chain), Some(key)) = (&flags.tls_cert, &flags.tls_key) {
            server_config.tls = load_acceptor(chain, key)?;
        }
        if let (Some(chain), Some(key)) = (&flags.admin_tls_cert, &flags.admin_tls_key) {
            server_config.admin_tls = load_acceptor(chain, key)?;
        }
        let data_dir = flags.data_dir.as_ref().or(flags.default_data_dir.as_ref());
        config.data_dir = data_dir.cloned().unwrap_or(config.data_dir);
        config.control_store = flags.control_store.clone().or(config.control_store);
        config.accepts_api_apps |= flags.data_dir.is_some() || flags.control_store.is_some();
        config.is_single_app &= !config.accepts_api_apps;
        ensure!(
            config.host.leaves_time_to_drain(),
            "--shutdown-delay leaves no time to drain; it must be under four fifths of --grace-period"
        );
        Ok(config)
    }

    fn new(host: HostSettings) -> Self {
        Self {
            host,
            cache_dir: None,
            tls_listen: None,
            server: ReloadableServerConfig::default(),
            tracing: TraceOptions::default(),
            otlp_exporter: None,
            data_dir: DEFAULT_DATA_DIR.into(),
            control_store: None,
            accepts_api_apps: false,
            app_defaults: Arc::default(),
            apps: TenantDefinitions::default(),
            file_extent: FileExtent::WithApps,
            is_single_app: false,
        }
    }

    /// Returns the config of a host whose apps all come from the admin API.
    fn from_flags(flags: &Flags) -> Result<Self> {
        let config = Self {
            accepts_api_apps: true,
            app_defaults: Arc::new(AppDefaults::from_flags(&flags.app)),
            ..Self::new(flags.resolve_host_settings())
        };
        ensure!(
            config.host.admin.is_some() && read_admin_token_from_environment().is_some(),
            "nothing to serve; give an APP or --config FILE, or to create apps through the admin \
             API, give --admin ADDR and set {ADMIN_TOKEN_VARIABLE}"
        );
        Ok(config)
    }

    /// The app flags configure only `component`, so that no app of the admin API gets its grants.
    fn from_component(component: &Path, flags: &Flags, is_development: bool) -> Result<Self> {
        let reference = component.to_str().and_then(Reference::parse).transpose();
        let name = match reference.map_err(anyhow::Error::msg)? {
            Some(reference) => reference.get_app_name().to_owned().into(),
            None => component.file_stem().unwrap_or_default().to_string_lossy(),
        };
        let mut app = TenantConfig {
            settings: flags.app.clone().resolve_defaults(&name, component.into()),
            placement: Placement::default(),
            required: true,
        };
        app.settings.check_job_queue().map_err(anyhow::Error::msg)?;
        (flags.app.grants.mail.check_sender(&Default::default())).map_err(anyhow::Error::msg)?;
        let host = flags.resolve_host_settings();
        if is_development {
            app.settings.debug |= host.listen.ip().is_loopback();
            app.settings.migration_mode = crate::app::MigrationMode::Develop;
        }
        Ok(Self {
            apps: TenantDefinitions::from_configs([app]),
            is_single_app: true,
            ..Self::new(host)
        })
    }
}

fn load_acceptor(chain: &Path, key: &Path) -> Result<Option<TlsAcceptor>> {
    let mut certificates = Certificates::default();
    certificates.add(chain, key)?;
    Ok(certificates.into_acceptor())
}

pub fn read_admin_token_from_environment() -> Option<String> {
    let token = std::env::var(ADMIN_TOKEN_VARIABLE).ok()?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
