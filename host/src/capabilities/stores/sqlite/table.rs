//! The schema of the stores in a SQLite file, and the statements that operate on it.

use std::{ops::Range, time::UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use crate::{
    capabilities::{
        sql::worker::memory,
        state::{Error, KEYS_PER_PAGE, compute_entry_cost},
        stores::{FORMAT, StoreConfig, named::Ttl},
    },
    quota::QuotaExceeded,
};

/// The format version is in a table, because another program may use the file's `user_version`.
/// Keys are blobs, which sort bytewise and may contain NUL.
const SCHEMA: &str = "
    create table sillo_format (version integer not null);
    create table sillo_stores (
        id integer primary key,
        namespace text not null,
        name text not null,
        used integer not null default 0,
        unique (namespace, name)
    );
    create table sillo_entries (
        store integer not null,
        key blob not null,
        expires integer,
        cost integer not null,
        value blob not null,
        primary key (store, key)
    );
    create index sillo_expiries on sillo_entries (store, expires) where expires is not null;
    create trigger sillo_added after insert on sillo_entries begin
        update sillo_stores set used = used + new.cost where id = new.store;
    end;
    create trigger sillo_resized after update of cost on sillo_entries
    when new.cost != old.cost begin
        update sillo_stores set used = used + new.cost - old.cost where id = new.store;
    end;
    create trigger sillo_removed after delete on sillo_entries begin
        update sillo_stores set used = used - old.cost where id = old.store;
    end;
";

/// Expired entries that each write removes. Removing more than a write adds clears them without a
/// long pause.
const EXPIRED_ENTRIES_PER_WRITE: i64 = 16;

#[derive(Debug, thiserror::Error)]
pub(super) enum TransactionError {
    #[error(transparent)]
    Store(#[from] Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    /// The transaction timed out while it waited for a thread or for descriptors.
    #[error(transparent)]
    NotStarted(#[from] QuotaExceeded),
}

impl From<rusqlite::Error> for TransactionError {
    fn from(error: rusqlite::Error) -> Self {
        match memory::find_refusal(&error) {
            Some(exceeded) => Self::Store(exceeded.into()),
            None => Self::Sqlite(error),
        }
    }
}

/// Creates the tables, unless the file already has them in any format.
pub(super) fn create_schema(connection: &mut Connection) -> rusqlite::Result<()> {
    let has_schema = |connection: &Connection| connection.table_exists(None, "sillo_format");
    if has_schema(connection)? {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if !has_schema(&transaction)? {
        transaction.execute_batch(SCHEMA)?;
        transaction.execute("insert into sillo_format values (?)", [FORMAT])?;
    }
    transaction.commit()
}

pub(super) struct Entry {
    pub value: Vec<u8>,
    pub expires_at: Option<i64>,
}

/// A view of one store's entries during one transaction.
pub(super) struct Table<'a> {
    connection: &'a Connection,
    config: &'a StoreConfig,
    /// The store's row id in `sillo_stores`, or `None` before its first write.
    id: Option<i64>,
    /// The transaction's start time, in Unix milliseconds.
    now: i64,
}

impl<'a> Table<'a> {
    pub fn open(
        connection: &'a Connection,
        config: &'a StoreConfig,
    ) -> Result<Self, TransactionError> {
        let mut table = Self {
            connection,
            config,
            id: None,
            now: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
        };
        // Each transaction checks the format, because a newer host may migrate the open file.
        let format = table.query_integer("select version from sillo_format", [])?;
        if format != Some(FORMAT) {
            return Err(config.build_format_error(format.unwrap_or(0)).into());
        }
        let select_id = "select id from sillo_stores where namespace = ? and name = ?";
        table.id = table.query_integer(select_id, [&config.namespace, &config.name])?;
        Ok(table)
    }

    pub fn compute_expiry(&self, ttl: Ttl) -> Option<i64> {
        ttl.map(|ttl| self.now + ttl)
    }

    pub fn get_live_entry(&self, key: &str) -> Result<Option<Entry>, TransactionError> {
        let mut select = self.connection.prepare_cached(
            "select value, expires from sillo_entries
             where store = ? and key = ? and (expires is null or expires > ?)",
        )?;
        let entry = select.query_row(params![self.id, key.as_bytes(), self.now], |row| {
            let (value, expires_at) = row.try_into()?;
            Ok(Entry { value, expires_at })
        });
        Ok(entry.optional()?)
    }

    pub fn keys(&self, range: Range<Vec<u8>>) -> Result<Vec<String>, TransactionError> {
        let mut select = self.connection.prepare_cached(
            "select key from sillo_entries
             where store = ? and key >= ? and key < ? and (expires is null or expires > ?)
             order by key",
        )?;
        let keys = select.query_map(params![self.id, range.start, range.end, self.now], |row| {
            Ok(String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?).into_owned())
        })?;
        Ok(keys.take(KEYS_PER_PAGE).collect::<Result<_, _>>()?)
    }

    /// Inserts or replaces an entry. After an error, the transaction must be rolled back.
    pub fn put(
        &mut self,
        key: &str,
        value: &[u8],
        expires_at: Option<i64>,
    ) -> Result<(), TransactionError> {
        if self.id.is_none() {
            let insert_store =
                "insert into sillo_stores (namespace, name) values (?, ?) returning id";
            self.id =
                self.query_integer(insert_store, [&self.config.namespace, &self.config.name])?;
        }
        self.remove_expired()?;
        let (key_bytes, cost) = (key.as_bytes(), compute_entry_cost(key, value) as i64);
        while !self.fits_quota(key_bytes, cost)? {
            if self.remove_expired()? == 0 {
                let quota = self.config.quota;
                return Err(Error::Full { quota }.into());
            }
        }
        self.execute(
            "insert into sillo_entries (store, key, expires, cost, value) values (?1, ?2, ?3, ?4, ?5)
             on conflict do update set expires = ?3, cost = ?4, value = ?5",
            params![self.id, key_bytes, expires_at, cost, value],
        )?;
        Ok(())
    }

    /// Deletes `key`. Returns whether it existed and had not expired.
    pub fn remove(&self, key: &str) -> Result<bool, TransactionError> {
        let was_live = self.query_integer(
            "delete from sillo_entries where store = ? and key = ?
             returning expires is null or expires > ?",
            params![self.id, key.as_bytes(), self.now],
        )?;
        Ok(was_live == Some(1))
    }

    /// Sets the expiry of `key`. Returns whether it existed and had not expired.
    pub fn expire(&self, key: &str, ttl: Ttl) -> Result<bool, TransactionError> {
        let row_count = self.execute(
            "update sillo_entries set expires = ?
             where store = ? and key = ? and (expires is null or expires > ?)",
            params![self.compute_expiry(ttl), self.id, key.as_bytes(), self.now],
        )?;
        Ok(row_count == 1)
    }

    /// Returns whether the quota allows an entry of `cost` bytes under `key`. A write that adds no
    /// bytes is always allowed, so that a store can shrink to a quota that was lowered.
    fn fits_quota(&self, key: &[u8], cost: i64) -> rusqlite::Result<bool> {
        let select_cost = "select cost from sillo_entries where store = ? and key = ?";
        let growth = cost
            - self
                .query_integer(select_cost, params![self.id, key])?
                .unwrap_or(0);
        let used = self.query_integer("select used from sillo_stores where id = ?", [self.id])?;
        Ok(growth <= 0 || (used.unwrap_or(0) + growth) as usize <= self.config.quota)
    }

    fn remove_expired(&self) -> rusqlite::Result<usize> {
        self.execute(
            "delete from sillo_entries where rowid in
             (select rowid from sillo_entries where store = ? and expires <= ? limit ?)",
            params![self.id, self.now, EXPIRED_ENTRIES_PER_WRITE],
        )
    }

    fn query_integer(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
    ) -> rusqlite::Result<Option<i64>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_row(params, |row| row.get(0)).optional()
    }

    fn execute(&self, sql: &str, params: impl rusqlite::Params) -> rusqlite::Result<usize> {
        self.connection.prepare_cached(sql)?.execute(params)
    }
}
