//! The state that one attempt of a durable job shares with the `jobs` and `mail` imports.

use std::time::Duration;

use parking_lot::Mutex;

pub struct RunningJob {
    pub id: u64,
    /// The number of this attempt, from 1.
    pub attempt: u32,
    pub max_attempts: u32,
    /// The time limit of the attempt, which excludes the wait for an instance.
    pub timeout: Duration,
    /// The minimum delay before a retry, or `None` if the guest has disabled retries.
    pub min_retry_delay: Mutex<Option<Duration>>,
    pub mail_counts: Mutex<MailCounts>,
}

#[derive(Default)]
pub struct MailCounts {
    pub submitted: u64,
    /// The number of submitted messages that `mail_rate` has refused.
    pub rate_limited: u64,
}

impl RunningJob {
    /// Returns whether `mail_rate` has refused every message of this attempt. An attempt that has
    /// sent some must count, or a job with more than the rate allows would resend them indefinitely.
    pub fn is_rate_limited(&self) -> bool {
        let counts = self.mail_counts.lock();
        counts.rate_limited > 0 && counts.rate_limited == counts.submitted
    }
}
