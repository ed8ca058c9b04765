//! A connection pool that resets or closes each connection before another caller can use it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout},
};

use super::{
    Error, ErrorKind, Outcome, Result, Statement,
    connection::{Connection, ConnectionFactory, ConnectionState},
};

/// Maximum wait for a connection while all are checked out.
const CHECKOUT_TIMEOUT: Duration = Duration::from_secs(5);
/// After a failed connection attempt, callers get its error for this long without a new attempt.
const RECONNECT_BACKOFF: Duration = Duration::from_millis(100);
/// A connection that stays idle for a full interval of this length is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Pool {
    factory: Arc<ConnectionFactory>,
    /// The semaphore has one permit for each connection that may be checked out.
    semaphore: Arc<Semaphore>,
    max_size: usize,
    state: Mutex<PoolState>,
    statement_succeeded: Notify,
}

#[derive(Default)]
struct PoolState {
    /// Idle connections, with the most recently used last.
    idle: Vec<Connection>,
    /// The minimum length of `idle` since the last eviction.
    min_idle_count: usize,
    is_closed: bool,
    /// The eviction task runs only while `idle` has connections, so an idle app has no timer.
    has_eviction_task: bool,
    last_connect_failure: Option<(Instant, Error)>,
}

/// A checked-out connection, which returns to its pool on drop.
pub(in crate::capabilities) struct PooledConnection {
    pool: Arc<Pool>,
    /// This is `None` only during `drop`.
    inner: Option<(Connection, OwnedSemaphorePermit)>,
}

impl Pool {
    pub fn new(factory: &Arc<ConnectionFactory>, max_size: usize) -> Arc<Self> {
        Arc::new(Self {
            factory: Arc::clone(factory),
            semaphore: Arc::new(Semaphore::new(max_size)),
            max_size,
            state: Mutex::default(),
            statement_succeeded: Notify::new(),
        })
    }

    pub async fn check_out(self: &Arc<Self>) -> Result<PooledConnection> {
        let permit = match Arc::clone(&self.semaphore).try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => self.wait_for_permit().await?,
        };
        while let Some(mut connection) = self.take_idle()? {
            if connection.is_healthy() {
                return Ok(self.wrap_connection(connection, permit));
            }
        }
        // The attempt runs in a task that holds the permit. A thread or a server would continue
        // an attempt whose future was dropped, so a guest could otherwise accumulate them.
        let pool = Arc::clone(self);
        let task =
            tokio::spawn(async move { Ok(pool.wrap_connection(pool.connect().await?, permit)) });
        task.await
            .unwrap_or_else(|join_error| Err(Error::new(ErrorKind::Unavailable, join_error)))
    }

    /// Completes when a statement next succeeds on any of the pool's connections. Fails if the
    /// pool is closed by then.
    pub async fn wait_for_success(&self) -> Result<()> {
        self.statement_succeeded.notified().await;
        self.ensure_open(&self.state.lock())
    }

    fn wrap_connection(
        self: &Arc<Self>,
        connection: Connection,
        permit: OwnedSemaphorePermit,
    ) -> PooledConnection {
        PooledConnection {
            pool: Arc::clone(self),
            inner: Some((connection, permit)),
        }
    }

    pub fn reopen(&self) {
        self.state.lock().is_closed = false;
    }

    /// Closes the idle connections now, and each checked-out connection when it is returned.
    pub async fn close(&self) {
        let idle = {
            let mut state = self.state.lock();
            (state.is_closed, state.min_idle_count) = (true, 0);
            std::mem::take(&mut state.idle)
        };
        self.close_all(idle).await;
    }

    /// Completes when every checked-out connection has been returned, and reset or closed.
    pub async fn wait_for_check_ins(&self) {
        let _ = self.semaphore.acquire_many(self.max_size as u32).await;
    }

    async fn close_all(&self, connections: Vec<Connection>) {
        join_all(
            connections
                .into_iter()
                .map(|connection| connection.close(&self.factory)),
        )
        .await;
    }

    async fn wait_for_permit(&self) -> Result<OwnedSemaphorePermit> {
        let permit = timeout(
            CHECKOUT_TIMEOUT,
            Arc::clone(&self.semaphore).acquire_owned(),
        )
        .await;
        permit.ok().and_then(Result::ok).ok_or_else(|| {
            Error::new(
                ErrorKind::Busy,
                format_args!(
                    "no connection became available within {CHECKOUT_TIMEOUT:?} (pool size {}); keep \
                 transactions short, or for PostgreSQL raise `--database-connections` or \
                 `database_limits.connections`",
                    self.max_size
                ),
            )
            .with_limit("database connection limit")
        })
    }

    fn ensure_open(&self, state: &PoolState) -> Result<()> {
        if state.is_closed {
            let name = &self.factory.name;
            return Err(Error::new(
                ErrorKind::Closed,
                format_args!("database `{name}` has been closed"),
            ));
        }
        Ok(())
    }

    fn take_idle(&self) -> Result<Option<Connection>> {
        let mut state = self.state.lock();
        self.ensure_open(&state)?;
        let connection = state.idle.pop();
        state.min_idle_count = state.min_idle_count.min(state.idle.len());
        Ok(connection)
    }

    async fn connect(&self) -> Result<Connection> {
        if let Some((failure_time, error)) = &self.state.lock().last_connect_failure
            && failure_time.elapsed() < RECONNECT_BACKOFF
        {
            return Err(error.clone());
        }
        let result = self.factory.connect().await;
        let error = result.as_ref().err().cloned();
        self.state.lock().last_connect_failure = error.map(|error| (Instant::now(), error));
        result
    }

    /// Adds `connection` to the idle list, or returns it if it is not `Idle` or the pool is closed.
    fn try_check_in(self: &Arc<Self>, connection: Connection) -> Option<Connection> {
        let mut state = self.state.lock();
        if state.is_closed || connection.state() != ConnectionState::Idle {
            return Some(connection);
        }
        state.idle.push(connection);
        if !state.has_eviction_task
            && let Ok(runtime) = Handle::try_current()
        {
            state.has_eviction_task = true;
            runtime.spawn(evict_idle_connections(Arc::downgrade(self)));
        }
        None
    }

    async fn reset_and_check_in(self: &Arc<Self>, mut connection: Connection) {
        connection.reset_session(&self.factory).await;
        if let Some(connection) = self.try_check_in(connection) {
            connection.close(&self.factory).await;
        }
    }
}

async fn evict_idle_connections(pool: Weak<Pool>) {
    loop {
        sleep(IDLE_TIMEOUT).await;
        let Some(pool) = pool.upgrade() else { return };
        let (expired, is_empty) = {
            let state = &mut *pool.state.lock();
            let oldest = state.idle.drain(..state.min_idle_count).collect();
            state.min_idle_count = state.idle.len();
            state.has_eviction_task = !state.idle.is_empty();
            (oldest, state.idle.is_empty())
        };
        pool.close_all(expired).await;
        if is_empty {
            return;
        }
    }
}

impl PooledConnection {
    pub(super) fn get_parts(&mut self) -> (&mut Connection, &ConnectionFactory) {
        let (connection, _) = self
            .inner
            .as_mut()
            .expect("`inner` is `None` only during `drop`");
        (connection, &self.pool.factory)
    }

    pub async fn run(&mut self, statement: Statement) -> Result<Outcome> {
        let (connection, factory) = self.get_parts();
        let outcome = connection.run(statement, factory).await?;
        self.pool.statement_succeeded.notify_waiters();
        Ok(outcome)
    }

    pub fn is_in_transaction(&self) -> bool {
        let state = self
            .inner
            .as_ref()
            .map(|(connection, _)| connection.state());
        state == Some(ConnectionState::InTransaction)
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        if let Some((connection, permit)) = self.inner.take()
            && let Some(connection) = self.pool.try_check_in(connection)
            && let Ok(runtime) = Handle::try_current()
        {
            let pool = Arc::clone(&self.pool);
            runtime.spawn(async move {
                pool.reset_and_check_in(connection).await;
                // The permit is held until now, so abandoned statements cannot exceed the pool
                // size.
                drop(permit);
            });
        }
    }
}
