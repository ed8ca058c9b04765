//! Runs the host's own statements in one pipeline, and receives notifications.
//!
//! The host's SQL leaves no session state and casts its parameters, so it needs none of the guards
//! and resets that surround a guest's.

use std::collections::BTreeSet;

use postgres_protocol::{escape::escape_identifier, message::backend::Message};

use super::{Connection, errors, params::Param, result::ResultReader, types::TypeCache};
use crate::capabilities::sql::{Outcome, Result, Statement, Value, connection::ConnectionFactory};

impl Connection {
    /// Runs `statements` in one round trip. A `Value::Bytes` is sent in the binary format, and any
    /// other parameter as text. The first error skips the remaining statements.
    pub async fn run_batch(
        &mut self,
        statements: &[Statement],
        factory: &ConnectionFactory,
    ) -> Result<Vec<Outcome>> {
        self.is_abandoned = true;
        let result = self.run_pipeline(statements, factory).await;
        self.is_abandoned = match &result {
            Ok(_) => false,
            // After a failover, only a new connection can reach the primary.
            Err(error) if error.has_sqlstate(errors::READ_ONLY_SQL_TRANSACTION) => true,
            Err(error) => error.sqlstate.is_none() || self.session.wire.drain().await.is_err(),
        };
        result
    }

    async fn run_pipeline(
        &mut self,
        statements: &[Statement],
        factory: &ConnectionFactory,
    ) -> Result<Vec<Outcome>> {
        let session = &mut self.session;
        let reset_command_count = session.queue_leading_reset()?;
        for statement in statements {
            let params = Vec::from_iter(statement.params.iter().map(encode_param));
            session.wire.queue_parse(&statement.sql)?;
            session.wire.queue_describe()?;
            session.wire.queue_execute(&params)?;
        }
        session.wire.queue_sync();
        session.read_leading_reset(reset_command_count).await?;

        let (mut readers, mut types) = (Vec::new(), TypeCache::default());
        for _ in statements {
            let mut result = ResultReader::new(u64::MAX, factory);
            loop {
                match session.wire.receive().await? {
                    Message::RowDescription(columns) => result.set_columns(columns, &types),
                    Message::DataRow(row) => result.push_row(row)?,
                    Message::CommandComplete(_) => break,
                    _ => {}
                }
            }
            readers.push(result);
        }
        session.skip_to_ready().await?;
        session.wire.drain().await?;
        let mut outcomes = Vec::with_capacity(readers.len());
        for result in readers {
            outcomes.push(result.finish(0, session, &mut types).await?);
        }
        Ok(outcomes)
    }

    /// Listens on `channel`. Returns `false` behind a pooler, which delivers no notifications.
    pub async fn subscribe(&mut self, channel: &str, factory: &ConnectionFactory) -> Result<bool> {
        if self.session.is_behind_pooler() {
            return Ok(false);
        }
        self.session.wire.keep_notifications();
        let listen = Statement::script(format!("listen {}", escape_identifier(channel)));
        self.run_batch(&[listen], factory).await.map(|_| true)
    }

    pub async fn receive_notifications(&mut self) -> Result<BTreeSet<String>> {
        self.session.wire.receive_notifications().await
    }
}

fn encode_param(value: &Value) -> Param<'_> {
    match value {
        Value::Null => Param::Null,
        Value::Boolean(boolean) => Param::Integer((*boolean).into()),
        Value::Integer(integer) => Param::Integer(*integer),
        Value::Float(float) => Param::Float(*float),
        Value::Text(text) | Value::Json(text) => Param::Text(text.into()),
        Value::Bytes(bytes) => Param::Bytes(bytes),
    }
}
