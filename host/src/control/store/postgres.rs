//! Runs the store's queries on PostgreSQL, through the pool and driver that apps' databases use.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::query::{Query, QueryKind, Row};
use crate::{
    app::TenantState,
    capabilities::{
        CapabilityContext,
        sql::{self, Database, Databases, Grants, Limits, Location, Statement, Transaction},
    },
    quota::Budget,
    telemetry::log::Logger,
};

/// The name of the pool in log lines, and in PostgreSQL's `application_name`.
const POOL_NAME: &str = "control_store";
/// The timeout of each step, including its wait for a connection.
const STEP_TIMEOUT: Duration = Duration::from_secs(3);
const POOL_LIMITS: Limits = Limits {
    max_connections: 6,
    statement_timeout: STEP_TIMEOUT,
    max_result_size: 256 << 20,
    max_file_size: 0,
};
/// The timeout releases the revision counter's lock if this host stalls or is partitioned.
const TRANSACTION_SETTINGS: &str = "
    set transaction isolation level read committed;
    set local idle_in_transaction_session_timeout = '2s'";

pub(super) struct PostgresBackend(Arc<Database>);

impl PostgresBackend {
    /// Creates a pool that connects at first use, with its descriptors charged to `owner`.
    pub fn new(location: &Location, owner: &TenantState) -> Result<Self> {
        let grants = Grants {
            locations: [(POOL_NAME.into(), location.clone())].into(),
            limits: POOL_LIMITS,
        };
        let context = CapabilityContext {
            app: POOL_NAME.into(),
            logger: Logger::default(),
            memory: Budget::unlimited(),
            accounts: owner.accounts.clone(),
        };
        Ok(Self(Databases::new(&grants, &context).get(POOL_NAME)?))
    }

    pub async fn fetch_rows(&self, query: Query) -> Result<Vec<Row>> {
        run_step(self.0.run_unreported(build_statement(query))).await
    }

    pub async fn run_transaction(&self, queries: Vec<Query>) -> Result<Option<Vec<Vec<Row>>>> {
        let transaction = Transaction::new(Arc::clone(&self.0));
        run_step(transaction.begin()).await?;
        run_step(transaction.run(Ok(Statement::script(TRANSACTION_SETTINGS)))).await?;
        let mut results = Vec::new();
        for query in queries {
            let kind = query.kind;
            let rows = run_step(transaction.run(Ok(build_statement(query)))).await?;
            if kind == QueryKind::Condition && rows.is_empty() {
                return run_step(transaction.rollback()).await.map(|_| None);
            }
            results.push(rows);
        }
        let commit = run_step(transaction.commit()).await;
        commit.context("a commit was not confirmed, and may still take effect")?;
        Ok(Some(results))
    }

    pub async fn close(&self) {
        self.0.close().await;
    }
}

fn build_statement(query: Query) -> Statement {
    match query.kind {
        QueryKind::Script => Statement::script(query.sql),
        _ => Statement::query(query.sql.into(), query.params, None),
    }
}

async fn run_step(step: impl Future<Output = sql::Result<sql::Outcome>>) -> Result<Vec<Row>> {
    // The driver's future is large, and the box keeps it out of each caller's.
    let result = timeout(STEP_TIMEOUT, Box::pin(step)).await.ok();
    let outcome = result
        .filter(|result| !matches!(result, Err(error) if error.kind == sql::ErrorKind::TimedOut))
        .with_context(|| format!("PostgreSQL did not respond within {STEP_TIMEOUT:?}"))??;
    // The column names precede the rows.
    let rows = sql::decode_rows(&outcome.rows)?.into_iter().skip(1);
    Ok(rows.map(Row::from).collect())
}
