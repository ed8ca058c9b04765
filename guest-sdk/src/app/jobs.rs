//! Durable jobs: their handlers and options, and `enqueue`.

use std::{
    any::TypeId,
    cell::RefCell,
    panic::Location,
    pin::Pin,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    hooks::get_function_name,
    manifest::Hooks,
    registry::{self, Id},
};
use crate::{
    Error, HookArgument, Result, Task,
    builtin::settings::Settings,
    lossless_json,
    runtime::{executor::wait_for_output, host::jobs as host},
    sql::Transaction,
};

thread_local! {
    /// The type, id and first name of each function that handles a job.
    static HANDLERS: RefCell<Vec<(TypeId, Id, &'static str)>> = const { RefCell::new(Vec::new()) };
}

/// The name and options of a durable job, for [`App::job`](crate::App::job). A `&str` converts to a
/// job with the default options. An invalid name or option fails the app's load.
///
/// ```
/// # use sillo_guest::prelude::*;
/// # use std::time::Duration;
/// # async fn deliver(url: String) {}
/// let job = Job::new("deliver-webhook")
///     .attempts(5)
///     .timeout(Duration::from_secs(30))
///     .queue(Queue::new("webhooks").concurrency(4));
/// let app = App::new().job(job, deliver);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    name: &'static str,
    options: Settings,
}

impl Job {
    /// Creates a job with the default options. Stored jobs find their handler by `name`, so it must
    /// be the same in every version of the app.
    pub fn new(name: &'static str) -> Self {
        let options = Settings::default();
        Self { name, options }
    }

    /// Sets the maximum number of attempts, including the first. The default is 20.
    pub fn attempts(self, count: u32) -> Self {
        self.with_option("attempts", count)
    }

    /// Sets the delay before the first retry, which doubles with each further one up to `max`.
    /// Jitter changes each delay by up to 25%. The defaults are one second and one hour.
    pub fn backoff(self, initial: Duration, max: Duration) -> Self {
        self.with_option("backoff_ms", to_millis(initial))
            .with_option("max_backoff_ms", to_millis(max))
    }

    /// Sets the time after which an attempt is aborted and fails. The default is ten minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with_option("timeout_ms", to_millis(timeout))
    }

    /// Sets the default of [`Enqueue::priority`], which is otherwise 0.
    pub fn priority(self, priority: i32) -> Self {
        self.with_option("priority", priority)
    }

    /// Sets the queue in which the job runs. The default is the queue `default`, which has no
    /// concurrency limit of its own.
    pub fn queue(self, queue: Queue) -> Self {
        let queue = json!({ "name": queue.name, "concurrency": queue.concurrency });
        self.with_option("queue", queue)
    }

    fn with_option(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
        self.options = self.options.with(name, value);
        self
    }
}

impl From<&'static str> for Job {
    fn from(name: &'static str) -> Self {
        Self::new(name)
    }
}

/// A named queue of [jobs](Job). Queues take turns, so a backlog in one does not delay another.
///
/// ```
/// # use sillo_guest::prelude::*;
/// # async fn send_welcome(address: String) {}
/// # async fn send_receipt(order: i64) {}
/// const MAIL: Queue = Queue::new("mail").concurrency(2);
///
/// let app = App::new()
///     .job(Job::new("send-welcome").queue(MAIL), send_welcome)
///     .job(Job::new("send-receipt").queue(MAIL), send_receipt);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Queue {
    name: &'static str,
    concurrency: Option<u32>,
}

impl Queue {
    /// Creates a queue that has no concurrency limit of its own.
    pub const fn new(name: &'static str) -> Self {
        let concurrency = None;
        Self { name, concurrency }
    }

    /// Limits how many of the queue's jobs run at once, in all versions and replicas together.
    pub const fn concurrency(mut self, limit: u32) -> Self {
        self.concurrency = Some(limit);
        self
    }
}

/// The job that a handler is running. A handler may take it as an argument, after its own.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn charge(invoice: i64, job: RunningJob) {
///     info!("job {} charges invoice {invoice}, attempt {}", job.id(), job.attempt());
/// }
///
/// let app = App::new().job("charge", charge);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RunningJob(host::RunningJob);

impl RunningJob {
    /// Returns the job that this instance is running, or `None` outside a job.
    pub fn current() -> Option<Self> {
        host::get_running_job().map(Self)
    }

    /// Returns the job's id, which is the same in every attempt.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Returns the number of this attempt, from 1. An attempt that was interrupted by a kill or a
    /// shutdown is repeated with the same number.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// Returns whether a failure of this attempt is final.
    pub fn is_last_attempt(&self) -> bool {
        self.0.attempt >= self.0.max_attempts
    }
}

impl HookArgument for RunningJob {
    fn provide() -> Self {
        Self::current().expect(
            "the function takes `RunningJob`, but is not running as a job; add it with `.job(...)` \
             and start it with `enqueue`",
        )
    }
}

/// Stores a durable job that runs `handler` with `arguments`, at least once. The result must be
/// awaited, and completes when the job is committed.
///
/// ```
/// # use sillo_guest::prelude::*;
/// # use std::time::Duration;
/// async fn send_reminder(address: String) {
///     info!("reminding {address}");
/// }
///
/// async fn sign_up(address: String) -> Result {
///     enqueue(send_reminder, address).delay(Duration::from_secs(3600)).await?;
///     Ok(())
/// }
///
/// let app = App::new().job("send-reminder", send_reminder).post("/users", sign_up);
/// ```
///
/// Awaiting it returns a 503 if the queue is full or unreachable. It returns an unhandled error if
/// [`App::job`](crate::App::job) did not register `handler`, if JSON cannot represent `arguments`,
/// or if the host rejects the call as invalid.
#[track_caller]
pub fn enqueue<T: Task<Args, Marker>, Args: Serialize, Marker>(
    handler: T,
    arguments: Args,
) -> Enqueue<'static> {
    let _ = handler;
    let job = match (
        find_handler(TypeId::of::<T>()),
        lossless_json::to_vec(&arguments),
    ) {
        (Some((_, name)), Ok(json)) => Ok((name, json)),
        (Some(_), Err(error)) => Err(Error::from(error)),
        (None, _) => Err(Error::internal(format_args!(
            "`{}` is not a job of the app; add it with `.job(...)`",
            get_function_name::<T>()
        ))),
    };
    Enqueue {
        job,
        options: host::Options {
            due: None,
            priority: None,
            key: None,
        },
        transaction: None,
        caller: Location::caller(),
    }
}

/// A job that is stored when this value is awaited. See [`enqueue`].
#[derive(Debug)]
#[must_use = "the job is not enqueued unless this is awaited"]
pub struct Enqueue<'a> {
    /// The job's name, and its arguments as JSON.
    job: Result<(&'static str, Vec<u8>)>,
    options: host::Options,
    transaction: Option<&'a Transaction>,
    caller: &'static Location<'static>,
}

/// The result of [`enqueue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Enqueued {
    /// The job's id, as [`RunningJob::id`] and `sillo-host jobs` show it.
    pub id: u64,
    /// Whether the [key](Enqueue::key) was taken. If so, `id` is that of the existing job.
    pub is_duplicate: bool,
}

impl Enqueue<'_> {
    /// Runs the job no earlier than `delay` from now. This replaces [`at`](Self::at).
    pub fn delay(mut self, delay: Duration) -> Self {
        self.options.due = Some(host::DueTime::After(to_millis(delay)));
        self
    }

    /// Runs the job no earlier than `time`, which may be chrono's `DateTime`. This replaces
    /// [`delay`](Self::delay).
    pub fn at(mut self, time: impl Into<SystemTime>) -> Self {
        let unix_time = time.into().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.options.due = Some(host::DueTime::At(to_millis(unix_time)));
        self
    }

    /// Sets the priority. Of a queue's due jobs, those with a higher priority start first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.priority = Some(priority);
        self
    }

    /// Makes the enqueue idempotent: nothing is stored if a job with the same name and `key` is in
    /// the queue, or has succeeded in the last day.
    pub fn key(mut self, key: impl ToString) -> Self {
        self.options.key = Some(key.to_string());
        self
    }

    /// Stores the job in `transaction`, so that it exists only if that commits. The operator's
    /// `job_queue` must name the transaction's database.
    pub fn transaction(self, transaction: &Transaction) -> Enqueue<'_> {
        Enqueue {
            job: self.job,
            options: self.options,
            transaction: Some(transaction),
            caller: self.caller,
        }
    }

    async fn store_job(self) -> Result<Enqueued> {
        let (name, json) = self.job?;
        let transaction = self.transaction.map(Transaction::handle);
        let operation = host::enqueue(name, &json, &self.options, transaction);
        match wait_for_output(operation, host::Operation::subscribe, host::Operation::get).await {
            Ok(host::Enqueued { id, is_duplicate }) => Ok(Enqueued { id, is_duplicate }),
            Err(host::Error::Busy(reason) | host::Error::Unavailable(reason)) => {
                Err(Error::busy(reason))
            }
            Err(host::Error::Invalid(reason) | host::Error::Other(reason)) => Err(
                new_unhandled_error(format!("{reason} (at {})", self.caller)),
            ),
        }
    }
}

impl<'a> IntoFuture for Enqueue<'a> {
    type Output = Result<Enqueued>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.store_job())
    }
}

impl Hooks {
    /// Registers `handler` for `job`. A function that is already registered keeps its id, and
    /// `enqueue` keeps using its first name.
    pub(super) fn add_job<T: Task<Args, Marker>, Args: DeserializeOwned, Marker>(
        &mut self,
        job: Job,
        handler: T,
    ) {
        let type_id = TypeId::of::<T>();
        let id = find_handler(type_id).map(|(id, _)| id).unwrap_or_else(|| {
            let run = move |json: &[u8]| {
                let result = parse_arguments(json).and_then(|arguments| handler.run(arguments));
                result.inspect_err(set_retry_policy)
            };
            let id = registry::add_job_handler::<T>(Box::leak(Box::new(run)));
            HANDLERS.with_borrow_mut(|handlers| handlers.push((type_id, id, job.name)));
            id
        });
        (self.jobs).push(job.options.with("id", id).with("name", job.name));
    }
}

/// Returns the id and the first name of the handler whose type is `type_id`.
fn find_handler(type_id: TypeId) -> Option<(Id, &'static str)> {
    HANDLERS.with_borrow(|handlers| {
        let handler = handlers.iter().find(|handler| handler.0 == type_id);
        handler.map(|&(_, id, name)| (id, name))
    })
}

/// Tells the host whether `error` is permanent, or else the seconds in its `Retry-After` header.
fn set_retry_policy(error: &Error) {
    if error.is_permanent() {
        return host::disable_retry();
    }
    let mut headers = error.headers().iter();
    if let Some((_, value)) = headers.find(|(name, _)| name.eq_ignore_ascii_case("retry-after"))
        && let Ok(seconds) = String::from_utf8_lossy(value).parse::<u64>()
    {
        host::delay_retry(seconds.saturating_mul(1000));
    }
}

/// Deserializes a stored job's arguments. An error is permanent, since a retry would repeat it.
fn parse_arguments<Args: DeserializeOwned>(json: &[u8]) -> Result<Args> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json)).map_err(
        |error| {
            let type_name = std::any::type_name::<Args>();
            let message =
                format!("the stored arguments do not deserialize as `{type_name}`: {error}");
            new_unhandled_error(message).permanent()
        },
    )
}

/// Unlike `Error::internal`, this does not append its caller's location to `message`.
fn new_unhandled_error(message: String) -> Error {
    let mut wire = Error::from_status(500).into_wire();
    wire.message = Some(message);
    Error::from_wire(wire)
}

/// Rounds up, so that a job never starts early.
fn to_millis(duration: Duration) -> u64 {
    (duration.as_nanos().div_ceil(1_000_000).try_into()).unwrap_or(u64::MAX)
}
