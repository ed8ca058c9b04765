//! Rejects SQL whose only effect would be discarded by the session reset that follows it.
//!
//! Detection uses only what the server reports: command tags, column names and system catalogs.

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::RowDescriptionBody;
use tokio_postgres::types::Type;

use super::{
    errors::{FEATURE_NOT_SUPPORTED, NO_ACTIVE_SQL_TRANSACTION, rejection_error},
    session::Session,
};
use crate::capabilities::sql::{Error, Result};

/// Commands whose only effect is on the session or the current transaction.
const SESSION_COMMAND_TAGS: &[&str] = &[
    "DECLARE CURSOR",
    "LOAD",
    "PREPARE",
    "SET",
    "SET CONSTRAINTS",
];
/// Functions that affect only the session or transaction. A result column is named after its
/// function.
const SESSION_FUNCTIONS: &[&str] = &[
    "pg_advisory_xact_lock",
    "pg_advisory_xact_lock_shared",
    "pg_try_advisory_xact_lock",
    "pg_try_advisory_xact_lock_shared",
    "set_config",
];

macro_rules! advisory_lock_count {
    () => {
        "(select pg_catalog.count(*) as lock_count from pg_catalog.pg_lock_status() \
         where locktype = 'advisory' and pid = pg_catalog.pg_backend_pid())"
    };
}

/// Runs in a statement's implicit transaction, and aborts it with SQLSTATE 22P02 if the statement
/// took a session-level advisory lock. The catalog does not show a lock's level, so this counts
/// the locks before and after releasing those of the session. Returns whether the statement wrote,
/// and whether it holds transaction-level advisory locks.
pub(super) const LOCK_GUARD: &str = concat!(
    "select pg_catalog.txid_current_if_assigned() is not null, lock_count > 0 from ",
    advisory_lock_count!(),
    " held where case when lock_count = 0 then true \
     when pg_catalog.pg_advisory_unlock_all() is null then true when lock_count = ",
    advisory_lock_count!(),
    " then true \
     else ('session-level advisory locks outside a transaction: ' || lock_count)::int = 0 end"
);

/// Runs after the commit and before the reset. Returns the first fields of `SessionState`.
/// Temporary objects do not count if their transaction also created a permanent relation.
const SESSION_STATE_PROBE: &str = "select exists (select from pg_catalog.pg_listening_channels()), \
     pg_catalog.pg_my_temp_schema() <> 0 and exists (select from pg_catalog.pg_depend \
     where refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass \
     and refobjid = pg_catalog.pg_my_temp_schema()) \
     and not exists (select from pg_catalog.pg_class temporary_class \
     join pg_catalog.pg_class permanent_class on permanent_class.xmin = temporary_class.xmin \
     where temporary_class.relnamespace = pg_catalog.pg_my_temp_schema() \
     and permanent_class.relpersistence <> 't')";
const SESSION_LOCK_PROBE: &str = concat!(", ", advisory_lock_count!(), " > 0");

/// The state that a statement or script has left on its session.
#[derive(Default)]
pub(super) struct SessionState {
    is_listening: bool,
    has_temporary_objects: bool,
    pub has_advisory_locks: bool,
    /// The statement is known to have written data, so it has a persistent effect.
    pub has_written: bool,
}

impl SessionState {
    pub fn queue_probe(session: &mut Session, includes_locks: bool) -> Result<()> {
        let lock_probe = match includes_locks && session.properties.can_inspect_locks {
            true => SESSION_LOCK_PROBE,
            false => "",
        };
        let sql = [SESSION_STATE_PROBE, lock_probe].concat();
        session.wire.queue_simple_query(&sql)
    }

    /// Reads the probe's result. The guest's SQL has committed, so a failed probe reports no state.
    pub async fn read_probe(session: &mut Session) -> Self {
        let Ok(rows) = session.read_text_rows().await else {
            let _ = session.skip_to_ready().await;
            return Self::default();
        };
        let row = rows.first().map_or(&[][..], Vec::as_slice);
        let is_true = |index: usize| row.get(index).is_some_and(|value| value == "t");
        Self {
            is_listening: is_true(0),
            has_temporary_objects: is_true(1),
            has_advisory_locks: is_true(2),
            has_written: false,
        }
    }
}

/// The commands that one statement or script has completed.
#[derive(Default)]
pub(super) struct Commands {
    count: usize,
    /// Number of commands in `SESSION_COMMAND_TAGS`, or that call only `SESSION_FUNCTIONS`.
    session_command_count: usize,
    /// The tag or function name of the last command counted in `session_command_count`.
    session_command_name: &'static str,
    has_listen: bool,
    has_create: bool,
    has_transaction_end: bool,
    /// The last command's columns are all computed booleans or `void`, as a lock function's are.
    returns_only_flags: bool,
    /// This is `Some` after the running command's RowDescription, with its session function if any.
    columns: Option<Option<&'static str>>,
}

impl Commands {
    pub fn record_columns(&mut self, description: &RowDescriptionBody) -> Result<()> {
        let (mut fields, mut function) = (description.fields(), None);
        while let Some(field) = fields.next()? {
            function = find_name(SESSION_FUNCTIONS, field.name());
            if function.is_none() {
                break;
            }
        }
        self.columns = Some(function);
        self.returns_only_flags = description.fields().all(|field| {
            Ok(field.table_oid() == 0
                && [Type::BOOL.oid(), Type::VOID.oid()].contains(&field.type_oid()))
        })?;
        Ok(())
    }

    pub fn record_completion(&mut self, tag: &str) {
        let columns = self.columns.take();
        self.count += 1;
        if let Some(name) = columns.unwrap_or_else(|| find_name(SESSION_COMMAND_TAGS, tag)) {
            self.session_command_count += 1;
            self.session_command_name = name;
        }
        self.has_listen |= tag == "LISTEN";
        // `create table as` and `select into` have the tag of a `select`, and no columns.
        self.has_create |=
            tag.starts_with("CREATE") || tag.starts_with("SELECT") && columns.is_none();
        self.has_transaction_end |= matches!(tag, "COMMIT" | "ROLLBACK");
    }

    /// Checks commands that ran in a guest's transaction, where session state remains usable.
    pub fn check_in_transaction(&self) -> Result<()> {
        match self.has_listen {
            true => Err(listen_error()),
            false => Ok(()),
        }
    }

    /// Checks commands that ran outside a transaction and left `state` for the reset to discard.
    pub fn check_standalone(&self, state: &SessionState) -> Result<()> {
        let is_single = self.count == 1;
        if self.has_listen || state.is_listening {
            let mut error = listen_error();
            error.message += ". All other effects of the SQL have been committed";
            Err(error)
        } else if self.count > 0 && self.session_command_count == self.count && !state.has_written {
            let name = self.session_command_name.to_ascii_lowercase();
            Err(no_effect_error(&format!("the effect of `{name}`")))
        } else if is_single && self.has_create && state.has_temporary_objects {
            Err(no_effect_error(
                "a temporary table or other temporary object",
            ))
        } else if is_single && self.returns_only_flags && state.has_advisory_locks {
            Err(advisory_lock_error())
        } else if is_single && self.has_transaction_end {
            let message = "there is no transaction to end; call `begin`, and then `commit` or \
                           `rollback` on the transaction that it returns";
            Err(rejection_error(NO_ACTIVE_SQL_TRANSACTION, message))
        } else {
            Ok(())
        }
    }
}

fn find_name(names: &[&'static str], name: &str) -> Option<&'static str> {
    names.iter().copied().find(|candidate| *candidate == name)
}

pub(super) fn advisory_lock_error() -> Error {
    let message = "an advisory lock taken outside a transaction is released at once; call `begin`, \
                   and take it on that transaction with `pg_advisory_xact_lock` or \
                   `pg_try_advisory_xact_lock`";
    rejection_error(NO_ACTIVE_SQL_TRANSACTION, message)
}

fn no_effect_error(subject: &str) -> Error {
    let message = format_args!(
        "{subject} ends with its statement or script, so no later statement would have it; call \
         `begin`, and run this and the statements that need it on that transaction"
    );
    rejection_error(NO_ACTIVE_SQL_TRANSACTION, message)
}

fn listen_error() -> Error {
    let message = "`listen` is not supported, because no connection stays with the app to receive \
                   notifications; publish on a channel, or poll a table on a schedule";
    rejection_error(FEATURE_NOT_SUPPORTED, message)
}
