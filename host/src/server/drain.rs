//! Signals a server's connections to finish their requests and close.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;

#[derive(Clone, Default)]
pub(super) struct Drain {
    /// This flag mirrors `token`, whose lock would be contended if every poll of every connection
    /// took it.
    has_begun: Arc<AtomicBool>,
    token: CancellationToken,
    abort_token: CancellationToken,
    connections: Arc<Mutex<Vec<Weak<Activity>>>>,
}

impl Drain {
    pub fn begin(&self) {
        self.has_begun.store(true, Relaxed);
        self.token.cancel();
    }

    /// Begins the drain, and closes every connection without waiting for its responses.
    pub fn abort(&self) {
        self.begin();
        self.abort_token.cancel();
    }

    pub async fn wait_until_aborted(&self) {
        self.abort_token.cancelled().await;
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    /// Includes a draining connection in `count_busy_connections`.
    pub fn register_connection(&self, activity: &Arc<Activity>) {
        self.connections.lock().push(Arc::downgrade(activity));
    }

    pub fn count_busy_connections(&self) -> usize {
        let connections = self.connections.lock();
        let open = connections.iter().filter_map(Weak::upgrade);
        open.filter(|activity| !activity.is_idle()).count()
    }

    /// Completes when the drain begins. The waker is registered only on the first poll, so the
    /// future must stay on one task.
    pub async fn wait_until_begun(&self) {
        let (mut cancelled, mut is_registered) = (pin!(self.token.cancelled()), false);
        poll_fn(|cx| match std::mem::replace(&mut is_registered, true) {
            true if !self.has_begun() => Poll::Pending,
            _ => cancelled.as_mut().poll(cx),
        })
        .await;
    }
}
