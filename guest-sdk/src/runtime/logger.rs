//! Sends the `log` crate's records, and panics, to the host's log.

use log::{
    Level, LevelFilter, Log, Metadata, Record,
    kv::{self, Key, Value, VisitSource},
};

use super::host::log as host;

pub(super) fn install() {
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        host::last_words(&match panic.location() {
            Some(location) => format!("panicked at {location}: {message}"),
            None => format!("panicked: {message}"),
        });
    }));
    // The host's log level is fetched lazily, so an instance that never logs makes no host call.
    if log::set_logger(&HostLog).is_ok() {
        log::set_max_level(LevelFilter::Trace);
    }
}

struct HostLog;

impl Log for HostLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        thread_local!(static MAX_LEVEL: host::Level = host::max_level());
        MAX_LEVEL.with(|max| convert_level(metadata.level()) <= *max)
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let mut fields = Fields(Vec::new());
            // `Fields` never fails.
            let _ = record.key_values().visit(&mut fields);
            host::write(
                convert_level(record.level()),
                &record.args().to_string(),
                &fields.0,
            );
        }
    }

    fn flush(&self) {}
}

fn convert_level(level: Level) -> host::Level {
    match level {
        Level::Error => host::Level::Error,
        Level::Warn => host::Level::Warn,
        Level::Info => host::Level::Info,
        Level::Debug => host::Level::Debug,
        Level::Trace => host::Level::Trace,
    }
}

struct Fields(Vec<(String, String)>);

impl<'a> VisitSource<'a> for Fields {
    fn visit_pair(&mut self, key: Key<'a>, value: Value<'a>) -> Result<(), kv::Error> {
        self.0.push((key.to_string(), value.to_string()));
        Ok(())
    }
}
