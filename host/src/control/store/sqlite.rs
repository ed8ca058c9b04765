//! Runs the store's queries on a SQLite file that only this host opens.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use rusqlite::{Connection, params_from_iter, types::Value as SqliteValue};
use tokio::{sync::Mutex, task::spawn_blocking};

use super::query::{Query, QueryKind, Row};
use crate::capabilities::sql::{Value, configure_sqlite};

/// Only an external program, such as a backup, can hold a lock on the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
/// Each commit is synced to disk, and deleted secrets are overwritten.
const PRAGMAS: &str = "
    pragma journal_mode = wal;
    pragma synchronous = full;
    pragma secure_delete = on;
    pragma cache_size = -512";

pub(super) struct SqliteBackend(Arc<Mutex<Connection>>);

impl SqliteBackend {
    /// Blocks on file I/O.
    pub fn open(path: &Path) -> Result<Self> {
        configure_sqlite();
        // SQLite gives its write-ahead log the mode of the database file.
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.execute_batch(PRAGMAS)?;
        Ok(Self(Arc::new(connection.into())))
    }

    pub async fn run_transaction(&self, queries: Vec<Query>) -> Result<Option<Vec<Vec<Row>>>> {
        let mut connection = Arc::clone(&self.0).lock_owned().await;
        spawn_blocking(move || {
            let transaction = connection.transaction()?;
            let mut results = Vec::new();
            for query in queries {
                let kind = query.kind;
                let rows = run_query(&transaction, query)?;
                if kind == QueryKind::Condition && rows.is_empty() {
                    return Ok(None);
                }
                results.push(rows);
            }
            transaction.commit()?;
            Ok(Some(results))
        })
        .await?
    }
}

fn run_query(connection: &Connection, query: Query) -> rusqlite::Result<Vec<Row>> {
    if query.kind == QueryKind::Script {
        return connection.execute_batch(query.sql).map(|()| Vec::new());
    }
    // SQLite would number `$N` by the order of appearance.
    let mut statement = connection.prepare_cached(&query.sql.replace('$', "?"))?;
    let column_count = statement.column_count();
    let params = query.params.into_iter().map(|value| match value {
        Value::Null => SqliteValue::Null,
        Value::Boolean(boolean) => SqliteValue::Integer(boolean.into()),
        Value::Integer(integer) => SqliteValue::Integer(integer),
        Value::Float(float) => SqliteValue::Real(float),
        Value::Text(text) | Value::Json(text) => SqliteValue::Text(text),
        Value::Bytes(bytes) => SqliteValue::Blob(bytes),
    });
    let rows = statement.query_map(params_from_iter(params), |row| {
        let values = (0..column_count).map(|index| {
            Ok(match row.get(index)? {
                SqliteValue::Null => Value::Null,
                SqliteValue::Integer(integer) => Value::Integer(integer),
                SqliteValue::Real(float) => Value::Float(float),
                SqliteValue::Text(text) => Value::Text(text),
                SqliteValue::Blob(bytes) => Value::Bytes(bytes),
            })
        });
        values.collect::<rusqlite::Result<Vec<_>>>().map(Row::from)
    })?;
    rows.collect()
}
