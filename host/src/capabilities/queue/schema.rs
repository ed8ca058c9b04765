//! The queue's tables, and the version of their format.

use super::{
    error::UNKNOWN_FORMAT,
    query::{Dialect, Query, Row},
    session::Session,
};
use crate::capabilities::sql::{Error, ErrorKind, Result};

const FORMAT: i64 = 1;

/// Times are milliseconds since the Unix epoch. The meaning of `deadline` depends on `state`:
///
/// | `state` | `deadline` |
/// |---|---|
/// | `scheduled` | The due time |
/// | `ready` | Null |
/// | `running` | The expiry of the lease |
/// | `failed` | 0, so that the index orders these jobs by id |
/// | `succeeded` | The expiry of the key |
///
/// Keys and errors are bytes, because PostgreSQL's text cannot hold every string.
const CREATE_SCHEMA: [&str; 6] = [
    "create table if not exists sillo_jobs (
        id {id type},
        priority bigint not null,
        run_at bigint not null,
        enqueued_at bigint not null,
        deadline bigint,
        lease bigint,
        failure_count bigint not null default 0,
        size bigint not null,
        namespace {text type} not null,
        name {text type} not null,
        state {text type} not null,
        queue {text type},
        key {bytes type},
        trace_parent text,
        error {bytes type},
        arguments {bytes type}
    )",
    "create index if not exists sillo_jobs_ready
        on sillo_jobs (namespace, name, priority desc, run_at, id) where state = 'ready'",
    "create index if not exists sillo_jobs_deadline
        on sillo_jobs (namespace, state, deadline, id) where deadline is not null",
    "create unique index if not exists sillo_jobs_key
        on sillo_jobs (namespace, name, key) where key is not null",
    "create table if not exists sillo_job_usage (
        namespace {text type} not null,
        shard bigint not null,
        job_count bigint not null,
        byte_count bigint not null,
        transaction_id bigint not null,
        primary key (namespace, shard)
    ) {without rowid}",
    "create table sillo_job_format (version bigint primary key) {without rowid}",
];

const FIND_SQLITE_TABLE: &str = "select 1 from sqlite_schema where name = 'sillo_job_format'";
/// Unlike `to_regclass`, this sees a table that was committed while the transaction waited.
const FIND_POSTGRES_TABLE: &str = "
    select 1 from pg_catalog.pg_class join pg_catalog.pg_namespace n on n.oid = relnamespace
    where relname = 'sillo_job_format' and nspname = any(current_schemas(false))";
const LOCK_SCHEMA: &str = "select 1 from pg_advisory_xact_lock(hashtext('sillo_job_format'), 0)";

/// Returns whether the tables exist. It fails if they have another format.
pub(super) async fn check_schema(session: &mut Session<'_>) -> Result<bool> {
    let find_table = Query::new(match session.get_dialect() {
        Dialect::Sqlite => FIND_SQLITE_TABLE,
        Dialect::Postgres => FIND_POSTGRES_TABLE,
    });
    if session.fetch_rows(find_table).await?.is_empty() {
        return Ok(false);
    }
    let rows = session.fetch_rows(Query::new("select max(version) from sillo_job_format"));
    check_format(Row::from_first(rows.await?).take_integer())?;
    Ok(true)
}

/// Creates the tables in the session's transaction, unless they exist.
pub(super) async fn ensure_schema(session: &mut Session<'_>) -> Result<()> {
    if check_schema(session).await? {
        return Ok(());
    }
    // Replicas that start together would otherwise all create the tables.
    if session.get_dialect() == Dialect::Postgres {
        session.fetch_rows(Query::new(LOCK_SCHEMA)).await?;
        if check_schema(session).await? {
            return Ok(());
        }
    }
    let mut queries = Vec::from(CREATE_SCHEMA.map(Query::new));
    queries.push(Query::new("insert into sillo_job_format values ($1)").bind_integer(FORMAT));
    session.run_batch(queries).await.map(drop)
}

pub(super) fn check_format(format: i64) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    let advice = match format > FORMAT {
        true => "upgrade the host",
        false => "restore the row of `sillo_job_format`",
    };
    let message = format_args!(
        "the job queue's tables have format {format}, and this sillo-host reads format {FORMAT}; \
         {advice}"
    );
    Err(Error::new(ErrorKind::Rejected, message).with_sqlstate(UNKNOWN_FORMAT))
}
