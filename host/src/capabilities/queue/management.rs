//! Lists, counts, retries and removes jobs, for the operator and the test client.

use std::time::{Duration, SystemTime};

use futures_util::FutureExt;

use super::{
    JobCount, JobFilter, JobId, JobRecord, JobState, Queue, Result,
    enqueue::MAX_KEY_BYTES,
    query::{Query, Row},
    session::{Mode, Session},
    step::MAX_ERROR_BYTES,
    usage::{Usage, delete_jobs},
};
use crate::capabilities::sql;

pub const MAX_PAGE_SIZE: usize = 1000;
const MAX_LISTED_ARGUMENT_BYTES: usize = 4 << 10;
const MAX_LISTED_NAME_LENGTH: usize = 256;

const COUNT_JOBS: &str = "
    select substr(name, 1, 256), 'ready', count(*) from sillo_jobs
    where namespace = {namespace} and state = 'ready' group by name
    union all select substr(name, 1, 256), state, count(*) from sillo_jobs
    where namespace = {namespace} and deadline is not null group by name, state
    order by 1, 2 limit 10000";
const RETRY_JOBS: &str = "
    update sillo_jobs set state = 'ready', deadline = null, run_at = {now},
        failure_count = case when state = 'failed' then 0 else failure_count end
    where id = @1";

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Retry,
    Remove,
}

impl Queue {
    /// Returns at most `limit` of the jobs that match `filter` and whose ids follow `after`, by id.
    pub async fn list_jobs(
        &self,
        filter: &JobFilter,
        after: Option<JobId>,
        limit: usize,
    ) -> Result<Vec<JobRecord>> {
        let columns = format!(
            "id, state, substr(name, 1, {MAX_LISTED_NAME_LENGTH}), priority, \
             substr(key, 1, {MAX_KEY_BYTES}), substr(arguments, 1, {MAX_LISTED_ARGUMENT_BYTES}), \
             failure_count, substr(error, 1, {MAX_ERROR_BYTES}), enqueued_at, \
             case when state = 'scheduled' then deadline else run_at end"
        );
        let after = after.map_or(0, convert_id);
        let query = build_page_query(&columns, filter, after, limit.min(MAX_PAGE_SIZE), "");
        let rows = self.scan_rows(query).await?;
        Ok(rows.into_iter().filter_map(parse_record).collect())
    }

    /// Counts the jobs by name and state. It reads all of the namespace's rows.
    pub async fn count_jobs(&self) -> Result<Vec<JobCount>> {
        let rows = self.scan_rows(Query::new(COUNT_JOBS)).await?;
        let counts = rows.into_iter().filter_map(|mut row| {
            Some(JobCount {
                name: row.take_text()?,
                state: JobState::from_name(&row.take_text()?)?,
                count: row.take_amount().cast_unsigned(),
            })
        });
        Ok(counts.collect())
    }

    /// Makes the failed and scheduled jobs that match `filter` due now, and returns their number.
    /// A failed job gets all of its attempts again.
    pub async fn retry_jobs(&self, filter: &JobFilter) -> Result<u64> {
        let states = vec![JobState::Scheduled, JobState::Failed];
        self.change_jobs(filter, states, Change::Retry).await
    }

    /// Removes the jobs that match `filter`, except those that are running, and returns their number.
    pub async fn remove_jobs(&self, filter: &JobFilter) -> Result<u64> {
        let states = (JobState::ALL.into_iter()).filter(|state| *state != JobState::Running);
        self.change_jobs(filter, states.collect(), Change::Remove)
            .await
    }

    async fn scan_rows(&self, query: Query) -> Result<Vec<Row>> {
        let scan = self.execute(Mode::Scan, |mut session| {
            async move { session.fetch_rows(query).await }.boxed()
        });
        scan.await.map_err(|error| self.report_error(error))
    }

    /// Applies `change` with one transaction for each page, so that other jobs run in between.
    async fn change_jobs(
        &self,
        filter: &JobFilter,
        states: Vec<JobState>,
        change: Change,
    ) -> Result<u64> {
        let mut job_count = 0;
        for state in states {
            let mut after = 0;
            while filter.state.is_none_or(|selected| selected == state) {
                let filter = JobFilter {
                    state: Some(state),
                    ..filter.clone()
                };
                let find = build_page_query("id", &filter, after, MAX_PAGE_SIZE, "{for update}");
                let page = self.execute(Mode::Maintenance, move |session| {
                    change_page(session, find, change).boxed()
                });
                let ids = page.await.map_err(|error| self.report_error(error))?;
                let Some(last_id) = ids.iter().max().filter(|id| **id > after) else {
                    break;
                };
                after = *last_id;
                job_count += ids.len() as u64;
                if change == Change::Retry {
                    self.wake_consumers();
                }
            }
        }
        Ok(job_count)
    }
}

/// Applies `change` to the jobs that `find` locks, and returns their ids.
async fn change_page(
    mut session: Session<'_>,
    find: Query,
    change: Change,
) -> sql::Result<Vec<i64>> {
    let rows = session.fetch_rows(find).await?;
    let ids = Vec::from_iter(rows.into_iter().map(|mut row| row.take_integer()));
    if ids.is_empty() {
        return Ok(ids);
    }
    let mut usage = Usage::default();
    match change {
        Change::Retry => drop(
            session
                .fetch_rows(Query::new(RETRY_JOBS).with_ids(ids.clone()))
                .await?,
        ),
        Change::Remove => usage -= delete_jobs(&mut session, ids.clone()).await?,
    }
    session.run_last_batch(vec![usage.build_query()]).await?;
    Ok(ids)
}

/// Returns a query for the `columns` of a page of jobs. `locking` is a locking clause, or empty.
fn build_page_query(
    columns: &str,
    filter: &JobFilter,
    after: i64,
    limit: usize,
    locking: &str,
) -> Query {
    // The conditions on `deadline` are redundant, and let the database use its index.
    let state_condition = match filter.state {
        None => "(state = 'ready' or deadline is not null)".into(),
        Some(JobState::Failed) => "state = 'failed' and deadline = 0".into(),
        // The expression prevents the use of an index whose rows each page would have to sort.
        Some(state) => format!("state || '' = '{}'", state.name()),
    };
    let id_condition = match filter.id {
        Some(id) => format!("and id = {}", convert_id(id)),
        None => String::new(),
    };
    // A name cannot contain NUL, which PostgreSQL would reject.
    let name = filter
        .name
        .as_ref()
        .map(|name| name.replace('\0', "\u{fffd}"));
    let name_condition = name.as_ref().map_or("", |_| "and name = $2");
    let query = Query::new(format!(
        "select {columns} from sillo_jobs where namespace = {{namespace}} and id > $1 \
         and {state_condition} {id_condition} {name_condition} order by id limit {limit} {locking}"
    ));
    let query = query.bind_integer(after);
    match name {
        Some(name) => query.bind_text(&name),
        None => query,
    }
}

fn convert_id(id: JobId) -> i64 {
    i64::try_from(id).unwrap_or(i64::MAX)
}

fn parse_record(mut row: Row) -> Option<JobRecord> {
    let convert_time = |millis: i64| SystemTime::UNIX_EPOCH + Duration::from_millis(millis as u64);
    Some(JobRecord {
        id: row.take_integer().cast_unsigned(),
        state: JobState::from_name(&row.take_text()?)?,
        name: row.take_text().unwrap_or_default(),
        priority: row.take_integer().try_into().unwrap_or_default(),
        key: row.take_text(),
        arguments: row.take_bytes().unwrap_or_default(),
        failure_count: row.take_amount().try_into().unwrap_or(u32::MAX),
        error: row.take_text(),
        enqueued_at: convert_time(row.take_amount()),
        run_at: convert_time(row.take_amount()),
    })
}
