//! Runs a task, or one attempt of a durable job, on a new instance.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use crate::{
    runtime::{Failure, Guest, Instance, RunningJob},
    telemetry::{
        Cause,
        log::{Level, LogOrigin},
        trace::{Kind, Trace},
    },
};

const START_RETRY_DELAY: Duration = Duration::from_secs(1);

/// A call of the export `run-task`.
pub(super) struct Invocation<'a> {
    pub guest: &'a Arc<Guest>,
    pub id: u32,
    pub name: &'a str,
    pub arguments: &'a [u8],
    pub trace: Option<Arc<Trace>>,
    /// The attempt that the call runs, or `None` for a task.
    pub job: Option<&'a Arc<RunningJob>>,
    /// Once this token is cancelled, a call that has not begun fails with `Cause::Cancelled`.
    pub cancel_start: Option<&'a CancellationToken>,
}

impl Invocation<'_> {
    /// Waits for slots and memory, and runs the call until it ends or `abort_signal` completes.
    pub async fn run(
        &self,
        mut abort_signal: impl Future<Output = Failure> + Unpin,
    ) -> Result<(), Failure> {
        loop {
            let cancelled = OptionFuture::from(self.cancel_start.map(CancellationToken::cancelled));
            let mut instance = tokio::select! {
                biased;
                failure = &mut abort_signal => return Err(failure),
                Some(()) = cancelled => {
                    return Err(Failure::new(Cause::Cancelled, "the app began to stop before it started"));
                }
                instance = Instance::for_task(self.guest) => instance?,
            };
            match self.run_on(&mut instance, &mut abort_signal).await {
                // None of the function's own code has run yet.
                Err(failure) if failure.cause == Cause::Overload && !instance.is_instantiated() => {
                    let (kind, name) = (self.get_kind(), self.name);
                    let message = format_args!("{kind} `{name}` cannot start yet: {failure}");
                    (self.guest.logger).log_rate_limited(
                        LogOrigin::Host,
                        Level::Warn,
                        &message,
                        &[],
                    );
                }
                result => return result,
            }
            drop(instance);
            tokio::time::sleep(START_RETRY_DELAY).await;
        }
    }

    async fn run_on(
        &self,
        instance: &mut Instance,
        abort_signal: impl Future<Output = Failure>,
    ) -> Result<(), Failure> {
        let span = self.trace.as_ref().map(|trace| {
            let name = format!("{} {}", self.get_kind(), self.name);
            let mut span = trace.start_root_span(&name, Kind::Consumer);
            if let Some(job) = self.job {
                span.set_string_attribute("messaging.message.id", job.id)
                    .set_int_attribute("sillo.job.attempt", job.attempt);
            }
            span
        });
        let call = instance.run_task(
            self.id,
            self.arguments,
            self.trace.clone(),
            self.job.cloned(),
        );
        let result = tokio::select! {
            biased;
            failure = abort_signal => Err(failure),
            result = call => result,
        };
        if let Some(span) = span {
            span.end(&result);
        }
        result
    }

    fn get_kind(&self) -> &'static str {
        if self.job.is_some() { "job" } else { "task" }
    }
}
