//! The host's state for one connection, and compilation under the authorizer.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use rusqlite::{Connection, ffi, hooks::AuthContext, limits::Limit};

use super::{
    authorizer::{Authorizer, Effects, Scope},
    errors::{ExecuteError, Result},
    functions::{self, counters::WriteCounters},
    interrupt::StatementInterrupt,
    limits, rewrite,
};
use crate::{
    capabilities::{CapabilityContext, sql::Limits},
    quota::Budget,
};

pub(super) struct Session {
    pub limits: Limits,
    pub memory_budget: Arc<Budget>,
    pub interrupt: Arc<StatementInterrupt>,
    pub authorizer: Arc<Mutex<Authorizer>>,
    pub write_counters: Arc<WriteCounters>,
}

impl Session {
    pub fn new(limits: Limits, context: &CapabilityContext) -> Self {
        Self {
            limits,
            memory_budget: Arc::clone(&context.memory),
            interrupt: StatementInterrupt::new(&context.accounts.threads),
            authorizer: Arc::default(),
            write_counters: Arc::default(),
        }
    }

    /// Installs the limits, functions and hooks. It runs at each open.
    pub fn configure_connection(&self, connection: &mut Connection) -> rusqlite::Result<()> {
        limits::apply_limits(connection, &self.limits)?;
        functions::decimal::register_functions(connection)?;
        functions::text::register_functions(connection, &self.interrupt)?;
        functions::json_patch::register_functions(
            connection,
            &self.interrupt,
            &self.memory_budget,
        )?;
        rewrite::times::register_collation(connection)?;
        self.write_counters.register_functions(connection)?;
        self.interrupt.install(connection)?;
        let authorizer = Arc::clone(&self.authorizer);
        connection.authorizer(Some(move |context: AuthContext<'_>| {
            authorizer.lock().authorize(context)
        }))
    }

    /// Sets the scope in which the authorizer checks the next statement.
    pub fn set_scope(&self, connection: &Connection, is_script: bool) {
        let is_in_transaction = !connection.is_autocommit();
        self.authorizer.lock().scope = Scope {
            is_in_transaction,
            is_standalone: !is_in_transaction && !is_script,
            has_deferred_violations: is_in_transaction && has_deferred_violations(connection),
            ..Scope::default()
        };
    }

    /// Runs `prepare`, and returns its result with what the authorizer recorded. It records
    /// nothing for a statement that comes from the cache.
    pub fn compile<T>(
        &self,
        connection: &Connection,
        mut prepare: impl FnMut() -> rusqlite::Result<T>,
    ) -> Result<(T, Effects)> {
        loop {
            self.authorizer.lock().effects = Effects::default();
            let result = prepare();
            let effects = mem::take(&mut self.authorizer.lock().effects);
            match (result, effects) {
                (Ok(prepared), effects) => return Ok((prepared, effects)),
                (
                    Err(_),
                    Effects {
                        cascade_target: Some(table),
                        ..
                    },
                ) if is_table_empty(connection, &table)? => {
                    self.authorizer.lock().scope.empty_tables.insert(table);
                }
                (Err(error), effects) => {
                    return Err(effects.denial.map_or(error.into(), ExecuteError::Host));
                }
            }
        }
    }

    /// Calls `run_statement`, and again if a pattern was too long for SQLite's own `like` or `glob`.
    /// SQLite has then undone the statement. The replacements use no index, so the connection is
    /// not reused afterwards.
    pub fn allow_long_patterns<T>(
        &self,
        connection: &Connection,
        mut run_statement: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        match run_statement() {
            Err(ExecuteError::Sqlite(error))
                if functions::patterns::is_pattern_too_long(&error) =>
            {
                self.authorizer.lock().is_connection_dirty = true;
                functions::patterns::register_functions(connection, &self.interrupt)?;
                run_statement()
            }
            result => result,
        }
    }

    /// Runs `vacuum`, the only statement allowed to attach a database: its own temporary copy.
    pub fn vacuum_database(&self, connection: &Connection) -> Result<()> {
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 1)?;
        self.authorizer.lock().is_disabled = true;
        let result = connection.execute_batch("vacuum");
        self.authorizer.lock().is_disabled = false;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        Ok(result?)
    }
}

fn is_table_empty(connection: &Connection, qualified_name: &str) -> rusqlite::Result<bool> {
    let sql = format!("select 1 from {qualified_name}");
    Ok(!connection.prepare(&sql)?.exists([])?)
}

#[expect(unsafe_code, reason = "rusqlite does not wrap `sqlite3_db_status`")]
fn has_deferred_violations(connection: &Connection) -> bool {
    let (mut current, mut maximum) = (0, 0);
    let status = ffi::SQLITE_DBSTATUS_DEFERRED_FKS;
    // SAFETY: the handle is open, and both pointers are writable.
    unsafe { ffi::sqlite3_db_status(connection.handle(), status, &mut current, &mut maximum, 0) };
    current != 0
}
