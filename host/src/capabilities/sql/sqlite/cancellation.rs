//! Tracks statements that have been cancelled but are still running.
//!
//! SQLite checks for an interrupt only in loops, and not in a function such as FTS5's `snippet`.
//! The statement holds its pool permit meanwhile. A new version of the app has new pools, so it
//! must wait, or each retry of a failed startup could leak more threads and memory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    capabilities::{
        CapabilityContext,
        sql::{Error, ErrorKind, Result},
    },
    quota::Budget,
};

const WAIT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Each entry is a statement's app name, and the memory budget whose address identifies the app's
/// version.
static CANCELLED_STATEMENTS: Mutex<Vec<(String, Arc<Budget>)>> = Mutex::new(Vec::new());

/// Registers one cancelled statement until the guard is dropped.
pub(super) struct CancelledStatementGuard(Arc<Budget>);

impl CancelledStatementGuard {
    pub fn new(context: &CapabilityContext) -> Self {
        CANCELLED_STATEMENTS
            .lock()
            .push((context.app.clone(), Arc::clone(&context.memory)));
        Self(Arc::clone(&context.memory))
    }
}

impl Drop for CancelledStatementGuard {
    fn drop(&mut self) {
        let mut statements = CANCELLED_STATEMENTS.lock();
        let index = statements
            .iter()
            .position(|(_, version)| Arc::ptr_eq(version, &self.0));
        let removed = index.map(|index| statements.swap_remove(index));
        drop((statements, removed));
    }
}

pub(super) async fn wait_for_other_versions(context: &CapabilityContext) -> Result<()> {
    let is_other_version = |(app, version): &(String, Arc<Budget>)| {
        *app == context.app && !Arc::ptr_eq(version, &context.memory)
    };
    let start_time = Instant::now();
    while CANCELLED_STATEMENTS.lock().iter().any(is_other_version) {
        if start_time.elapsed() > WAIT_TIMEOUT {
            return Err(Error::new(
                ErrorKind::Busy,
                "a statement of another version of the app is in a function call that SQLite \
                 cannot interrupt; wait for it, or restart the host",
            ));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
