//! Implements the `log` interface, which writes a guest's structured records to the host's log.

use std::fmt::Display;

use wasmtime::Result;

use super::Context;
use crate::{
    runtime::bindings::sillo::host::log as wit,
    telemetry::log::{Level, LogOrigin, truncate_text},
};

const MAX_FIELDS: usize = 32;
/// Maps log levels in both directions. It is indexed by either enum's discriminant.
const LEVELS: [(wit::Level, Level); 5] = [
    (wit::Level::Error, Level::Error),
    (wit::Level::Warn, Level::Warn),
    (wit::Level::Info, Level::Info),
    (wit::Level::Debug, Level::Debug),
    (wit::Level::Trace, Level::Trace),
];

impl wit::Host for Context {
    fn max_level(&mut self) -> Result<wit::Level> {
        Ok(LEVELS[self.guest.logger.get_max_level() as usize].0)
    }

    fn write(
        &mut self,
        level: wit::Level,
        message: String,
        fields: Vec<(String, String)>,
    ) -> Result<()> {
        let fields = fields.into_iter().take(MAX_FIELDS);
        let fields: Vec<_> = fields
            .map(|(name, value)| (truncate_text(name), truncate_text(value)))
            .collect();
        let fields: Vec<(_, &dyn Display)> = fields
            .iter()
            .map(|(name, value)| (&**name, value as _))
            .collect();
        let level = LEVELS[level as usize].1;
        (self.guest.logger).log_rate_limited(
            LogOrigin::Guest,
            level,
            &truncate_text(message),
            &fields,
        );
        Ok(())
    }

    fn last_words(&mut self, message: String) -> Result<()> {
        self.trap_message = Some(truncate_text(message));
        Ok(())
    }
}
