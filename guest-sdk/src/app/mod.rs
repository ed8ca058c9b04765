//! Builds a component from the user's functions, and runs them when the host calls.

mod builders;
pub(crate) mod chain;
pub(crate) mod dependency;
pub(crate) mod endpoint;
mod events;
mod exceptions;
mod handler;
pub(crate) mod hooks;
mod jobs;
pub(crate) mod manifest;
mod openapi_options;
pub(crate) mod registry;
mod route;
pub(crate) mod tasks;

pub use self::{
    builders::{App, HookComponent, MiddlewareComponent, Router},
    chain::{Middleware, Next},
    dependency::{Dep, Dependency},
    events::emit,
    handler::{Arguments, Handler},
    hooks::{Hook, HookArgument, HookOutput, Lifespan},
    jobs::{Enqueue, Enqueued, Job, Queue, RunningJob, enqueue},
    route::Route,
    tasks::{Schedule, Task, is_stopping, spawn, stopping},
};
