//! Runs one attempt of a claimed job, and decides what becomes of the job.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Dispatcher, JobHandler};
use crate::{
    capabilities::queue::{ClaimedJob, Completion},
    jobs::invocation::Invocation,
    manifest::MAX_JOB_DELAY_MS,
    quota::Reservation,
    runtime::{Failure, RunningJob},
    telemetry::{
        Cause,
        log::{Level, LogOrigin},
        trace::Trace,
    },
};

pub(super) struct Attempt {
    pub job: ClaimedJob,
    pub handler: Arc<JobHandler>,
    pub _argument_memory: [Reservation; 2],
}

/// Describes an attempt that `Dispatcher::run_pending` has run.
#[derive(serde::Serialize)]
pub struct JobReport {
    pub id: u64,
    pub name: String,
    pub queue: String,
    pub attempt: u32,
    pub arguments: String,
    /// `None` if the attempt succeeded.
    pub error: Option<String>,
    /// The delay before the next attempt, or `None` if there is none.
    pub retry_delay: Option<Duration>,
}

impl Attempt {
    /// Runs the handler, and logs a failure.
    pub async fn run(self, dispatcher: Arc<Dispatcher>) -> Completion {
        let (guest, entry) = (&self.handler.guest, &self.handler.entry);
        let running_job = Arc::new(RunningJob {
            id: self.job.lease.job_id,
            attempt: self.job.attempt,
            max_attempts: entry.attempts.try_into().unwrap_or(u32::MAX),
            timeout: Duration::from_millis(entry.timeout_ms),
            min_retry_delay: Mutex::new(Some(Duration::ZERO)),
            mail_counts: Mutex::default(),
        });
        let invocation = Invocation {
            guest,
            id: entry.id,
            name: &entry.name,
            arguments: &self.job.arguments,
            trace: Trace::resume(&guest.logger, self.job.trace_parent.as_deref()),
            job: Some(&running_job),
            cancel_start: Some(&dispatcher.draining),
        };
        match invocation.run(std::future::pending()).await {
            Ok(()) => Completion::Succeeded,
            Err(failure) if failure.cause == Cause::Cancelled => {
                if dispatcher.context.aborted.is_cancelled() {
                    let message =
                        format_args!("job `{}` was {failure}, and will run again", entry.name);
                    guest.logger.warn(message, &[("job_id", &running_job.id)]);
                }
                Completion::Released
            }
            Err(failure) => self.handle_failure(&running_job, &failure),
        }
    }

    fn handle_failure(&self, job: &RunningJob, failure: &Failure) -> Completion {
        let (logger, name) = (&self.handler.guest.logger, &self.handler.entry.name);
        let is_postponed = job.is_rate_limited();
        let may_retry = is_postponed || job.attempt < job.max_attempts;
        let min_delay = (*job.min_retry_delay.lock()).filter(|_| may_retry);
        let delay = min_delay.map(|min_delay| {
            let min_delay = min_delay.min(Duration::from_millis(MAX_JOB_DELAY_MS));
            match is_postponed {
                true => self.handler.get_postponement(self.job.wait_time, min_delay),
                false => self.handler.get_retry_delay(job.attempt, min_delay),
            }
        });
        let (level, consequence) = match delay {
            Some(delay) => (Level::Warn, format!("and is retried in {delay:.1?}")),
            None => (Level::Error, "and is not retried".into()),
        };
        logger.log_rate_limited(
            LogOrigin::Host,
            level,
            &format_args!("job `{name}` failed, {consequence}: {failure}"),
            &[
                ("job_id", &job.id),
                ("attempt", &job.attempt),
                ("cause", &failure.cause.name()),
            ],
        );
        let error = logger.redact(failure);
        match delay {
            Some(delay) if is_postponed => Completion::Postponed { delay, error },
            Some(delay) => Completion::Retry { delay, error },
            None => Completion::Failed { error },
        }
    }

    /// Returns the report of this attempt, without its outcome.
    pub fn new_report(&self) -> JobReport {
        JobReport {
            id: self.job.lease.job_id,
            name: self.handler.entry.name.clone(),
            queue: self.handler.entry.queue_name().into(),
            attempt: self.job.attempt,
            arguments: String::from_utf8_lossy(&self.job.arguments).into(),
            error: None,
            retry_delay: None,
        }
    }
}

impl JobReport {
    pub(super) fn set_outcome(&mut self, completion: &Completion) {
        (self.error, self.retry_delay) = match completion.clone() {
            Completion::Succeeded => (None, None),
            Completion::Retry { delay, error } | Completion::Postponed { delay, error } => {
                (Some(error), Some(delay))
            }
            Completion::Failed { error } => (Some(error), None),
            Completion::Released => (
                Some("the host interrupted the attempt".into()),
                Some(Duration::ZERO),
            ),
        };
    }
}
