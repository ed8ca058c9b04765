//! The lock that serializes a database's migrations across processes. It belongs to a transaction,
//! so it works through a transaction pooler, and ends with the process that holds it.

use std::time::Duration;

use tokio::time::sleep;

use super::session::Session;
use crate::capabilities::sql::{ErrorKind, Result, Statement, statement::TransactionControl};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The key is "sillomig" in ASCII. A blocking wait would hold a snapshot, and so deadlock with a
/// `create index concurrently` of the lock's holder.
const TRY_ADVISORY_LOCK: &str =
    "select 1 where pg_catalog.pg_try_advisory_xact_lock(x'73696c6c6f6d6967'::bigint)";

/// Begins a transaction that holds the lock, and waits for as long as another one does.
pub(super) async fn begin_locked_transaction(
    session: &mut Session<'_>,
    disables_foreign_keys: bool,
) -> Result<()> {
    let mut has_waited = false;
    loop {
        let is_locked = match session.is_postgres() {
            true => try_lock_postgres(session).await?,
            false => try_lock_sqlite(session, disables_foreign_keys).await?,
        };
        if is_locked {
            return Ok(());
        }
        if !std::mem::replace(&mut has_waited, true) {
            let fields = [("database", &session.factory.name as _)];
            (session.factory.context.logger).info("waiting for the migration lock", &fields);
        }
        sleep(RETRY_INTERVAL).await;
    }
}

async fn try_lock_sqlite(session: &mut Session<'_>, disables_foreign_keys: bool) -> Result<bool> {
    let sql = match disables_foreign_keys {
        true => "pragma foreign_keys = off; begin immediate",
        false => "begin immediate",
    };
    match session.connection.run(Statement::script(sql)).await {
        Ok(_) => Ok(true),
        Err(error) if error.kind == ErrorKind::Busy && error.limit_name.is_none() => Ok(false),
        Err(error) => Err(session.factory.report_error(error)),
    }
}

async fn try_lock_postgres(session: &mut Session<'_>) -> Result<bool> {
    // A stricter isolation level would hide the rows that the lock's last holder has committed.
    let sql = "begin isolation level read committed";
    let begin = Statement::control_transaction(TransactionControl::Begin, sql);
    session.run(begin).await?;
    if session.fetch_first(TRY_ADVISORY_LOCK).await?.is_none() {
        session.run(Statement::rollback()).await?;
        return Ok(false);
    }
    // The role's timeouts suit requests. The connection check stops the statement of a killed
    // process, and exists only on some platforms. The join omits settings that the server lacks.
    let timeout_ms = (session.factory.limits.statement_timeout.as_millis()).min(i32::MAX as u128);
    let sql = format!(
        "select pg_catalog.set_config(name, value, true) from (values \
         ('statement_timeout', '{timeout_ms}'), ('transaction_timeout', '0'), \
         ('idle_in_transaction_session_timeout', '0'), ('client_connection_check_interval', \
         case when pg_catalog.version() like '%linux%' then '1000' else '0' end)) \
         overrides (name, value) join pg_catalog.pg_settings using (name)"
    );
    session.run_script(&sql).await?;
    Ok(true)
}
