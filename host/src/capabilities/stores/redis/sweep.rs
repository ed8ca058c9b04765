//! Throttles the scans that find evicted keys in a store whose quota is exhausted.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::capabilities::state::Error;

/// A sweep that takes at most this long has no cooldown.
const UNTHROTTLED_DURATION: Duration = Duration::from_millis(100);
/// The cooldown after a longer sweep, as a multiple of its time beyond `UNTHROTTLED_DURATION`.
const COOLDOWN_FACTOR: u32 = 20;

/// Prevents writes to a store that is full of live keys from making Redis scan it continuously.
#[derive(Default)]
pub(super) struct SweepThrottle {
    /// The end of the last sweep's cooldown.
    cooldown_end: Mutex<Option<Instant>>,
}

impl SweepThrottle {
    /// Runs `sweep`, unless a concurrent sweep finishes first or a cooldown is in effect.
    pub async fn run_sweep(
        &self,
        sweep: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let requested_at = Instant::now();
        let mut cooldown_end = self.cooldown_end.lock().await;
        if cooldown_end.is_some_and(|end| requested_at < end) {
            return Ok(());
        }
        let started_at = Instant::now();
        sweep.await?;
        let excess = started_at.elapsed().saturating_sub(UNTHROTTLED_DURATION);
        *cooldown_end = Some(Instant::now() + excess * COOLDOWN_FACTOR);
        Ok(())
    }
}
