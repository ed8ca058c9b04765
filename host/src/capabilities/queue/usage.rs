//! The counters behind a namespace's quota, which change in the same transactions as its jobs.
//!
//! The usage is the sum of the namespace's rows in `sillo_job_usage`. Each PostgreSQL backend writes
//! its own row, so no transaction waits for another, and concurrent ones may overshoot the quota.

use std::{
    ops::{AddAssign, SubAssign},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::Instant;

use super::{
    Limits, Queue,
    query::{Dialect, Query, Row},
    schema::check_format,
    session::{Mode, Session},
};
use crate::{
    capabilities::sql::Result,
    quota::{LimitKind, QuotaExceeded},
};

/// The approximate size of a row and its index entries, without its variable-length columns.
pub(super) const ROW_OVERHEAD_BYTES: i64 = 200;
/// The minimum interval between recounts, each of which reads all of the namespace's rows.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(60);
/// The number of expired keys that a recount deletes.
const RECOUNT_PURGE_LIMIT: i64 = 20_000;

static JOB_COUNT: LimitKind = LimitKind::count("job limit", Some("--max-jobs"));
static QUEUE_SIZE: LimitKind = LimitKind::bytes("job queue size limit", Some("--job-queue-limit"));

/// A serializable transaction skips the rows, or it would conflict with every other enqueue.
const READ_USAGE: &str = "
    select (select max(version) from sillo_job_format), {now}, {is serializable},
        cast(sum(job_count) as bigint), cast(sum(byte_count) as bigint)
    from sillo_job_usage where namespace = {namespace} and not {is serializable}";
/// `transaction_id` tells replicas that poll which namespaces have changed.
const ADD_USAGE: &str = "
    insert into sillo_job_usage as stored (namespace, shard, job_count, byte_count, transaction_id)
    values ({namespace}, {shard}, $1, $2, {transaction id})
    on conflict (namespace, shard) do update set
        job_count = stored.job_count + excluded.job_count,
        byte_count = stored.byte_count + excluded.byte_count,
        transaction_id = excluded.transaction_id";
/// Deletes the rows of PostgreSQL backends that have exited.
const TAKE_ORPHANED_SHARDS: &str = "
    delete from sillo_job_usage where namespace = {namespace} and shard = any(array(
        select shard from sillo_job_usage where namespace = {namespace}
            and shard not in (select pg_stat_get_backend_pid(id) from pg_stat_get_backend_idset() id)
        {skip locked}))
    returning job_count, byte_count";
const LOCK_RECOUNT: &str =
    "select 1 from pg_advisory_xact_lock(hashtext('sillo_job_usage'), hashtext({namespace}))";
/// Returns the usage that the counters lack. One statement sees both tables at the same instant.
const MEASURE_DRIFT: &str = "
    select cast(sum(job_count) as bigint), cast(sum(byte_count) as bigint) from (
        select count(case when state <> 'succeeded' then 1 end) as job_count,
            sum(size) as byte_count
        from sillo_jobs where namespace = {namespace} and deadline is not null
        union all select count(*), sum(size)
        from sillo_jobs where namespace = {namespace} and state = 'ready'
        union all select -job_count, -byte_count
        from sillo_job_usage where namespace = {namespace}
    ) amounts";
const FIND_EXPIRED_KEYS: &str = "
    select id from sillo_jobs
    where namespace = {namespace} and state = 'succeeded' and deadline <= {now}
    order by deadline limit $1 {skip locked}";
const DELETE_JOBS: &str = "
    delete from sillo_jobs where id = @1 returning case when state <> 'succeeded' then 1 end, size";

/// A namespace's usage, or a change in it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Usage {
    pub job_count: i64,
    pub byte_count: i64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.job_count = self.job_count.saturating_add(other.job_count);
        self.byte_count = self.byte_count.saturating_add(other.byte_count);
    }
}

impl SubAssign for Usage {
    fn sub_assign(&mut self, other: Self) {
        self.job_count = self.job_count.saturating_sub(other.job_count);
        self.byte_count = self.byte_count.saturating_sub(other.byte_count);
    }
}

impl Usage {
    pub fn from_job_size(byte_count: i64) -> Self {
        Self {
            job_count: 1,
            byte_count,
        }
    }

    /// Returns the sum of `rows`, whose next columns are a job count and a byte count.
    pub fn from_rows(rows: impl IntoIterator<Item = Row>) -> Self {
        let mut sum = Self::default();
        for mut row in rows {
            sum += Self {
                job_count: row.take_integer(),
                byte_count: row.take_integer(),
            };
        }
        sum
    }

    /// Adds a job of `size` bytes, unless that would exceed one of `limits`.
    pub fn try_add_job(&mut self, size: i64, limits: &Limits) -> Result<(), QuotaExceeded> {
        let mut sum = *self;
        sum += Self::from_job_size(size);
        let exceeds =
            |amount: i64, limit| usize::try_from(amount).is_ok_and(|amount| amount > limit);
        if exceeds(sum.job_count, limits.max_jobs) {
            return Err(JOB_COUNT.exceeded(limits.max_jobs));
        }
        if exceeds(sum.byte_count, limits.max_bytes) {
            return Err(QUEUE_SIZE.exceeded(limits.max_bytes));
        }
        *self = sum;
        Ok(())
    }

    /// Returns the query that adds this change to the stored usage.
    pub fn build_query(self) -> Query {
        (Query::new(ADD_USAGE).bind_integer(self.job_count)).bind_integer(self.byte_count)
    }
}

/// Returns the database's time, and the namespace's usage unless the transaction is serializable.
pub(super) async fn read_usage(session: &mut Session<'_>) -> Result<(i64, Option<Usage>)> {
    let mut row = Row::from_first(session.fetch_rows(Query::new(READ_USAGE)).await?);
    check_format(row.take_integer())?;
    let (now, is_serializable) = (row.take_amount(), row.take_integer() != 0);
    Ok((now, (!is_serializable).then(|| Usage::from_rows([row]))))
}

/// Deletes the counters that no connection writes any more. The caller must store their sum.
pub(super) async fn take_orphaned_shards(session: &mut Session<'_>) -> Result<Option<Usage>> {
    if session.get_dialect() == Dialect::Sqlite {
        return Ok(None);
    }
    let rows = session.fetch_rows(Query::new(TAKE_ORPHANED_SHARDS)).await?;
    Ok((!rows.is_empty()).then(|| Usage::from_rows(rows)))
}

/// Deletes the jobs `ids`, which the transaction has locked, and returns the usage that they had.
pub(super) async fn delete_jobs(session: &mut Session<'_>, ids: Vec<i64>) -> Result<Usage> {
    let rows = session.fetch_rows(Query::new(DELETE_JOBS).with_ids(ids));
    Ok(Usage::from_rows(rows.await?))
}

/// Deletes at most `limit` keys whose retention has ended, and returns the usage that they had.
pub(super) async fn purge_expired_keys(session: &mut Session<'_>, limit: i64) -> Result<Usage> {
    let rows = session.fetch_rows(Query::new(FIND_EXPIRED_KEYS).bind_integer(limit));
    let ids = rows.await?.into_iter().map(|mut row| row.take_integer());
    delete_jobs(session, ids.collect()).await
}

async fn recount_usage(mut session: Session<'_>) -> Result<()> {
    if session.get_dialect() == Dialect::Postgres {
        session.fetch_rows(Query::new(LOCK_RECOUNT)).await?;
    }
    let mut change = Usage::from_rows(session.fetch_rows(Query::new(MEASURE_DRIFT)).await?);
    change -= purge_expired_keys(&mut session, RECOUNT_PURGE_LIMIT).await?;
    let add_usage = vec![change.build_query()];
    session.run_last_batch(add_usage).await.map(drop)
}

impl Queue {
    /// Corrects the counters in the background, after they have refused a job. They are wrong if
    /// another program has deleted rows.
    pub(super) fn schedule_recount(self: &Arc<Self>) {
        let mut last_recount = self.last_recount.lock();
        if last_recount.is_some_and(|time| time.elapsed() < RECOUNT_INTERVAL) {
            return;
        }
        *last_recount = Some(Instant::now());
        let queue = Arc::clone(self);
        tokio::spawn(async move {
            let recount =
                queue.execute(Mode::Maintenance, |session| recount_usage(session).boxed());
            if let Err(error) = recount.await {
                queue.report_error(error);
            }
        });
    }
}
