//! Tells the consumers of one namespace that a commit may have given them work.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

/// A `watch` channel would do the same, but allocates several times as much for each tenant.
#[derive(Default)]
pub(super) struct Signal {
    count: AtomicU64,
    notify: Notify,
}

impl Signal {
    pub fn set(&self) {
        self.count.fetch_add(1, SeqCst);
        self.notify.notify_waiters();
    }

    /// Returns the number of calls of `set` so far.
    pub fn get_count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub async fn wait_for_change(&self, seen_count: u64) {
        let notified = self.notify.notified();
        if self.get_count() == seen_count {
            notified.await;
        }
    }
}
