//! Lists, retries and removes stored jobs, for both `sillo-host jobs` and the admin API.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::capabilities::queue::{self, JobFilter, JobId, JobRecord, JobState, Queue};

pub const DEFAULT_PAGE_SIZE: u32 = 100;
/// A larger page size is reduced to this one.
const MAX_PAGE_SIZE: u32 = 500;

pub enum JobRequest {
    List {
        filter: JobFilter,
        after: Option<JobId>,
        limit: u32,
    },
    Change(JobChange, JobFilter),
}

#[derive(Clone, Copy, PartialEq)]
pub enum JobChange {
    Retry,
    Remove,
}

/// The value of `--state` and of the query parameter `state`.
#[derive(Clone, Copy)]
pub struct StateSelector(
    /// `None` selects every state.
    pub Option<JobState>,
);

impl std::str::FromStr for StateSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let state = JobState::from_name(text);
        if state.is_none() && text != "all" {
            let names = JobState::ALL.map(JobState::name).join(", ");
            return Err(format!("expected one of {names}, all"));
        }
        Ok(Self(state))
    }
}

/// Returns the filter for the job `id` in any state, or else for the jobs named `name` in `state`.
/// The default is every failed job.
pub fn build_filter(
    id: Option<JobId>,
    name: Option<String>,
    state: Option<StateSelector>,
) -> JobFilter {
    let default_state = id.is_none().then_some(JobState::Failed);
    let state = state.map_or(default_state, |selector| selector.0);
    JobFilter { id, name, state }
}

#[derive(Debug, thiserror::Error)]
pub enum JobRequestError {
    #[error("there is no job {0}; a job that has succeeded is not kept")]
    NotFound(JobId),
    #[error("{0}")]
    WrongState(String),
    #[error(transparent)]
    Queue(#[from] queue::Error),
}

/// The result of `JobRequest::List`. Its text comes from a guest.
#[derive(Serialize, Deserialize)]
pub struct JobPage {
    pub jobs: Vec<JobInfo>,
    /// The value of `after` for the next page, or `None` if this page is the last.
    pub next_after: Option<JobId>,
    /// The counts of all of the app's jobs, regardless of the filter.
    pub counts: Vec<JobCountInfo>,
}

#[derive(Serialize, Deserialize)]
pub struct JobInfo {
    pub id: JobId,
    pub name: String,
    pub state: JobState,
    pub priority: i32,
    pub key: Option<String>,
    pub arguments: String,
    pub failure_count: u32,
    pub error: Option<String>,
    pub enqueued_at: String,
    pub run_at: String,
}

#[derive(Serialize, Deserialize)]
pub struct JobCountInfo {
    pub name: String,
    pub state: JobState,
    pub count: u64,
}

/// The result of `JobRequest::Change`.
#[derive(Serialize, Deserialize)]
pub struct ChangedJobs {
    pub count: u64,
}

impl JobRequest {
    /// Runs the request and closes `queue`. Returns a `JobPage` or `ChangedJobs` as JSON.
    pub async fn run_and_close(&self, queue: &Queue) -> Result<Value, JobRequestError> {
        let result = match self {
            Self::List {
                filter,
                after,
                limit,
            } => (list_page(queue, filter, *after, *limit).await).map(|page| json!(page)),
            Self::Change(change, filter) => {
                (change.apply(queue, filter).await).map(|count| json!(ChangedJobs { count }))
            }
        };
        queue.close().await;
        result
    }
}

async fn list_page(
    queue: &Queue,
    filter: &JobFilter,
    after: Option<JobId>,
    limit: u32,
) -> Result<JobPage, JobRequestError> {
    let limit = limit.min(MAX_PAGE_SIZE) as usize;
    let mut records = queue.list_jobs(filter, after, limit + 1).await?;
    let has_more = records.len() > limit;
    records.truncate(limit);
    let counts = queue.count_jobs().await?.into_iter();
    Ok(JobPage {
        next_after: records.last().filter(|_| has_more).map(|record| record.id),
        jobs: records.into_iter().map(JobInfo::from).collect(),
        counts: Vec::from_iter(counts.map(|entry| JobCountInfo {
            name: entry.name,
            state: entry.state,
            count: entry.count,
        })),
    })
}

impl JobChange {
    /// Returns the number of changed jobs. It is an error if `filter` has an id that is not changed.
    async fn apply(self, queue: &Queue, filter: &JobFilter) -> Result<u64, JobRequestError> {
        let rule = match self {
            Self::Retry => "only a failed or scheduled job can be retried",
            Self::Remove => "a running job cannot be removed",
        };
        if filter.state.is_some_and(|state| !self.applies_to(state)) {
            return Err(JobRequestError::WrongState(rule.into()));
        }
        let count = match self {
            Self::Retry => queue.retry_jobs(filter).await?,
            Self::Remove => queue.remove_jobs(filter).await?,
        };
        let (0, Some(id)) = (count, filter.id) else {
            return Ok(count);
        };
        Err(match queue.list_jobs(filter, None, 1).await?.first() {
            Some(job) if self.applies_to(job.state) => {
                JobRequestError::WrongState(format!("job {id} has just changed state; try again"))
            }
            Some(job) => {
                let state = job.state.name();
                JobRequestError::WrongState(format!("job {id} has the state `{state}`; {rule}"))
            }
            None => JobRequestError::NotFound(id),
        })
    }

    fn applies_to(self, state: JobState) -> bool {
        match self {
            Self::Retry => matches!(state, JobState::Failed | JobState::Scheduled),
            Self::Remove => state != JobState::Running,
        }
    }
}

impl From<JobRecord> for JobInfo {
    fn from(record: JobRecord) -> Self {
        Self {
            id: record.id,
            name: record.name,
            state: record.state,
            priority: record.priority,
            key: record.key,
            arguments: String::from_utf8_lossy(&record.arguments).into(),
            failure_count: record.failure_count,
            error: record.error,
            enqueued_at: format_time(record.enqueued_at),
            run_at: format_time(record.run_at),
        }
    }
}

/// A guest can store any time, and RFC 3339 ends with the year 9999.
fn format_time(time: SystemTime) -> String {
    const MAX_UNIX_TIME: std::time::Duration = std::time::Duration::from_secs(253_402_300_799);
    let time = time.clamp(
        SystemTime::UNIX_EPOCH,
        SystemTime::UNIX_EPOCH + MAX_UNIX_TIME,
    );
    humantime::format_rfc3339_seconds(time).to_string()
}
