//! Guest work that no request drives: tasks, schedules, durable jobs and commands.

mod commands;
mod durable;
mod invocation;
pub mod management;
mod schedule;
mod tasks;

#[cfg(feature = "fuzzing")]
pub use self::schedule::fuzz::check_schedule;
pub use self::{
    commands::{Commands, UnknownCommand},
    durable::{Dispatcher, DispatcherContext, JobHandler, JobReport},
    schedule::{Schedule, ScheduleRegistry, Scheduler},
    tasks::TaskQueue,
};
