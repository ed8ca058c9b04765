//! Wakes consumers when another process commits to their namespace, with one connection per server.
//!
//! Notifications are prompt but can be lost, and a transaction pooler delivers none. A poll finds
//! the rest: one query returns the namespaces that have changed since the previous poll's snapshot.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::run_with_timeout;
use crate::{
    capabilities::{
        queue::{query::Row, session::Mode, signal::Signal},
        sql::{Database, PooledConnection, Result, Statement, Value},
    },
    weak_map::WeakMap,
};

pub(super) const CHANNEL: &str = "sillo_jobs";
/// The poll also detects a connection that has stopped responding.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const POOLER_POLL_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);

const READ_SNAPSHOT: &str = "select txid_current_snapshot()::text";
const FIND_CHANGED_NAMESPACES: &str = "
    select distinct substr(namespace, 1, 256) from sillo_job_usage
    where not txid_visible_in_snapshot(transaction_id, $1::txid_snapshot) limit 40000";

pub(super) struct Listener {
    /// The pool is separate, so that no other statement runs on a connection that listens.
    database: Database,
    /// The prefix of this process's own notifications, whose consumers it has woken already.
    sender_id: String,
    signals: Mutex<WeakMap<String, Signal>>,
}

impl Listener {
    pub fn new(database: Database) -> Self {
        Self {
            database,
            sender_id: format!("{:x}", rand::random::<u64>()),
            signals: Mutex::default(),
        }
    }

    pub fn get_signal(&self, namespace: &str) -> Arc<Signal> {
        self.signals.lock().get_or_create(namespace, Arc::default)
    }

    pub fn format_payload(&self, namespace: &str) -> String {
        format!("{} {namespace}", self.sender_id)
    }

    /// Errors are not logged here, because the operations that they affect log their own.
    pub async fn run_loop(self: Arc<Self>) {
        loop {
            let _ = self.listen().await;
            sleep(RECONNECT_INTERVAL).await;
        }
    }

    /// Runs until the connection fails.
    async fn listen(&self) -> Result<()> {
        let mut connection = self.database.check_out().await?;
        let subscribe = connection.subscribe(CHANNEL);
        let interval = match run_with_timeout(Mode::Step.get_timeout(), subscribe).await? {
            true => POLL_INTERVAL,
            false => POOLER_POLL_INTERVAL,
        };
        let mut snapshot = self.poll_changes(&mut connection, None).await?;
        // Any namespace may have changed while there was no connection.
        (self.signals.lock().iter()).for_each(|(_, signal)| signal.set());
        loop {
            let poll_time = Instant::now() + interval;
            while let Ok(payloads) = timeout_at(poll_time, connection.receive_notifications()).await
            {
                for payload in payloads? {
                    match payload.split_once(' ') {
                        Some((sender_id, _)) if sender_id == self.sender_id => {}
                        Some((_, namespace)) => self.set_signal(namespace),
                        None => {}
                    }
                }
            }
            snapshot = self.poll_changes(&mut connection, snapshot).await?;
        }
    }

    /// Wakes the namespaces that have changed since `snapshot`, and returns the next snapshot.
    async fn poll_changes(
        &self,
        connection: &mut PooledConnection,
        snapshot: Option<String>,
    ) -> Result<Option<String>> {
        let mut statements = vec![Statement::script(READ_SNAPSHOT)];
        statements.extend(snapshot.map(|snapshot| {
            Statement::query(
                FIND_CHANGED_NAMESPACES.into(),
                vec![Value::Text(snapshot)],
                None,
            )
        }));
        let poll = run_with_timeout(Mode::Step.get_timeout(), connection.run_batch(statements));
        let mut texts = (poll.await?.into_iter().flatten()).map(|row| Row::from(row).take_text());
        let next_snapshot = texts.next().flatten();
        texts
            .flatten()
            .for_each(|namespace| self.set_signal(&namespace));
        Ok(next_snapshot)
    }

    fn set_signal(&self, namespace: &str) {
        if let Some(signal) = self.signals.lock().get(namespace) {
            signal.set();
        }
    }
}
