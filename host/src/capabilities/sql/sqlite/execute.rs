//! Binds and steps a statement, on the connection's thread.

use bytesize::ByteSize;
use rusqlite::{Batch, Connection, fallible_iterator::FallibleIterator, types::ValueRef};

use super::{
    authorizer::SessionState,
    columns::{self, DeclaredType},
    errors::{ExecuteError, Result},
    limits,
    pragmas::ResultCheck,
    rewrite,
    session::Session,
    worker::memory::with_infallible_allocation,
};
use crate::capabilities::sql::{
    Error, ErrorKind, Outcome, Statement, Value, row_writer::RowWriter,
};

/// SQL with more semicolons is checked for a second statement first: `prepare` recurses for each
/// one.
const MAX_UNCHECKED_SEMICOLONS: usize = 32;
const PARAMETER_PREFIXES: [char; 4] = ['$', '?', ':', '@'];

/// Runs the statement or script of one call from the guest.
pub(super) fn run_call(
    connection: &Connection,
    session: &Session,
    statement: &Statement,
) -> Result<Outcome> {
    let sql = statement.sql.trim().trim_end_matches(';');
    if connection.is_autocommit() {
        session.write_counters.reset(connection);
        if sql.eq_ignore_ascii_case("vacuum") {
            check_wal_size(connection, session)?;
            session.allow_long_patterns(connection, || session.vacuum_database(connection))?;
            return Ok(Outcome::default());
        }
    }
    if statement.is_script {
        run_script(connection, session, sql)?;
        return Ok(Outcome::default());
    }
    session.set_scope(connection, false);
    if sql.matches(';').nth(MAX_UNCHECKED_SEMICOLONS).is_some() {
        let has_second = || Ok(Batch::new(connection, sql).nth(1)?.is_some());
        if session.compile(connection, has_second)?.0 {
            return Err(rusqlite::Error::MultipleStatement.into());
        }
    }
    let rewritten = rewrite::rewrite_parameters(connection, session, sql, &statement.params)?;
    let original_sql = rewritten.is_some().then_some(sql);
    let sql = rewritten.as_ref().map_or(sql, |rewritten| &rewritten.sql);
    let (mut prepared, effects) = session.compile(connection, || connection.prepare_cached(sql))?;
    let check = effects.result_check.filter(|_| statement.max_rows == 0);
    let outcome = session.allow_long_patterns(connection, || {
        run_query(
            connection,
            session,
            &mut prepared,
            statement,
            original_sql,
            check,
        )
    });
    // SQLite authorizes a statement when it compiles it: above, or again after a schema change.
    let was_reauthorized = session.authorizer.lock().effects.depends_on_scope;
    if effects.depends_on_scope || was_reauthorized || !statement.is_cacheable() {
        prepared.discard();
    }
    outcome
}

fn run_script(connection: &Connection, session: &Session, sql: &str) -> Result<()> {
    let mut batch = Batch::new(connection, sql);
    let mut unused_state = None;
    loop {
        session.set_scope(connection, true);
        let (Some(mut prepared), effects) = session.compile(connection, || batch.next())? else {
            return unused_state.map_or(Ok(()), |state: SessionState| Err(state.to_error().into()));
        };
        if session.interrupt.is_expired() {
            return Err(ExecuteError::TimedOut);
        }
        unused_state = match unused_state {
            // SQLite would reset `defer_foreign_keys` at the end of this statement. That is
            // harmless if foreign keys are turned off, as in the migrations that Prisma generates.
            Some(state @ SessionState::DeferredForeignKeys)
                if !effects.opens_transaction
                    && effects.session_state != Some(SessionState::ForeignKeysOff) =>
            {
                return Err(state.to_error().into());
            }
            Some(SessionState::ForeignKeysOff) if prepared.readonly() => unused_state,
            _ => effects.session_state,
        };
        if !prepared.readonly() {
            check_wal_size(connection, session)?;
        }
        bind_parameters(&mut prepared, &[])?;
        session.allow_long_patterns(connection, || {
            let mut result_rows = prepared.raw_query();
            while let Some(row) = result_rows.next()? {
                if let Some(check) = effects.result_check {
                    with_infallible_allocation(|| check.check_row(row))?;
                }
            }
            Ok(())
        })?;
    }
}

/// Runs `prepared`. `original_sql` is the guest's SQL, if `prepared` was compiled from a rewrite.
fn run_query(
    connection: &Connection,
    session: &Session,
    prepared: &mut rusqlite::Statement<'_>,
    statement: &Statement,
    original_sql: Option<&str>,
    result_check: Option<ResultCheck>,
) -> Result<Outcome> {
    let mut rows = RowWriter::new(&session.memory_budget, session.limits.max_result_size);
    let is_read_only = prepared.readonly();
    if !is_read_only {
        check_wal_size(connection, session)?;
    }
    bind_parameters(prepared, &statement.params)?;
    let changes_before = connection.total_changes();
    let mut result_rows = prepared.raw_query();
    let (mut row_count, mut types) = (0, Vec::new());
    while let Some(row) = result_rows.next()? {
        row_count += 1;
        // The size limit of `rows` bounds these allocations.
        with_infallible_allocation(|| -> Result<()> {
            if row_count > statement.max_rows {
                return result_check.map_or(Ok(()), |check| check.check_row(row));
            }
            // Columns are read after the first step, which recompiles after a schema change.
            if row_count == 1 {
                let columns: Vec<_> = row.as_ref().columns().collect();
                let mut names = columns.iter().map(|column| column.name());
                // A column with no alias is named by its SQL, which may have been rewritten.
                if let Some(sql) = original_sql
                    && names.any(|name| name.contains(PARAMETER_PREFIXES))
                {
                    let original = connection.prepare(sql)?;
                    let original_columns: Vec<_> = original.columns().collect();
                    rows.write_column_names(original_columns.iter().map(|column| column.name()))?;
                } else {
                    rows.write_column_names(columns.iter().map(|column| column.name()))?;
                }
                let type_names = columns.iter().map(|column| column.decl_type());
                types.extend(type_names.map(|name| DeclaredType::from_name(name.unwrap_or(""))));
            }
            rows.write_array_header(types.len())?;
            for (index, declared_type) in types.iter().enumerate() {
                columns::write_value(&mut rows, row.get_ref(index)?, *declared_type)?;
            }
            Ok(())
        })?;
        // A write must run to completion, because its commit can still fail.
        if is_read_only && row_count == statement.max_rows {
            break;
        }
    }
    // `changes` counts the connection's last write, which may belong to an earlier statement.
    let affected = match connection.total_changes() == changes_before {
        true => row_count,
        false => connection.changes(),
    };
    Ok(rows.finish(affected))
}

/// Refuses to start a write transaction while the write-ahead log is over its limit.
fn check_wal_size(connection: &Connection, session: &Session) -> Result<()> {
    let max_size = limits::get_wal_limit(&session.limits);
    if !connection.is_autocommit() || limits::enforce_wal_limit(connection, max_size)? {
        return Ok(());
    }
    let message = format_args!(
        "the write-ahead log exceeds its limit of {}, and long-running reads prevent its \
         truncation; `--database-file-limit` or `database_limits.file` sets the limit",
        ByteSize(max_size as u64)
    );
    let error = Error::new(ErrorKind::Busy, message);
    Err(error.with_limit(limits::FILE_LIMIT_NAME).into())
}

/// Binds `params` by the number in each name, since SQLite indexes `$2` by its first appearance.
fn bind_parameters(prepared: &mut rusqlite::Statement<'_>, params: &[Value]) -> Result<()> {
    let mut expected = 0;
    for index in 1..=prepared.parameter_count() {
        let number = match prepared.parameter_name(index) {
            None => index,
            Some(name) => name[1..].parse().ok().filter(|number| *number > 0).ok_or_else(|| {
                let message = format_args!(
                    "`{name:.40}` is not a parameter; write `$1`, and `cast($1 as text)` for a cast"
                );
                Error::new(ErrorKind::Rejected, message)
            })?,
        };
        expected = expected.max(number);
        match params.get(number - 1) {
            Some(Value::Float(value)) if value.is_nan() => {
                let message =
                    format_args!("parameter ${number} is NaN, which SQLite would store as null");
                return Err(Error::new(ErrorKind::Rejected, message).into());
            }
            Some(value) => prepared.raw_bind_parameter(index, to_value_ref(value))?,
            None => {}
        }
    }
    match expected == params.len() {
        true => Ok(()),
        false => Err(Error::parameter_count_mismatch(expected, params.len()).into()),
    }
}

pub fn to_value_ref(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Null,
        Value::Boolean(value) => ValueRef::Integer((*value).into()),
        Value::Integer(value) => ValueRef::Integer(*value),
        Value::Float(value) => ValueRef::Real(*value),
        Value::Text(text) | Value::Json(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}
