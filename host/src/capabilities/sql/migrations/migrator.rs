//! Applies migrations to one database. Their SQL is guest code, so it runs on the same kind of
//! connection as a request's, with a longer timeout.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    Migration,
    history::{self, History, MigrationState, MigrationStatus, check_consistency},
    lock::begin_locked_transaction,
    new_rejection, rebuild,
    script::{self, ScriptStatement, StatementKind},
    session::Session,
};
use crate::{
    capabilities::sql::{
        Database, Error, ErrorKind, Limits, Result, Statement, Value,
        connection::{Backend, ConnectionFactory},
        pool::Pool,
    },
    telemetry::trace::{Kind, Trace},
};

/// One connection holds the lock, and the other runs a `-- no-transaction` migration.
const POOL_SIZE: usize = 2;
const ACTIVE_SQL_TRANSACTION: &str = "25001";

pub struct Migrator {
    /// Its statement timeout is the migration timeout.
    factory: Arc<ConnectionFactory>,
    pool: Arc<Pool>,
    /// The limits of the app's own statements, which apply to reading the history.
    request_limits: Limits,
}

impl Migrator {
    /// Creates a migrator without any I/O. `migration_timeout` applies to each migration, and
    /// includes its wait for the lock.
    pub fn new(database: &Database, migration_timeout: Duration) -> Self {
        let original = &database.factory;
        let factory = Arc::new(ConnectionFactory {
            name: original.name.clone(),
            backend: match &original.backend {
                Backend::Sqlite(path) => Backend::Sqlite(path.clone()),
                Backend::Postgres(connector) => Backend::Postgres(Arc::clone(connector)),
            },
            limits: Limits {
                statement_timeout: migration_timeout,
                ..original.limits
            },
            context: original.context.clone(),
        });
        Self {
            pool: Pool::new(&factory, POOL_SIZE),
            factory,
            request_limits: original.limits,
        }
    }

    /// Compares `migrations` with the history. It takes no lock, and changes nothing.
    pub async fn list_statuses(&self, migrations: &[Migration]) -> Result<Vec<MigrationStatus>> {
        let read_history = async {
            match &self.factory.backend {
                // A connection would create the file.
                Backend::Sqlite(path) if matches!(path.try_exists(), Ok(false)) => Ok(None),
                _ => History::read(&mut self.open_session().await?).await,
            }
        };
        let history = timeout(self.request_limits.statement_timeout, read_history).await;
        let report_timeout =
            |_| (self.factory).report_error(Error::timed_out(&self.request_limits));
        let history = history.map_err(report_timeout)??.unwrap_or_default();
        Ok(history.list_statuses(&self.factory.name, migrations))
    }

    /// Applies `migration`, which is one of `migrations`, unless another process has done so.
    pub async fn apply_migration(
        &self,
        migration: &Migration,
        migrations: &[Migration],
    ) -> Result<()> {
        let (logger, start_time) = (&self.factory.context.logger, Instant::now());
        let span_name = format!("migrate {}", migration.file);
        let trace = Trace::start(logger, None);
        let span = trace.map(|trace| trace.start_root_span(&span_name, Kind::Internal));
        let mut failed_line = None;
        let apply = self.apply_if_pending(migration, migrations, &mut failed_line);
        let result = self.run_with_timeout(apply).await;
        span.into_iter().for_each(|span| span.end(&result));
        let was_pending = result.map_err(|mut error| {
            let line = failed_line.map_or_else(String::new, |line| format!(" at line {line}"));
            error.message = format!(
                "migration `{}` of database `{}` failed{line}: {}",
                migration.file, self.factory.name, error.message
            );
            error
        })?;
        if was_pending {
            let message =
                format_args!("applied {} in {:.1?}", migration.file, start_time.elapsed());
            logger.info(message, &[("database", &self.factory.name)]);
        }
        Ok(())
    }

    /// Records `migrations` as applied with their present checksums, without running them.
    pub async fn record_baseline(&self, migrations: &[Migration]) -> Result<()> {
        self.run_with_timeout(async {
            let mut session = self.open_session().await?;
            let find_table = match session.is_postgres() {
                true => {
                    "select 1 from pg_catalog.pg_tables where tablename not like 'sillo%' \
                     and schemaname not in ('pg_catalog', 'information_schema')"
                }
                false => "select 1 from sqlite_schema where type = 'table' and name not like 'sillo%'",
            };
            if session.fetch_first(find_table).await?.is_none() {
                return Err(new_rejection(format_args!(
                    "database `{}` has no tables, so there is no schema to adopt; check its URL, or \
                     run `sillo-host migrate` without `--baseline`",
                    self.factory.name
                )));
            }
            begin_locked_transaction(&mut session, false).await?;
            History::read_or_create(&mut session).await?;
            for migration in migrations {
                history::record_migration(&mut session, migration).await?;
            }
            session.run(Statement::commit()).await.map(drop)
        })
        .await
    }

    /// Closes the connections, and waits until any abandoned statement has been cancelled.
    pub async fn close(&self) {
        self.pool.close().await;
        self.pool.wait_for_check_ins().await;
    }

    async fn open_session(&self) -> Result<Session<'_>> {
        let connection = self.pool.check_out().await;
        Ok(Session {
            connection: connection.map_err(|error| self.factory.report_error(error))?,
            factory: &self.factory,
        })
    }

    async fn run_with_timeout<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.factory.limits.statement_timeout;
        match timeout(limit, operation).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) if error.kind != ErrorKind::TimedOut => Err(error),
            _ => Err(Error::new(
                ErrorKind::TimedOut,
                format_args!(
                    "timed out after {}; `--migration-timeout` or `limits.migration_timeout` sets \
                     the limit",
                    humantime::format_duration(limit)
                ),
            )),
        }
    }

    /// Returns whether `migration` was pending. `current_line` is set while a statement runs.
    async fn apply_if_pending(
        &self,
        migration: &Migration,
        migrations: &[Migration],
        current_line: &mut Option<usize>,
    ) -> Result<bool> {
        let mut session = self.open_session().await?;
        let is_postgres = session.is_postgres();
        let disables_foreign_keys = !is_postgres
            && rebuild::requires_foreign_keys_off(&mut session, &migration.sql).await?;
        begin_locked_transaction(&mut session, disables_foreign_keys).await?;
        let history = History::read_or_create(&mut session).await?;
        check_consistency(&history.list_statuses(&self.factory.name, migrations))?;
        if history.get_state(migration) == MigrationState::Applied {
            session.run(Statement::rollback()).await?;
            return Ok(false);
        }
        if is_postgres && script::has_no_transaction_directive(&migration.sql) {
            // A simple query closes the last portal, whose snapshot an index build would wait for.
            session.run_script("select 1").await?;
            self.run_without_transaction(migration, current_line)
                .await?;
            history::record_migration(&mut session, migration).await?;
        } else {
            // The row comes first, because the migration may change the role or the search path.
            history::record_migration(&mut session, migration).await?;
            let table_id = history::find_table_id(&mut session).await?;
            for statement in script::split_statements(&migration.sql, is_postgres) {
                *current_line = Some(statement.line);
                let result = run_in_transaction(&mut session, &statement).await;
                result.map_err(|error| add_hint(error, history.is_empty()))?;
            }
            *current_line = None;
            history::check_table_exists(&mut session, table_id.unwrap_or_default()).await?;
        }
        if disables_foreign_keys {
            rebuild::check_foreign_keys(&mut session).await?;
        }
        session.run(Statement::commit()).await?;
        Ok(true)
    }

    async fn run_without_transaction(
        &self,
        migration: &Migration,
        current_line: &mut Option<usize>,
    ) -> Result<()> {
        let mut session = self.open_session().await?;
        for statement in script::split_statements(&migration.sql, true) {
            *current_line = Some(statement.line);
            if statement.kind != StatementKind::Other {
                return Err(new_rejection(
                    "a `-- no-transaction` migration cannot begin or end a transaction; move the \
                     statements that need one to another migration",
                ));
            }
            session.run_script(statement.sql).await?;
        }
        *current_line = None;
        check_indexes_are_valid(&mut session, &migration.sql).await
    }
}

async fn run_in_transaction(
    session: &mut Session<'_>,
    statement: &ScriptStatement<'_>,
) -> Result<()> {
    match statement.kind {
        StatementKind::TransactionBoundary
        | StatementKind::SetForeignKeys(_)
        | StatementKind::CreateInternalTable => return Ok(()),
        StatementKind::TransactionControl => {}
        StatementKind::AlterTable => return rebuild::alter_table(session, statement.sql).await,
        StatementKind::DropTable | StatementKind::Other => {
            session.run_script(statement.sql).await?;
            if session.connection.is_in_transaction() {
                return Ok(());
            }
        }
    }
    Err(new_rejection(
        "the host runs each migration in one transaction, so it accepts only a plain `begin;` and \
         `commit;`, and savepoints",
    ))
}

/// Fails if `sql` names an index that a failed `create index concurrently` has left invalid. A
/// second attempt with `if not exists` would skip it, and succeed.
async fn check_indexes_are_valid(session: &mut Session<'_>, sql: &str) -> Result<()> {
    let list_invalid = "select relname::text from pg_catalog.pg_index \
        join pg_catalog.pg_class on oid = indexrelid \
        where not indisvalid and relkind = 'i' and pg_catalog.pg_table_is_visible(oid)";
    for row in session.fetch_all(list_invalid).await? {
        if let [Value::Text(name)] = &row[..]
            && script::list_unquoted_tokens(sql, true).any(|token| token.eq_ignore_ascii_case(name))
        {
            return Err(new_rejection(format_args!(
                "index `{name}` is invalid, because an earlier build of it failed; put `drop index \
                 concurrently if exists {name};` before the statement that creates it"
            )));
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}

fn add_hint(mut error: Error, is_first_migration: bool) -> Error {
    if error.sqlstate.as_deref() == Some(ACTIVE_SQL_TRANSACTION) {
        error.message += "; start the file with the line `-- no-transaction`";
    } else if is_first_migration && error.message.ends_with("already exists") {
        error.message += "; to adopt an existing schema, run `sillo-host migrate --baseline \
            VERSION` with the number of the last migration that it already has";
    }
    error
}
