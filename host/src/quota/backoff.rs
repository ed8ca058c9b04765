//! Paces the retries of a reservation. A release notifies no waiter, which keeps it cheap.

use std::time::Duration;

use super::QuotaExceeded;

const INITIAL_DELAY: Duration = Duration::from_millis(1);
const MAX_DELAY: Duration = Duration::from_millis(50);

/// An exponential backoff.
pub struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Self {
        Self(INITIAL_DELAY)
    }

    /// Calls `reserve` until it succeeds. `blocking_limit` has the error of the last call.
    pub async fn retry<T>(
        reserve: impl Fn() -> Result<T, QuotaExceeded>,
        blocking_limit: &mut Option<QuotaExceeded>,
    ) -> T {
        let mut backoff = Self::new();
        loop {
            let result = reserve();
            *blocking_limit = result.as_ref().err().copied();
            match result {
                Ok(reserved) => return reserved,
                Err(_) => backoff.wait().await,
            }
        }
    }

    /// Calls `reserve` until it succeeds, or returns its last error when `interrupt` completes.
    pub async fn retry_until<T>(
        reserve: impl Fn() -> Result<T, QuotaExceeded>,
        interrupt: impl Future,
    ) -> Result<T, QuotaExceeded> {
        let mut blocking_limit = None;
        tokio::select! {
            biased;
            reserved = Self::retry(reserve, &mut blocking_limit) => return Ok(reserved),
            _ = interrupt => {}
        }
        Err(blocking_limit.expect("`reserve` is called before `interrupt` is polled"))
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = (self.0 * 2).min(MAX_DELAY);
    }
}
