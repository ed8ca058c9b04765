//! A guest's connection to a SQLite file.

mod authorizer;
pub mod backup;
mod cancellation;
mod columns;
mod errors;
mod execute;
mod functions;
mod interrupt;
mod limits;
mod pragmas;
mod rewrite;
mod session;
pub mod worker;

use std::{path::Path, pin::pin, sync::Arc, time::Duration};

use rusqlite::ErrorCode;
use tokio::time::timeout;

use self::{
    cancellation::CancelledStatementGuard,
    errors::ExecuteError,
    session::Session,
    worker::{Access, SqliteWorker, temp_files},
};
pub use self::{
    execute::to_value_ref,
    limits::{enforce_wal_limit, get_wal_limit},
};
use super::{
    Error, ErrorKind, Outcome, Result, Statement,
    connection::{ConnectionFactory, ConnectionState},
};
use crate::quota::QuotaExceeded;

/// A statement that is still running this long after its cancellation gets the lowest priority.
const CANCELLATION_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Connection {
    worker: SqliteWorker,
    session: Arc<Session>,
    pub state: ConnectionState,
}

impl Connection {
    pub async fn open(path: &Path, factory: &ConnectionFactory) -> Result<Self> {
        cancellation::wait_for_other_versions(&factory.context).await?;
        let (context, limits) = (&factory.context, factory.limits);
        let session = Arc::new(Session::new(limits, context));
        let temp_quota = limits::get_temp_quota(context, path, &limits);
        let worker = SqliteWorker::new(path, context, temp_quota, {
            let session = Arc::clone(&session);
            move |connection| session.configure_connection(connection)
        });
        let open = worker.run_with_wait_timeout(limits.statement_timeout, Access::Read, |_| Ok(()));
        open.await.map_err(|error| match error {
            ExecuteError::Sqlite(error)
                if error.sqlite_error_code() != Some(ErrorCode::InternalMalfunction) =>
            {
                let message = format_args!(
                    "cannot open {}, whose directory must exist and be writable: {error}",
                    path.display()
                );
                Error::new(ErrorKind::Unavailable, message)
            }
            error => error.into_sql_error(factory),
        })?;
        Ok(Self {
            worker,
            session,
            state: ConnectionState::Idle,
        })
    }

    pub async fn run(
        &mut self,
        statement: Statement,
        factory: &ConnectionFactory,
    ) -> Result<Outcome> {
        let session = Arc::clone(&self.session);
        session
            .interrupt
            .set_timeout(factory.limits.statement_timeout);
        let is_in_transaction = self.state == ConnectionState::InTransaction;
        let access = match is_in_transaction || statement.is_likely_read_only() {
            true => Access::Read,
            false => Access::Write,
        };
        self.state = ConnectionState::Abandoned;
        let job = self.worker.run(access, move |connection| {
            let outcome = (session.interrupt)
                .set_current_during(|| execute::run_call(connection, &session, &statement));
            let exceeded_limit = temp_files::take_exceeded_limit();
            let mut authorizer = session.authorizer.lock();
            // These causes are more specific than the error code that SQLite reports for them.
            let outcome = outcome.map_err(|error| match exceeded_limit {
                _ if session.interrupt.is_expired() => ExecuteError::TimedOut,
                Some(limit) => ExecuteError::TempQuotaExceeded(limit),
                None => (authorizer.effects.denial.take()).map_or(error, ExecuteError::Host),
            });
            session.interrupt.clear_timeout();
            let state = match (connection.is_autocommit(), authorizer.is_connection_dirty) {
                (false, _) => ConnectionState::InTransaction,
                (true, true) => ConnectionState::Dirty,
                (true, false) => ConnectionState::Idle,
            };
            Ok::<_, ExecuteError>((outcome, state))
        });
        let convert_error = |error: ExecuteError| error.into_sql_error(factory);
        let (outcome, state) = job.await.map_err(convert_error)?;
        self.state = state;
        outcome.map_err(convert_error)
    }

    /// Returns the limit that has kept the last statement from starting.
    pub fn get_blocking_limit(&self) -> Option<QuotaExceeded> {
        self.worker.get_blocking_limit()
    }

    pub async fn close(self, factory: &ConnectionFactory) {
        let mut close = pin!(self.worker.close());
        let mut _guard = None;
        if self.state == ConnectionState::Abandoned {
            self.session.interrupt.cancel_statement();
            if timeout(CANCELLATION_TIMEOUT, &mut close).await.is_ok() {
                return;
            }
            if self.worker.demote_running_job() {
                _guard = Some(CancelledStatementGuard::new(&factory.context));
            }
        }
        close.await;
    }
}
