//! Writes the log to standard error: one line per record, as text or JSON.

mod bridge;
mod buffer;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod policy;
mod progress;
mod sink;

use std::{
    fmt::Display,
    io,
    sync::{Arc, OnceLock},
};

pub use self::{
    bridge::install_dependency_logger,
    buffer::{LogBuffer, LogBufferPool},
    format::{Format, escape_controls, escape_json_controls, format_json_line_as_text},
    policy::LogPolicy,
    progress::CompilationGuard,
};
use self::{
    format::Record,
    sink::{DropCause, Sink},
};
use super::{
    metrics::{HOST_REFUSALS, Refusals},
    trace::Tracer,
};
use crate::quota::QuotaExceeded;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

pub type Fields<'a> = &'a [(&'a str, &'a dyn Display)];

/// Writes records with the tenant and component that they concern.
#[derive(Clone, Default)]
pub struct Logger {
    pub app: Option<String>,
    /// The name of the app's hook or middleware component, or `None` for the app component.
    pub component: Option<String>,
    pub policy: Option<Arc<LogPolicy>>,
    /// The app's `log_level`, or `None` for the host's.
    pub level: Option<Level>,
    /// The tenant's buffer, which gets a copy of each record.
    pub buffer: Option<Arc<LogBuffer>>,
    /// The tenant's refusal counters, or `None` for the host's.
    pub refusals: Option<Arc<Refusals>>,
    /// The destination of the app's spans, or `None` if tracing is disabled.
    pub tracer: Option<Arc<Tracer>>,
}

/// The logger for records that concern no tenant.
pub static HOST: Logger = Logger {
    app: None,
    component: None,
    policy: None,
    level: None,
    buffer: None,
    refusals: None,
    tracer: None,
};

struct LogWriter {
    max_level: Level,
    format: Format,
    sink: Sink,
}

static WRITER: OnceLock<LogWriter> = OnceLock::new();

/// Starts the log writer. Only the first successful call in a process has an effect.
pub fn init(max_level: Level, format: Format) -> io::Result<()> {
    static INIT_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _guard = INIT_LOCK.lock();
    if WRITER.get().is_none() {
        let sink = Sink::start(format)?;
        WRITER.get_or_init(|| LogWriter {
            max_level,
            format,
            sink,
        });
    }
    Ok(())
}

/// Blocks until every queued line and notice is written, or until standard error stalls or fails.
pub fn flush() {
    if let Some(writer) = WRITER.get() {
        writer.sink.flush();
    }
}

fn max_level() -> Level {
    WRITER.get().map_or(Level::Info, |writer| writer.max_level)
}

/// The producer of a record's text. Each origin has its own rate limit and its own account of the
/// log's buffer, so a guest's records cannot displace the host's.
#[derive(Clone, Copy, PartialEq)]
pub enum LogOrigin {
    Host,
    Guest,
}

impl Logger {
    /// Returns the most detailed level that this logger writes.
    pub fn get_max_level(&self) -> Level {
        self.level.unwrap_or_else(max_level)
    }

    /// Returns a logger for records that name a server, account or directory of the operator. They
    /// stay out of the tenant's buffer, which an app's token can read.
    pub fn without_buffer(&self) -> Self {
        Self {
            buffer: None,
            ..self.clone()
        }
    }

    pub fn error(&self, message: impl Display, fields: Fields<'_>) {
        self.emit(LogOrigin::Host, Level::Error, &message, fields);
    }

    pub fn warn(&self, message: impl Display, fields: Fields<'_>) {
        self.emit(LogOrigin::Host, Level::Warn, &message, fields);
    }

    pub fn info(&self, message: impl Display, fields: Fields<'_>) {
        self.emit(LogOrigin::Host, Level::Info, &message, fields);
    }

    /// Logs a record that a guest or client can trigger repeatedly, subject to `--log-limit`.
    pub fn log_rate_limited(
        &self,
        origin: LogOrigin,
        level: Level,
        message: &dyn Display,
        fields: Fields<'_>,
    ) {
        match &self.policy {
            _ if level > self.get_max_level() => {}
            Some(policy) if !policy.try_admit(origin) => {
                if let Some(writer) = WRITER.get() {
                    writer.sink.count_dropped_line(self, DropCause::RateLimit);
                }
            }
            Some(policy) => policy.consume_bytes(origin, self.emit(origin, level, message, fields)),
            None => drop(self.emit(origin, level, message, fields)),
        }
    }

    /// Counts a refusal by the limit `limit_name`, and logs `message` at most once a second for each
    /// limit.
    pub fn log_refusal(&self, limit_name: &'static str, message: impl Display) {
        if let Some(total_count) = self.refusals().record(limit_name) {
            self.warn(
                message,
                &[
                    ("cause", &super::Cause::Overload.name()),
                    ("refusals", &total_count),
                ],
            );
        }
    }

    fn refusals(&self) -> &Refusals {
        self.refusals.as_deref().unwrap_or(&HOST_REFUSALS)
    }

    /// Returns `text` with the app's secrets masked.
    pub fn redact(&self, text: impl Display) -> String {
        let text = text.to_string();
        self.policy
            .iter()
            .fold(text, |text, policy| policy.redact(text))
    }

    /// Queues a record, and returns its length in bytes, or 0 if `level` is disabled.
    fn emit(
        &self,
        origin: LogOrigin,
        level: Level,
        message: &dyn Display,
        fields: Fields<'_>,
    ) -> usize {
        let Some(writer) = WRITER.get().filter(|_| level <= self.get_max_level()) else {
            return 0;
        };
        let line = if self
            .policy
            .as_ref()
            .is_some_and(|policy| policy.has_secrets())
        {
            let fields: Vec<_> = fields
                .iter()
                .map(|(name, value)| (self.redact(name), self.redact(value)))
                .collect();
            let fields: Vec<(_, &dyn Display)> = fields
                .iter()
                .map(|(name, value)| (&**name, value as _))
                .collect();
            let message = self.redact(message);
            let record = Record::new(self, origin, level, &message, &fields);
            self.format_and_buffer(writer.format, &record)
        } else {
            let record = Record::new(self, origin, level, message, fields);
            self.format_and_buffer(writer.format, &record)
        };
        let length = line.len();
        writer.sink.push(self, origin, line);
        length
    }

    /// Returns the line of `record` in `format`, and appends its JSON line to the tenant's buffer.
    fn format_and_buffer(&self, format: Format, record: &Record<'_>) -> String {
        let line = record.format(format);
        if let Some(buffer) = self.buffer.as_ref().filter(|buffer| buffer.is_enabled()) {
            match format {
                Format::Json => buffer.push(self, &line),
                Format::Text => buffer.push(self, &record.format(Format::Json)),
            }
        }
        line
    }
}

impl QuotaExceeded {
    /// Counts the refusal of `subject`, such as `a connection`, and logs it at a limited rate.
    pub(crate) fn report(&self, logger: &Logger, subject: &str) {
        logger.log_refusal(
            self.kind.name,
            format_args!("{subject} was refused: {self}"),
        );
    }
}

/// The maximum length in bytes of one string from a guest.
pub const MAX_TEXT_BYTES: usize = 16 * 1024;

const TRUNCATION_MARK: char = '…';

/// Truncates `text` to `MAX_TEXT_BYTES`, and appends `TRUNCATION_MARK` if it was longer.
pub fn truncate_text(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.push(TRUNCATION_MARK);
        text.shrink_to_fit();
    }
    text
}

/// An error that consists of several messages, each of which is logged as a separate record.
#[derive(Debug)]
pub struct MultiError(pub Vec<String>);

impl MultiError {
    /// Returns the messages of `error` if it has this type, or else its cause chain as one message.
    pub fn collect_messages(error: anyhow::Error) -> Vec<String> {
        error.downcast().map_or_else(
            |error| vec![format!("{error:#}")],
            |Self(messages)| messages,
        )
    }
}

impl Display for MultiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}
