//! A connection to a PostgreSQL server, directly or through a pooler.

mod batch;
mod columns;
mod connector;
mod effects;
mod errors;
mod formats;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod history;
mod params;
mod query;
mod result;
mod script;
mod session;
mod startup;
mod tls;
mod types;
mod url;
mod wire;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

pub(super) use self::connector::Connector;
pub use self::url::{PostgresUrl, PostgresUrlError};
use self::{connector::Target, query::QueryCache, session::Session};
use super::{
    Error, ErrorKind, Outcome, Result, Statement,
    connection::{ConnectionFactory, ConnectionState},
    statement::TransactionControl,
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Interval between cancel requests. The server ignores one that arrives before its statement.
const CANCEL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Connection {
    session: Session,
    cache: QueryCache,
    connector: Arc<Connector>,
    target: Target,
    opened_at: Instant,
    /// A statement was dropped or failed midway, so responses may be outstanding.
    is_abandoned: bool,
    /// The server has refused a write as read-only, so another server may now be the primary.
    has_refused_write: bool,
}

impl Connection {
    pub async fn open(connector: &Arc<Connector>, factory: &ConnectionFactory) -> Result<Self> {
        let (session, target) = connector.connect(factory).await?;
        Ok(Self {
            session,
            cache: QueryCache::default(),
            connector: Arc::clone(connector),
            target,
            opened_at: Instant::now(),
            is_abandoned: false,
            has_refused_write: false,
        })
    }

    pub async fn run(
        &mut self,
        statement: &Statement,
        factory: &ConnectionFactory,
    ) -> Result<Outcome> {
        let was_in_transaction = self.session.wire.is_in_transaction();
        match self.run_once(statement, factory).await {
            Err(error) if error.has_sqlstate(errors::READ_ONLY_SQL_TRANSACTION) => {
                let recover = self.recover_from_read_only(was_in_transaction, statement, factory);
                Box::pin(recover).await.unwrap_or(Err(error))
            }
            result => result,
        }
    }

    async fn run_once(
        &mut self,
        statement: &Statement,
        factory: &ConnectionFactory,
    ) -> Result<Outcome> {
        let (session, sql) = (&mut self.session, statement.sql());
        (self.is_abandoned, session.needs_reset) = (true, true);
        let no_rows = |()| Outcome::default();
        let result = match statement.transaction_control {
            Some(TransactionControl::Begin) => {
                script::begin_transaction(session, sql).await.map(no_rows)
            }
            Some(TransactionControl::End) => {
                script::end_transaction(session, sql).await.map(no_rows)
            }
            None if statement.is_script => {
                self.cache.clear_parameter_types();
                Box::pin(script::run_script(session, sql))
                    .await
                    .map(no_rows)
            }
            None => query::run_query(session, &mut self.cache, statement, factory).await,
        };
        self.is_abandoned = match &result {
            Ok(_) => false,
            Err(error) => error.sqlstate.is_none() || session.recover_from_error().await.is_err(),
        };
        result
    }

    /// Handles a write that the server refused as read-only, as it does after a failover. Returns
    /// `None` if the guest's SQL or the URL asked for that mode.
    async fn recover_from_read_only(
        &mut self,
        was_in_transaction: bool,
        statement: &Statement,
        factory: &ConnectionFactory,
    ) -> Option<Result<Outcome>> {
        if self.is_abandoned || !self.connector.expects_writes() {
            return None;
        }
        // An aborted transaction accepts no query, so the properties reported earlier are used.
        let can_retry = !was_in_transaction && !self.session.wire.is_in_transaction();
        if can_retry {
            self.is_abandoned = true;
            self.session.refresh_properties().await.ok()?;
            self.is_abandoned = false;
        }
        let is_read_only = self.session.is_read_only();
        self.has_refused_write = is_read_only || !can_retry;
        if !is_read_only {
            return None;
        }
        self.connector.record_read_only_failure();
        // A script is not retried: it may have committed its own read-write transactions already.
        if can_retry && !statement.is_script {
            let replacement = match Self::open(&self.connector, factory).await {
                Ok(replacement) => replacement,
                Err(error) => return Some(Err(error)),
            };
            std::mem::replace(self, replacement).close().await;
            if !self.session.properties.is_read_only {
                return Some(self.run_once(statement, factory).await);
            }
        }
        Some(Err(Error::new(
            ErrorKind::Unavailable,
            "the server is read-only; if the URL names several hosts, add \
             `target_session_attrs=read-write` to it",
        )))
    }

    /// Resets the session after an error has made the server skip the pipelined reset.
    pub async fn reset(&mut self) {
        self.is_abandoned = true;
        if self.session.queue_reset_query().is_ok() {
            self.session.read_trailing_reset().await;
            self.is_abandoned = false;
        }
    }

    pub fn state(&self) -> ConnectionState {
        if self.is_abandoned || self.session.wire.is_broken() {
            ConnectionState::Abandoned
        } else if self.session.wire.is_in_transaction() {
            ConnectionState::InTransaction
        } else if self.has_refused_write {
            ConnectionState::Abandoned
        } else if self.session.needs_reset {
            ConnectionState::Dirty
        } else {
            ConnectionState::Idle
        }
    }

    /// Returns false if the server has closed the socket, or if the session is read-only and a
    /// write has failed for that reason since it was opened.
    pub fn is_healthy(&mut self) -> bool {
        let is_outdated = self.session.is_read_only()
            && self.connector.has_read_only_failure_since(self.opened_at);
        !is_outdated && self.session.wire.is_open()
    }

    /// Cancels a statement that is still running, and ends the session.
    pub async fn close(self) {
        let (mut wire, cancel_key) = (self.session.wire, self.session.cancel_key);
        let close = async {
            if self.is_abandoned {
                // The connection stays open until the statement has ended, or a pooler would
                // discard its cancel key.
                let mut drain = pin!(wire.drain());
                loop {
                    let _ = self.connector.cancel(self.target, cancel_key).await;
                    tokio::select! {
                        _ = &mut drain => break,
                        () = sleep(CANCEL_INTERVAL) => {}
                    }
                }
            }
            wire.terminate().await;
        };
        let _ = timeout(CLOSE_TIMEOUT, close).await;
    }
}
