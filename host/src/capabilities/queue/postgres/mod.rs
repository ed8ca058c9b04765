//! Runs the queue's operations on PostgreSQL. Tenants with the same URL share the connections.

mod listener;

use std::{
    collections::BTreeSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::listener::{CHANNEL, Listener};
use super::{
    query::{ColumnType, Query},
    schema,
    session::{Mode, Operation, Session, SessionConnection},
    signal::Signal,
};
use crate::capabilities::{
    CapabilityContext,
    sql::{Database, Error, ErrorKind, Limits, Location, Result, Statement, Value},
};

const POOL_LIMITS: Limits = Limits {
    max_connections: 8,
    // Only `vacuum` runs for this long, because each operation has its own timeout.
    statement_timeout: Duration::from_secs(300),
    max_result_size: 32 << 20,
    max_file_size: 0,
};
/// The minimum interval between notifications. Each one makes every replica run a step.
const NOTIFY_INTERVAL: Duration = Duration::from_millis(4);
const SEND_NOTIFICATIONS: &str = "select 1 from pg_notify($1, @1)";
/// Every claim passes over the index entries of the jobs that have run since the last vacuum, and
/// autovacuum would let those of a minute, or of a fifth of the table, accumulate.
const VACUUM: &str = "vacuum (skip_locked, index_cleanup on, truncate off) sillo_jobs";
const MIN_CLAIMS_BETWEEN_VACUUMS: usize = 10_000;
/// A vacuum is followed by a pause of this multiple of its duration.
const VACUUM_PAUSE_FACTOR: u32 = 20;

pub(super) struct PostgresServer {
    database: Database,
    listener: Arc<Listener>,
    listener_task: OnceLock<AbortOnDropHandle<()>>,
    /// Whether the tables were found or created, and no statement has been rejected since.
    has_schema: AtomicBool,
    notifications: Mutex<PendingNotifications>,
    /// Held while notifications are sent, so that an exiting process can wait for them.
    notification_lock: tokio::sync::Mutex<()>,
    vacuum: Mutex<VacuumState>,
}

#[derive(Default)]
struct PendingNotifications {
    namespaces: BTreeSet<Arc<str>>,
    has_sender_task: bool,
}

struct VacuumState {
    claim_count: usize,
    /// The earliest start of the next vacuum, or `None` while one runs.
    next_start: Option<Instant>,
}

impl PostgresServer {
    pub fn new(location: &Location, context: CapabilityContext) -> Arc<Self> {
        let create_pool = || Database::new(&context.app, location, POOL_LIMITS, &context);
        Arc::new(Self {
            database: create_pool(),
            listener: Arc::new(Listener::new(create_pool())),
            listener_task: OnceLock::new(),
            has_schema: AtomicBool::new(false),
            notifications: Mutex::default(),
            notification_lock: tokio::sync::Mutex::default(),
            vacuum: Mutex::new(VacuumState {
                claim_count: 0,
                next_start: Some(Instant::now()),
            }),
        })
    }

    pub fn get_signal(&self, namespace: &str) -> Arc<Signal> {
        self.listener.get_signal(namespace)
    }

    pub fn start_listener(&self) {
        let spawn_task = || tokio::spawn(Arc::clone(&self.listener).run_loop());
        (self.listener_task).get_or_init(|| AbortOnDropHandle::new(spawn_task()));
    }

    pub async fn execute<T>(
        &self,
        namespace: &str,
        mode: Mode,
        operation: impl Operation<T>,
    ) -> Result<T> {
        self.ensure_schema().await?;
        let result = self.run_transaction(namespace, mode, operation).await;
        // The tables may have been dropped, or converted to a newer format.
        if matches!(&result, Err(error) if error.kind == ErrorKind::Rejected) {
            self.has_schema.store(false, Relaxed);
        }
        result
    }

    pub async fn ensure_schema(&self) -> Result<()> {
        if !self.has_schema.load(Relaxed) {
            let ensure = self.run_transaction("", Mode::Step, |mut session| {
                Box::pin(async move { schema::ensure_schema(&mut session).await })
            });
            Box::pin(ensure).await?;
            self.has_schema.store(true, Relaxed);
        }
        Ok(())
    }

    async fn run_transaction<T>(
        &self,
        namespace: &str,
        mode: Mode,
        operation: impl Operation<T>,
    ) -> Result<T> {
        let run = async {
            let mut connection = self.database.check_out().await?;
            let session = Session {
                namespace,
                connection: SessionConnection::Postgres(&mut connection, mode),
            };
            let output = operation(session).await?;
            if connection.is_in_transaction() {
                connection
                    .run_batch(vec![Statement::script("commit")])
                    .await?;
            }
            Ok(output)
        };
        run_with_timeout(mode.get_timeout(), run).await
    }

    /// Notifies other processes of a commit. A `notify` in the transaction itself would hold a
    /// server-wide lock while that commit is synced to disk.
    pub fn notify_replicas(self: &Arc<Self>, namespace: &Arc<str>) {
        let mut pending = self.notifications.lock();
        pending.namespaces.insert(Arc::clone(namespace));
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !std::mem::replace(&mut pending.has_sender_task, true)
        {
            runtime.spawn(Arc::clone(self).run_notification_loop());
        }
    }

    async fn run_notification_loop(self: Arc<Self>) {
        loop {
            self.send_notifications().await;
            sleep(NOTIFY_INTERVAL).await;
            let mut pending = self.notifications.lock();
            if pending.namespaces.is_empty() {
                pending.has_sender_task = false;
                return;
            }
        }
    }

    /// Sends the pending notifications. The replicas' next poll makes up for a failure.
    pub async fn send_notifications(&self) {
        let _guard = self.notification_lock.lock().await;
        let namespaces = std::mem::take(&mut self.notifications.lock().namespaces);
        let payloads = (namespaces.iter())
            .map(|namespace| [Value::Text(self.listener.format_payload(namespace))]);
        let query = Query::new(SEND_NOTIFICATIONS).bind_text(CHANNEL);
        let query = query.with_input(&[ColumnType::Text], payloads);
        if !query.is_empty() {
            let (sql, params) = query.into_postgres("");
            let send = self.run_statement(Statement::query(sql, params, None));
            let _ = run_with_timeout(Mode::Step.get_timeout(), Box::pin(send)).await;
        }
    }

    /// Starts a vacuum in the background if enough jobs have been claimed since the last one.
    pub fn record_claims(self: &Arc<Self>, claim_count: usize) {
        let mut state = self.vacuum.lock();
        state.claim_count += claim_count;
        let start_time = Instant::now();
        if state.claim_count >= MIN_CLAIMS_BETWEEN_VACUUMS
            && state
                .next_start
                .take_if(|time| *time <= start_time)
                .is_some()
        {
            state.claim_count = 0;
            let server = Arc::clone(self);
            tokio::spawn(async move {
                // After a failure, autovacuum still removes the dead rows.
                let _ = server.run_statement(Statement::script(VACUUM)).await;
                let pause = start_time.elapsed() * VACUUM_PAUSE_FACTOR;
                server.vacuum.lock().next_start = Some(Instant::now() + pause);
            });
        }
    }

    async fn run_statement(&self, statement: Statement) -> Result<()> {
        let mut connection = self.database.check_out().await?;
        connection.run_batch(vec![statement]).await.map(drop)
    }
}

async fn run_with_timeout<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        let message = format_args!("PostgreSQL did not respond within {limit:?}");
        Err(Error::new(ErrorKind::TimedOut, message))
    })
}
