//! Locates and opens a SQLite file.

use std::{
    path::{Path, PathBuf},
    sync::Once,
    thread,
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, Result, ffi};

use super::{memory, temp_files};

/// Maximum time that a statement waits for a lock that another connection holds.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// The path in a `sqlite:` URL is invalid.
#[derive(Debug, thiserror::Error)]
pub enum SqlitePathError {
    #[error("SQLite needs a file path, such as `sqlite:app.db`")]
    NotAFile,
    #[error("a `sqlite:` URL takes nothing after a `?`: query parameters are not supported")]
    HasQuery,
}

/// Resolves `path`, the part of a URL after `sqlite:`, relative to `directory`.
pub fn parse_path(path: &str, directory: &Path) -> Result<PathBuf, SqlitePathError> {
    match path.strip_prefix("//").unwrap_or(path) {
        "" | ":memory:" => Err(SqlitePathError::NotAFile),
        // Query parameters would become part of the name of a new, empty file.
        path if path.contains('?') => Err(SqlitePathError::HasQuery),
        path => Ok(directory.join(path)),
    }
}

/// Installs the allocator and the VFS, once for the process.
pub fn configure_library() {
    static CONFIGURED: Once = Once::new();
    CONFIGURED.call_once(|| {
        let codes = [memory::install_allocator(), temp_files::install_vfs()];
        assert_eq!(
            codes,
            [ffi::SQLITE_OK; 2],
            "SQLite was used before it was configured"
        );
    });
}

/// Opens `path` in WAL mode, so readers never wait for a writer, and syncs each commit to disk.
pub(super) fn open_connection(path: &Path) -> Result<Connection> {
    configure_library();
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
        | OpenFlags::SQLITE_OPEN_CREATE
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // The `./` prefix disables the special meaning of names such as `:memory:` and `file:`.
    let connection = Connection::open_with_flags(Path::new(".").join(path), flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Connections that race to switch a new file to WAL get `SQLITE_BUSY` despite the busy timeout.
    let retry_interval = Duration::from_millis(10);
    let start_time = std::time::Instant::now();
    while let Err(error) = connection.execute_batch("pragma journal_mode = wal") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
            || start_time.elapsed() > BUSY_TIMEOUT
        {
            return Err(error);
        }
        thread::sleep(retry_interval);
    }
    connection.execute_batch("pragma synchronous = full; pragma journal_size_limit = 16777216")?;
    Ok(connection)
}
