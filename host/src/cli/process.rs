//! Sets up the process for the commands that load apps: the log, the worker threads and signals.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use super::{
    Exit,
    args::RunArgs,
    cargo::{self, Profile},
    signals::Signals,
};
use crate::{
    config::{Config, ConfigSource, HostSettings},
    os_threads::build_runtime,
    telemetry::log::{self, HOST, MultiError},
};

/// The blocking pool reads and hashes files. More threads would only contend for the disk.
const BLOCKING_THREADS: usize = 8;
/// How long the exit waits for blocking tasks.
const RUNTIME_SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(200);

/// The config and the signal handlers that a command needs to load apps.
pub struct Process {
    pub source: ConfigSource,
    pub config: Config,
    pub signals: Signals,
}

impl Process {
    /// Replaces the path of a crate's directory with that of the `component` built from it.
    pub fn set_component(&mut self, component: PathBuf) -> Result<()> {
        if let ConfigSource::Component { path, .. } = &mut self.source {
            *path = component;
        }
        self.config = self.source.read()?;
        Ok(())
    }
}

/// Runs `command` for the app or config file in `args`. If the app is a crate, builds it first.
pub fn run_with_args(args: RunArgs, command: impl AsyncFnOnce(Process) -> Result<Exit>) -> Exit {
    let RunArgs { app, config, flags } = args;
    let (flag_settings, flags) = (flags.resolve_host_settings(), Box::new(flags));
    let source = match (app.clone(), config) {
        (Some(path), _) => ConfigSource::Component {
            path,
            flags,
            is_development: false,
        },
        (None, Some(path)) => ConfigSource::File { path, flags },
        (None, None) => ConfigSource::Flags(flags),
    };
    run_with_source(source, &flag_settings, async |mut process| {
        if let Some(directory) = app.filter(|app| app.is_dir()) {
            let build = cargo::build(&directory, Profile::Release);
            let Some(component) = process.signals.run_until_stopped(build).await else {
                return Ok(Exit::StartupFailed);
            };
            process.set_component(component?)?;
        }
        command(process).await
    })
}

/// Runs `command` on a new tokio runtime, and logs its error, which means that no hook has run. If
/// the config cannot be read, the log level and format come from `flag_settings`.
pub fn run_with_source(
    source: ConfigSource,
    flag_settings: &HostSettings,
    command: impl AsyncFnOnce(Process) -> Result<Exit>,
) -> Exit {
    let exit = try_run(source, command).unwrap_or_else(|error| {
        let has_log = log::init(flag_settings.log_level, flag_settings.log_format).is_ok();
        for line in MultiError::collect_messages(error) {
            match has_log {
                true => HOST.error(line, &[]),
                false => eprintln!("{line}"),
            }
        }
        Exit::InvalidInput
    });
    log::flush();
    exit
}

fn try_run(
    source: ConfigSource,
    command: impl AsyncFnOnce(Process) -> Result<Exit>,
) -> Result<Exit> {
    let config = source.read()?;
    log::init(config.host.log_level, config.host.log_format)?;
    log::install_dependency_logger();
    let runtime = build_runtime(
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(config.host.workers)
            .max_blocking_threads(BLOCKING_THREADS),
    )?;
    let exit = runtime.block_on(async {
        let signals = Signals::listen()?;
        command(Process {
            source,
            config,
            signals,
        })
        .await
    });
    // This drops the remaining tasks, which kills any compile worker.
    runtime.shutdown_timeout(RUNTIME_SHUTDOWN_TIMEOUT);
    exit
}
