//! Holds the connections that are between transactions.

use std::{
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::connection::Connection;

/// A connection is closed after one to two of these periods without a message.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct IdlePool(Mutex<PoolState>);

#[derive(Default)]
struct PoolState {
    /// Each connection with the time of its last use, the most recent last.
    connections: Vec<(Connection, Instant)>,
    /// The eviction task runs only while there are connections, so an idle app has no timer.
    has_eviction_task: bool,
}

impl IdlePool {
    pub fn check_out(&self) -> Option<Connection> {
        self.0
            .lock()
            .connections
            .pop()
            .map(|(connection, _)| connection)
    }

    pub fn check_in(self: &Arc<Self>, connection: Connection) {
        let mut state = self.0.lock();
        state.connections.push((connection, Instant::now()));
        if !mem::replace(&mut state.has_eviction_task, true) {
            tokio::spawn(evict_idle_connections(Arc::downgrade(self)));
        }
    }

    pub async fn close_all(&self) {
        let connections = mem::take(&mut self.0.lock().connections);
        quit_all(connections).await;
    }
}

async fn evict_idle_connections(pool: Weak<IdlePool>) {
    loop {
        sleep(IDLE_TIMEOUT).await;
        let Some(pool) = pool.upgrade() else { return };
        let (expired, is_empty) = {
            let state = &mut *pool.0.lock();
            let expired_count = (state.connections)
                .partition_point(|(_, used_at)| used_at.elapsed() >= IDLE_TIMEOUT);
            let expired = state.connections.drain(..expired_count).collect();
            state.connections.shrink_to_fit();
            state.has_eviction_task = !state.connections.is_empty();
            (expired, state.connections.is_empty())
        };
        quit_all(expired).await;
        if is_empty {
            return;
        }
    }
}

async fn quit_all(connections: Vec<(Connection, Instant)>) {
    join_all(
        connections
            .into_iter()
            .map(|(connection, _)| connection.quit()),
    )
    .await;
}
