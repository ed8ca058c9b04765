//! The progress of the host's shutdown, which the lifespan of every version observes.

use std::{sync::OnceLock, time::Duration};

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// Returns the part of `grace_period` that a drain may use. The last fifth is for shutdown hooks.
pub fn get_drain_time(grace_period: Duration) -> Duration {
    grace_period * 4 / 5
}

/// The stage of the host's shutdown: requested, listeners closed, or forced. Each stage implies the
/// earlier ones.
pub struct HostShutdown {
    grace_period: Duration,
    /// The end of the grace period, which is set when the shutdown is requested.
    deadline: OnceLock<Instant>,
    requested: CancellationToken,
    listeners_closed: CancellationToken,
    forced: CancellationToken,
}

impl HostShutdown {
    pub fn new(grace_period: Duration) -> Self {
        Self {
            grace_period,
            deadline: OnceLock::new(),
            requested: CancellationToken::new(),
            listeners_closed: CancellationToken::new(),
            forced: CancellationToken::new(),
        }
    }

    /// Begins the grace period. Readiness fails and no version starts, but requests are served.
    pub fn request(&self) {
        self.deadline
            .get_or_init(|| Instant::now() + self.grace_period);
        self.requested.cancel();
    }

    /// Ends WebSockets, event streams and schedules, since no new connection will arrive.
    pub fn notify_listeners_closed(&self) {
        self.request();
        self.listeners_closed.cancel();
    }

    /// Ends every drain now, which aborts the work that is still in flight.
    pub fn force(&self) {
        self.notify_listeners_closed();
        self.forced.cancel();
    }

    pub fn is_requested(&self) -> bool {
        self.requested.is_cancelled()
    }

    /// Returns a token that is cancelled when the shutdown is requested, or earlier by its holder.
    pub fn new_child_token(&self) -> CancellationToken {
        self.requested.child_token()
    }

    pub async fn wait_until_requested(&self) {
        self.requested.cancelled().await;
    }

    pub(super) async fn wait_until_listeners_close(&self) {
        self.listeners_closed.cancelled().await;
    }

    /// Completes when the shutdown has used its drain time, or is forced.
    pub async fn wait_for_drain_deadline(&self) {
        self.wait_until_requested().await;
        let hook_time = self.grace_period - self.get_drain_time();
        let _ = timeout_at(self.get_deadline() - hook_time, self.forced.cancelled()).await;
    }

    pub(super) fn get_drain_time(&self) -> Duration {
        get_drain_time(self.grace_period)
    }

    /// Returns the deadline for shutdown hooks that begin now. While the host keeps running, they
    /// get a full grace period.
    pub(super) fn get_deadline(&self) -> Instant {
        let deadline = self.deadline.get().copied();
        deadline.unwrap_or_else(|| Instant::now() + self.grace_period)
    }
}
