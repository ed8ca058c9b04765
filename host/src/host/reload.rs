//! Reads the config again on request, and applies it.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow, bail, ensure};
use arc_swap::ArcSwap;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::mpsc;

use crate::{
    capabilities::sql,
    config::{AppConfig, Config, ConfigSource, FileExtent, HostSettings},
    control::ControlPlane,
    server::ReloadableServerConfig,
    telemetry::{
        log::{HOST, MultiError},
        otlp::OtlpExporterConfig,
    },
    tenants::{DeployOutcome, Origin, ReloadReport, ReloadRequest, Tenants},
};

/// The settings that only a restart changes.
#[derive(PartialEq)]
pub(super) struct StaticSettings {
    host: HostSettings,
    cache_dir: Option<PathBuf>,
    data_dir: PathBuf,
    control_store: Option<sql::Location>,
    tls_listen: Option<SocketAddr>,
    uses_tls: bool,
    uses_admin_tls: bool,
    otlp_exporter: Option<OtlpExporterConfig>,
}

impl StaticSettings {
    pub fn from_config(config: &Config) -> Self {
        Self {
            host: config.host.clone(),
            cache_dir: config.cache_dir.clone(),
            data_dir: config.data_dir.clone(),
            control_store: config.control_store.clone(),
            tls_listen: config.tls_listen,
            uses_tls: config.server.tls.is_some(),
            uses_admin_tls: config.server.admin_tls.is_some(),
            otlp_exporter: config.otlp_exporter.clone(),
        }
    }
}

/// A request from a `Host` handle, with the apps that replace those of an embedded host.
pub(super) type HostReloadRequest = (Option<Vec<AppConfig>>, ReloadRequest);

pub(super) struct Reloader {
    pub source: ConfigSource,
    pub static_settings: StaticSettings,
    /// The extent of the config that was last applied.
    pub file_extent: FileExtent,
    pub tenants: Arc<Tenants>,
    pub control: Arc<ControlPlane>,
    pub server_config: Arc<ArcSwap<ReloadableServerConfig>>,
}

impl Reloader {
    /// Begins one reload for each request, in order. A reload does not wait for the previous one's
    /// versions to start.
    pub async fn serve_requests(
        mut self,
        mut host_requests: mpsc::Receiver<HostReloadRequest>,
        mut admin_requests: mpsc::Receiver<ReloadRequest>,
    ) -> ! {
        loop {
            let (apps, ReloadRequest { app, report_sender }) = tokio::select! {
                Some(request) = host_requests.recv() => request,
                Some(request) = admin_requests.recv() => (None, request),
                else => std::future::pending().await,
            };
            let rollout = match app {
                Some(name) => self.begin_app_reload(name).await,
                None => self.begin_reload(apps).await,
            };
            tokio::spawn(async move {
                let report = match rollout {
                    Ok(rollout) => rollout.await,
                    Err(error) => build_rejection_report(error),
                };
                log_report(&report);
                // The requester need not wait for the report.
                let _ = report_sender.send(report);
            });
        }
    }

    async fn begin_reload(
        &mut self,
        apps: Option<Vec<AppConfig>>,
    ) -> Result<BoxFuture<'static, ReloadReport>> {
        HOST.info("reloading", &[]);
        let mut source = self.source.clone();
        if let Some(apps) = apps {
            source.set_apps(apps);
        }
        let config = source.read_async().await?;
        self.check_extent(&config)?;
        let static_settings = StaticSettings::from_config(&config);
        ensure!(
            static_settings.uses_tls == self.static_settings.uses_tls
                && static_settings.uses_admin_tls == self.static_settings.uses_admin_tls,
            "turning TLS on or off needs a restart"
        );
        (self.source, self.file_extent) = (source, config.file_extent);
        let needs_restart = static_settings != self.static_settings;
        let has_admin_port = self.static_settings.host.admin.is_some();
        (self.tenants.runtime.log_buffers)
            .set_enabled(has_admin_port && config.server.admin_token.is_some());
        self.server_config.store(Arc::new(config.server));
        self.tenants.runtime.forget_killed_compilations();
        self.tenants.collect_unused_pulls(&config.apps).await;
        let rollout = self.tenants.reload(self.tenants.plan(config.apps).await);
        let stored_apps = self.control.apply_defaults(config.app_defaults, None);
        Ok(Box::pin(async move {
            let mut report = rollout.await;
            for (name, outcome) in stored_apps.await {
                if outcome != DeployOutcome::Unchanged {
                    report.apps.entry(name).or_insert(outcome);
                }
            }
            if needs_restart {
                let error = "the host's own settings, such as `listen` and `workers`, change only at a restart";
                report.errors.push(error.into());
            }
            report
        }))
    }

    /// Applies the config to the app `name`, and to nothing else.
    async fn begin_app_reload(&self, name: String) -> Result<BoxFuture<'static, ReloadReport>> {
        HOST.info(format_args!("reloading `{name:.100}`"), &[]);
        let config = self.source.read_async().await?;
        self.check_extent(&config)?;
        self.tenants.runtime.forget_killed_compilations();
        if (self.tenants.find(&name)).is_some_and(|tenant| tenant.origin() == Origin::Api) {
            let outcomes = self.control.apply_defaults(config.app_defaults, Some(name));
            let build_report = |apps| ReloadReport {
                apps,
                ..ReloadReport::default()
            };
            return Ok(outcomes.map(build_report).boxed());
        }
        let plan = self.tenants.plan_app(config.apps, name.clone()).await;
        let rollout = (self.tenants).reload(plan.map_err(|error| anyhow!(MultiError(error.0)))?);
        let retain_app = move |mut report: ReloadReport| {
            report.draining_tasks.retain(|other, _| *other == name);
            report
        };
        Ok(rollout.map(retain_app).boxed())
    }

    /// Rejects a config file that may be partially written, which would remove every app or default.
    fn check_extent(&self, config: &Config) -> Result<()> {
        if config.file_extent == FileExtent::WithApps {
            return Ok(());
        }
        if (self.tenants.list().iter()).any(|tenant| tenant.origin() == Origin::Config) {
            bail!("`apps`: is missing; to remove every app of the config, write an empty `[apps]`");
        }
        ensure!(
            config.file_extent != FileExtent::Empty || self.file_extent == FileExtent::Empty,
            "the config file is empty; to remove every setting, write an empty `[apps]`"
        );
        Ok(())
    }
}

fn build_rejection_report(error: anyhow::Error) -> ReloadReport {
    let mut errors = MultiError::collect_messages(error);
    errors.push("the config was not applied".into());
    ReloadReport {
        errors,
        ..ReloadReport::default()
    }
}

fn log_report(report: &ReloadReport) {
    for error in &report.errors {
        HOST.error(error, &[]);
    }
    let count_apps = |expected| report.apps.values().filter(|app| **app == expected).count();
    let failed_count = report
        .apps
        .values()
        .filter_map(DeployOutcome::error)
        .count();
    let fields = [
        ("started", &count_apps(DeployOutcome::Started) as _),
        ("replaced", &count_apps(DeployOutcome::Replaced) as _),
        ("removed", &count_apps(DeployOutcome::Removed) as _),
        ("unchanged", &count_apps(DeployOutcome::Unchanged) as _),
        ("failed", &failed_count as _),
    ];
    match report.is_success() {
        true => HOST.info("reload done", &fields),
        false => HOST.error("reload done, with errors", &fields),
    }
}
