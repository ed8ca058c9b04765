//! Forwards selected `log` and `tracing` records of dependencies to the host's log.
//!
//! These records belong to no tenant, so no tenant's secrets can be redacted from them. Only the
//! warnings and errors of `FORWARDED_TARGETS` are forwarded. Records below the warning level
//! contain header values, message payloads, SQL parameters and PostgreSQL notices. The warnings of
//! `redis`, `wasmtime_wasi_http` and `hyper_util`'s client can quote server replies and request
//! URLs.

use std::sync::LazyLock;

use log::{LevelFilter, Log, Metadata, Record};

use super::{Fields, HOST, Level, LogOrigin, LogPolicy};

/// Each forwarded module path, with the most severe level at which its records are logged.
const FORWARDED_TARGETS: [(&str, Level); 5] = [
    // These report failures of the operating system or of the engine.
    ("wasmtime", Level::Error),
    ("notify", Level::Error),
    // This reports a socket option that could not be set.
    ("hyper_util::client::legacy::connect", Level::Debug),
    // These report protocol violations, which any peer can trigger.
    ("h2", Level::Debug),
    ("rustls", Level::Debug),
];

/// The rate limit of each target: about one line per second, after a burst of about ten.
const BYTES_PER_SECOND: usize = 200;
/// A message can quote text from a peer, such as an invalid TLS server name.
const MAX_MESSAGE_CHARACTERS: usize = 512;

/// Installs the process-wide `log` logger, unless there already is one. Only the CLI calls this,
/// because a program that embeds the host installs its own.
pub fn install_dependency_logger() {
    static LOGGER: LazyLock<DependencyLogger> = LazyLock::new(DependencyLogger::new);
    if log::set_logger(&*LOGGER).is_ok() {
        // The macros check this level first, so a less severe record costs one atomic load.
        log::set_max_level(LevelFilter::Warn);
        // Without a subscriber, `tracing` passes each of h2's spans towards `log`, which slows HTTP/2.
        // The targets that use `tracing` are forwarded only at the debug level.
        if super::max_level() < Level::Debug {
            let _ =
                tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new());
        }
    }
}

struct DependencyLogger {
    /// Each entry of `FORWARDED_TARGETS` has a rate limit, so that one cannot suppress another.
    policies: [LogPolicy; FORWARDED_TARGETS.len()],
}

impl DependencyLogger {
    fn new() -> Self {
        Self {
            policies: std::array::from_fn(|_| LogPolicy::new(BYTES_PER_SECOND, &[])),
        }
    }

    /// Passes `record` to `emit` if the filter and the rate limit allow it. `emit` returns the
    /// length in bytes of the line that it wrote.
    fn forward_record(
        &self,
        record: &Record<'_>,
        max_level: Level,
        emit: impl FnOnce(Level, &str, Fields<'_>) -> usize,
    ) {
        let Some((index, level)) = match_target(record.metadata(), max_level) else {
            return;
        };
        let policy = &self.policies[index];
        if !policy.try_admit(LogOrigin::Host) {
            return;
        }
        let message = format!("{:.MAX_MESSAGE_CHARACTERS$}", record.args().to_string());
        let (target, dropped_count) = (record.target(), policy.take_dropped_count());
        let fields: Fields<'_> = match dropped_count {
            0 => &[("target", &target)],
            _ => &[("target", &target), ("dropped", &dropped_count)],
        };
        policy.consume_bytes(LogOrigin::Host, emit(level, &message, fields));
    }
}

impl Log for DependencyLogger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        match_target(metadata, super::max_level()).is_some()
    }

    fn log(&self, record: &Record<'_>) {
        self.forward_record(record, super::max_level(), |level, message, fields| {
            HOST.emit(LogOrigin::Host, level, &message, fields)
        });
    }

    fn flush(&self) {
        super::flush();
    }
}

/// Returns a record's index in `FORWARDED_TARGETS` and its level in the host's log, or `None` if it
/// is not forwarded at `max_level`.
fn match_target(metadata: &Metadata<'_>, max_level: Level) -> Option<(usize, Level)> {
    let record_level = match metadata.level() {
        log::Level::Error => Level::Error,
        log::Level::Warn => Level::Warn,
        _ => return None,
    };
    let index = FORWARDED_TARGETS.iter().position(|(module_path, _)| {
        let rest = metadata.target().strip_prefix(module_path);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
    })?;
    // A greater `Level` is less severe.
    let level = record_level.max(FORWARDED_TARGETS[index].1);
    (level <= max_level).then_some((index, level))
}

#[cfg(test)]
mod tests {
    use log::Level::{Debug, Error, Info, Trace, Warn};

    use super::*;

    fn get_level(target: &str, level: log::Level, max_level: Level) -> Option<Level> {
        let metadata = Metadata::builder().target(target).level(level).build();
        match_target(&metadata, max_level).map(|(_, level)| level)
    }

    /// Forwards a warning, and returns its message and fields unless it is dropped.
    fn forward_warning(logger: &DependencyLogger, target: &str, message: &str) -> Option<String> {
        let mut line = None;
        let arguments = format_args!("{message}");
        let record = Record::builder()
            .target(target)
            .level(Warn)
            .args(arguments)
            .build();
        logger.forward_record(&record, Level::Debug, |_, message, fields| {
            let fields = fields
                .iter()
                .map(|(name, value)| format!(" {name}={value}"));
            line.insert(message.to_owned() + &String::from_iter(fields))
                .len()
        });
        line
    }

    #[test]
    fn records_below_the_warning_level_are_never_forwarded() {
        for (target, _) in FORWARDED_TARGETS {
            for level in [Info, Debug, Trace] {
                assert_eq!(get_level(target, level, Level::Trace), None, "{target}");
            }
        }
    }

    #[test]
    fn unlisted_targets_are_never_forwarded() {
        for target in [
            "tokio_postgres::connection",
            "redis::aio",
            "tungstenite::protocol",
            "wasmtime_wasi_http::p2",
            "hyper_util::client::legacy::client",
        ] {
            assert_eq!(get_level(target, Error, Level::Trace), None, "{target}");
        }
    }

    #[test]
    fn engine_and_system_failures_keep_their_level() {
        assert_eq!(
            get_level("wasmtime::runtime", Error, Level::Info),
            Some(Level::Error)
        );
        assert_eq!(get_level("notify", Warn, Level::Info), Some(Level::Warn));
        assert_eq!(get_level("notify", Warn, Level::Error), None);
    }

    #[test]
    fn warnings_that_a_peer_can_trigger_are_debug_records() {
        for target in ["h2::proto::streams", "rustls::msgs"] {
            assert_eq!(get_level(target, Warn, Level::Info), None);
            assert_eq!(get_level(target, Warn, Level::Debug), Some(Level::Debug));
        }
    }

    #[test]
    fn messages_are_truncated_and_each_target_has_its_own_rate_limit() {
        let (logger, message) = (DependencyLogger::new(), "x".repeat(2000));
        let lines =
            Vec::from_iter((0..100).filter_map(|_| forward_warning(&logger, "h2", &message)));
        assert_eq!(lines[0], "x".repeat(MAX_MESSAGE_CHARACTERS) + " target=h2");
        assert!(lines.len() < 10, "{} lines", lines.len());
        let line = forward_warning(&logger, "notify::inotify", "failed");
        assert_eq!(line.as_deref(), Some("failed target=notify::inotify"));
    }
}
