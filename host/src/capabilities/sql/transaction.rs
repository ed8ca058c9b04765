//! A guest's transaction. On both backends, a failed statement aborts it, as in PostgreSQL.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::{
    Database, Error, ErrorKind, Outcome, Result, Statement, batch::Rows, pool::PooledConnection,
};

const IN_FAILED_TRANSACTION: &str = "25P02";

pub struct Transaction {
    pub database: Arc<Database>,
    /// The value is taken while a statement runs, so dropping that future ends the transaction.
    active: Mutex<Option<ActiveTransaction>>,
}

struct ActiveTransaction {
    connection: PooledConnection,
    /// The last statement failed, so only `rollback` is accepted.
    is_aborted: bool,
    end_guard: Option<Box<dyn Send>>,
}

impl Transaction {
    pub fn new(database: Arc<Database>) -> Self {
        let active = Mutex::default();
        Self { database, active }
    }

    pub async fn begin(&self) -> Result<Outcome> {
        let mut slot = self.active.lock().await;
        let connection = self
            .database
            .begin()
            .await
            .map_err(|error| self.report_error(error))?;
        *slot = Some(ActiveTransaction {
            connection,
            is_aborted: false,
            end_guard: None,
        });
        Ok(Outcome::default())
    }

    /// Checks a guest's `statement` against the limits, and reserves app memory for it. The
    /// result must be passed to `run`.
    pub fn admit(&self, statement: Statement) -> Result<Statement> {
        statement.admit(&self.database.factory)
    }

    /// Runs `statement`. An error from `admit` aborts the transaction, like any other failure.
    pub async fn run(&self, statement: Result<Statement>) -> Result<Outcome> {
        let mut slot = self.active.lock().await;
        let mut active = slot.take().ok_or_else(Self::ended_error)?;
        let outcome = match statement {
            Ok(statement) if active.is_aborted && !statement.starts_with_keyword("rollback") => {
                Err(aborted_error())
            }
            Ok(statement) => active.connection.run(statement).await,
            Err(error) => Err(error),
        };
        active.is_aborted = outcome.is_err();
        *slot = active.connection.is_in_transaction().then_some(active);
        outcome.map_err(|error| self.report_error(error))
    }

    /// Runs the host's own `statements`, as `PooledConnection::run_batch` does. A failure aborts the
    /// transaction.
    pub async fn run_batch(&self, statements: Vec<Statement>) -> Result<Vec<Rows>> {
        let mut slot = self.active.lock().await;
        let mut active = slot.take().ok_or_else(Self::ended_error)?;
        let result = match active.is_aborted {
            true => Err(aborted_error()),
            false => active.connection.run_batch(statements).await,
        };
        active.is_aborted = result.is_err();
        *slot = active.connection.is_in_transaction().then_some(active);
        result.map_err(|error| self.report_error(error))
    }

    /// Keeps a guard until the transaction has ended in any way. Only the first call creates one.
    pub async fn hold_until_end(&self, create_guard: impl FnOnce() -> Box<dyn Send>) {
        if let Some(active) = &mut *self.active.lock().await {
            active.end_guard.get_or_insert_with(create_guard);
        }
    }

    pub async fn commit(&self) -> Result<Outcome> {
        let mut active = self
            .active
            .lock()
            .await
            .take()
            .ok_or_else(Self::ended_error)?;
        if active.is_aborted {
            return Err(aborted_error());
        }
        let result = active.connection.run(Statement::commit()).await;
        result.map_err(|error| self.report_error(error))
    }

    /// Rolls back the transaction. This never fails: a connection that cannot roll back is closed.
    pub async fn rollback(&self) -> Result<Outcome> {
        let active = self.active.lock().await.take();
        if let Some(mut active) = active {
            let _ = active.connection.run(Statement::rollback()).await;
        }
        Ok(Outcome::default())
    }

    pub fn ended_error() -> Error {
        Error::new(ErrorKind::Closed, "the transaction has ended")
    }

    fn report_error(&self, error: Error) -> Error {
        self.database.factory.report_error(error)
    }
}

fn aborted_error() -> Error {
    Error::new(
        ErrorKind::Rejected,
        "an earlier statement failed, so the transaction can only be rolled back",
    )
    .with_sqlstate(IN_FAILED_TRANSACTION)
}
