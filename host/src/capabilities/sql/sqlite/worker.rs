//! Runs the jobs of one SQLite connection in order, on the threads of `quota::thread_pool`.
//!
//! A slow statement then blocks neither a tokio worker nor one of its few blocking threads. The
//! connection has a thread only during a job. It opens on demand, and closes once it is idle.

mod file_locks;
pub mod memory;
mod open;
pub mod temp_files;

use std::{
    collections::VecDeque,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, Error, Result, ffi};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{sleep, timeout},
};

pub use self::open::{BUSY_TIMEOUT, SqlitePathError, configure_library, parse_path};
use self::{file_locks::FileLocks, memory::MemoryUsage, temp_files::TempQuota};
use crate::{
    capabilities::CapabilityContext,
    quota::{
        Backoff, Budget, QuotaExceeded, Reservation, TenantAccounts,
        thread_pool::{self, PoolThread},
    },
};

/// A connection that has no transaction is closed after this time without a job.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// Replaces `IDLE_TIMEOUT` under descriptor or memory pressure.
const PRESSURE_IDLE_TIMEOUT: Duration = Duration::from_millis(100);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A connection opens the database, its write-ahead log and that log's index.
const DESCRIPTORS_PER_CONNECTION: usize = 3;
/// Maximum number of queued jobs. Further jobs wait in their callers' futures and drop with them.
const QUEUE_CAPACITY: usize = 16;

type Job = Box<dyn FnOnce(&Shared, &mut Option<Connection>) + Send>;
type ConfigureConnection = dyn Fn(&mut Connection) -> Result<()> + Send + Sync;

static OPEN_CONNECTION_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Whether a job first waits for the file's other writers.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The job only reads, or continues the connection's transaction.
    Read,
    /// The job may begin a write transaction.
    Write,
}

pub struct SqliteWorker {
    shared: Arc<Shared>,
    queue_permits: Arc<Semaphore>,
    /// Only its holder waits for the write permit, so a file's workers write in round-robin order.
    write_queue: tokio::sync::Mutex<()>,
}

struct Shared {
    path: PathBuf,
    configure: Box<ConfigureConnection>,
    accounts: TenantAccounts,
    thread_budget: Arc<Budget>,
    temp_quota: Arc<TempQuota>,
    memory_budget: Arc<Budget>,
    /// The open connection, which the running job takes.
    connection: Mutex<Option<(Connection, MemoryUsage)>>,
    file_locks: Arc<FileLocks>,
    /// The permit of the running write, or of the open transaction.
    write_permit: Mutex<Option<OwnedSemaphorePermit>>,
    state: Mutex<State>,
}

struct State {
    jobs: VecDeque<Job>,
    /// Whether the thread pool has this worker's task, which is queued or running.
    is_scheduled: bool,
    /// The thread of the running job.
    thread: Option<Arc<PoolThread>>,
    /// The limit that keeps the next job from starting.
    blocking_limit: Option<QuotaExceeded>,
    /// This is `Some` while the connection is open, or a queued job may open it.
    descriptors: Option<Reservation>,
    has_idle_timer: bool,
    last_job_end: Instant,
}

impl SqliteWorker {
    /// Creates a worker without any I/O. `configure` runs whenever `path` is opened. Jobs fail with
    /// `SQLITE_NOMEM` at the app's memory limit, and with `SQLITE_FULL` at those of `temp_quota`.
    pub fn new(
        path: &Path,
        context: &CapabilityContext,
        temp_quota: Arc<TempQuota>,
        configure: impl Fn(&mut Connection) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let shared = Shared {
            path: path.into(),
            configure: Box::new(configure),
            accounts: context.accounts.clone(),
            thread_budget: Budget::for_account(&context.accounts.threads),
            temp_quota,
            memory_budget: Arc::clone(&context.memory),
            connection: Mutex::default(),
            file_locks: FileLocks::for_path(path),
            write_permit: Mutex::default(),
            state: Mutex::new(State {
                jobs: VecDeque::new(),
                is_scheduled: false,
                thread: None,
                blocking_limit: None,
                descriptors: None,
                has_idle_timer: false,
                last_job_end: Instant::now(),
            }),
        };
        Self {
            shared: Arc::new(shared),
            queue_permits: Arc::new(Semaphore::new(QUEUE_CAPACITY)),
            write_queue: tokio::sync::Mutex::default(),
        }
    }

    /// Runs `work` after all earlier jobs, and creates the file if it is missing. It waits for a
    /// thread and for descriptors without a timeout. If the future is dropped, a job that has
    /// started runs to completion, and a queued job is skipped.
    pub async fn run<T, E>(
        &self,
        access: Access,
        work: impl FnOnce(&mut Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        if access == Access::Read {
            return self.run_unordered(|_, connection| work(connection)).await;
        }
        // The file's other writers must not wait while this one waits for descriptors.
        if self.shared.state.lock().descriptors.is_none() {
            self.run_unordered(|_, _| Ok::<_, Error>(())).await?;
        }
        let (write_permit, wait_time) = self.acquire_write_permit().await;
        // Without the permit, `work` still succeeds if it does not need SQLite's lock.
        let write = move |shared: &Shared, connection: &mut Connection| {
            *shared.write_permit.lock() = write_permit;
            connection.busy_timeout(BUSY_TIMEOUT.saturating_sub(wait_time))?;
            let result = work(connection);
            // An error here must not hide the result of a write that has been committed.
            let _ = connection.busy_timeout(BUSY_TIMEOUT);
            result
        };
        self.run_unordered(write).await
    }

    /// Returns the file's write permit, or `None` after `BUSY_TIMEOUT`, and the time waited for it.
    async fn acquire_write_permit(&self) -> (Option<OwnedSemaphorePermit>, Duration) {
        let _guard = self.write_queue.lock().await;
        let permit = Arc::clone(&self.shared.file_locks.write_permits).acquire_owned();
        let start_time = Instant::now();
        let permit = timeout(BUSY_TIMEOUT, permit).await;
        (permit.ok().and_then(Result::ok), start_time.elapsed())
    }

    /// Runs `work` without regard to the file's other connections.
    async fn run_unordered<T, E>(
        &self,
        work: impl FnOnce(&Shared, &mut Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let permit = Arc::clone(&self.queue_permits).acquire_owned().await;
        let (result_sender, result_receiver) = oneshot::channel();
        let job: Job = Box::new(move |shared, connection| {
            if !result_sender.is_closed() {
                let connection = shared.get_or_open(connection).map_err(E::from);
                let result = connection.and_then(|connection| work(shared, connection));
                let _ = result_sender.send(result);
            }
            drop(permit);
        });
        self.shared.submit_with_descriptors(job).await?;
        result_receiver.await.unwrap_or_else(|_| {
            let message = "the SQLite job panicked";
            Err(new_sqlite_error(ffi::SQLITE_INTERNAL, message.into()).into())
        })
    }

    /// Like `run`, but fails if a limit still keeps the job from starting after `wait_timeout`.
    pub async fn run_with_wait_timeout<T, E>(
        &self,
        wait_timeout: Duration,
        access: Access,
        work: impl FnOnce(&mut Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + From<QuotaExceeded> + Send + 'static,
    {
        let mut job = pin!(self.run(access, work));
        loop {
            if let Ok(result) = timeout(wait_timeout, &mut job).await {
                return result;
            }
            if let Some(exceeded) = self.get_blocking_limit() {
                return Err(exceeded.into());
            }
        }
    }

    /// Returns the limit on threads or descriptors that keeps the next job from starting.
    pub fn get_blocking_limit(&self) -> Option<QuotaExceeded> {
        self.shared.state.lock().blocking_limit
    }

    /// Gives the running job the lowest priority. Returns `false` if none is running.
    pub fn demote_running_job(&self) -> bool {
        let state = self.shared.state.lock();
        (state.thread.as_ref().map(|thread| thread.demote())).is_some()
    }

    /// Waits for earlier jobs, then closes the connection. A later job reopens it.
    pub async fn close(&self) {
        let _ = self.start_close().await;
    }

    /// Returns a receiver that completes once the connection is closed.
    fn start_close(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let state = self.shared.state.lock();
        if state.descriptors.is_some() {
            // If no thread can start, the idle timer or the drop of `Shared` closes the connection.
            let close: Job = Box::new(|shared, connection| {
                if let Some(connection) = connection.take() {
                    shared.file_locks.close_connection(connection);
                }
                drop(sender);
            });
            let _ = self.shared.submit(state, close);
        }
        receiver
    }
}

/// Closing can write the log to the database, which must not block the dropping thread.
impl Drop for SqliteWorker {
    fn drop(&mut self) {
        drop(self.start_close());
    }
}

impl Shared {
    async fn submit_with_descriptors(self: &Arc<Self>, job: Job) -> Result<()> {
        let (mut reservation, mut backoff) = (None, Backoff::new());
        loop {
            {
                let mut state = self.state.lock();
                state.descriptors = state.descriptors.take().or(reservation.take());
                if state.descriptors.is_some() {
                    if !std::mem::replace(&mut state.has_idle_timer, true) {
                        tokio::spawn(close_when_idle(Arc::downgrade(self)));
                    }
                    return self.submit(state, job);
                }
            }
            let account = &self.accounts.descriptors;
            match account.reserve_units(DESCRIPTORS_PER_CONNECTION).await {
                Ok(reserved) => reservation = Some(reserved),
                Err(exceeded) => {
                    self.state.lock().blocking_limit = Some(exceeded);
                    backoff.wait().await;
                }
            }
        }
    }

    fn submit(self: &Arc<Self>, mut state: MutexGuard<'_, State>, job: Job) -> Result<()> {
        if !state.is_scheduled {
            let shared = Arc::clone(self);
            let step = move |thread: &Arc<PoolThread>| shared.run_next_job(thread);
            state.blocking_limit = thread_pool::spawn_steps(&self.thread_budget, step)
                .map_err(|error| new_sqlite_error(ffi::SQLITE_INTERNAL, error.to_string()))?;
            state.is_scheduled = true;
        }
        state.jobs.push_back(job);
        Ok(())
    }

    fn run_next_job(&self, thread: &Arc<PoolThread>) -> ControlFlow<()> {
        let job = {
            let mut state = self.state.lock();
            (state.thread, state.blocking_limit) = (Some(Arc::clone(thread)), None);
            state.jobs.pop_front()
        };
        let is_open = job.is_none_or(|job| self.run_job(job));
        let mut state = self.state.lock();
        (state.thread, state.last_job_end) = (None, Instant::now());
        if !state.jobs.is_empty() {
            state.blocking_limit = Some(self.accounts.threads.resource().exceeded());
            return ControlFlow::Continue(());
        }
        state.is_scheduled = false;
        state.descriptors.take_if(|_| !is_open);
        ControlFlow::Break(())
    }

    /// Returns whether the connection is open after `job`.
    fn run_job(&self, job: Job) -> bool {
        let mut slot = self.connection.lock();
        let (mut connection, memory_usage) = slot.take().unzip();
        let memory_usage = memory_usage.unwrap_or_else(|| MemoryUsage::new(&self.memory_budget));
        temp_files::set_thread_quota(Some(Arc::clone(&self.temp_quota)));
        let memory_usage = memory_usage.count_during(|| {
            if catch_unwind(AssertUnwindSafe(|| job(self, &mut connection))).is_err() {
                connection = None;
            }
        });
        temp_files::set_thread_quota(None);
        if connection.as_ref().is_none_or(Connection::is_autocommit) {
            *self.write_permit.lock() = None;
        }
        *slot = connection.map(|connection| (connection, memory_usage));
        slot.is_some()
    }

    fn get_or_open<'a>(&self, slot: &'a mut Option<Connection>) -> Result<&'a mut Connection> {
        if let Some(connection) = slot {
            return Ok(connection);
        }
        let mut connection = open::open_connection(&self.path)?;
        (self.configure)(&mut connection)?;
        Ok(slot.insert(connection))
    }

    fn get_idle_timeout(&self) -> Duration {
        let descriptors = self.accounts.descriptors.resource();
        // Closing lowers this count, so it shortens the timeout of only the excess connections.
        let descriptor_count = OPEN_CONNECTION_COUNT.load(Relaxed) * DESCRIPTORS_PER_CONNECTION;
        let is_under_pressure = descriptor_count > descriptors.limit() / 2
            || descriptors.has_recent_refusal()
            || self.accounts.memory.resource().has_recent_refusal();
        match is_under_pressure {
            true => PRESSURE_IDLE_TIMEOUT,
            false => IDLE_TIMEOUT,
        }
    }
}

/// Runs while the connection is open. Only a transaction has state that closing would lose.
async fn close_when_idle(shared: Weak<Shared>) {
    OPEN_CONNECTION_COUNT.fetch_add(1, Relaxed);
    while let Some(shared) = shared.upgrade() {
        let idle_timeout = shared.get_idle_timeout();
        {
            let mut state = shared.state.lock();
            if state.descriptors.is_none() {
                state.has_idle_timer = false;
                break;
            }
            if !state.is_scheduled && state.last_job_end.elapsed() >= idle_timeout {
                let close: Job = Box::new(|shared, connection| {
                    if let Some(idle) = connection.take_if(|connection| connection.is_autocommit())
                    {
                        shared.file_locks.close_connection(idle);
                    }
                });
                // If no thread can start, the next iteration tries again.
                let _ = shared.submit(state, close);
            }
        }
        drop(shared);
        sleep(idle_timeout.min(IDLE_CHECK_INTERVAL)).await;
    }
    OPEN_CONNECTION_COUNT.fetch_sub(1, Relaxed);
}

pub fn new_sqlite_error(code: i32, message: String) -> Error {
    Error::SqliteFailure(ffi::Error::new(code), Some(message))
}
