//! Implements the `tasks` interface, which spawns background tasks and signals that the app is
//! stopping.

use std::sync::Arc;

use wasmtime::{Result, component::Resource};

use super::{Context, wait::new_cancellation_pollable};
use crate::runtime::{SpawnError, bindings::sillo::host::tasks as wit};

impl wit::Host for Context {
    fn spawn(&mut self, id: u32, arguments: Vec<u8>) -> Result<Result<(), wit::Error>> {
        let spawner = Arc::clone(&self.guest.app.task_spawner);
        let result = spawner.spawn(&self.guest, id, arguments, self.trace.as_deref());
        Ok(result.map_err(|error| match error {
            SpawnError::UnknownTask(_) => wit::Error::Invalid(error.to_string()),
            SpawnError::Closed => wit::Error::Busy(error.to_string()),
            SpawnError::Quota(error) => {
                error.report(&self.guest.logger, "a task");
                wit::Error::Busy(error.to_string())
            }
        }))
    }

    fn stopping(&mut self) -> Result<Resource<wit::Pollable>> {
        new_cancellation_pollable(&mut self.table, &self.guest.app.signals.stopping)
    }
}
