//! A server session, and the resets that isolate each checkout of a connection from the next.
//!
//! Every statement, script or transaction ends with `discard all` in its own pipeline, so it costs
//! no round trip and reaches the same backend through a transaction pooler. Behind a pooler each
//! also starts with one, because the backend's last client may have been any program.

use std::collections::BTreeMap;

use fallible_iterator::FallibleIterator;
use postgres_protocol::{
    escape::escape_literal,
    message::backend::{DataRowBody, Message},
};

use super::{errors::protocol_error, wire::Wire};
use crate::capabilities::sql::{Error, ErrorKind, Result};

const RESET: &str = "discard all";
/// Commits a batch's implicit transaction. `commit` alone would log a warning on the server.
pub(super) const IMPLICIT_COMMIT: [&str; 2] = ["begin", "commit"];
const SERVER_PROPERTIES: &str = "select pg_catalog.pg_backend_pid(), \
    pg_catalog.current_setting('transaction_read_only') = 'on', pg_catalog.pg_is_in_recovery(), \
    pg_catalog.has_function_privilege('pg_catalog.pg_lock_status()', 'execute') \
    and pg_catalog.has_function_privilege('pg_catalog.pg_advisory_unlock_all()', 'execute')";

pub(super) struct Session {
    pub wire: Wire,
    /// The process id and secret key for a CancelRequest.
    pub cancel_key: (i32, i32),
    pub properties: ServerProperties,
    /// Guest SQL has been sent since the last `discard all` that succeeded.
    pub needs_reset: bool,
    is_behind_pooler: bool,
    /// A statement that restores the parameters that a pooler sets, such as `client_encoding`.
    restore_parameters: Option<String>,
}

#[derive(Default)]
pub(super) struct ServerProperties {
    /// New transactions are read-only.
    pub is_read_only: bool,
    pub is_standby: bool,
    /// The role may call the functions that find and release advisory locks.
    pub can_inspect_locks: bool,
    backend_process_id: i32,
}

/// The rows of a simple query, as text. Null is the empty string.
pub(super) type TextRows = Vec<Vec<String>>;

impl Session {
    /// Reads the startup messages from `wire`, and queries the server's properties.
    pub async fn start(wire: Wire) -> Result<Self> {
        let mut session = Self {
            wire,
            cancel_key: (0, 0),
            properties: ServerProperties::default(),
            needs_reset: false,
            is_behind_pooler: false,
            restore_parameters: None,
        };
        session.wire.queue_simple_query(RESET)?;
        session.wire.queue_simple_query(SERVER_PROPERTIES)?;
        let initial = session.read_parameters().await?;
        let after_reset = session.read_parameters().await?;
        session.read_properties().await?;

        // A pooler generates the process id that it gives its client.
        session.is_behind_pooler = session.cancel_key.0 != session.properties.backend_process_id;
        let changed = initial
            .iter()
            .filter(|(name, value)| after_reset.get(*name).is_some_and(|new| new != *value));
        let calls = Vec::from_iter(changed.map(|(name, value)| {
            let (name, value) = (escape_literal(name), escape_literal(value));
            format!("pg_catalog.set_config({name}, {value}, false)")
        }));
        session.restore_parameters =
            (!calls.is_empty()).then(|| format!("select {}", calls.join(", ")));
        Ok(session)
    }

    pub fn is_behind_pooler(&self) -> bool {
        self.is_behind_pooler
    }

    pub async fn refresh_properties(&mut self) -> Result<()> {
        self.wire.queue_simple_query(SERVER_PROPERTIES)?;
        self.read_properties().await
    }

    /// Queues the reset that precedes a checkout's first statement behind a pooler, and returns
    /// its number of commands. They end their transaction, so that `vacuum` can follow them.
    pub fn queue_leading_reset(&mut self) -> Result<usize> {
        if !self.is_behind_pooler || self.wire.is_in_transaction() {
            return Ok(0);
        }
        self.wire.queue_command(RESET)?;
        let Some(restore_parameters) = &self.restore_parameters else {
            return Ok(1);
        };
        self.wire.queue_command(restore_parameters)?;
        self.queue_implicit_commit()?;
        Ok(2 + IMPLICIT_COMMIT.len())
    }

    /// Reads the responses to `queue_leading_reset`. An error has no SQLSTATE, so that it closes
    /// the connection.
    pub async fn read_leading_reset(&mut self, command_count: usize) -> Result<()> {
        let result = self.skip_commands(command_count).await;
        result.map_err(|error| Error::new(ErrorKind::Unavailable, error.message))
    }

    fn queue_implicit_commit(&mut self) -> Result<()> {
        (IMPLICIT_COMMIT.iter()).try_for_each(|command| self.wire.queue_command(command))
    }

    /// Ends the current batch with a commit and the reset. The server then responds to the entire
    /// batch in one write, but skips the reset after an error.
    pub fn queue_commit_and_reset_in_batch(&mut self) -> Result<()> {
        self.queue_implicit_commit()?;
        self.wire.queue_command(RESET)?;
        self.wire.queue_sync();
        Ok(())
    }

    /// Queues the reset as a query of its own, which also runs after an error.
    pub fn queue_reset_query(&mut self) -> Result<()> {
        self.wire.queue_simple_query(RESET)
    }

    /// Reads the response to the reset that ends a pipeline. The guest's SQL has already succeeded,
    /// so a failure only sets `needs_reset`.
    pub async fn read_trailing_reset(&mut self) {
        let has_reset = self.skip_commands(1).await.is_ok();
        self.needs_reset = !(self.wire.drain().await.is_ok() && has_reset);
    }

    /// Makes the connection ready after an SQL error. If a batch is still open, a pooler has kept
    /// its backend, and the reset can reach it.
    pub async fn recover_from_error(&mut self) -> Result<()> {
        if self.wire.has_open_batch() && !self.wire.is_in_transaction() {
            self.wire.queue_sync();
            self.queue_reset_query()?;
        }
        self.wire.drain().await
    }

    /// Returns whether new transactions are read-only.
    pub fn is_read_only(&self) -> bool {
        self.properties.is_read_only || self.wire.has_read_only_default()
    }

    /// Discards messages up to the end of `command_count` commands.
    pub async fn skip_commands(&mut self, command_count: usize) -> Result<()> {
        for _ in 0..command_count {
            while !matches!(self.wire.receive().await?, Message::CommandComplete(_)) {}
        }
        Ok(())
    }

    /// Discards messages up to the next ReadyForQuery. A failed commit is returned as the error.
    pub async fn skip_to_ready(&mut self) -> Result<()> {
        while !matches!(self.wire.receive().await?, Message::ReadyForQuery(_)) {}
        Ok(())
    }

    /// Reads the response to one of the host's own simple queries, up to its ReadyForQuery.
    pub async fn read_text_rows(&mut self) -> Result<TextRows> {
        let mut rows = Vec::new();
        loop {
            match self.wire.receive().await? {
                Message::DataRow(row) => rows.push(parse_text_row(&row)?),
                Message::ReadyForQuery(_) => return Ok(rows),
                _ => {}
            }
        }
    }

    /// Returns the parameters that the server reports before its next ReadyForQuery.
    async fn read_parameters(&mut self) -> Result<BTreeMap<String, String>> {
        let mut parameters = BTreeMap::new();
        loop {
            match self.wire.receive().await? {
                Message::BackendKeyData(key) => {
                    self.cancel_key = (key.process_id(), key.secret_key());
                }
                Message::ParameterStatus(status) => {
                    // A value that is not UTF-8 is in the database's encoding, and is not restored.
                    if let (Ok(name), Ok(value)) = (status.name(), status.value()) {
                        parameters.insert(name.to_owned(), value.to_owned());
                    }
                }
                Message::ReadyForQuery(_) => return Ok(parameters),
                _ => {}
            }
        }
    }

    async fn read_properties(&mut self) -> Result<()> {
        let row = self.read_text_rows().await?.pop().unwrap_or_default();
        let [process_id, is_read_only, is_standby, can_inspect_locks] = &row[..] else {
            return Err(protocol_error());
        };
        self.properties = ServerProperties {
            is_read_only: is_read_only == "t",
            is_standby: is_standby == "t",
            can_inspect_locks: can_inspect_locks == "t",
            backend_process_id: process_id.parse().map_err(|_| protocol_error())?,
        };
        Ok(())
    }
}

fn parse_text_row(row: &DataRowBody) -> Result<Vec<String>> {
    let values = row.ranges().map(|range| {
        let bytes = &row.buffer()[range.unwrap_or_default()];
        Ok(String::from_utf8_lossy(bytes).into_owned())
    });
    Ok(values.collect()?)
}
