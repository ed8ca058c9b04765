//! Implements the WIT exports for the component that an attribute macro declares. Generic code is
//! recompiled with each build of the user's crate, so non-generic functions do most of the work.

use std::{
    cell::{Cell, OnceCell},
    io::Write,
    rc::Rc,
};

use super::{
    bindings::exports::sillo::host::{
        api, commands, handler, lifespan, manifest, readiness, socket_handler, streaming,
        task_runner,
    },
    executor,
    host::http,
    logger,
};
use crate::{
    Request,
    app::{chain, dependency, hooks, manifest::Manifest, registry},
};

/// A component's entry point, which the attribute macros implement.
pub trait Component {
    /// Calls the user's entry function, and returns the resulting manifest.
    fn build() -> Manifest;
}

/// Returns the manifest. The first call builds the component, which populates the registry.
fn get_manifest<C: Component>() -> Rc<Manifest> {
    thread_local!(static MANIFEST: OnceCell<Rc<Manifest>> = const { OnceCell::new() });
    MANIFEST.with(|cell| {
        let build = || {
            logger::install();
            Rc::new(C::build())
        };
        Rc::clone(cell.get_or_init(build))
    })
}

impl<C: Component> manifest::Guest for C {
    fn describe() -> String {
        get_manifest::<C>().to_json()
    }

    fn fingerprint() -> u64 {
        registry::compute_fingerprint(&get_manifest::<C>())
    }
}

impl<C: Component> lifespan::Guest for C {
    fn startup(id: u32) -> Result<(), String> {
        flush_stdout(hooks::run_action(id))
    }

    fn shutdown(id: u32) -> Result<(), String> {
        flush_stdout(hooks::run_action(id))
    }
}

impl<C: Component> readiness::Guest for C {
    fn check(id: u32) -> Result<(), String> {
        flush_stdout(hooks::run_action(id))
    }
}

impl<C: Component> commands::Guest for C {
    fn run(id: u32) -> Result<(), String> {
        flush_stdout(hooks::run_action(id))
    }
}

impl<C: Component> task_runner::Guest for C {
    fn run_task(id: u32, arguments: Vec<u8>) -> Result<(), String> {
        flush_stdout(registry::get_task(id)(&arguments).map_err(|error| error.to_string()))
    }
}

impl<C: Component> socket_handler::Guest for C {
    fn on_socket(
        id: u32,
        state: Vec<u8>,
        occurrence: socket_handler::Occurrence,
    ) -> Result<Option<Vec<u8>>, String> {
        Request::begin();
        flush_stdout(
            registry::get_socket_callback(id)(&state, occurrence)
                .map_err(|error| error.to_string()),
        )
    }
}

impl<C: Component> api::Guest for C {
    fn describe() -> String {
        crate::openapi::describe_api(&get_manifest::<C>())
    }
}

impl<C: Component> handler::Guest for C {
    fn handle(call: http::Call) -> Result<http::Response, http::Error> {
        handle(call)
    }
}

thread_local!(static IS_HEAD_REQUEST: Cell<bool> = const { Cell::new(false) });

/// Returns whether the request that this instance is serving has the method HEAD.
pub(crate) fn is_head_request() -> bool {
    IS_HEAD_REQUEST.get()
}

fn handle(call: http::Call) -> Result<http::Response, http::Error> {
    Request::begin();
    IS_HEAD_REQUEST.set(matches!(call.method, http::Method::Head));
    let scope = dependency::Scope::begin_request();
    let mut result = executor::block_on(chain::run(call));
    // Remaining dependencies were created by middleware, or by a handler that it cancelled.
    if scope.has_unfinished() {
        let failed = !result.as_ref().is_ok_and(|response| response.status < 400);
        if let Err(error) = executor::block_on(scope.finish(failed)) {
            result = Err(error.into_wire());
        }
    }
    dependency::clear_request_values();
    flush_stdout(result)
}

impl<C: Component> streaming::Guest for C {
    fn pump() {
        executor::finish_tasks();
        dependency::clear_request_values();
        flush_stdout(());
    }
}

/// Flushes stdout and returns `result`, so that a partial line is neither lost nor joined to the
/// output of the next request.
fn flush_stdout<T>(result: T) -> T {
    let _ = std::io::stdout().flush();
    result
}
