//! Implements the `jobs` interface, which enqueues durable jobs and controls the running one.

use std::{sync::Arc, task::Poll, time::Duration};

use wasmtime::{Result, component::Resource};
use wasmtime_wasi::p2::DynPollable;

use super::{Context, operations::OUTPUT_TAKEN};
use crate::{
    capabilities::queue::{self, DueTime, ErrorKind, NewJob},
    runtime::bindings::sillo::host::jobs as wit,
    telemetry::trace::{ErrorType, Kind, Span},
};

/// The approximate size of an enqueue in progress, without its arguments and key.
const OPERATION_OVERHEAD_BYTES: usize = 1024;

type EnqueueResult = Result<wit::Enqueued, wit::Error>;

impl Context {
    /// Validates an enqueue and reserves its memory. The returned future performs it.
    fn prepare_enqueue(
        &self,
        name: &str,
        arguments: Vec<u8>,
        options: wit::Options,
        transaction: Option<Resource<wit::Transaction>>,
    ) -> Result<impl Future<Output = EnqueueResult> + use<>, wit::Error> {
        let (guest, app) = (&self.guest, &self.guest.app);
        let entry = (guest.job_priorities.get()).and_then(|jobs| jobs.get_key_value(name));
        let (Some((name, default_priority)), Some(queue)) = (entry, app.capabilities.queue.get())
        else {
            let message = format!("the component's manifest lists no job `{name:.200}`");
            return Err(wit::Error::Invalid(message));
        };
        let transaction = transaction.map(|handle| self.sql.get_transaction(&handle));
        let transaction =
            (transaction.transpose()).map_err(|error| wit::Error::Invalid(error.message))?;
        let key_bytes = options.key.as_ref().map_or(0, String::len);
        let bytes = OPERATION_OVERHEAD_BYTES + arguments.len() + key_bytes;
        let reservation = app.quota.memory.try_reserve(bytes).map_err(|error| {
            error.report(&guest.logger, "a job");
            wit::Error::Busy(error.to_string())
        })?;
        let span = self.trace.as_ref().map(|trace| {
            let mut span = trace.start_span(&format!("enqueue {name}"), Kind::Producer);
            span.set_string_attribute("db.system.name", queue.system_name());
            span
        });
        let job = NewJob {
            name: Arc::clone(name),
            arguments,
            due_time: match options.due.unwrap_or(wit::DueTime::After(0)) {
                wit::DueTime::After(millis) => DueTime::After(Duration::from_millis(millis)),
                wit::DueTime::At(unix_millis) => DueTime::At(unix_millis),
            },
            priority: options.priority.unwrap_or(*default_priority),
            key: options.key,
            trace_parent: span.as_ref().map(Span::format_trace_parent),
        };
        let queue = Arc::clone(queue);
        Ok(async move {
            let result = match transaction {
                Some(transaction) => queue.enqueue_in_transaction(&transaction, job).await,
                None => queue.enqueue(job).await,
            };
            drop(reservation);
            span.into_iter().for_each(|span| span.end(&result));
            let queue::Enqueued { id, is_duplicate } = result.map_err(lower_error)?;
            Ok(wit::Enqueued { id, is_duplicate })
        })
    }
}

impl wit::Host for Context {
    fn enqueue(
        &mut self,
        name: String,
        arguments: Vec<u8>,
        options: wit::Options,
        transaction: Option<Resource<wit::Transaction>>,
    ) -> Result<Resource<wit::Operation>> {
        let enqueue = self.prepare_enqueue(&name, arguments, options, transaction);
        Ok((self.operations).insert::<_, EnqueueResult>(async { enqueue?.await }))
    }

    fn get_running_job(&mut self) -> Result<Option<wit::RunningJob>> {
        Ok(self.running_job.as_ref().map(|job| wit::RunningJob {
            id: job.id,
            attempt: job.attempt,
            max_attempts: job.max_attempts,
        }))
    }

    fn disable_retry(&mut self) -> Result<()> {
        if let Some(job) = &self.running_job {
            *job.min_retry_delay.lock() = None;
        }
        Ok(())
    }

    fn delay_retry(&mut self, min_delay_ms: u64) -> Result<()> {
        if let Some(job) = &self.running_job
            && let Some(delay) = &mut *job.min_retry_delay.lock()
        {
            *delay = Duration::from_millis(min_delay_ms);
        }
        Ok(())
    }
}

impl wit::HostOperation for Context {
    fn subscribe(&mut self, handle: Resource<wit::Operation>) -> Result<Resource<DynPollable>> {
        (self.operations).subscribe::<EnqueueResult>(handle.rep(), &mut self.table)
    }

    fn get(&mut self, handle: Resource<wit::Operation>) -> Result<Option<EnqueueResult>> {
        Ok(match self.operations.take_output(handle.rep()) {
            Poll::Pending => None,
            Poll::Ready(Some(result)) => Some(result),
            Poll::Ready(None) => Some(Err(wit::Error::Invalid(OUTPUT_TAKEN.into()))),
        })
    }

    fn drop(&mut self, handle: Resource<wit::Operation>) -> Result<()> {
        self.operations.remove(handle.rep());
        Ok(())
    }
}

impl ErrorType for queue::Error {
    fn get_error_type(&self) -> String {
        format!("{:?}", self.kind)
    }
}

fn lower_error(error: queue::Error) -> wit::Error {
    match error.kind {
        ErrorKind::Invalid => wit::Error::Invalid(error.message),
        ErrorKind::Busy => wit::Error::Busy(error.message),
        ErrorKind::Unavailable => wit::Error::Unavailable(error.message),
    }
}
