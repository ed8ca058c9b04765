//! Runs the queue's operations on a SQLite file, which other processes and a guest may use too.

mod lease_lock;
mod watcher;

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, config::DbConfig, limits::Limit, types::ValueRef};

pub use self::lease_lock::LeaseLock;
pub(super) use self::watcher::Watcher;
use super::{
    error::DISK_FULL,
    query::{Row, SqliteQuery},
    schema::{check_schema, ensure_schema},
    session::{Mode, Operation, Session, SessionConnection},
};
use crate::{
    capabilities::{
        CapabilityContext,
        sql::{
            self, Error, ErrorKind, Result, Value,
            worker::{Access, BUSY_TIMEOUT, SqliteWorker, memory, temp_files::TempQuota},
        },
    },
    quota::{Budget, QuotaExceeded},
};

/// Separates the names of the database and the namespace in the name of a notification file. No
/// namespace contains `@`, so that file is never another namespace's default queue.
const NOTIFICATION_INFIX: &str = "-notify@";
const STEPS_BETWEEN_TIMEOUT_CHECKS: i32 = 1000;
const STATEMENT_CACHE_CAPACITY: usize = 32;
/// The limits on one value and on one query's rows, which only a guest's own writes can reach.
const MAX_VALUE_BYTES: i32 = 4 << 20;
const MAX_RESULT_BYTES: usize = 32 << 20;

pub(super) struct SqliteFile {
    pub path: PathBuf,
    /// The file that is created and removed to wake the namespace's consumers in other processes.
    pub notification_path: PathBuf,
    has_pending_notification: AtomicBool,
    /// Held while a notification is sent, so that an exiting process can wait for it.
    notification_lock: Mutex<()>,
    /// Whether the file is in `data_dir`, where the host creates directories.
    is_default: bool,
    /// The limits of the app's database, if the file is one.
    database_limits: Option<sql::Limits>,
}

impl SqliteFile {
    pub fn new(path: &Path, namespace: &str, database_limits: Option<sql::Limits>) -> Self {
        let path = path::absolute(path).unwrap_or_else(|_| path.into());
        let mut notification_path = path.clone().into_os_string();
        notification_path.push([NOTIFICATION_INFIX, namespace].concat());
        Self {
            path,
            notification_path: notification_path.into(),
            has_pending_notification: AtomicBool::new(false),
            notification_lock: Mutex::new(()),
            is_default: false,
            database_limits,
        }
    }

    pub fn new_default(path: &Path, namespace: &str) -> Self {
        Self {
            is_default: true,
            ..Self::new(path, namespace, None)
        }
    }

    pub fn get_directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn create_worker(&self, context: &CapabilityContext) -> SqliteWorker {
        let descriptors = Budget::for_account(&context.accounts.descriptors);
        let temp_quota = TempQuota::new(&self.path, Budget::unlimited(), descriptors);
        let limits = self.database_limits;
        SqliteWorker::new(&self.path, context, temp_quota, move |connection| {
            configure_connection(connection, limits)
        })
    }

    /// Runs all of `operation` in one job of `worker`, so no transaction waits for another thread.
    pub async fn execute<T: Default + Send + 'static>(
        self: &Arc<Self>,
        worker: &SqliteWorker,
        namespace: &Arc<str>,
        mode: Mode,
        operation: impl Operation<T>,
    ) -> Result<T> {
        if self.is_default && !self.exists() {
            let file = Arc::clone(self);
            let create =
                tokio::task::spawn_blocking(move || create_directory(file.get_directory()));
            create
                .await
                .map_err(io::Error::from)?
                .map_err(convert_io_error)?;
        }
        let (namespace, limits) = (Arc::clone(namespace), self.database_limits);
        let work = move |connection: &mut Connection| {
            let result = run_transaction(connection, &namespace, limits, mode, operation);
            connection.progress_handler(0, None::<fn() -> bool>)?;
            if !connection.is_autocommit() {
                connection.execute_batch("rollback")?;
            }
            result
        };
        let access = match mode {
            Mode::Scan => Access::Read,
            _ => Access::Write,
        };
        let result = worker.run_with_wait_timeout(BUSY_TIMEOUT, access, work);
        result.await.map_err(|SqliteError(error)| error)
    }

    /// Wakes the consumers of other processes soon. A busy disk could block the caller's thread.
    pub fn schedule_notification(self: &Arc<Self>) {
        if !self.has_pending_notification.swap(true, SeqCst)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let file = Arc::clone(self);
            runtime.spawn_blocking(move || file.send_pending_notification());
        }
    }

    /// Causes an inotify event for `Watcher`. A failure only delays other processes' consumers.
    pub fn send_pending_notification(&self) {
        let _guard = self.notification_lock.lock();
        if self.has_pending_notification.swap(false, SeqCst) {
            let _ = File::create_new(&self.notification_path);
            let _ = fs::remove_file(&self.notification_path);
        }
    }
}

/// Converts the errors of rusqlite, and the worker's refusals.
struct SqliteError(Error);

impl From<Error> for SqliteError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<QuotaExceeded> for SqliteError {
    fn from(exceeded: QuotaExceeded) -> Self {
        Self(exceeded.into())
    }
}

impl From<rusqlite::Error> for SqliteError {
    fn from(error: rusqlite::Error) -> Self {
        if let Some(exceeded) = memory::find_refusal(&error) {
            return exceeded.into();
        }
        Self(match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Error::new(ErrorKind::Busy, error),
            Some(ErrorCode::OperationInterrupted) => Error::new(ErrorKind::TimedOut, error),
            Some(ErrorCode::DiskFull) => {
                Error::new(ErrorKind::Unavailable, error).with_sqlstate(DISK_FULL)
            }
            _ => Error::new(ErrorKind::Unavailable, error),
        })
    }
}

fn convert_io_error(error: io::Error) -> Error {
    let message = format_args!(
        "cannot create its directory: {error}; set `--data-dir` to a writable directory, or set \
         `--job-queue`"
    );
    match error.kind() {
        io::ErrorKind::StorageFull => {
            Error::new(ErrorKind::Unavailable, message).with_sqlstate(DISK_FULL)
        }
        _ => Error::new(ErrorKind::Unavailable, message),
    }
}

/// Creates `directory` and its ancestors durably, readable only by this user.
fn create_directory(directory: &Path) -> io::Result<()> {
    let Some(parent) = directory.parent().filter(|_| !directory.is_dir()) else {
        return Ok(());
    };
    create_directory(parent)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    crate::durable_file::sync_directory(parent)
}

/// Keeps the SQL of a guest that shares the file, such as a trigger, from running on `connection`.
fn configure_connection(
    connection: &Connection,
    database_limits: Option<sql::Limits>,
) -> rusqlite::Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    // Otherwise a statement is compiled again whenever a parameter could select a partial index.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 0)?;
    connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
    connection.execute_batch("pragma foreign_keys = off; pragma ignore_check_constraints = on")?;
    if let Some(limits) = database_limits {
        let page_size: u32 = connection.query_row("pragma page_size", [], |row| row.get(0))?;
        let page_count = (limits.max_file_size / page_size as usize).clamp(1, i32::MAX as usize);
        connection.execute_batch(&format!("pragma max_page_count = {page_count}"))?;
    }
    Ok(())
}

/// Runs `operation` and commits. After an error, the caller must roll back.
fn run_transaction<T: Default>(
    connection: &mut Connection,
    namespace: &str,
    database_limits: Option<sql::Limits>,
    mode: Mode,
    operation: impl Operation<T>,
) -> Result<T, SqliteError> {
    if let Some(limits) = database_limits.filter(|_| mode != Mode::Scan)
        && !sql::enforce_wal_limit(connection, sql::get_wal_limit(&limits))?
    {
        let message = "the write-ahead log exceeds `--database-file-limit`, and long-running \
                       reads prevent its truncation";
        return Err(Error::new(ErrorKind::Busy, message).into());
    }
    connection.execute_batch(match mode {
        Mode::Scan => "begin",
        Mode::Step => "pragma synchronous = normal; begin immediate",
        Mode::Enqueue | Mode::Maintenance => "pragma synchronous = full; begin immediate",
    })?;
    let deadline = Instant::now() + mode.get_timeout();
    let is_expired = move || Instant::now() > deadline;
    connection.progress_handler(STEPS_BETWEEN_TIMEOUT_CHECKS, Some(is_expired))?;
    let mut session = Session {
        namespace,
        connection: SessionConnection::Sqlite(connection),
    };
    let run = async move {
        match mode {
            Mode::Scan if !check_schema(&mut session).await? => return Ok(T::default()),
            Mode::Scan => {}
            _ => ensure_schema(&mut session).await?,
        }
        operation(session).await
    };
    let result: Result<T> = (run.now_or_never()).expect("a SQLite session never returns `Pending`");
    let output = result?;
    connection.execute_batch("commit")?;
    Ok(output)
}

pub(super) fn run_query(connection: &Connection, query: SqliteQuery) -> Result<Vec<Row>> {
    fetch_rows(connection, &query).map_err(|SqliteError(error)| error)
}

fn fetch_rows(connection: &Connection, query: &SqliteQuery) -> Result<Vec<Row>, SqliteError> {
    let (input_rows, mut rows, mut byte_count) = (query.list_input_rows(), Vec::new(), 0);
    if input_rows.is_empty() {
        return Ok(rows);
    }
    let mut statement = connection.prepare_cached(&query.sql)?;
    let column_count = statement.column_count();
    for input_row in input_rows {
        for (index, value) in query.params.iter().chain(input_row).enumerate() {
            statement.raw_bind_parameter(index + 1, sql::to_value_ref(value))?;
        }
        let mut result_rows = statement.raw_query();
        while let Some(row) = result_rows.next()? {
            let mut values = Vec::with_capacity(column_count);
            for index in 0..column_count {
                byte_count += size_of::<Value>();
                values.push(
                    match memory::with_infallible_allocation(|| row.get_ref(index))? {
                        ValueRef::Integer(integer) => Value::Integer(integer),
                        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                            byte_count += bytes.len();
                            Value::Bytes(bytes.into())
                        }
                        ValueRef::Null | ValueRef::Real(_) => Value::Null,
                    },
                );
            }
            if byte_count > MAX_RESULT_BYTES {
                let message = format_args!("a result exceeds {MAX_RESULT_BYTES} bytes");
                return Err(Error::new(ErrorKind::TooLarge, message).into());
            }
            rows.push(values.into());
        }
    }
    Ok(rows)
}
