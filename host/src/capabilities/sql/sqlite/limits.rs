//! Limits the complexity of a guest's SQL and the disk space that it uses.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rusqlite::{Connection, Result, config::DbConfig, limits::Limit};

use super::functions::patterns::MAX_PATTERN_LENGTH;
use crate::{
    capabilities::{
        CapabilityContext,
        sql::{
            Limits,
            sqlite::worker::temp_files::TempQuota,
            statement::{MAX_SQL_SIZE, STATEMENT_CACHE_CAPACITY},
        },
    },
    quota::{Budget, LimitKind},
    weak_map::WeakMap,
};

pub(super) const FILE_LIMIT_NAME: &str = "database file limit";
/// The descriptor limit is fixed at `MAX_TEMP_FILES`.
pub(super) static TEMP_FILES: LimitKind = LimitKind::count("temporary file count limit", None);
/// The size limit is derived from `--database-file-limit` by `TEMP_BYTES_FACTOR` and
/// `MIN_TEMP_BYTES`.
pub(super) static TEMP_BYTES: LimitKind = LimitKind::bytes(
    "temporary file size limit",
    Some("max(2 * --database-file-limit, 64 MiB)"),
);

/// Minimum size limit of the write-ahead log in bytes, well above its growth between checkpoints.
const MIN_WAL_LIMIT: usize = 32 << 20;
/// Minimum limit on a value's size in bytes. SQLite also applies that limit when it reads the
/// schema.
const MIN_VALUE_LIMIT: usize = MAX_SQL_SIZE;
const MAX_PROGRAM_STEPS: i32 = 250_000;
/// The most characters that one call of SQLite's own `like` or `glob` may compare, which is the
/// product of its arguments' lengths. `functions::patterns` handles longer patterns.
const MAX_PATTERN_COMPARISONS: usize = 1 << 30;
/// SQLite uses patterns of up to this many bytes itself.
const MIN_PATTERN_LIMIT: usize = 16;
/// Maximum number of tables, indexes, views and triggers. Each nested virtual table uses stack.
const MAX_SCHEMA_OBJECTS: i32 = 5000;
const MAX_TRIGGER_DEPTH: i32 = 32;
/// Temporary files may total this multiple of `max_file_size`: a merge sort holds its data twice.
const TEMP_BYTES_FACTOR: usize = 2;
const MIN_TEMP_BYTES: usize = 64 << 20;
const MAX_TEMP_FILES: usize = 64;

/// Applies `limits` and the fixed limits to `connection`.
pub(super) fn apply_limits(connection: &Connection, limits: &Limits) -> Result<()> {
    let page_size: u32 = connection.query_row("pragma page_size", [], |row| row.get(0))?;
    let pages = (limits.max_file_size / page_size as usize).clamp(1, i32::MAX as usize);
    connection.execute_batch(&format!(
        "pragma foreign_keys = on; pragma max_page_count = {pages}; pragma temp_store = file"
    ))?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    // As in PostgreSQL, a misspelled "name" is an error and not a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    let value_limit = limits
        .max_result_size
        .clamp(MIN_VALUE_LIMIT, i32::MAX as usize);
    let pattern_limit =
        (MAX_PATTERN_COMPARISONS / value_limit).clamp(MIN_PATTERN_LIMIT, MAX_PATTERN_LENGTH);
    for (limit, value) in [
        (Limit::SQLITE_LIMIT_ATTACHED, 0),
        (Limit::SQLITE_LIMIT_LENGTH, value_limit as i32),
        (
            Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH,
            pattern_limit as i32,
        ),
        (Limit::SQLITE_LIMIT_SCHEMA, MAX_SCHEMA_OBJECTS),
        (Limit::SQLITE_LIMIT_TRIGGER_DEPTH, MAX_TRIGGER_DEPTH),
        (Limit::SQLITE_LIMIT_VDBE_OP, MAX_PROGRAM_STEPS),
        (Limit::SQLITE_LIMIT_WORKER_THREADS, 0),
    ] {
        connection.set_limit(limit, value)?;
    }
    connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
    Ok(())
}

/// Returns the quota that all of an app's connections to `path` share, across its versions.
pub(super) fn get_temp_quota(
    context: &CapabilityContext,
    path: &Path,
    limits: &Limits,
) -> Arc<TempQuota> {
    /// A key is the app, the path and the limit in bytes.
    static QUOTAS: Mutex<WeakMap<(String, PathBuf, usize), TempQuota>> = Mutex::new(WeakMap::new());

    let max_bytes = (limits.max_file_size.saturating_mul(TEMP_BYTES_FACTOR)).max(MIN_TEMP_BYTES);
    let key = (context.app.clone(), path.to_owned(), max_bytes);
    QUOTAS.lock().get_or_create(&key, || {
        let account = Arc::clone(&context.accounts.descriptors);
        let descriptors = Budget::new(&TEMP_FILES, MAX_TEMP_FILES, Some(account), None);
        TempQuota::new(
            path,
            Budget::new(&TEMP_BYTES, max_bytes, None, None),
            descriptors,
        )
    })
}

/// Returns the size limit of the write-ahead log, in bytes.
pub fn get_wal_limit(limits: &Limits) -> usize {
    limits.max_file_size.max(MIN_WAL_LIMIT)
}

/// Truncates the write-ahead log if it exceeds `max_size` bytes. Returns `false` if readers prevent
/// that: the log grows for as long as reads overlap, whatever the size of the database.
pub fn enforce_wal_limit(connection: &Connection, max_size: usize) -> Result<bool> {
    let wal_path = format!("{}-wal", connection.path().unwrap_or_default());
    let size = std::fs::metadata(wal_path).map_or(0, |metadata| metadata.len());
    if size <= max_size as u64 {
        return Ok(true);
    }
    let is_blocked = |row: &rusqlite::Row<'_>| row.get::<_, bool>(0);
    Ok(!connection.query_row("pragma wal_checkpoint(truncate)", [], is_blocked)?)
}
