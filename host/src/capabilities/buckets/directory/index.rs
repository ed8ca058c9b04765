//! The SQLite index of a directory's objects, which is opened for one transaction at a time.
//!
//! It has a persistent rollback journal. Unlike a write-ahead log, that costs nothing to open, lets
//! a full disk still be read and deleted from, and works on a network file system.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path, thread, time::Duration};

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row};

use super::blobs::{OBJECTS_DIRECTORY, PENDING_DIRECTORY};
use crate::capabilities::{
    buckets::{Error, ErrorKind, ObjectInfo, Result},
    sql::worker::configure_library,
};

/// The version of the directory's layout. Any change that an older host would misread increments it.
const FORMAT: i64 = 1;
const FILE_NAME: &str = "index.db";
const SCHEMA: &str = "
    create table bucket (used_bytes integer not null, signing_key blob not null) strict;
    create table objects (
        key text primary key,
        blob_id text not null unique,
        size integer not null,
        modified integer not null,
        content_type text not null
    ) strict, without rowid";
const SELECT_ENTRIES: &str = "select key, blob_id, size, modified, content_type from objects";
/// Bytes charged for an object's row, inode and last disk block, so that the quota bounds empty ones.
const OBJECT_OVERHEAD_BYTES: u64 = 4096;
/// SQLite's own interval grows to 100 ms, which misses the gaps between another process's writes.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(super) struct Entry {
    pub key: String,
    pub blob_id: String,
    pub size: u64,
    /// Seconds since the Unix epoch.
    pub modified: u64,
    pub content_type: String,
}

impl Entry {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            key: row.get(0)?,
            blob_id: row.get(1)?,
            size: row.get::<_, i64>(2)? as u64,
            modified: row.get::<_, i64>(3)? as u64,
            content_type: row.get(4)?,
        })
    }

    pub fn format_etag(&self) -> String {
        format!("\"{}\"", self.blob_id)
    }

    pub fn into_info(self) -> ObjectInfo {
        ObjectInfo {
            etag: self.format_etag(),
            key: self.key,
            size: self.size,
            modified: self.modified,
            content_type: Some(self.content_type),
        }
    }
}

/// Returns how much of the quota an object of `size` bytes uses.
pub(super) fn get_charged_bytes(size: u64) -> u64 {
    size.saturating_add(OBJECT_OVERHEAD_BYTES)
}

/// An open transaction, which is rolled back when it is dropped. Every method blocks.
pub(super) struct Index(Connection);

impl Index {
    /// Returns `None` if the bucket at `root` has not been created.
    pub fn begin_read(root: &Path, lock_timeout: Duration) -> Result<Option<Self>> {
        if !root.join(FILE_NAME).try_exists()? {
            return Ok(None);
        }
        let index = Self::open(root, OpenFlags::empty(), "begin", lock_timeout)?;
        Ok(index.has_schema()?.then_some(index))
    }

    /// Creates the bucket at `root` if necessary.
    pub fn begin_write(root: &Path, lock_timeout: Duration) -> Result<Self> {
        if !root.try_exists()? {
            // The index contains the signing key.
            DirBuilder::new().recursive(true).mode(0o700).create(root)?;
        }
        let begin = "pragma journal_mode = persist; pragma synchronous = full; begin immediate";
        let index = Self::open(root, OpenFlags::SQLITE_OPEN_CREATE, begin, lock_timeout)?;
        while !index.has_schema()? {
            index.create_schema(root)?;
            index.0.execute_batch("commit; begin immediate")?;
        }
        Ok(index)
    }

    /// `lock_timeout` limits each statement's wait for another process's lock.
    fn open(
        root: &Path,
        extra_flags: OpenFlags,
        begin_sql: &str,
        lock_timeout: Duration,
    ) -> Result<Self> {
        configure_library();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection =
            Connection::open_with_flags(root.join(FILE_NAME), flags | extra_flags)?;
        connection.busy_handler(Some(move |attempt_count: i32| {
            thread::sleep(LOCK_POLL_INTERVAL);
            LOCK_POLL_INTERVAL * attempt_count.unsigned_abs() < lock_timeout
        }))?;
        connection.execute_batch(begin_sql)?;
        Ok(Self(connection))
    }

    /// Fails if the index has another format.
    fn has_schema(&self) -> Result<bool> {
        match self
            .0
            .query_row("pragma user_version", [], |row| row.get::<_, i64>(0))?
        {
            0 => Ok(false),
            FORMAT => Ok(true),
            found => Err(Error::new(
                ErrorKind::Other,
                format!(
                    "the bucket's directory has format {found}, and this host supports {FORMAT}"
                ),
            )),
        }
    }

    fn create_schema(&self, root: &Path) -> Result<()> {
        for name in [OBJECTS_DIRECTORY, PENDING_DIRECTORY] {
            std::fs::create_dir_all(root.join(name))?;
        }
        crate::durable_file::sync_directory(root)?;
        // An ancestor that cannot be synced is one that the host has not created.
        for directory in root.ancestors().skip(1) {
            let _ = crate::durable_file::sync_directory(directory);
        }
        (self.0).execute_batch(&format!("{SCHEMA}; pragma user_version = {FORMAT}"))?;
        let signing_key: [u8; 32] = rand::random();
        (self.0).execute("insert into bucket values (0, ?1)", [&signing_key[..]])?;
        Ok(())
    }

    pub fn commit(&self) -> Result<()> {
        Ok(self.0.execute_batch("commit")?)
    }

    pub fn get_signing_key(&self) -> Result<Vec<u8>> {
        Ok((self.0).query_row("select signing_key from bucket", [], |row| row.get(0))?)
    }

    pub fn get_used_bytes(&self) -> Result<u64> {
        let sql = "select used_bytes from bucket";
        Ok(self.0.query_row(sql, [], |row| row.get::<_, i64>(0))? as u64)
    }

    pub fn find(&self, key: &str) -> Result<Option<Entry>> {
        let sql = format!("{SELECT_ENTRIES} where key = ?1");
        Ok(self.0.query_row(&sql, [key], Entry::from_row).optional()?)
    }

    pub fn has_blob(&self, blob_id: &str) -> Result<bool> {
        let sql = "select exists (select 1 from objects where blob_id = ?1)";
        Ok(self.0.query_row(sql, [blob_id], |row| row.get(0))?)
    }

    /// Returns up to `limit` entries from the key `start` on, while their keys have `prefix`.
    pub fn list(&self, prefix: &str, start: &str, limit: usize) -> Result<Vec<Entry>> {
        let sql = format!("{SELECT_ENTRIES} where key >= ?1 order by key");
        let mut statement = self.0.prepare(&sql)?;
        let entries = (statement.query_map([start], Entry::from_row)?).take_while(|entry| {
            !entry
                .as_ref()
                .is_ok_and(|entry| !entry.key.starts_with(prefix))
        });
        Ok(entries.take(limit).collect::<rusqlite::Result<_>>()?)
    }

    /// Removes `old_entry`, inserts `new_entry`, and updates the usage.
    pub fn replace(&self, old_entry: Option<&Entry>, new_entry: Option<&Entry>) -> Result<()> {
        if let Some(entry) = old_entry {
            (self.0).execute("delete from objects where key = ?1", [&entry.key])?;
        }
        if let Some(entry) = new_entry {
            let (size, modified) = (entry.size as i64, entry.modified as i64);
            self.0.execute(
                "insert into objects values (?1, ?2, ?3, ?4, ?5)",
                (
                    &entry.key,
                    &entry.blob_id,
                    size,
                    modified,
                    &entry.content_type,
                ),
            )?;
        }
        let [old_bytes, new_bytes] = [old_entry, new_entry]
            .map(|entry| entry.map_or(0, |entry| get_charged_bytes(entry.size) as i64));
        if new_bytes != old_bytes {
            let sql = "update bucket set used_bytes = used_bytes + ?1";
            self.0.execute(sql, [new_bytes - old_bytes])?;
        }
        Ok(())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::disk_full(),
            Some(ErrorCode::DatabaseBusy) => Self::new(
                ErrorKind::Busy,
                "another process has locked the bucket's index",
            ),
            _ => Self::directory_unavailable(),
        }
        .with_cause(error)
    }
}
