//! Collects a host's settings, and starts it.

use std::{ffi::OsString, fmt, net::SocketAddr, time::Duration};

use tokio::sync::{mpsc, oneshot};

use super::{
    Error, Host, process,
    task::{self, HostTask, RELOAD_QUEUE_LENGTH, StartOptions, StopReason},
};
use crate::config::{AppConfig, Config, ConfigSource};

/// The settings of a host that has not started. [`Host::builder`] returns one.
///
/// Each setting is a flag of `sillo-host run`, and has that flag's default and valid range. Values
/// are validated by [`start`](Self::start), and a later value replaces an earlier one.
#[must_use]
pub struct HostBuilder {
    source: ConfigSource,
    /// The config, if the caller has already read it from `source`.
    config: Option<Config>,
    options: StartOptions,
    stop_sender: mpsc::UnboundedSender<StopReason>,
    stop_receiver: mpsc::UnboundedReceiver<StopReason>,
}

impl HostBuilder {
    pub(super) fn new(source: ConfigSource) -> Self {
        let (stop_sender, stop_receiver) = mpsc::unbounded_channel();
        Self {
            source,
            config: None,
            options: StartOptions::default(),
            stop_sender,
            stop_receiver,
        }
    }

    /// Returns a builder for `config`, which was read from `source`. Reloads read `source` again.
    pub(crate) fn from_config(source: ConfigSource, config: Config, options: StartOptions) -> Self {
        Self {
            config: Some(config),
            options,
            ..Self::new(source)
        }
    }

    /// Returns a sender of stop requests, which works during startup too. The first request begins
    /// the shutdown, and each further one ends a wait: for connections, requests, then shutdown hooks.
    pub(crate) fn get_stop_sender(&self) -> mpsc::UnboundedSender<StopReason> {
        self.stop_sender.clone()
    }

    /// Adds an app.
    pub fn app(mut self, app: AppConfig) -> Self {
        if let ConfigSource::Embedded { apps, .. } = &mut self.source {
            apps.push(app);
        }
        self
    }

    /// Sets the address on which the apps are served (`--listen`). Port 0 chooses a free port.
    pub fn listen(self, address: SocketAddr) -> Self {
        self.flags([format!("--listen={address}")])
    }

    /// Serves the admin API, with its probes and metrics, on `address` (`--admin`).
    pub fn admin(self, address: SocketAddr) -> Self {
        self.flags([format!("--admin={address}")])
    }

    /// Limits the memory of all apps together to `bytes` (`--host-memory-limit`).
    pub fn host_memory_limit(self, bytes: usize) -> Self {
        self.flags([format!("--host-memory-limit={bytes}B")])
    }

    /// Limits the number of instances of all apps together (`--max-instances`). Each reserves 4 GiB
    /// of address space, and by default a host takes as many as the process can map.
    pub fn max_instances(self, count: usize) -> Self {
        self.flags([format!("--max-instances={count}")])
    }

    /// Limits the number of open connections (`--max-connections`).
    pub fn max_connections(self, count: usize) -> Self {
        self.flags([format!("--max-connections={count}")])
    }

    /// Sets the time that a shutdown may take, including its hooks (`--grace-period`).
    pub fn grace_period(self, duration: Duration) -> Self {
        self.flags([format!(
            "--grace-period={}",
            humantime::format_duration(duration)
        )])
    }

    /// Adds any flags of `sillo-host run`, such as `["--log-format", "json"]`, with one argument per
    /// item. An app's flag sets the default for every app.
    pub fn flags(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        if let ConfigSource::Embedded { flags, .. } = &mut self.source {
            flags.extend(arguments.into_iter().map(Into::into));
        }
        self
    }

    /// Starts the host on the current tokio runtime, and returns once every required app has run
    /// its startup hooks and the listeners are open. Dropping the future shuts the host down.
    ///
    /// The host logs to standard error. The log's settings are process-wide, so those of the first
    /// host apply to every host in the process.
    ///
    /// # Errors
    ///
    /// Returns [`Error::NotInitialized`], [`Error::Config`], [`Error::Load`], [`Error::Startup`]
    /// or [`Error::Listen`]. No app is running after any of them.
    ///
    /// # Panics
    ///
    /// Panics if it is not called on a tokio runtime that has I/O and timers enabled.
    pub async fn start(self) -> Result<Host, Error> {
        process::is_initialized().ok_or(Error::NotInitialized)?;
        let config = match self.config {
            Some(config) => config,
            None => self
                .source
                .read_async()
                .await
                .map_err(Error::from_config_error)?,
        };
        let (reload_sender, reload_receiver) = mpsc::channel(RELOAD_QUEUE_LENGTH);
        let (running_sender, running) = oneshot::channel();
        let task = HostTask {
            source: self.source,
            options: self.options,
            stop_requests: self.stop_receiver.into(),
            reload_receiver,
            running_sender,
        };
        let mut task = tokio::spawn(task.run(config));
        match running.await {
            Ok(running) => Ok(Host {
                running,
                stop_sender: self.stop_sender,
                reload_sender,
                task,
            }),
            Err(_) => task::join_task(&mut task).await.and(Err(Error::Stopped)),
        }
    }
}

impl fmt::Debug for HostBuilder {
    /// The flags are omitted, because they may contain credentials.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuilder").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_host_does_not_start_in_a_process_that_could_not_act_as_its_compile_worker() {
        let result = Host::builder().start().await;
        assert!(matches!(result, Err(Error::NotInitialized)));
    }
}
