//! Runs scripts, and the commands that begin and end a guest's transaction.

use postgres_protocol::message::backend::Message;

use super::{
    effects::{Commands, SessionState},
    session::Session,
};
use crate::capabilities::sql::Result;

pub(super) async fn run_script(session: &mut Session, sql: &str) -> Result<()> {
    if session.wire.is_in_transaction() {
        session.wire.queue_simple_query(sql)?;
        let commands = read_commands(session).await?;
        session.wire.drain().await?;
        return commands.check_in_transaction();
    }
    let reset_command_count = session.queue_leading_reset()?;
    session.wire.queue_sync();
    session.wire.queue_simple_query(sql)?;
    SessionState::queue_probe(session, true)?;
    session.queue_reset_query()?;

    if reset_command_count > 0 {
        session.read_leading_reset(reset_command_count).await?;
        session.skip_to_ready().await?;
    }
    let commands = read_commands(session).await?;
    let state = SessionState::read_probe(session).await;
    session.read_trailing_reset().await;
    commands.check_standalone(&state)
}

pub(super) async fn begin_transaction(session: &mut Session, sql: &str) -> Result<()> {
    let reset_command_count = session.queue_leading_reset()?;
    session.wire.queue_command(sql)?;
    session.wire.queue_sync();
    session.read_leading_reset(reset_command_count).await?;
    session.skip_to_ready().await
}

/// Runs `sql`, which is `commit` or `rollback`, and resets the session.
pub(super) async fn end_transaction(session: &mut Session, sql: &str) -> Result<()> {
    session.wire.queue_simple_query(sql)?;
    session.queue_reset_query()?;
    session.skip_to_ready().await?;
    session.read_trailing_reset().await;
    Ok(())
}

/// Reads the response to a guest's simple query, and discards its rows.
async fn read_commands(session: &mut Session) -> Result<Commands> {
    let mut commands = Commands::default();
    loop {
        match session.wire.receive().await? {
            Message::RowDescription(description) => commands.record_columns(&description)?,
            Message::CommandComplete(completion) => commands.record_completion(completion.tag()?),
            Message::ReadyForQuery(_) => return Ok(commands),
            _ => {}
        }
    }
}
