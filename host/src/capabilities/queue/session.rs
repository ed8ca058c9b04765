//! One interface to the three kinds of connection on which the queue's operations run.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{
    query::{Dialect, Query, Row},
    sqlite,
};
use crate::capabilities::sql::{PooledConnection, Result, Statement, Transaction};

const BEGIN: &str = "begin isolation level read committed";
/// The timeout releases the transaction's locks if this host stalls. A queue's size changes faster
/// than its statistics, so the planner is left no alternative to each statement's index.
const CONFIGURE_TRANSACTION: &str = "
    select set_config('idle_in_transaction_session_timeout', '3s', true),
        set_config('enable_seqscan', $1, true), set_config('enable_bitmapscan', $1, true),
        set_config('jit', 'off', true)";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// A transaction that is synced to disk, and that creates a missing SQLite file.
    Enqueue,
    /// A transaction of a consumer. SQLite does not sync it: a power failure also ends every
    /// consumer of the file, and a lost completion only repeats a job.
    Step,
    /// A transaction that may read every row of the namespace.
    Maintenance,
    /// Statements that only read, and may read every row of the namespace.
    Scan,
}

impl Mode {
    pub fn is_indexed(self) -> bool {
        matches!(self, Self::Enqueue | Self::Step)
    }

    pub fn get_timeout(self) -> Duration {
        Duration::from_secs(if self.is_indexed() { 3 } else { 30 })
    }
}

/// A function that runs queries on a session. It must await nothing else, because SQLite's thread
/// polls it only once.
pub(super) trait Operation<T>:
    for<'a> FnOnce(Session<'a>) -> BoxFuture<'a, Result<T>> + Send + 'static
{
}

impl<T, F> Operation<T> for F where
    F: for<'a> FnOnce(Session<'a>) -> BoxFuture<'a, Result<T>> + Send + 'static
{
}

pub(super) struct Session<'a> {
    pub namespace: &'a str,
    pub connection: SessionConnection<'a>,
}

pub(super) enum SessionConnection<'a> {
    Sqlite(&'a mut rusqlite::Connection),
    /// Unless the mode is `Scan`, the first query begins a transaction.
    Postgres(&'a mut PooledConnection, Mode),
    Guest(&'a Transaction),
}

impl Session<'_> {
    pub fn get_dialect(&self) -> Dialect {
        match &self.connection {
            SessionConnection::Guest(transaction) if transaction.database.dialect() == "sqlite" => {
                Dialect::Sqlite
            }
            SessionConnection::Sqlite(_) => Dialect::Sqlite,
            _ => Dialect::Postgres,
        }
    }

    pub async fn fetch_rows(&mut self, query: Query) -> Result<Vec<Row>> {
        Ok(self.run_batch(vec![query]).await?.pop().unwrap_or_default())
    }

    /// Runs `queries` in order, in one round trip, and returns the rows of each.
    pub async fn run_batch(&mut self, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        self.run_queries(queries, false).await
    }

    /// Like `run_batch`, for an operation's last queries, whose round trip can include the commit.
    pub async fn run_last_batch(&mut self, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        self.run_queries(queries, true).await
    }

    async fn run_queries(&mut self, queries: Vec<Query>, is_last: bool) -> Result<Vec<Vec<Row>>> {
        let (namespace, dialect) = (self.namespace, self.get_dialect());
        let mut batch = Batch::default();
        let mut results = match &mut self.connection {
            SessionConnection::Sqlite(connection) => {
                let run =
                    |query: Query| sqlite::run_query(connection, query.into_sqlite(namespace));
                return queries.into_iter().map(run).collect();
            }
            SessionConnection::Postgres(connection, mode) => {
                let is_transactional = *mode != Mode::Scan;
                if is_transactional && !connection.is_in_transaction() {
                    let allows_scans = if mode.is_indexed() { "off" } else { "on" };
                    let configure = Query::new(CONFIGURE_TRANSACTION).bind_text(allows_scans);
                    batch.add_statements(Query::new(BEGIN), dialect, namespace);
                    batch.add_statements(configure, dialect, namespace);
                }
                batch.add_queries(queries, dialect, namespace);
                if is_transactional && is_last {
                    batch.add_statements(Query::new("commit"), dialect, namespace);
                }
                connection.run_batch(batch.statements).await?
            }
            SessionConnection::Guest(transaction) => {
                batch.add_queries(queries, dialect, namespace);
                transaction.run_batch(batch.statements).await?
            }
        };
        let rows_by_query = batch.ranges.into_iter().map(|range| {
            let rows = results[range].iter_mut().flat_map(std::mem::take);
            rows.map(Row::from).collect()
        });
        Ok(rows_by_query.collect())
    }
}

#[derive(Default)]
struct Batch {
    statements: Vec<Statement>,
    /// The indexes in `statements` of each query whose rows are returned.
    ranges: Vec<std::ops::Range<usize>>,
}

impl Batch {
    fn add_queries(&mut self, queries: Vec<Query>, dialect: Dialect, namespace: &str) {
        for query in queries {
            let start = self.statements.len();
            self.add_statements(query, dialect, namespace);
            self.ranges.push(start..self.statements.len());
        }
    }

    fn add_statements(&mut self, query: Query, dialect: Dialect, namespace: &str) {
        match dialect {
            _ if query.is_empty() => {}
            Dialect::Postgres => {
                let (sql, params) = query.into_postgres(namespace);
                self.statements.push(Statement::query(sql, params, None));
            }
            Dialect::Sqlite => {
                let query = query.into_sqlite(namespace);
                for row in query.list_input_rows() {
                    let params = [&query.params[..], row].concat();
                    (self.statements).push(Statement::query(query.sql.clone(), params, None));
                }
            }
        }
    }
}
