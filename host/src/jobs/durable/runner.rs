//! The loop of one named queue: it claims jobs, starts them, renews their leases and stores their
//! outcomes. All that has accumulated during one commit goes into the next.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::future::OptionFuture;
use tokio::{
    task::{self, AbortHandle, JoinError, JoinSet},
    time::{Instant, sleep_until},
};

use super::{Dispatcher, JobHandler, JobReport, attempt::Attempt, slots::Slots};
use crate::{
    capabilities::queue::{
        self, ClaimedJob, Completion, Consumer, Handler, Lease, LeaseLock, LimitedQueue, Step,
    },
    telemetry::{
        log::{Level, LogOrigin},
        metrics::RunOutcome,
    },
};

/// Leases are renewed at this fraction of their duration.
const RENEWAL_FRACTION: f64 = 0.25;
/// Leases that were not renewed by this fraction are locked, if the queue supports that.
const LOCK_FRACTION: f64 = 0.5;
/// Jobs whose leases were neither renewed nor locked are aborted at this fraction, before another
/// host can claim them.
const ABORT_FRACTION: f64 = 0.8;
/// For each attempt that was shorter than this, one job is claimed before a slot is free for it.
/// Otherwise the slots would be idle during each commit.
const PREFETCH_THRESHOLD: Duration = Duration::from_millis(10);
/// A claimed job that gets no slot in this time is released, so that another host can run it.
const MAX_SLOT_WAIT: Duration = Duration::from_millis(250);
/// The delay after a failed commit, which grows linearly up to ten times this value. It is also the
/// pause in claiming after a lack of memory.
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Runner {
    dispatcher: Arc<Dispatcher>,
    handlers: Vec<Arc<JobHandler>>,
    slots: Slots,
    mode: Mode,
    /// The claimed jobs that wait for a slot, each with the time of its claim.
    waiting: VecDeque<(Attempt, Instant)>,
    running: HashMap<task::Id, RunningAttempt>,
    join_set: JoinSet<Completion>,
    /// The outcomes that are not yet stored.
    ended: Vec<EndedAttempt>,
    reports: Vec<JobReport>,
    /// Every lease of `waiting` and `running` lasts its full duration from this time, or longer.
    renewed_at: Option<Instant>,
    /// Held from a late renewal until every lease has been renewed or its outcome stored.
    lease_lock: Option<LeaseLock>,
    next_step_time: Instant,
    next_claim_time: Instant,
    failed_step_count: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Jobs are claimed as slots become free.
    Continuous,
    /// Jobs are claimed, but not yet started.
    ClaimingBatch,
    /// The claimed jobs run, and are reported. No other is claimed.
    RunningBatch,
    /// The running jobs finish. No other is claimed or started.
    Draining,
}

struct RunningAttempt {
    lease: Lease,
    handler_index: usize,
    started_at: Instant,
    /// `None` once the attempt has been aborted.
    abort_handle: Option<AbortHandle>,
    report: Option<Box<JobReport>>,
}

struct EndedAttempt {
    lease: Lease,
    completion: Completion,
    handler_index: usize,
    /// `None` if the job never got a slot.
    duration: Option<Duration>,
}

impl Runner {
    pub fn new(
        dispatcher: &Arc<Dispatcher>,
        handlers: Vec<Arc<JobHandler>>,
        limit: Option<LimitedQueue>,
        slots: Slots,
    ) -> (Self, Consumer) {
        let names = handlers.iter().map(|handler| Handler {
            name: handler.entry.name.as_str().into(),
            queue: limit.clone(),
        });
        let consumer = dispatcher.context.queue.new_consumer(names.collect());
        let runner = Self {
            dispatcher: Arc::clone(dispatcher),
            handlers,
            slots,
            mode: Mode::Continuous,
            waiting: VecDeque::new(),
            running: HashMap::new(),
            join_set: JoinSet::new(),
            ended: Vec::new(),
            reports: Vec::new(),
            renewed_at: None,
            lease_lock: None,
            next_step_time: Instant::now(),
            next_claim_time: Instant::now(),
            failed_step_count: 0,
        };
        (runner, consumer)
    }

    /// Claims every job that is due, and then runs each once.
    pub async fn run_batch(
        mut self,
        mut consumer: Consumer,
    ) -> Result<Vec<JobReport>, queue::Error> {
        self.mode = Mode::ClaimingBatch;
        loop {
            let old_count = self.waiting.len();
            self.commit_step(&mut consumer, usize::MAX).await?;
            if self.waiting.len() <= old_count {
                break;
            }
        }
        self.mode = Mode::RunningBatch;
        Ok(self.run(consumer).await)
    }

    /// Runs until the version drains and every outcome is stored. Only a batch has reports.
    pub async fn run(mut self, mut consumer: Consumer) -> Vec<JobReport> {
        let mut has_work = false;
        loop {
            let now = Instant::now();
            self.update_attempts(now);
            if self.is_finished() {
                return self.reports;
            }
            has_work |= consumer.may_have_work();
            let claim_limit = self.get_claim_limit(has_work, now);
            let needs_step =
                (has_work && claim_limit > 0) || !self.ended.is_empty() || self.is_renewal_due(now);
            if needs_step && now >= self.next_step_time {
                // The queue has logged the error. The box keeps an idle runner's future small.
                let result = Box::pin(self.commit_step(&mut consumer, claim_limit)).await;
                has_work &= claim_limit == 0 || result.is_err();
                continue;
            }
            tokio::select! {
                () = consumer.wait_for_work(), if !has_work => has_work = true,
                () = self.wait_for_event(now) => {}
            }
        }
    }

    fn is_finished(&self) -> bool {
        if self.mode == Mode::Continuous || !self.waiting.is_empty() || !self.running.is_empty() {
            return false;
        }
        let context = &self.dispatcher.context;
        if !self.ended.is_empty() && self.failed_step_count > 0 && context.aborted.is_cancelled() {
            let message = "the job queue is unavailable, so jobs whose outcome is not stored run \
                           again when their leases expire";
            context.logger.warn(message, &[("jobs", &self.ended.len())]);
            return true;
        }
        self.ended.is_empty()
    }

    fn get_claim_limit(&mut self, has_work: bool, now: Instant) -> usize {
        let may_claim = self.mode == Mode::Continuous && now >= self.next_claim_time;
        let needs_slot = (may_claim && has_work) || !self.waiting.is_empty();
        let slot_count = self.slots.count_available(needs_slot);
        let durations = self.ended.iter().filter_map(|ended| ended.duration);
        let prefetch_count = durations
            .filter(|duration| *duration < PREFETCH_THRESHOLD)
            .count();
        match may_claim {
            true => (slot_count + prefetch_count).saturating_sub(self.waiting.len()),
            false => 0,
        }
    }

    /// Returns the time at which `fraction` of the oldest lease has passed.
    fn get_lease_time(&self, fraction: f64) -> Option<Instant> {
        Some(
            self.renewed_at?
                + self
                    .dispatcher
                    .context
                    .queue
                    .lease_duration()
                    .mul_f64(fraction),
        )
    }

    fn has_lease_elapsed(&self, fraction: f64, now: Instant) -> bool {
        (self.get_lease_time(fraction)).is_some_and(|time| time <= now)
    }

    fn is_renewal_due(&self, now: Instant) -> bool {
        self.has_lease_elapsed(RENEWAL_FRACTION, now)
    }

    /// Locks the leases whose renewal is late, or else aborts their jobs before they expire.
    fn handle_late_renewal(&mut self, now: Instant) {
        if self.lease_lock.is_some() || !self.has_lease_elapsed(LOCK_FRACTION, now) {
            return;
        }
        let lease_lock = self.dispatcher.context.queue.lock_leases();
        // The clock is read again, because the process may have been paused before it got the lock.
        if self.has_lease_elapsed(ABORT_FRACTION, Instant::now()) {
            self.abort_attempts(|_| true, "could not be renewed in time");
            self.renewed_at = None;
        } else {
            self.lease_lock = lease_lock;
        }
    }

    /// Stores the outcomes, renews the leases if that is due, and claims up to `claim_limit` jobs.
    async fn commit_step(
        &mut self,
        consumer: &mut Consumer,
        claim_limit: usize,
    ) -> Result<(), queue::Error> {
        let (started_at, ended) = (Instant::now(), mem::take(&mut self.ended));
        let is_renewal = self.is_renewal_due(started_at);
        let leases = (self.running.values().map(|attempt| attempt.lease))
            .chain(self.waiting.iter().map(|(attempt, _)| attempt.job.lease));
        let completions = (ended.iter()).map(|ended| (ended.lease, ended.completion.clone()));
        let step = Step {
            completions: completions.collect(),
            renewals: leases.take_while(|_| is_renewal).collect(),
            claim_limit,
        };
        let (mut commit, mut now) = (pin!(consumer.step(step)), started_at);
        let result = loop {
            self.update_attempts(now);
            tokio::select! {
                biased;
                result = &mut commit => break result,
                () = self.wait_for_event(now) => now = Instant::now(),
            }
        };
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(error) => {
                self.ended.extend(ended);
                self.failed_step_count = (self.failed_step_count + 1).min(10);
                self.next_step_time = Instant::now() + RETRY_DELAY * self.failed_step_count;
                return Err(error);
            }
        };
        self.failed_step_count = 0;
        if is_renewal || self.renewed_at.is_none() {
            self.renewed_at = Some(started_at);
        }
        ended.iter().for_each(|ended| self.record_metrics(ended));
        if !outcome.lost.is_empty() {
            self.abort_attempts(|lease| outcome.lost.contains(lease), "was lost");
        }
        (outcome.claimed.into_iter()).for_each(|job| self.add_claimed_job(job));
        let is_idle = self.waiting.is_empty() && self.running.is_empty() && self.ended.is_empty();
        if is_idle || !self.has_lease_elapsed(LOCK_FRACTION, Instant::now()) {
            self.lease_lock = None;
        }
        Ok(())
    }

    fn add_claimed_job(&mut self, job: ClaimedJob) {
        let (context, now) = (&self.dispatcher.context, Instant::now());
        match context.tasks.reserve_argument_memory(job.arguments.len()) {
            Ok(reservations) => {
                let attempt = Attempt {
                    handler: Arc::clone(&self.handlers[job.handler_index]),
                    _argument_memory: reservations,
                    job,
                };
                self.waiting.push_back((attempt, now));
            }
            Err(error) => {
                error.report(&context.logger, "the start of a job");
                self.next_claim_time = now + RETRY_DELAY;
                self.release_job(&job);
            }
        }
    }

    fn release_job(&mut self, job: &ClaimedJob) {
        self.ended.push(EndedAttempt {
            lease: job.lease,
            completion: Completion::Released,
            handler_index: job.handler_index,
            duration: None,
        });
    }

    /// Completes when `update_attempts` or a step may have something to do that it had not at `now`.
    async fn wait_for_event(&mut self, now: Instant) {
        let times = [
            self.get_lease_time(RENEWAL_FRACTION),
            self.get_lease_time(LOCK_FRACTION),
            self.get_lease_time(ABORT_FRACTION),
            (self.waiting.front()).map(|(_, claimed_at)| *claimed_at + MAX_SLOT_WAIT),
            Some(self.next_step_time),
            Some(self.next_claim_time),
        ];
        let next_time = times.into_iter().flatten().filter(|time| *time > now).min();
        let is_draining = self.mode == Mode::Draining;
        let result = tokio::select! {
            biased;
            Some(result) = self.join_set.join_next_with_id() => result,
            () = self.slots.wait_for_change() => return,
            () = self.dispatcher.draining.cancelled(), if !is_draining => return,
            Some(()) = OptionFuture::from(next_time.map(sleep_until)) => return,
        };
        self.end_attempt(result);
    }

    /// Collects the attempts that have ended, enforces the time limits, and starts waiting jobs.
    fn update_attempts(&mut self, now: Instant) {
        while let Some(result) = self.join_set.try_join_next_with_id() {
            self.end_attempt(result);
        }
        if self.dispatcher.draining.is_cancelled() {
            self.mode = Mode::Draining;
        }
        self.handle_late_renewal(now);
        while matches!(self.mode, Mode::Continuous | Mode::RunningBatch)
            && !self.waiting.is_empty()
            && self.slots.try_acquire()
            && let Some((attempt, _)) = self.waiting.pop_front()
        {
            self.start_attempt(attempt);
        }
        let mode = self.mode;
        let should_release = |(_, claimed_at): &mut (Attempt, Instant)| match mode {
            Mode::Continuous => *claimed_at + MAX_SLOT_WAIT <= now,
            Mode::ClaimingBatch | Mode::RunningBatch => false,
            Mode::Draining => true,
        };
        while let Some((attempt, _)) = self.waiting.pop_front_if(should_release) {
            self.release_job(&attempt.job);
        }
        if self.waiting.is_empty() && self.running.is_empty() {
            self.renewed_at = None;
        }
    }

    fn start_attempt(&mut self, attempt: Attempt) {
        let (lease, handler_index) = (attempt.job.lease, attempt.job.handler_index);
        let report = (self.mode == Mode::RunningBatch).then(|| Box::new(attempt.new_report()));
        let run = attempt.run(Arc::clone(&self.dispatcher));
        let abort_handle = (self.join_set).spawn(self.dispatcher.attempts.track_future(run));
        let (id, abort_handle) = (abort_handle.id(), Some(abort_handle));
        let attempt = RunningAttempt {
            lease,
            handler_index,
            started_at: Instant::now(),
            abort_handle,
            report,
        };
        self.running.insert(id, attempt);
    }

    fn end_attempt(&mut self, result: Result<(task::Id, Completion), JoinError>) {
        let (id, completion) = result.unwrap_or_else(|error| (error.id(), Completion::Released));
        let attempt = (self.running.remove(&id)).expect("`start_attempt` has added every task");
        self.slots.release();
        if let Some(mut report) = attempt.report {
            report.set_outcome(&completion);
            self.reports.push(*report);
        }
        self.ended.push(EndedAttempt {
            lease: attempt.lease,
            completion,
            handler_index: attempt.handler_index,
            duration: Some(attempt.started_at.elapsed()),
        });
    }

    /// Aborts and releases the jobs whose lease matches `is_selected`. `reason` completes a sentence
    /// about that lease.
    fn abort_attempts(&mut self, is_selected: impl Fn(&Lease) -> bool, reason: &str) {
        let context = &self.dispatcher.context;
        for attempt in self.running.values_mut() {
            if let Some(handle) = (attempt.abort_handle).take_if(|_| is_selected(&attempt.lease)) {
                handle.abort();
                let message = format_args!(
                    "job `{}` was aborted, because its lease {reason} (--job-lease = {:?})",
                    self.handlers[attempt.handler_index].entry.name,
                    context.queue.lease_duration()
                );
                let fields = [("job_id", &attempt.lease.job_id as _)];
                (context.logger).log_rate_limited(LogOrigin::Host, Level::Warn, &message, &fields);
            }
        }
        for (attempt, claimed_at) in mem::take(&mut self.waiting) {
            match is_selected(&attempt.job.lease) {
                true => self.release_job(&attempt.job),
                false => self.waiting.push_back((attempt, claimed_at)),
            }
        }
    }

    fn record_metrics(&self, ended: &EndedAttempt) {
        let outcome = match ended.completion {
            Completion::Succeeded => RunOutcome::Succeeded,
            Completion::Retry { .. } | Completion::Postponed { .. } => RunOutcome::Retried,
            Completion::Failed { .. } => RunOutcome::Failed,
            Completion::Released => RunOutcome::Interrupted,
        };
        if let Some(duration) = ended.duration {
            let name = &self.handlers[ended.handler_index].entry.name;
            (self.dispatcher.context.metrics.jobs).record(name, outcome, duration);
        }
    }
}
