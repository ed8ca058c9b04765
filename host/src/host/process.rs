//! The process-wide setup that a host needs.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    capabilities::{sql, trust},
    config::Config,
    runtime::compile,
    telemetry::{log, otlp::OtlpExporter, trace::Tracer},
};

static IS_INITIALIZED: AtomicBool = AtomicBool::new(false);

/// Prepares the process to run a host. Call it first in `main`, before parsing arguments.
///
/// A host compiles each component in a child process, which it can kill and whose memory it can
/// limit. That child is the current executable, started with the argument `compile-worker`. In the
/// child, this function compiles the component and exits. Otherwise it raises the soft limit on open
/// files to the hard limit, configures SQLite's process-wide allocator and file system, and returns.
///
/// # Panics
///
/// Panics if the program has already used SQLite, which can then no longer be configured.
pub fn init() {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == compile::SUBCOMMAND)
    {
        let result = compile::run_worker().inspect_err(|error| eprintln!("{error:#}"));
        std::process::exit(i32::from(result.is_err()));
    }
    raise_open_file_limit();
    sql::configure_sqlite();
    IS_INITIALIZED.store(true, Relaxed);
}

pub(super) fn is_initialized() -> bool {
    IS_INITIALIZED.load(Relaxed)
}

/// The usual soft limit of 1,024 is too low, since each connection and each component needs a file
/// descriptor.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, the host's limits are derived from the unchanged soft limit.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// The log and the trace exporter, for as long as apps run.
pub(crate) struct Telemetry {
    exporter: Option<OtlpExporter>,
}

impl Telemetry {
    pub fn start(config: &Config) -> std::io::Result<Self> {
        log::init(config.host.log_level, config.host.log_format)?;
        let exporter = (config.otlp_exporter.clone())
            .map(|exporter_config| exporter_config.start(trust::build_system_tls_config()));
        Ok(Self { exporter })
    }

    pub fn get_tracer(&self) -> Option<Arc<Tracer>> {
        Some(Arc::clone(&self.exporter.as_ref()?.tracer))
    }

    /// Exports the remaining spans, and flushes the log.
    pub async fn finish(self) {
        if let Some(exporter) = self.exporter {
            exporter.shutdown().await;
        }
        let _ = tokio::task::spawn_blocking(log::flush).await;
    }
}
