//! Runs the host's own statements on a pooled connection, with one round trip for several.

use std::collections::BTreeSet;

use tokio::time::timeout;

use super::{
    Error, ErrorKind, PooledConnection, Result, Statement, Value, connection::Connection,
    decode_rows,
};

/// The rows of one statement, without the column names.
pub type Rows = Vec<Vec<Value>>;

impl PooledConnection {
    /// Runs `statements` in order until one fails. They must leave no session state, and on
    /// PostgreSQL they must cast each `Value::Bytes` to the type of its binary format.
    pub async fn run_batch(&mut self, statements: Vec<Statement>) -> Result<Vec<Rows>> {
        let (connection, factory) = self.get_parts();
        let outcomes = match connection {
            Connection::Postgres(connection) if !statements.is_empty() => {
                let limits = &factory.limits;
                let run = connection.run_batch(&statements, factory);
                let result = timeout(limits.statement_timeout, run).await;
                result.map_err(|_| Error::timed_out(limits))??
            }
            connection => {
                let mut outcomes = Vec::new();
                for statement in statements {
                    outcomes.push(Box::pin(connection.run(statement, factory)).await?);
                }
                outcomes
            }
        };
        let decode = |rows: &[u8]| Ok(decode_rows(rows)?.into_iter().skip(1).collect());
        (outcomes.iter().map(|outcome| decode(&outcome.rows))).collect()
    }

    /// Listens on `channel` for the rest of the session, and returns whether notifications can
    /// arrive. The pool must serve no other purpose.
    pub async fn subscribe(&mut self, channel: &str) -> Result<bool> {
        match self.get_parts() {
            (Connection::Postgres(connection), factory) => {
                connection.subscribe(channel, factory).await
            }
            (Connection::Sqlite(_), _) => Ok(false),
        }
    }

    /// Waits for notifications, and returns their distinct payloads. It is cancel-safe.
    pub async fn receive_notifications(&mut self) -> Result<BTreeSet<String>> {
        match self.get_parts().0 {
            Connection::Postgres(connection) => connection.receive_notifications().await,
            Connection::Sqlite(_) => Err(Error::new(
                ErrorKind::Rejected,
                "SQLite has no notifications",
            )),
        }
    }
}
