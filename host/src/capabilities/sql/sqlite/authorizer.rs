//! SQLite's authorizer, which denies SQL that accesses other files or would silently have no
//! effect, and records the effects of each compiled statement.

use std::collections::BTreeSet;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization, TransactionOperation};

use super::pragmas::{self, Pragma, ResultCheck};
use crate::capabilities::sql::{Error, ErrorKind, statement::contains_ignore_case};

const MODULES: &[&str] = &["fts5", "fts5vocab", "rtree", "rtree_i32"];
const FORBIDDEN_FUNCTIONS: &[&str] = &["fts3_tokenizer", "load_extension"];
/// The tables of named stores, which hold every app's keys if a store's file is also a database.
const STORE_TABLES: &[&str] = &["sillo_entries", "sillo_format", "sillo_stores"];
const CHANGE_COUNTERS: &[&str] = &["changes", "total_changes"];

const REBUILD_HINT: &str = "to rebuild a table, pass one script to `Database::execute_script`: \
    `pragma foreign_keys = off; begin; ...; pragma foreign_key_check; commit`";

#[derive(Default)]
pub(super) struct Authorizer {
    pub scope: Scope,
    pub effects: Effects,
    pub is_foreign_keys_off: bool,
    /// Whether the connection has had a setting changed or a temporary object created.
    pub is_connection_dirty: bool,
    /// Allows every action, for SQL that the host itself wrote.
    pub is_disabled: bool,
}

/// The context in which the next statement is compiled.
#[derive(Default)]
pub(super) struct Scope {
    pub is_in_transaction: bool,
    /// Whether the statement is in neither a transaction nor a script.
    pub is_standalone: bool,
    pub has_deferred_violations: bool,
    /// Each `cascade_target` that was found to be empty, so that `drop table` may cascade to it.
    pub empty_tables: BTreeSet<String>,
}

/// The effects that the authorizer has recorded for one statement.
#[derive(Default)]
pub(super) struct Effects {
    /// The reason for a denial, if SQLite's "not authorized" would not explain it.
    pub denial: Option<Error>,
    /// State that was set outside a transaction, which a later statement of the script must use.
    pub session_state: Option<SessionState>,
    pub result_check: Option<ResultCheck>,
    pub opens_transaction: bool,
    /// Whether authorization depended on the scope, so that the statement must not be cached.
    pub depends_on_scope: bool,
    /// The qualified, quoted name of the child table for which a `drop table` was denied.
    pub cascade_target: Option<String>,
    /// The tables that are read or written. They are collected only if this is `Some`.
    pub tables: Option<BTreeSet<String>>,
    /// The target of an `insert` or `update`, if `tables` are collected.
    pub target_table: Option<String>,
    dropped_table: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SessionState {
    ForeignKeysOff,
    DeferredForeignKeys,
    TempObject,
}

impl SessionState {
    /// Returns the error for state that would be discarded before any statement used it.
    pub fn to_error(self) -> Error {
        Error::new(
            ErrorKind::Rejected,
            match self {
                Self::ForeignKeysOff => format!(
                    "`pragma foreign_keys = off` would have no effect, since it ends with its \
                     call and no write follows it; {REBUILD_HINT}"
                ),
                Self::DeferredForeignKeys => "`pragma defer_foreign_keys` has no effect outside a \
                transaction; call `begin`, and run it on the transaction"
                    .into(),
                Self::TempObject => {
                    "a temporary table, view or trigger would be dropped at the end of \
                this call; create and use it in one transaction, or in one `execute_script`"
                        .into()
                }
            },
        )
    }
}

impl Authorizer {
    pub fn authorize(&mut self, context: AuthContext<'_>) -> Authorization {
        // The samples that `analyze` takes of a store's keys would be readable in `sqlite_stat4`.
        if let AuthAction::Analyze { table_name } = context.action
            && contains_ignore_case(STORE_TABLES, table_name)
        {
            return Authorization::Ignore;
        }
        let is_allowed = self.is_disabled
            || self.check_action(context).unwrap_or_else(|denial| {
                self.effects.denial.get_or_insert(denial);
                false
            });
        match is_allowed {
            true => Authorization::Allow,
            false => Authorization::Deny,
        }
    }

    fn check_action(&mut self, context: AuthContext<'_>) -> Result<bool, Error> {
        check_store_access(context.action)?;
        // `accessor` names the trigger or view that contains the action.
        let is_top_level = context.accessor.is_none();
        let is_temp = context.database_name == Some("temp");
        match context.action {
            AuthAction::Attach { filename } => return Ok(filename.is_empty()),
            // An `attach` whose file name is an expression is one such action.
            AuthAction::Unknown { .. } => return Ok(false),
            AuthAction::Pragma {
                pragma_name,
                pragma_value,
            } => return self.check_pragma(pragma_name, pragma_value, context.database_name),
            AuthAction::Function { function_name } => {
                return self.check_function(function_name, is_top_level);
            }
            AuthAction::CreateVtable { module_name, .. }
                if !contains_ignore_case(MODULES, module_name) =>
            {
                return Ok(false);
            }
            AuthAction::CreateTempTable { .. }
            | AuthAction::CreateTempView { .. }
            | AuthAction::CreateTempTrigger { .. } => {
                self.record_session_state(SessionState::TempObject)?;
            }
            AuthAction::CreateTable { .. }
            | AuthAction::CreateView { .. }
            | AuthAction::CreateVtable { .. }
                if is_temp =>
            {
                self.record_session_state(SessionState::TempObject)?;
            }
            AuthAction::Transaction {
                operation: TransactionOperation::Begin,
            }
            | AuthAction::Savepoint {
                operation: TransactionOperation::Begin,
                ..
            } => self.effects.opens_transaction = true,
            AuthAction::DropTable { table_name } => {
                self.effects.depends_on_scope = true;
                self.effects.dropped_table = Some(table_name.into());
            }
            AuthAction::Read { table_name, .. } => self.record_table(table_name),
            AuthAction::Insert { table_name } => {
                // SQLite reports `create trigger temp.NAME` as this insert.
                if is_temp && table_name == "sqlite_temp_master" {
                    self.record_session_state(SessionState::TempObject)?;
                }
                self.record_written_table(table_name, is_top_level);
            }
            AuthAction::Update { table_name, .. } | AuthAction::Delete { table_name } => {
                self.record_written_table(table_name, is_top_level);
                if is_top_level {
                    self.check_cascade(context.database_name.unwrap_or("main"), table_name)?;
                }
            }
            _ => {}
        }
        Ok(true)
    }

    fn record_table(&mut self, name: &str) {
        if let Some(tables) = &mut self.effects.tables
            && !tables.contains(name)
        {
            tables.insert(name.into());
        }
    }

    /// Records a write. The first is the statement's target: foreign key actions are authorized
    /// later.
    fn record_written_table(&mut self, name: &str, is_top_level: bool) {
        if is_top_level && self.effects.tables.is_some() && !name.starts_with("sqlite_") {
            (self.effects.target_table).get_or_insert_with(|| name.into());
        }
        self.record_table(name);
    }

    fn record_session_state(&mut self, state: SessionState) -> Result<(), Error> {
        if self.scope.is_standalone {
            return Err(state.to_error());
        }
        self.effects.depends_on_scope = true;
        self.effects.session_state = (!self.scope.is_in_transaction).then_some(state);
        // SQLite resets `defer_foreign_keys` when the transaction ends.
        self.is_connection_dirty |=
            state != SessionState::DeferredForeignKeys || !self.scope.is_in_transaction;
        Ok(())
    }

    /// Denies a `drop table` whose implicit delete would run `on delete` actions on rows of
    /// `table`.
    fn check_cascade(&mut self, database: &str, table: &str) -> Result<(), Error> {
        let Some(parent) = &self.effects.dropped_table else {
            return Ok(());
        };
        let qualified_name = format!("{database}.\"{}\"", table.replace('"', "\"\""));
        if parent == table
            || table.starts_with("sqlite_")
            || self.scope.empty_tables.contains(&qualified_name)
        {
            return Ok(());
        }
        self.effects.cascade_target.get_or_insert(qualified_name);
        Err(Error::new(
            ErrorKind::Rejected,
            format_args!(
                "dropping table `{parent}` would delete or change rows of `{table}` through a \
                 foreign key; drop `{table}` first, or {REBUILD_HINT}"
            ),
        ))
    }

    fn check_function(&mut self, name: &str, is_top_level: bool) -> Result<bool, Error> {
        if is_top_level && contains_ignore_case(CHANGE_COUNTERS, name) {
            self.effects.depends_on_scope = true;
            if self.scope.is_standalone {
                return Err(Error::new(
                    ErrorKind::Rejected,
                    format_args!(
                        "`{name}()` counts the writes of its own transaction or script, and this \
                     statement is in neither; use the row count that `execute` returns"
                    ),
                ));
            }
        }
        Ok(!contains_ignore_case(FORBIDDEN_FUNCTIONS, name))
    }

    /// Returns whether a pragma is allowed. A pragma takes effect while it is compiled, so it must
    /// be denied here.
    fn check_pragma(
        &mut self,
        name: &str,
        value: Option<&str>,
        database_name: Option<&str>,
    ) -> Result<bool, Error> {
        let Some(pragma) = pragmas::parse_pragma(name, value)? else {
            return Ok(false);
        };
        // FTS5 runs `pragma main.data_version` itself, during an ordinary query.
        if let (Pragma::GetDataVersion, Some(_)) = (&pragma, database_name) {
            return Ok(true);
        }
        self.effects.depends_on_scope = true;
        match pragma {
            Pragma::SetForeignKeys(is_on) if is_on != self.is_foreign_keys_off => {}
            Pragma::SetForeignKeys(_) if self.scope.is_in_transaction => {
                return Err(Error::new(
                    ErrorKind::Rejected,
                    format_args!(
                        "`pragma foreign_keys` has no effect inside a transaction; {REBUILD_HINT}"
                    ),
                ));
            }
            Pragma::SetForeignKeys(true) => self.is_foreign_keys_off = false,
            Pragma::SetForeignKeys(false) => {
                self.record_session_state(SessionState::ForeignKeysOff)?;
                self.is_foreign_keys_off = true;
            }
            Pragma::SetDeferForeignKeys(true) => {
                self.record_session_state(SessionState::DeferredForeignKeys)?;
            }
            Pragma::SetDeferForeignKeys(false) if self.scope.has_deferred_violations => {
                return Err(Error::new(
                    ErrorKind::Rejected,
                    "`pragma defer_foreign_keys = off` would discard the transaction's foreign key \
                     violations unchecked; omit it, since the setting ends with the transaction",
                ));
            }
            Pragma::SetLegacyAlterTable if !self.scope.is_in_transaction => return Ok(false),
            Pragma::SetLegacyAlterTable => self.is_connection_dirty = true,
            Pragma::SetHeaderField if database_name == Some("temp") => return Ok(false),
            Pragma::GetDataVersion if self.scope.is_standalone => {
                return Err(Error::new(
                    ErrorKind::Rejected,
                    "`pragma data_version` differs between the pool's connections, so its values \
                     cannot be compared; keep a version number in a table",
                ));
            }
            Pragma::Check(check) => self.effects.result_check = Some(check),
            _ => {}
        }
        Ok(true)
    }
}

fn check_store_access(action: AuthAction<'_>) -> Result<(), Error> {
    use AuthAction::*;
    match action {
        Read { table_name, .. }
        | Insert { table_name }
        | Update { table_name, .. }
        | Delete { table_name }
        | AlterTable { table_name, .. }
        | CreateTable { table_name }
        | CreateView {
            view_name: table_name,
        }
        | CreateVtable { table_name, .. }
        | CreateIndex { table_name, .. }
        | DropIndex { table_name, .. }
        | CreateTrigger { table_name, .. }
        | CreateTempTrigger { table_name, .. }
        | DropTrigger { table_name, .. }
            if contains_ignore_case(STORE_TABLES, table_name) =>
        {
            Err(Error::new(
                ErrorKind::Rejected,
                format_args!(
                    "table `{table_name}` is reserved for named stores; use `State::named` to \
                     access one"
                ),
            ))
        }
        _ => Ok(()),
    }
}
