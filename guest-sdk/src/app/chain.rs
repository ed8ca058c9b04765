//! Runs the steps (middleware layers and handler) that the host selected for a request.

use super::{
    manifest::BuiltinEntry,
    registry::{self, Id, Stage},
};
use crate::{
    Error, IntoResponse, Request, Response, Result,
    builtin::Settings,
    runtime::{
        executor::{self, BoxFuture},
        host::{
            chain::{self as host, Progress},
            http,
        },
    },
};

/// A layer around handlers: usually an `async fn(Request, Next) -> Result<Response>`.
///
/// See [`Next`] for an example of a function. A layer with settings implements the trait:
///
/// ```
/// # use sillo_guest::{Middleware, prelude::*};
/// struct ServedBy(String);
///
/// impl Middleware for ServedBy {
///     async fn call(&'static self, request: Request, next: Next) -> Result<Response> {
///         Ok(next.run(request).await?.header("x-served-by", &self.0))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "this is not middleware",
    label = "expected `async fn(request: Request, next: Next) -> Result<Response>`"
)]
pub trait Middleware: 'static {
    /// Returns the response to `request`, usually by calling [`Next::run`].
    ///
    /// # Errors
    /// An error propagates to the enclosing layer, as [`Next::run`] describes.
    fn call(&'static self, request: Request, next: Next) -> impl Future<Output = Result<Response>>;

    /// Returns the settings of a built-in layer, which the host runs instead of `call`.
    #[doc(hidden)]
    fn builtin(&self) -> Option<Settings> {
        None
    }
}

#[diagnostic::do_not_recommend]
impl<F, Fut> Middleware for F
where
    F: Fn(Request, Next) -> Fut + 'static,
    Fut: Future<Output: IntoResponse>,
{
    async fn call(&'static self, request: Request, next: Next) -> Result<Response> {
        self(request, next).await.into_response()
    }
}

pub(crate) fn add_layer<M: Middleware>(stage: Stage, layer: M) -> Id {
    let name = match stage {
        Stage::Exceptions => "exception handlers",
        Stage::Outer | Stage::Routed => std::any::type_name::<M>(),
    };
    let layer: &'static _ = Box::leak(Box::new(layer));
    let id = registry::add_step(name, stage, move |request, next| {
        Box::pin(layer.call(request, next))
    });
    if let Some(settings) = layer.builtin() {
        registry::add_builtin(BuiltinEntry { id, settings });
    }
    id
}

/// The remaining steps of the middleware chain, which end with the handler.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn log_status(request: Request, next: Next) -> Result<Response> {
///     let response = next.run(request).await?;
///     info!("responded with {}", response.status());
///     Ok(response)
/// }
///
/// let app = App::new().middleware(log_status);
/// ```
#[derive(Debug)]
pub struct Next {
    steps: Vec<Id>,
    started_count: usize,
    /// The stage of the layer that received this `Next`.
    stage: Stage,
}

impl Next {
    /// Runs the remaining steps for `request`, and returns their response.
    ///
    /// # Errors
    /// App middleware receives an HTTP error, including a 404, as a response, and `Err` only for
    /// an unhandled error. Router and route middleware receives both as `Err`.
    pub async fn run(self, mut request: Request) -> Result<Response> {
        let stage = self.stage;
        let must_route_again = request.is_rewritten && stage != Stage::Routed;
        let result = if self.started_count < self.steps.len() && !must_route_again {
            self.run_next_step(request).await
        } else {
            Box::pin(continue_in_host(self.started_count, request.take_body())).await
        };
        match stage {
            Stage::Outer => result.or_else(Error::render_if_http_error),
            Stage::Exceptions | Stage::Routed => result,
        }
    }

    fn run_next_step(mut self, request: Request) -> BoxFuture<Result<Response>> {
        let step = registry::get_step(self.steps[self.started_count]);
        self.started_count += 1;
        self.stage = step.stage;
        (step.run)(request, self)
    }
}

/// Runs the steps of `call`, and converts the result to its WIT representation.
pub(crate) async fn run(call: http::Call) -> Result<http::Response, http::Error> {
    let result = run_first_step(call).await;
    result.map(Response::into_wire).map_err(Error::into_wire)
}

fn run_first_step(call: http::Call) -> BoxFuture<Result<Response>> {
    let (request, steps) = Request::from_wire(call);
    let (started_count, stage) = (0, Stage::Outer);
    Next {
        steps,
        started_count,
        stage,
    }
    .run_next_step(request)
}

/// Has the host continue the chain after `started_count` steps, and runs any steps that it delegates back.
async fn continue_in_host(started_count: usize, body: crate::Body) -> Result<Response> {
    let mut progress = host::next(started_count as u32, body.into_wire());
    let mut source = None;
    loop {
        progress = match progress {
            Progress::Done(result) => {
                let error = |wire| Error::from_parts(wire, source);
                return result.map(Response::from_wire).map_err(error);
            }
            Progress::Run(call) => {
                let resume_guard = ResumeGuard;
                let result = run_first_step(call).await.map(Response::into_wire);
                std::mem::forget(resume_guard);
                // The host's layers only add headers to an error, and `on_error` needs its type.
                host::resume(result.map_err(|error| {
                    let wire;
                    (wire, source) = error.into_parts();
                    wire
                }))
            }
            Progress::Pending(pollable) => {
                executor::wait_until_ready(pollable).await;
                host::check()
            }
        };
    }
}

/// Calls `resume` with a 500 if running steps are cancelled, as by a timeout. The host pairs each
/// `resume` with the innermost `run`, so none may be omitted.
struct ResumeGuard;

impl Drop for ResumeGuard {
    fn drop(&mut self) {
        host::resume(Err(Error::from_status(500).into_wire()));
    }
}
