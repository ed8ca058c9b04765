//! The values that the queue's operations take and return.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

/// Identifies a job in its database. An id is never reused.
pub type JobId = u64;

#[derive(Clone)]
pub struct NewJob {
    /// The stable name of the handler.
    pub name: Arc<str>,
    pub arguments: Vec<u8>,
    pub due_time: DueTime,
    /// Due jobs with a higher priority are claimed first.
    pub priority: i32,
    /// An idempotency key, which is unique among the namespace's jobs with this `name`.
    pub key: Option<String>,
    /// The W3C `traceparent` of the span that enqueued the job.
    pub trace_parent: Option<String>,
}

#[derive(Clone, Copy)]
pub enum DueTime {
    /// A delay from the enqueue, on the database's clock.
    After(Duration),
    /// Milliseconds since the Unix epoch.
    At(u64),
}

#[derive(Clone, Copy)]
pub struct Enqueued {
    pub id: JobId,
    /// Whether the key was taken, in which case `id` is that of the existing job.
    pub is_duplicate: bool,
}

/// A job name that a consumer can run.
#[derive(Clone)]
pub struct Handler {
    pub name: Arc<str>,
    /// The named queue that limits the handler's concurrency, if any.
    pub queue: Option<LimitedQueue>,
}

#[derive(Clone)]
pub struct LimitedQueue {
    pub name: Arc<str>,
    /// The maximum number of the queue's jobs that run at once, across versions and replicas.
    pub concurrency: usize,
}

/// The right to run a job. An update under a lease has no effect once the job has been reclaimed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lease {
    pub job_id: JobId,
    /// The value of the `lease` column, which differs for each job and each claim.
    pub(super) token: i64,
    /// The bytes that the job counts against the quota.
    pub(super) size: i64,
    pub(super) has_key: bool,
    pub(super) is_in_limited_queue: bool,
}

pub struct ClaimedJob {
    pub lease: Lease,
    /// The index of the job's handler in the list that `Queue::new_consumer` was given.
    pub handler_index: usize,
    /// A guest that shares the queue's database may have written any bytes here.
    pub arguments: Vec<u8>,
    /// The number of this attempt, from 1. Only `Retry` and `Failed` use up an attempt.
    pub attempt: u32,
    /// The time from when this attempt was first due until the claim.
    pub wait_time: Duration,
    pub trace_parent: Option<String>,
}

#[derive(Clone)]
pub enum Completion {
    Succeeded,
    Retry {
        delay: Duration,
        error: String,
    },
    /// The same attempt runs again after `delay`, and its `wait_time` keeps growing.
    Postponed {
        delay: Duration,
        error: String,
    },
    Failed {
        error: String,
    },
    /// The job is due again at once, in its former position.
    Released,
}

/// The changes of one transaction. Repeating a step that failed is safe.
#[derive(Clone, Default)]
pub struct Step {
    pub completions: Vec<(Lease, Completion)>,
    pub renewals: Vec<Lease>,
    /// The maximum number of jobs to claim.
    pub claim_limit: usize,
}

#[derive(Default)]
pub struct StepOutcome {
    /// The claimed jobs, with the highest priority first.
    pub claimed: Vec<ClaimedJob>,
    /// The leases of `Step::renewals` that are no longer held.
    pub lost: Vec<Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    /// The job waits for its due time, or for a retry.
    Scheduled,
    Ready,
    Running,
    Failed,
    /// Only a job with a key has this state, for as long as the key is retained.
    Succeeded,
}

impl JobState {
    pub const ALL: [Self; 5] = [
        Self::Scheduled,
        Self::Ready,
        Self::Running,
        Self::Failed,
        Self::Succeeded,
    ];

    /// Returns the value of the `state` column.
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Ready => "ready",
            Self::Running => "running",
            Self::Failed => "failed",
            Self::Succeeded => "succeeded",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name() == name)
    }
}

/// Selects the jobs that match every field that is set.
#[derive(Clone, Default)]
pub struct JobFilter {
    pub id: Option<JobId>,
    pub name: Option<String>,
    pub state: Option<JobState>,
}

/// A stored job. Its text is untrusted, and may contain control characters.
pub struct JobRecord {
    pub id: JobId,
    pub name: String,
    pub state: JobState,
    pub priority: i32,
    pub key: Option<String>,
    /// The first `MAX_LISTED_ARGUMENT_BYTES` of the arguments. A job that has succeeded has none.
    pub arguments: Vec<u8>,
    pub failure_count: u32,
    /// The error of the last attempt that failed.
    pub error: Option<String>,
    pub enqueued_at: SystemTime,
    /// The due time of the next or the last attempt.
    pub run_at: SystemTime,
}

pub struct JobCount {
    pub name: String,
    pub state: JobState,
    pub count: u64,
}
