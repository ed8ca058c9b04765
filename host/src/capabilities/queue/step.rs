//! The transaction in which a consumer completes jobs, renews leases and claims further jobs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    ClaimedJob, Completion, Handler, Lease, Step, StepOutcome,
    enqueue::MAX_ARGUMENT_BYTES,
    query::{
        ColumnType::{Integer, Text},
        Dialect, Query, Row, convert_to_millis,
    },
    schema::check_format,
    session::Session,
    sqlite::SqliteFile,
    usage::{ROW_OVERHEAD_BYTES, Usage, purge_expired_keys, take_orphaned_shards},
};
use crate::capabilities::sql::{Result, Value};

const MAX_CLAIMED_JOBS: usize = 256;
/// A step claims no further job once their arguments have this many bytes.
const MAX_CLAIMED_BYTES: i64 = 4 << 20;
/// The maximum number of scheduled jobs, and of expired leases, that a step makes ready.
const MAX_PROMOTED_JOBS: i64 = 512;
const MAX_PURGED_KEYS: i64 = 512;
pub(super) const MAX_ERROR_BYTES: usize = 2 << 10;
const KEY_RETENTION: Duration = Duration::from_hours(24);
/// Expired keys accumulate for this many milliseconds, so that few steps have to delete any.
const PURGE_DELAY_MILLIS: i64 = 10_000;
/// The delay before rows that another transaction has locked are tried again. That transaction may
/// roll back, which sends no notification.
const LOCKED_ROW_DELAY: Duration = Duration::from_millis(50);

// Each statement of a completion returns the job's id, and its new size.
const DELETE_SUCCEEDED: &str =
    "delete from sillo_jobs where id = @1 and lease = @2 returning id, 0";
const RETAIN_KEYS: &str = "
    update sillo_jobs set state = 'succeeded', lease = null, deadline = {now} + $1, error = null,
        arguments = null, trace_parent = null, size = $2 + length(name) + length(key)
    where id = @1 and lease = @2 returning id, size";
const RELEASE_JOBS: &str = "
    update sillo_jobs set state = 'ready', lease = null, deadline = null
    where id = @1 and lease = @2 returning id, size";
const SCHEDULE_RETRY: &str = "
    update sillo_jobs set state = 'scheduled', run_at = {now} + $2, deadline = {now} + $2,
        lease = null, failure_count = failure_count + 1, error = $1,
        size = size - coalesce(length(error), 0) + length($1)
    where id = @1 and lease = @2 returning id, size";
/// `run_at` is kept, so the job also keeps its position among the due jobs.
const POSTPONE_JOB: &str = "
    update sillo_jobs set state = 'scheduled', deadline = {now} + $2, lease = null, error = $1,
        size = size - coalesce(length(error), 0) + length($1)
    where id = @1 and lease = @2 returning id, size";
const MARK_FAILED: &str = "
    update sillo_jobs set state = 'failed', deadline = 0,
        lease = null, failure_count = failure_count + 1, error = $1,
        size = size - coalesce(length(error), 0) + length($1)
    where id = @1 and lease = @2 returning id, size";
const RENEW_LEASES: &str =
    "update sillo_jobs set deadline = {now} + $1 where id = @1 and lease = @2 returning lease";

/// Serializes the claims of a queue that has a concurrency limit, so that its count is exact.
const LOCK_QUEUES: &str = "
    select 1 from pg_advisory_xact_lock(hashtext('sillo_jobs'), hashtext({namespace} || ' ' || @1))";
const READ_DEADLINES: &str = "
    select (select max(version) from sillo_job_format), {now},
        (select deadline from sillo_jobs where namespace = {namespace} and state = 'scheduled'
            and deadline is not null order by deadline limit 1),
        (select deadline from sillo_jobs where namespace = {namespace} and state = 'running'
            and deadline is not null order by deadline limit 1),
        (select deadline from sillo_jobs where namespace = {namespace} and state = 'succeeded'
            and deadline is not null order by deadline limit 1)";
const FIND_DUE_JOBS: &str = "
    select id from sillo_jobs where namespace = {namespace} and state = @1 and deadline <= {now}
    order by deadline limit $1 {skip locked}";
const PROMOTE_JOBS: &str =
    "update sillo_jobs set state = 'ready', lease = null, deadline = null where id = @1";
const COUNT_RUNNING_JOBS: &str = "
    select queue, count(*) from sillo_jobs
    where namespace = {namespace} and state = 'running' and deadline is not null group by queue";
/// Each handler has its own range of the index, so jobs with other names are never visited.
const FIND_CANDIDATES: &str = "
    select @1 as handler_index, id, priority, run_at, length(arguments) from sillo_jobs
    where namespace = {namespace} and name = @2 and state = 'ready'
    order by priority desc, run_at, id limit @3 {skip locked}";
const FIND_SKIPPED_JOBS: &str = "
    select 1 from sillo_jobs where namespace = {namespace} and name = @1 and state = 'ready' limit 1";
const CLAIM_JOBS: &str = "
    update sillo_jobs
    set state = 'running', lease = $1 + id, deadline = {now} + $2, queue = nullif($3, '')
    where id = @1
    returning id, lease, size, key is not null, failure_count, substr(trace_parent, 1, 256),
        substr(arguments, 1, cast($4 as integer))";

pub(super) struct StepRequest {
    pub step: Step,
    pub handlers: Arc<[Handler]>,
    pub lease_duration: Duration,
    pub merges_shards: bool,
    pub sqlite_file: Option<Arc<SqliteFile>>,
}

/// A due job that the transaction has locked. The order is that in which jobs are claimed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    priority: Reverse<i64>,
    run_at: i64,
    id: i64,
    handler_index: usize,
    argument_size: i64,
}

/// What one round trip has found about the jobs that could be claimed.
struct ClaimState<'a> {
    now: i64,
    /// The earliest due time or expiry of a lease.
    next_deadline: Option<i64>,
    has_expired_keys: bool,
    candidates: Vec<Candidate>,
    /// The number of further jobs that each limited queue may start.
    free_slots: HashMap<&'a str, usize>,
}

/// Returns the step's outcome, and the time until another step may find work without a signal.
pub(super) async fn run_step(
    mut session: Session<'_>,
    request: StepRequest,
) -> Result<(StepOutcome, Option<Duration>)> {
    let StepRequest { step, handlers, .. } = &request;
    let claim_limit = step.claim_limit.min(MAX_CLAIMED_JOBS);
    let has_limits = claim_limit > 0 && handlers.iter().any(|handler| handler.queue.is_some());
    if has_limits && session.get_dialect() == Dialect::Postgres {
        session.fetch_rows(build_lock_query(handlers)).await?;
    }
    let mut queries = build_completion_queries(&step.completions);
    let completion_query_count = queries.len();
    let renew = Query::new(RENEW_LEASES).bind_integer(get_lease_millis(&request));
    queries.push(with_leases(renew, &step.renewals));
    queries.extend(build_claim_state_queries(handlers, claim_limit, has_limits));
    let mut results = session.run_batch(queries).await?.into_iter();

    let completed = results.by_ref().take(completion_query_count).flatten();
    let mut change = compute_usage_change(&step.completions, completed);
    let renewed = results.next().into_iter().flatten();
    let renewed = Vec::from_iter(renewed.map(|mut row| row.take_integer()));
    let mut lost = step.renewals.clone();
    lost.retain(|lease| !renewed.contains(&lease.token));
    let mut state = ClaimState::parse(results, handlers)?;

    let mut has_promoted = false;
    if claim_limit > 0 && state.is_overdue() && promote_due_jobs(&mut session, &request).await? {
        let queries = build_claim_state_queries(handlers, claim_limit, has_limits);
        state = ClaimState::parse(session.run_batch(queries).await?.into_iter(), handlers)?;
        has_promoted = true;
    }
    if state.has_expired_keys {
        change -= purge_expired_keys(&mut session, MAX_PURGED_KEYS).await?;
    }
    let mut has_changed = change != Usage::default() || !step.completions.is_empty();
    if request.merges_shards
        && let Some(usage) = take_orphaned_shards(&mut session).await?
    {
        change += usage;
        has_changed = true;
    }

    let (selected, is_truncated) = state.select_candidates(handlers, claim_limit);
    let mut queries = build_claim_queries(&selected, &request);
    let claim_query_count = queries.len();
    let may_have_skipped = !is_truncated && session.get_dialect() == Dialect::Postgres;
    let unsaturated = (handlers.iter())
        .filter(|handler| may_have_skipped && state.has_free_slot(handler))
        .map(|handler| [Value::Text(handler.name.to_string())]);
    queries.push(Query::new(FIND_SKIPPED_JOBS).with_input(&[Text], unsaturated));
    // A claim writes the counters too, so that replicas that poll learn of its lease.
    if has_changed || has_promoted || !selected.is_empty() {
        queries.push(change.build_query());
    }
    let mut results = session.run_last_batch(queries).await?.into_iter();
    let rows = results.by_ref().take(claim_query_count).flatten();
    let claimed = parse_claimed_jobs(rows, &selected, handlers, state.now);
    let has_skipped = results.next().is_some_and(|rows| !rows.is_empty());

    let delays = [
        (is_truncated || has_promoted && state.is_overdue()).then_some(Duration::ZERO),
        (has_skipped || state.is_overdue()).then_some(LOCKED_ROW_DELAY),
        (state.next_deadline.filter(|_| !state.is_overdue()))
            .map(|deadline| Duration::from_millis(deadline.abs_diff(state.now))),
        (!claimed.is_empty()).then_some(request.lease_duration),
    ];
    let delay = delays.into_iter().flatten().min();
    Ok((StepOutcome { claimed, lost }, delay))
}

/// Returns the length of a lease, with a margin for the rounding of the database's clock.
fn get_lease_millis(request: &StepRequest) -> i64 {
    convert_to_millis(request.lease_duration) + 1
}

/// Locks the limited queues of `handlers` in the order of their names, which prevents a deadlock.
fn build_lock_query(handlers: &[Handler]) -> Query {
    let queues = handlers.iter().filter_map(|handler| handler.queue.as_ref());
    let names = BTreeSet::from_iter(queues.map(|queue| &*queue.name));
    let rows = names.into_iter().map(|name| [Value::Text(name.into())]);
    Query::new(LOCK_QUEUES).with_input(&[Text], rows)
}

fn with_leases<'a>(query: Query, leases: impl IntoIterator<Item = &'a Lease>) -> Query {
    let build_row = |lease: &Lease| [lease.job_id.cast_signed(), lease.token].map(Value::Integer);
    query.with_input(&[Integer, Integer], leases.into_iter().map(build_row))
}

fn build_completion_queries(completions: &[(Lease, Completion)]) -> Vec<Query> {
    let (mut deleted, mut retained, mut released) = (Vec::new(), Vec::new(), Vec::new());
    let mut queries = Vec::new();
    let new_failure_query = |sql: &'static str, error: &str| {
        let error = &error[..error.floor_char_boundary(MAX_ERROR_BYTES)];
        Query::new(sql).bind(Value::Bytes(error.into()))
    };
    for (lease, completion) in completions {
        match completion {
            Completion::Succeeded if lease.has_key => retained.push(lease),
            Completion::Succeeded => deleted.push(lease),
            Completion::Released => released.push(lease),
            Completion::Retry { delay, error } | Completion::Postponed { delay, error } => {
                let sql = match completion {
                    Completion::Retry { .. } => SCHEDULE_RETRY,
                    _ => POSTPONE_JOB,
                };
                let query = new_failure_query(sql, error);
                queries.push(with_leases(
                    query.bind_integer(convert_to_millis(*delay)),
                    [lease],
                ));
            }
            Completion::Failed { error } => {
                queries.push(with_leases(new_failure_query(MARK_FAILED, error), [lease]));
            }
        }
    }
    let retain = Query::new(RETAIN_KEYS).bind_integer(convert_to_millis(KEY_RETENTION));
    queries.extend([
        with_leases(Query::new(DELETE_SUCCEEDED), deleted),
        with_leases(retain.bind_integer(ROW_OVERHEAD_BYTES), retained),
        with_leases(Query::new(RELEASE_JOBS), released),
    ]);
    queries
}

/// Returns the change in usage from the `completions` that `rows` show to have been applied.
fn compute_usage_change(
    completions: &[(Lease, Completion)],
    rows: impl Iterator<Item = Row>,
) -> Usage {
    let rows = rows.map(|mut row| (row.take_integer().cast_unsigned(), row.take_amount()));
    let (mut new_sizes, mut change) = (HashMap::<_, _>::from_iter(rows), Usage::default());
    for (lease, completion) in completions {
        if let Some(new_size) = new_sizes.remove(&lease.job_id) {
            change += Usage {
                job_count: -i64::from(matches!(completion, Completion::Succeeded)),
                byte_count: new_size - lease.size,
            };
        }
    }
    change
}

/// Makes due jobs and those with expired leases ready. Returns whether there were any.
async fn promote_due_jobs(session: &mut Session<'_>, request: &StepRequest) -> Result<bool> {
    let queries = ["scheduled", "running"].map(|state| {
        let find = Query::new(FIND_DUE_JOBS).bind_integer(MAX_PROMOTED_JOBS);
        find.with_input(&[Text], [[Value::Text(state.into())]])
    });
    let mut results = session.run_batch(queries.into()).await?;
    if let (Some(file), Some(expired)) = (&request.sqlite_file, results.last_mut())
        && !expired.is_empty()
        && file.are_leases_locked(session.namespace)
    {
        expired.clear();
    }
    let rows = Vec::from_iter(results.into_iter().flatten());
    let has_rows = !rows.is_empty();
    let ids = rows.into_iter().map(|mut row| row.take_integer());
    let promote = Query::new(PROMOTE_JOBS).with_ids(ids);
    session.fetch_rows(promote).await.map(|_| has_rows)
}

/// Returns the queries whose results `ClaimState::parse` takes.
fn build_claim_state_queries(
    handlers: &[Handler],
    claim_limit: usize,
    has_limits: bool,
) -> Vec<Query> {
    let handlers = handlers.iter().enumerate().filter(|_| claim_limit > 0);
    let rows = handlers.map(|(index, handler)| {
        let concurrency = handler.queue.as_ref().map(|queue| queue.concurrency);
        [
            Value::Integer(index as i64),
            Value::Text(handler.name.to_string()),
            Value::Integer(claim_limit.min(concurrency.unwrap_or(usize::MAX)) as i64),
        ]
    });
    let find_candidates = Query::new(FIND_CANDIDATES).with_input(&[Integer, Text, Integer], rows);
    let mut queries = vec![Query::new(READ_DEADLINES), find_candidates];
    queries.extend(has_limits.then(|| Query::new(COUNT_RUNNING_JOBS)));
    queries
}

impl<'a> ClaimState<'a> {
    fn parse(mut results: impl Iterator<Item = Vec<Row>>, handlers: &'a [Handler]) -> Result<Self> {
        let mut row = Row::from_first(results.next().unwrap_or_default());
        check_format(row.take_integer())?;
        let now = row.take_amount();
        let [due_time, lease_expiry, key_expiry] = [(); 3].map(|()| row.take_optional_integer());
        let candidates = results
            .next()
            .into_iter()
            .flatten()
            .map(|mut row| Candidate {
                handler_index: row.take_integer() as usize,
                id: row.take_integer(),
                priority: Reverse(row.take_integer()),
                run_at: row.take_integer(),
                argument_size: row.take_amount(),
            });
        let candidates = candidates.filter(|candidate| candidate.handler_index < handlers.len());
        let queues = handlers.iter().filter_map(|handler| handler.queue.as_ref());
        let mut free_slots =
            HashMap::<_, _>::from_iter(queues.map(|queue| (&*queue.name, queue.concurrency)));
        let candidates = candidates.collect();
        for mut row in results.flatten() {
            if let Some(count) = row.take_text().and_then(|name| free_slots.get_mut(&*name)) {
                *count = count.saturating_sub(row.take_amount() as usize);
            }
        }
        Ok(Self {
            now,
            next_deadline: due_time.into_iter().chain(lease_expiry).min(),
            has_expired_keys: key_expiry.is_some_and(|expiry| expiry < now - PURGE_DELAY_MILLIS),
            candidates,
            free_slots,
        })
    }

    fn is_overdue(&self) -> bool {
        (self.next_deadline).is_some_and(|deadline| deadline <= self.now)
    }

    fn has_free_slot(&self, handler: &Handler) -> bool {
        (handler.queue.as_ref()).is_none_or(|queue| self.free_slots[&*queue.name] > 0)
    }

    /// Returns the candidates to claim, and whether a limit of the step may have left others.
    fn select_candidates(&mut self, handlers: &[Handler], limit: usize) -> (Vec<Candidate>, bool) {
        let mut candidates = std::mem::take(&mut self.candidates);
        candidates.sort_unstable();
        let (mut selected, mut byte_count) = (Vec::new(), 0);
        for candidate in candidates {
            let handler = &handlers[candidate.handler_index];
            if selected.len() < limit
                && byte_count < MAX_CLAIMED_BYTES
                && self.has_free_slot(handler)
            {
                let queue = handler.queue.as_ref();
                if let Some(count) = queue.and_then(|queue| self.free_slots.get_mut(&*queue.name)) {
                    *count -= 1;
                }
                byte_count += candidate.argument_size;
                selected.push(candidate);
            }
        }
        let is_truncated = selected.len() == limit || byte_count >= MAX_CLAIMED_BYTES;
        (selected, is_truncated)
    }
}

/// Returns one query for each named queue among `selected`, and one for the other jobs.
fn build_claim_queries(selected: &[Candidate], request: &StepRequest) -> Vec<Query> {
    let mut ids_by_queue = BTreeMap::<&str, Vec<i64>>::new();
    for candidate in selected {
        let queue = request.handlers[candidate.handler_index].queue.as_ref();
        let ids = ids_by_queue.entry(queue.map_or("", |queue| &queue.name));
        ids.or_default().push(candidate.id);
    }
    // The job's id is added to this, which cannot overflow for any id of a sequence.
    let token_base = i64::from_ne_bytes(rand::random()) >> 2;
    let queries = ids_by_queue.into_iter().map(|(queue, ids)| {
        Query::new(CLAIM_JOBS)
            .bind_integer(token_base)
            .bind_integer(get_lease_millis(request))
            .bind_text(queue)
            .bind_integer(MAX_ARGUMENT_BYTES as i64)
            .with_ids(ids)
    });
    queries.collect()
}

/// Converts the `rows` of `CLAIM_JOBS` to jobs in the order of `selected`.
fn parse_claimed_jobs(
    rows: impl Iterator<Item = Row>,
    selected: &[Candidate],
    handlers: &[Handler],
    now: i64,
) -> Vec<ClaimedJob> {
    let mut rows = HashMap::<_, _>::from_iter(rows.map(|mut row| (row.take_integer(), row)));
    let jobs = selected.iter().filter_map(|candidate| {
        let mut row = rows.remove(&candidate.id)?;
        Some(ClaimedJob {
            lease: Lease {
                job_id: candidate.id.cast_unsigned(),
                token: row.take_integer(),
                size: row.take_amount(),
                has_key: row.take_integer() != 0,
                is_in_limited_queue: handlers[candidate.handler_index].queue.is_some(),
            },
            handler_index: candidate.handler_index,
            attempt: u32::try_from(row.take_amount() + 1).unwrap_or(u32::MAX),
            wait_time: Duration::from_millis(now.abs_diff(candidate.run_at.min(now))),
            trace_parent: row.take_text(),
            arguments: row.take_bytes().unwrap_or_default(),
        })
    });
    jobs.collect()
}
