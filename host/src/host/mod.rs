//! A running host: its startup, reloads and shutdown, and the public handle to them.

mod builder;
mod capacity;
mod error;
mod process;
mod reload;
mod task;

use std::{fmt, net::SocketAddr};

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

pub use self::{builder::HostBuilder, error::Error, process::init};
pub(crate) use self::{
    capacity::create_runtime,
    process::Telemetry,
    task::{StartOptions, bind_ports},
};
use self::{
    reload::HostReloadRequest,
    task::{RunningHost, StopReason},
};
use crate::{
    config::{AppConfig, ConfigSource},
    tenants::{ReloadReport, ReloadRequest},
};

/// A handle to a host that is serving. Dropping it begins a graceful shutdown in the background.
pub struct Host {
    running: RunningHost,
    stop_sender: mpsc::UnboundedSender<StopReason>,
    reload_sender: mpsc::Sender<HostReloadRequest>,
    task: JoinHandle<Result<(), Error>>,
}

impl Host {
    /// Returns a builder with the defaults of `sillo-host run`, and no apps.
    pub fn builder() -> HostBuilder {
        HostBuilder::new(ConfigSource::Embedded {
            flags: Vec::new(),
            apps: Vec::new(),
        })
    }

    /// Returns the address on which the apps are served, with the port that was chosen for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.running.listeners[0].address
    }

    /// Returns the address of the admin listener, if there is one.
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.running.admin_address
    }

    /// Makes `apps` the host's apps, and waits until each has started or failed.
    ///
    /// An app whose settings and component files are unchanged keeps running. Any other gets a new
    /// version, which takes over once its startup hooks have succeeded, while the old one drains.
    /// An app that is not in `apps` drains and stops. Concurrent reloads are applied in order, and a
    /// later one cancels any startup that it supersedes.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Reload`] if the configuration is invalid, in which case nothing changes, or
    /// if an app fails to load or start, in which case its previous version keeps serving.
    pub async fn reload(&self, apps: impl IntoIterator<Item = AppConfig>) -> Result<(), Error> {
        let report = self.request_reload(Some(apps.into_iter().collect())).await;
        Error::check_report(report.await.map_err(|_| Error::Stopped)?)
    }

    /// Stops accepting connections, drains in-flight work, and runs the shutdown hooks, all within
    /// the grace period.
    ///
    /// # Errors
    ///
    /// Returns [`Error::UncleanShutdown`] if a required app's work was aborted, or one of its
    /// shutdown hooks failed. The host has stopped in either case.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        // The send fails only if the task has ended, and the task's result then has the cause.
        let _ = self.stop_sender.send("shutdown requested");
        self.wait_until_stopped().await
    }

    /// Queues a reload of the config source, with `apps` if given, and returns the receiver for its report.
    pub(crate) async fn request_reload(
        &self,
        apps: Option<Vec<AppConfig>>,
    ) -> oneshot::Receiver<ReloadReport> {
        let (report_sender, receiver) = oneshot::channel();
        let request = ReloadRequest {
            app: None,
            report_sender,
        };
        // If the host is stopping, `request` is dropped, and `receiver` returns an error.
        let _ = self.reload_sender.send((apps, request)).await;
        receiver
    }

    pub(crate) fn list_urls(&self) -> impl Iterator<Item = String> {
        self.running.listeners.iter().map(ToString::to_string)
    }

    /// Completes when the host no longer accepts reloads: it is shutting down, or its task has ended.
    pub(crate) async fn wait_until_shutdown_requested(&self) {
        self.reload_sender.closed().await;
    }

    pub(crate) async fn wait_until_stopped(&mut self) -> Result<(), Error> {
        task::join_task(&mut self.task).await
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Host")
            .field("local_addr", &self.local_addr()))
        .finish_non_exhaustive()
    }
}
