//! Background tasks and schedules.

use std::{any::TypeId, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    hooks::{HookArgument, HookOutput, get_function_name},
    manifest::{HookEntry, Hooks, ScheduleEntry},
    registry::{self, Id},
};
use crate::{
    Error, Hook, Result,
    debug::impl_opaque_debug,
    lossless_json,
    runtime::{executor, host::tasks as host},
};

/// A background function, sync or async, that returns `()` or `Result<()>`. It may take one
/// serializable argument, followed by [`State`](crate::State) and, in a durable job,
/// [`RunningJob`](crate::RunningJob). See [`spawn`] and [`enqueue`](crate::enqueue) for examples.
#[diagnostic::on_unimplemented(
    message = "this is not a task that takes `{Args}`",
    label = "expected a function such as `async fn send_mail(mail: Mail, state: State) -> Result<()>`",
    note = "a task takes at most one value that is `Serialize` and `Deserialize`, optionally followed by `State`"
)]
pub trait Task<Args, Marker>: 'static {
    /// Runs the function to completion.
    ///
    /// # Errors
    /// Returns the function's error.
    fn run(&self, arguments: Args) -> Result;
}

/// The `Marker` of the [`Task`] implementation for functions that take no serialized argument.
#[derive(Debug)]
pub struct NoArguments<Marker>(Marker);

#[diagnostic::do_not_recommend]
impl<H: Hook<Marker>, Marker> Task<(), NoArguments<Marker>> for H {
    fn run(&self, (): ()) -> Result {
        Hook::run(self)
    }
}

macro_rules! impl_task {
    ($($Extra:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<F, Args, Output, Marker, $($Extra: HookArgument),*> Task<Args, (Marker, $($Extra,)*)> for F
        where
            F: Fn(Args, $($Extra),*) -> Output + 'static,
            Args: Serialize + DeserializeOwned,
            Output: HookOutput<Marker>,
        {
            fn run(&self, arguments: Args) -> Result {
                self(arguments, $($Extra::provide()),*).into_result()
            }
        }
    };
}
impl_task!();
impl_task!(A);
impl_task!(A B);

/// Queues `task` to run with `arguments` on an instance of its own, independently of the response.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn send_welcome(address: String) {
///     info!("sending a welcome message to {address}");
/// }
///
/// async fn sign_up(address: String) -> Result<()> {
///     spawn(send_welcome, address)
/// }
///
/// let app = App::new().task(send_welcome).post("/users", sign_up);
/// ```
///
/// # Errors
/// Returns a 503 if the queue is full. Returns an unhandled error if
/// [`App::task`](crate::App::task) did not register `task`, if JSON cannot represent `arguments`,
/// or if the host rejects the call as invalid.
#[track_caller]
pub fn spawn<T: Task<Args, Marker>, Args: Serialize, Marker>(task: T, arguments: Args) -> Result {
    let _ = task;
    let Some(id) = registry::find_task_id(TypeId::of::<T>()) else {
        let name = get_function_name::<T>();
        return Err(Error::internal(format_args!(
            "`{name}` is not a task of the app; add it with `.task(...)`"
        )));
    };
    match host::spawn(id, &lossless_json::to_vec(&arguments)?) {
        Ok(()) => Ok(()),
        Err(host::Error::Busy(reason)) => Err(Error::busy(reason)),
        Err(host::Error::Invalid(reason)) => Err(Error::internal(reason)),
    }
}

/// Completes when the app begins to stop, at a shutdown or a reload.
///
/// With [`timeout`](crate::timeout), a loop can sleep between iterations and still exit promptly:
///
/// ```
/// # use sillo_guest::prelude::*;
/// # use std::time::Duration;
/// async fn poll_queue() {
///     while timeout(Duration::from_secs(5), stopping()).await.is_none() {
///         info!("polling");
///     }
/// }
/// ```
pub async fn stopping() {
    executor::wait_until_ready(host::stopping()).await;
}

/// Returns whether the app has begun to stop.
pub fn is_stopping() -> bool {
    host::stopping().ready()
}

/// The times at which a scheduled task runs. An invalid schedule fails the app's load.
///
/// ```
/// # use sillo_guest::prelude::*;
/// let schedule = Schedule::cron("30 6 * * MON-FRI").time_zone("Europe/Berlin");
/// let app = App::new().schedule(schedule, || info!("building the report"));
/// ```
#[must_use]
pub struct Schedule(ScheduleEntry);

impl_opaque_debug!(Schedule);

impl Schedule {
    /// Creates a schedule that ticks at each multiple of `interval` since the Unix epoch. An
    /// interval of one hour therefore ticks on the hour.
    pub fn every(interval: Duration) -> Self {
        let every_ms = Some(interval.as_millis().try_into().unwrap_or(u64::MAX));
        Self(ScheduleEntry {
            every_ms,
            ..ScheduleEntry::default()
        })
    }

    /// Creates a schedule from a cron `expression`, such as `30 6 * * MON-FRI`. Its fields are the
    /// second (optional), minute, hour, day, month and weekday.
    pub fn cron(expression: impl Into<String>) -> Self {
        Self(ScheduleEntry {
            cron: Some(expression.into()),
            ..ScheduleEntry::default()
        })
    }

    /// Sets the time zone of a cron expression, such as `Europe/Berlin`. The default is UTC.
    pub fn time_zone(mut self, name: impl Into<String>) -> Self {
        self.0.time_zone = Some(name.into());
        self
    }
}

impl Hooks {
    /// Registers `task` and returns its id. A function that is already registered keeps its id.
    pub(super) fn add_task<T: Task<Args, Marker>, Args: DeserializeOwned, Marker>(
        &mut self,
        task: T,
    ) -> Id {
        registry::find_task_id(TypeId::of::<T>()).unwrap_or_else(|| {
            let run = move |json: &[u8]| {
                task.run(serde_json::from_slice(if json.is_empty() {
                    b"null"
                } else {
                    json
                })?)
            };
            let (id, name) = registry::add_task(
                TypeId::of::<T>(),
                get_function_name::<T>(),
                Box::leak(Box::new(run)),
            );
            self.tasks.push(HookEntry { id, name });
            id
        })
    }

    pub(super) fn add_schedule(&mut self, schedule: Schedule, task: Id) {
        self.schedules.push(ScheduleEntry { task, ..schedule.0 });
    }
}
