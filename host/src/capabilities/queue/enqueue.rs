//! Stores new jobs, in group commits or in a guest's transaction.

use std::{collections::VecDeque, sync::Arc};

use bytesize::ByteSize;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{
    Backend, DueTime, Enqueued, Error, ErrorKind, Limits, NewJob, Queue, Result,
    query::{
        ColumnType::{Bytes, Integer, Text},
        MAX_MILLIS, Query, Row, convert_to_millis,
    },
    schema::ensure_schema,
    session::{Mode, Session, SessionConnection},
    usage::{ROW_OVERHEAD_BYTES, Usage, read_usage},
};
use crate::{
    capabilities::sql::{self, Transaction, Value},
    quota::{QuotaExceeded, Reservation},
};

pub(super) const MAX_ARGUMENT_BYTES: usize = 1 << 20;
pub(super) const MAX_KEY_BYTES: usize = 1024;
const MAX_GROUP_JOBS: usize = 1000;
/// A group commit takes no further job once it has this many bytes.
const MAX_GROUP_BYTES: i64 = 4 << 20;
/// A job is copied into a query's input, and again into the message for the database.
const MEMORY_FACTOR: usize = 3;
/// The number of times that a job is inserted while its key's holder expires or disappears.
const MAX_INSERT_ATTEMPTS: usize = 4;

const INSERT_JOBS: &str = "
    insert into sillo_jobs (namespace, name, key, arguments, trace_parent, priority, size, state,
        run_at, deadline, enqueued_at)
    select {namespace}, @1, @2, @3, @4, @5, @6, @7, @8, @9, $1 where true
    on conflict (namespace, name, key) where key is not null do nothing
    returning id, name, key";
const FIND_KEYS: &str = "
    select @1, id, state = 'succeeded' and deadline <= {now} from sillo_jobs
    where namespace = {namespace} and name = @2 and key = @3 limit 1";
const DELETE_EXPIRED_KEYS: &str =
    "delete from sillo_jobs where id = @1 and state = 'succeeded' returning 0, size";

/// The enqueues that wait for the next group commit.
#[derive(Default)]
pub(super) struct PendingEnqueues {
    requests: VecDeque<(NewJob, PendingReply)>,
    has_writer_task: bool,
}

struct PendingReply {
    sender: oneshot::Sender<Result<Enqueued>>,
    _reservation: Reservation,
}

#[derive(Clone, Copy)]
enum InsertOutcome {
    Enqueued(Enqueued),
    Refused(QuotaExceeded),
    /// The job's key was taken when it was inserted, and free when it was looked up.
    Contended,
}

/// Wakes the consumers when a guest's transaction ends.
struct WakeOnDrop(Arc<Queue>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_consumers();
    }
}

impl NewJob {
    /// Returns the bytes that the job counts against the quota.
    fn get_size(&self) -> i64 {
        let texts = [&self.key, &self.trace_parent].into_iter().flatten();
        let text_size: usize = texts.map(String::len).sum();
        ROW_OVERHEAD_BYTES + (self.name.len() + self.arguments.len() + text_size) as i64
    }

    fn get_key_value(&self) -> Value {
        (self.key.clone()).map_or(Value::Null, |key| Value::Bytes(key.into()))
    }

    /// Returns an input row of `INSERT_JOBS`. `now` is the database's time.
    fn build_input_row(&self, now: i64) -> [Value; 9] {
        let run_at = match self.due_time {
            DueTime::After(delay) if delay.is_zero() => now,
            // The clock is rounded to a millisecond, and the job must not start early.
            DueTime::After(delay) => now + convert_to_millis(delay) + 1,
            DueTime::At(millis) => millis.min(MAX_MILLIS as u64) as i64,
        };
        let (state, deadline) = match run_at > now {
            true => ("scheduled", Value::Integer(run_at)),
            false => ("ready", Value::Null),
        };
        [
            Value::Text(self.name.to_string()),
            self.get_key_value(),
            Value::Bytes(self.arguments.clone()),
            self.trace_parent.clone().map_or(Value::Null, Value::Text),
            Value::Integer(self.priority.into()),
            Value::Integer(self.get_size()),
            Value::Text(state.into()),
            Value::Integer(run_at),
            deadline,
        ]
    }
}

impl Queue {
    /// Stores `job` durably. It shares a commit with the enqueues that arrive during the last one.
    pub async fn enqueue(self: &Arc<Self>, job: NewJob) -> Result<Enqueued> {
        let (sender, receiver) = oneshot::channel();
        let reply = PendingReply {
            sender,
            _reservation: self.admit_job(&job)?,
        };
        {
            let mut pending = self.pending.lock();
            pending.requests.push_back((job, reply));
            if !std::mem::replace(&mut pending.has_writer_task, true) {
                tokio::spawn(Arc::clone(self).write_pending_jobs());
            }
        }
        let stopped = |_| Error::new(ErrorKind::Unavailable, "the job queue has stopped");
        receiver.await.map_err(stopped)?
    }

    /// Stores `job` in a guest's `transaction`, so that it exists only if that commits.
    pub async fn enqueue_in_transaction(
        self: &Arc<Self>,
        transaction: &Transaction,
        job: NewJob,
    ) -> Result<Enqueued> {
        let name = transaction.database.name();
        if !self.database_names.iter().any(|granted| granted == name) {
            let message = format_args!(
                "a job can be enqueued in a transaction of database `{name}` only if the job queue \
                 is in that database; set `--job-queue {name}`, or `job_queue = \"{name}\"` in the \
                 config file"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let _reservation = self.admit_job(&job)?;
        let mut session = Session {
            namespace: &self.namespace,
            connection: SessionConnection::Guest(transaction),
        };
        match &self.backend {
            // The transaction holds the file's write lock, so only it can create the tables.
            Backend::Sqlite { .. } => {
                (ensure_schema(&mut session).await).map_err(Error::from_transaction)?;
            }
            Backend::Postgres(server) => {
                (server.ensure_schema().await).map_err(|error| self.report_error(error))?;
            }
        }
        let create_guard = || Box::new(WakeOnDrop(Arc::clone(self))) as _;
        transaction.hold_until_end(create_guard).await;
        let snapshot = read_usage(&mut session).await;
        let (now, usage) = match snapshot.map_err(Error::from_transaction)? {
            (now, Some(usage)) => (now, usage),
            (now, None) => (now, self.read_committed_usage().await?),
        };
        let outcomes = insert_jobs(session, &[job], now, usage, &self.limits).await;
        self.report_outcome(outcomes.map_err(Error::from_transaction)?[0])
    }

    async fn read_committed_usage(&self) -> Result<Usage> {
        let read = self.execute(Mode::Step, |mut session| {
            async move { Ok(read_usage(&mut session).await?.1.unwrap_or_default()) }.boxed()
        });
        read.await.map_err(|error| self.report_error(error))
    }

    /// Checks `job` against the size limits, and reserves app memory for it.
    fn admit_job(&self, job: &NewJob) -> Result<Reservation> {
        let (argument_size, key_size) = (job.arguments.len(), job.key.as_ref().map(String::len));
        let message = if argument_size > MAX_ARGUMENT_BYTES {
            format!(
                "the job's arguments are {argument_size} bytes, and the limit is {}; store the \
                 data in a database or a bucket, and pass its id",
                ByteSize(MAX_ARGUMENT_BYTES as u64)
            )
        } else if let Some(size) = key_size.filter(|size| !(1..=MAX_KEY_BYTES).contains(size)) {
            format!("the job's key is {size} bytes, and must be 1 to {MAX_KEY_BYTES}")
        } else {
            let reservation =
                (self.context.memory).try_reserve(MEMORY_FACTOR * job.get_size() as usize);
            return reservation.map_err(|exceeded| self.report_refusal(exceeded));
        };
        Err(Error::new(ErrorKind::Invalid, message))
    }

    fn report_outcome(self: &Arc<Self>, outcome: InsertOutcome) -> Result<Enqueued> {
        match outcome {
            InsertOutcome::Enqueued(enqueued) => Ok(enqueued),
            InsertOutcome::Refused(exceeded) => {
                self.schedule_recount();
                Err(self.report_refusal(exceeded))
            }
            InsertOutcome::Contended => Err(Error::new(
                ErrorKind::Busy,
                "other transactions keep taking and freeing the job's key",
            )),
        }
    }

    async fn write_pending_jobs(self: Arc<Self>) {
        while let Some((jobs, replies)) = self.take_group() {
            let limits = self.limits;
            let write = self.execute(Mode::Enqueue, move |mut session| {
                Box::pin(async move {
                    let (now, usage) = read_usage(&mut session).await?;
                    insert_jobs(session, &jobs, now, usage.unwrap_or_default(), &limits).await
                })
            });
            match write.await {
                Ok(outcomes) => {
                    if outcomes.iter().any(InsertOutcome::is_new_job) {
                        self.wake_consumers();
                    }
                    for (reply, outcome) in replies.into_iter().zip(outcomes) {
                        let _ = reply.sender.send(self.report_outcome(outcome));
                    }
                }
                // The waiting requests fail too, so that none waits for a second timeout.
                Err(error) => {
                    let error = self.report_error(error);
                    let waiting = std::mem::take(&mut self.pending.lock().requests);
                    let waiting = waiting.into_iter().map(|(_, reply)| reply);
                    for reply in replies.into_iter().chain(waiting) {
                        let _ = reply.sender.send(Err(error.clone()));
                    }
                }
            }
        }
    }

    /// Returns the next commit's requests. If there are none, the writer task must end.
    fn take_group(&self) -> Option<(Vec<NewJob>, Vec<PendingReply>)> {
        let mut pending = self.pending.lock();
        let (mut jobs, mut replies, mut byte_count) = (Vec::new(), Vec::new(), 0);
        while jobs.len() < MAX_GROUP_JOBS
            && byte_count < MAX_GROUP_BYTES
            && let Some((job, reply)) = pending.requests.pop_front()
        {
            if !reply.sender.is_closed() {
                byte_count += job.get_size();
                jobs.push(job);
                replies.push(reply);
            }
        }
        if jobs.is_empty() {
            *pending = PendingEnqueues::default();
            return None;
        }
        Some((jobs, replies))
    }
}

impl InsertOutcome {
    fn is_new_job(&self) -> bool {
        matches!(self, Self::Enqueued(enqueued) if !enqueued.is_duplicate)
    }

    fn from_id(id: i64, is_duplicate: bool) -> Self {
        let id = id.cast_unsigned();
        Self::Enqueued(Enqueued { id, is_duplicate })
    }
}

/// Inserts those of `jobs` that fit the quota and whose keys are free, and returns each job's outcome.
/// A duplicate is reported as one even if the queue is full.
async fn insert_jobs(
    mut session: Session<'_>,
    jobs: &[NewJob],
    now: i64,
    usage: Usage,
    limits: &Limits,
) -> sql::Result<Vec<InsertOutcome>> {
    let mut outcomes = vec![InsertOutcome::Contended; jobs.len()];
    let (mut unresolved, mut change) = (Vec::from_iter(0..jobs.len()), Usage::default());
    for _ in 0..MAX_INSERT_ATTEMPTS {
        let (mut admitted, mut projected) = (Vec::new(), usage);
        projected += change;
        for &index in &unresolved {
            outcomes[index] = match projected.try_add_job(jobs[index].get_size(), limits) {
                Ok(()) => {
                    admitted.push(index);
                    InsertOutcome::Contended
                }
                Err(exceeded) => InsertOutcome::Refused(exceeded),
            };
        }
        for (index, id) in insert_rows(&mut session, jobs, &admitted, now).await? {
            outcomes[index] = InsertOutcome::from_id(id, false);
            change += Usage::from_job_size(jobs[index].get_size());
        }
        unresolved.retain(|index| !matches!(outcomes[*index], InsertOutcome::Enqueued(_)));
        let mut expired_ids = Vec::new();
        for mut row in session
            .fetch_rows(build_key_query(jobs, &unresolved))
            .await?
        {
            let (index, id) = (row.take_integer() as usize, row.take_integer());
            match (row.take_integer() != 0, outcomes.get_mut(index)) {
                (false, Some(outcome)) => *outcome = InsertOutcome::from_id(id, true),
                _ => expired_ids.push(id),
            }
        }
        unresolved.retain(|index| !matches!(outcomes[*index], InsertOutcome::Enqueued(_)));
        if unresolved.is_empty() || admitted.is_empty() && expired_ids.is_empty() {
            break;
        }
        let delete = Query::new(DELETE_EXPIRED_KEYS).with_ids(expired_ids);
        change -= Usage::from_rows(session.fetch_rows(delete).await?);
    }
    if change != Usage::default() {
        session.run_last_batch(vec![change.build_query()]).await?;
    }
    Ok(outcomes)
}

/// Inserts the jobs at `indexes`, and returns the index and the id of each whose key was free.
async fn insert_rows(
    session: &mut Session<'_>,
    jobs: &[NewJob],
    indexes: &[usize],
    now: i64,
) -> sql::Result<Vec<(usize, i64)>> {
    let insert = Query::new(INSERT_JOBS).bind_integer(now).with_input(
        &[
            Text, Bytes, Bytes, Text, Integer, Integer, Text, Integer, Integer,
        ],
        indexes
            .iter()
            .map(|index| jobs[*index].build_input_row(now)),
    );
    let parse = |mut row: Row| (row.take_integer(), row.take_bytes(), row.take_bytes());
    let mut rows = Vec::from_iter(session.fetch_rows(insert).await?.into_iter().map(parse));
    // Ids ascend in the order of the input, so the sorted rows are a subsequence of it.
    rows.sort_unstable_by_key(|(id, ..)| *id);
    let mut rows = rows.into_iter().peekable();
    let inserted = indexes.iter().filter_map(|&index| {
        let job = &jobs[index];
        let (id, ..) = rows.next_if(|(_, name, key)| {
            name.as_deref() == Some(job.name.as_bytes())
                && key.as_deref() == job.key.as_deref().map(str::as_bytes)
        })?;
        Some((index, id))
    });
    Ok(inserted.collect())
}

fn build_key_query(jobs: &[NewJob], indexes: &[usize]) -> Query {
    let keyed = indexes.iter().filter(|index| jobs[**index].key.is_some());
    let rows = keyed.map(|&index| {
        let name = Value::Text(jobs[index].name.to_string());
        [
            Value::Integer(index as i64),
            name,
            jobs[index].get_key_value(),
        ]
    });
    Query::new(FIND_KEYS).with_input(&[Integer, Text, Bytes], rows)
}
