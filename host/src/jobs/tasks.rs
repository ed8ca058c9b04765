//! The background tasks of one version of an app: a bounded in-memory queue with a concurrency limit.

use std::{
    collections::{BTreeMap, VecDeque},
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use futures_util::future::{BoxFuture, Either};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::invocation::Invocation;
use crate::{
    quota::{Budget, LimitKind, QuotaExceeded, Reservation},
    runtime::{Failure, Guest, SpawnError, TaskSpawner},
    telemetry::{
        log::{Level, LogOrigin},
        metrics::{RunOutcome, TaskCounts},
        trace::Trace,
    },
};

/// The approximate size of a queued task, without its arguments.
const TASK_OVERHEAD_BYTES: usize = 128;

static QUEUE_LENGTH: LimitKind = LimitKind::count("task queue limit", Some("--max-task-queue"));
static QUEUE_MEMORY: LimitKind = LimitKind::bytes(
    "task queue memory limit",
    Some("half of --total-memory-limit"),
);

pub struct TaskQueue {
    max_running: usize,
    max_queued: usize,
    counts: Arc<TaskCounts>,
    memory: Arc<Budget>,
    /// Limits the arguments of tasks and jobs, so that they cannot hold the memory that instances need.
    argument_memory: Arc<Budget>,
    /// Cancelled when the drain ends, which aborts the running tasks.
    aborted: CancellationToken,
    state: Mutex<QueueState>,
    became_idle: Notify,
}

#[derive(Default)]
struct QueueState {
    mode: QueueMode,
    queued: VecDeque<Task>,
    running_count: usize,
    /// The number of tasks that the end of the drain has dropped or aborted.
    aborted_count: usize,
    /// The number of tasks that have ended.
    ended_count: usize,
}

#[derive(Default, PartialEq)]
enum QueueMode {
    /// Tasks are queued but not started, so that they see everything that startup hooks set up.
    #[default]
    Paused,
    Running,
    Closed,
}

struct Task {
    guest: Arc<Guest>,
    id: u32,
    name: Arc<str>,
    arguments: Vec<u8>,
    trace: Option<Arc<Trace>>,
    _reservations: [Reservation; 2],
    /// The task is aborted if this future completes. The future is dropped only after the task ends.
    abort_signal: Option<BoxFuture<'static, Failure>>,
    result_sender: Option<oneshot::Sender<Result<(), Failure>>>,
}

impl TaskSpawner for TaskQueue {
    fn spawn(
        self: Arc<Self>,
        guest: &Arc<Guest>,
        task_id: u32,
        arguments: Vec<u8>,
        parent_trace: Option<&Trace>,
    ) -> Result<(), SpawnError> {
        self.enqueue(guest, task_id, arguments, parent_trace, None, None)
    }
}

impl TaskQueue {
    pub fn new(
        max_running: usize,
        max_queued: usize,
        counts: &Arc<TaskCounts>,
        memory: &Arc<Budget>,
        aborted: &CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            max_running,
            max_queued,
            counts: Arc::clone(counts),
            memory: Arc::clone(memory),
            argument_memory: Budget::new(&QUEUE_MEMORY, memory.limit() / 2, None, None),
            aborted: aborted.clone(),
            state: Mutex::default(),
            became_idle: Notify::new(),
        })
    }

    pub(super) fn max_running(&self) -> usize {
        self.max_running
    }

    /// Reserves the memory of a queued task or a claimed job that has `length` bytes of arguments.
    pub(super) fn reserve_argument_memory(
        &self,
        length: usize,
    ) -> Result<[Reservation; 2], QuotaExceeded> {
        let bytes = TASK_OVERHEAD_BYTES + length;
        Ok([
            self.argument_memory.try_reserve(bytes)?,
            self.memory.try_reserve(bytes)?,
        ])
    }

    /// Queues the task `id` of `guest`'s manifest.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        guest: &Arc<Guest>,
        id: u32,
        arguments: Vec<u8>,
        parent_trace: Option<&Trace>,
        abort_signal: Option<BoxFuture<'static, Failure>>,
        result_sender: Option<oneshot::Sender<Result<(), Failure>>>,
    ) -> Result<(), SpawnError> {
        let name = guest.task_names.get().and_then(|names| names.get(&id));
        let name = Arc::clone(name.ok_or(SpawnError::UnknownTask(id))?);
        let reservations = self.reserve_argument_memory(arguments.len())?;
        let mut state = self.state.lock();
        if state.mode == QueueMode::Closed {
            return Err(SpawnError::Closed);
        }
        if state.running_count + state.queued.len()
            >= self.max_running.saturating_add(self.max_queued)
        {
            return Err(QUEUE_LENGTH.exceeded(self.max_queued).into());
        }
        state.queued.push_back(Task {
            guest: Arc::clone(guest),
            id,
            name,
            arguments,
            trace: parent_trace
                .map(Trace::fork)
                .or_else(|| Trace::start(&guest.logger, None)),
            _reservations: reservations,
            abort_signal,
            result_sender,
        });
        self.start_queued_tasks(&mut state);
        Ok(())
    }

    /// Begins to run tasks, including those that were queued during startup.
    pub fn start(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.mode = QueueMode::Running;
        self.start_queued_tasks(&mut state);
    }

    pub fn running_count(&self) -> usize {
        self.state.lock().running_count
    }

    pub fn queued_count(&self) -> usize {
        self.state.lock().queued.len()
    }

    /// Returns how many tasks were dropped by `close` or aborted after it.
    pub fn aborted_count(&self) -> usize {
        self.state.lock().aborted_count
    }

    /// Returns a function that reports whether a task has ended since its last call.
    ///
    /// Progress counts only for the tasks that exist at the first call, and for as many more that
    /// they spawn. Tasks that respawn themselves therefore cannot prolong a drain indefinitely.
    pub fn watch_progress(&self) -> impl FnMut() -> bool {
        let mut last_count = self.state.lock().ended_count;
        let mut max_count = None;
        move || {
            let state = self.state.lock();
            let task_count = state.running_count + state.queued.len();
            let max_count = *max_count.get_or_insert(state.ended_count + 2 * task_count);
            let count = state.ended_count.min(max_count);
            std::mem::replace(&mut last_count, count) < count
        }
    }

    /// Completes when no task is running. The queue is then empty, unless it was never started.
    pub async fn wait_until_idle(&self) {
        loop {
            let became_idle = self.became_idle.notified();
            if self.running_count() == 0 {
                return;
            }
            became_idle.await;
        }
    }

    /// Refuses further tasks, and drops and logs the queued ones.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.mode = QueueMode::Closed;
        let dropped = std::mem::take(&mut state.queued);
        state.aborted_count += dropped.len();
        drop(state);
        self.counts.failed.fetch_add(dropped.len() as u64, Relaxed);
        let mut counts_by_name = BTreeMap::new();
        for task in &dropped {
            counts_by_name.entry(&task.name).or_insert((task, 0)).1 += 1;
        }
        for (name, (task, count)) in counts_by_name {
            let message = format_args!("task `{name}` was still queued when the app stopped");
            task.guest.logger.error(message, &[("tasks", &count)]);
        }
    }

    fn start_queued_tasks(self: &Arc<Self>, state: &mut QueueState) {
        while state.mode == QueueMode::Running
            && state.running_count < self.max_running
            && let Some(task) = state.queued.pop_front()
        {
            state.running_count += 1;
            tokio::spawn(Arc::clone(self).run_task(task));
        }
    }

    async fn run_task(self: Arc<Self>, mut task: Task) {
        let started_at = Instant::now();
        let result = task.run().await;
        let outcome = match result {
            Ok(()) => RunOutcome::Succeeded,
            Err(_) => RunOutcome::Failed,
        };
        (self.counts.by_name).record(&task.name, outcome, started_at.elapsed());
        let is_aborted = result.is_err() && self.aborted.is_cancelled();
        match &result {
            Ok(()) => self.counts.succeeded.fetch_add(1, Relaxed),
            Err(failure) => {
                let message = format_args!("task `{}` failed: {failure}", task.name);
                let (logger, fields) =
                    (&task.guest.logger, [("cause", &failure.cause.name() as _)]);
                match is_aborted {
                    true => logger.error(message, &fields),
                    false => {
                        logger.log_rate_limited(LogOrigin::Host, Level::Error, &message, &fields)
                    }
                }
                self.counts.failed.fetch_add(1, Relaxed)
            }
        };
        let result_sender = task.result_sender.take();
        drop(task);
        if let Some(sender) = result_sender {
            // The receiver is gone if its caller has stopped waiting.
            let _ = sender.send(result);
        }
        let mut state = self.state.lock();
        state.running_count -= 1;
        state.aborted_count += usize::from(is_aborted);
        self.start_queued_tasks(&mut state);
        state.ended_count += 1;
        if state.running_count == 0 {
            self.became_idle.notify_waiters();
        }
    }
}

impl Task {
    async fn run(&mut self) -> Result<(), Failure> {
        let invocation = Invocation {
            guest: &self.guest,
            id: self.id,
            name: &self.name,
            arguments: &self.arguments,
            trace: self.trace.clone(),
            job: None,
            cancel_start: None,
        };
        let abort_signal = match &mut self.abort_signal {
            Some(abort_signal) => Either::Left(abort_signal),
            None => Either::Right(pending()),
        };
        invocation.run(abort_signal).await
    }
}
