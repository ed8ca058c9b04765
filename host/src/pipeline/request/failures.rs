//! Logs a request's failures, and turns an unhandled error into a response.

use std::sync::Arc;

use http::StatusCode;

use super::InFlightRequest;
use crate::{
    http::{Body, Outcome, Problem},
    pipeline::debug_page,
    quota::AdmissionError,
    runtime::{Call, ChainPosition, Failure},
    telemetry::{
        Cause,
        log::{Fields, Level, LogOrigin, Logger},
    },
};

impl InFlightRequest {
    /// Logs and counts a refusal by admission control, and returns its 503.
    pub(super) fn refuse_admission(&self, error: &AdmissionError) -> Box<Problem> {
        let (logger, metrics) = (&self.pipeline.logger, &self.pipeline.metrics);
        let message = format_args!("a request was refused: {error}");
        match error {
            AdmissionError::QueueFull(limit) | AdmissionError::Timeout { limit, .. } => {
                metrics.record_failure(Cause::Overload);
                logger.log_refusal(limit.kind.name, message);
                // The limit may be one of the host's, which a client has no need to learn.
                Problem::overloaded(match error {
                    AdmissionError::QueueFull(_) => "the app's request queue is full",
                    _ => "the request timed out in the admission queue",
                })
            }
            AdmissionError::Closed => {
                metrics.record_failure(Cause::Cancelled);
                logger.log_rate_limited(LogOrigin::Host, Level::Warn, &message, &[]);
                Problem::overloaded(&error.to_string())
            }
        }
    }

    /// Returns a 503 once this queued call from another app is deadlocked, or `None` for a client's request.
    pub(super) async fn refuse_on_deadlock(&self) -> Option<Box<Problem>> {
        self.app_call.as_ref()?.detect_admission_deadlock().await;
        let reason = "the app is at its concurrency limit, and its requests wait for the caller";
        let message = format_args!("a call from another app was refused: {reason}");
        self.pipeline.metrics.record_failure(Cause::Overload);
        self.pipeline.logger.log_refusal("call deadlock", message);
        Some(Problem::overloaded(reason))
    }

    /// Logs `failure`, and returns it as an unhandled error.
    pub(super) fn report_unhandled_failure(&self, failure: Failure) -> Box<Problem> {
        self.log_failure(&self.pipeline.logger, &failure);
        failure.to_problem()
    }

    /// Calls the app's server-error handler, or else renders the debug page under `--debug`. This is
    /// the outermost layer of the chain.
    pub(super) async fn handle_server_error(self: &Arc<Self>, problem: Box<Problem>) -> Outcome {
        let chain = &self.pipeline.chain;
        // A 503 or 504 means that there is no capacity or time left for another guest call.
        if let Some(handler) = chain.server_error_handler
            && problem.status == StatusCode::INTERNAL_SERVER_ERROR
        {
            self.unhandled_error.get_or_init(|| problem.clone());
            let position = ChainPosition {
                component: chain.app_index(),
                step: 0,
            };
            let call = Call {
                steps: vec![handler],
                position: None,
                ..self.build_call(position, Body::default())
            };
            let pool = &chain.app_component().pool;
            let instance = pool.reserve().map_err(|_| problem.clone())?;
            match pool
                .handle(instance, Arc::clone(self) as _, call, &self.deadline)
                .await
            {
                Err(handler_error) if handler_error.message.is_some() => {}
                Ok(response) if response.status().is_informational() => {}
                outcome => return outcome,
            }
        }
        match self.last_failure.lock().as_deref() {
            Some(failure) if self.pipeline.config.debug => {
                let failure = Failure {
                    message: self.pipeline.logger.redact(failure),
                    ..failure.clone()
                };
                Ok(debug_page::render_error(
                    *problem,
                    &failure,
                    &self.head.lock(),
                ))
            }
            _ => Err(problem),
        }
    }

    pub(super) fn log_failure(&self, logger: &Logger, failure: &Failure) {
        let mut last_failure = self.last_failure.lock();
        // An outer component propagates an inner one's error and shares its deadline, so it
        // reports the same failure again.
        if last_failure
            .as_ref()
            .is_some_and(|last| failure.message.contains(&last.message))
        {
            return;
        }
        *last_failure = Some(Box::new(failure.clone()));
        let head = self.head.lock();
        let backtrace = failure.backtrace.join(" < ");
        let fields: Fields<'_> = &[
            ("cause", &failure.cause.name()),
            ("method", &head.method),
            ("path", &head.path()),
            ("backtrace", &backtrace),
        ];
        let includes_backtrace = self.pipeline.config.debug && failure.cause == Cause::Trap;
        let fields = &fields[..if includes_backtrace { 4 } else { 3 }];
        let message = format_args!("request failed: {failure}");
        logger.log_rate_limited(LogOrigin::Host, Level::Error, &message, fields);
        self.pipeline.metrics.record_failure(failure.cause);
        if let Some(limit) = failure.limit {
            self.pipeline.metrics.refusals.record(limit.name);
        }
    }
}
