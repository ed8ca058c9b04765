//! Implements the WIT imports, and defines the per-instance store data that they use.

mod bodies;
mod buckets;
mod chain;
mod channels;
mod jobs;
mod keyvalue;
mod log;
mod mail;
mod operations;
mod output;
mod poll;
mod request;
mod sockets;
mod sql;
mod state;
mod tasks;
mod wait;
mod wasi;
mod wasi_http;

use std::sync::Arc;

use wasmtime::{
    Engine, Result,
    component::{HasSelf, Linker, ResourceTable},
    error::Context as _,
};

pub(super) use self::bodies::Bodies;
use self::{chain::NextState, wasi::Wasi, wasi_http::WasiHttp};
use super::{
    Call, Failure, Guest, RequestContext, RunningJob, WebSocketHandle,
    bindings::sillo::host,
    convert::{self, WitOutcome},
    limits::memory::MemoryLimiter,
};
use crate::{
    http::{Outcome, ResponseHook},
    quota::InstanceReservation,
    telemetry::{Cause, trace::Trace},
};

/// The limit on resource handles per instance. It allows thousands of timers, and its cost is small
/// relative to an instance's memory.
pub(super) const MAX_HANDLES: usize = 10_000;

pub(super) struct Context {
    pub guest: Arc<Guest>,
    pub memory: MemoryLimiter,
    pub bodies: Bodies,
    /// The message to report if the guest traps, usually from `log.last-words`.
    pub trap_message: Option<String>,
    /// The WebSocket whose handler is running.
    pub socket: Option<Arc<WebSocketHandle>>,
    /// The durable job that this instance was created for.
    pub running_job: Option<Arc<RunningJob>>,
    /// The trace of the current request, hook or task.
    pub trace: Option<Arc<Trace>>,
    request: Option<CurrentRequest>,
    /// Distinguishes handles of the current request from stale handles of earlier requests.
    request_generation: u32,
    store_handle_count: usize,
    sql: sql::Handles,
    operations: operations::OperationTable,
    /// Declared before `table`, so that it is dropped first.
    http: Option<Box<WasiHttp>>,
    table: ResourceTable,
    empty_table: Option<Box<ResourceTable>>,
    /// Created on first use, because most requests never call WASI.
    wasi: Option<Box<Wasi>>,
}

struct CurrentRequest {
    request_context: Arc<dyn RequestContext>,
    next_state: NextState,
    /// The response hooks of each `progress.run` that the guest has not yet resumed.
    pending_response_hooks: Vec<Vec<ResponseHook>>,
}

pub(super) fn build_linker(engine: &Engine) -> Result<Linker<Context>> {
    type Data = HasSelf<Context>;
    let mut linker = Linker::new(engine);
    wasi::add_to_linker(&mut linker)?;
    wasi_http::add_to_linker(&mut linker)?;
    host::bodies::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::chain::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::channels::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::sockets::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::tasks::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::jobs::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::http::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::log::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::mail::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::request::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::routes::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    host::state::add_to_linker::<_, Data>(&mut linker, |context| context)?;
    sql::add_to_linker(&mut linker)?;
    keyvalue::add_to_linker(&mut linker)?;
    buckets::add_to_linker(&mut linker)?;
    Ok(linker)
}

impl Context {
    pub fn new(guest: &Arc<Guest>, memory: InstanceReservation) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        Self {
            guest: Arc::clone(guest),
            memory: MemoryLimiter::new(guest.app.limits.memory, memory),
            bodies: Bodies::default(),
            trap_message: None,
            socket: None,
            running_job: None,
            trace: None,
            request: None,
            request_generation: 0,
            store_handle_count: 0,
            sql: sql::Handles::default(),
            operations: operations::OperationTable::default(),
            http: None,
            table,
            empty_table: None,
            wasi: None,
        }
    }

    pub fn begin_request(
        &mut self,
        request_context: Arc<dyn RequestContext>,
        call: Call,
    ) -> host::http::Call {
        self.set_current_request(request_context, NextState::from_call(&call));
        convert::lower_call(&mut self.bodies, call)
    }

    /// Begins a request for a guest that receives it through wasi:http.
    pub fn begin_wasi_http_request(&mut self, request_context: Arc<dyn RequestContext>) {
        self.set_current_request(request_context, NextState::Unavailable);
    }

    fn set_current_request(
        &mut self,
        request_context: Arc<dyn RequestContext>,
        next_state: NextState,
    ) {
        self.trace = request_context.trace();
        self.request = Some(CurrentRequest {
            request_context,
            next_state,
            pending_response_hooks: Vec::new(),
        });
        self.request_generation = self.request_generation.wrapping_add(1);
    }

    /// Validates the result of `handle`, and reports it if it is an unhandled error.
    pub fn take_outcome(&mut self, outcome: WitOutcome) -> Result<Outcome> {
        let outcome = convert::lift_outcome(&mut self.bodies, outcome)?;
        if let Some(message) = outcome
            .as_ref()
            .err()
            .and_then(|problem| problem.message.as_ref())
        {
            self.report_failure(&Failure::new(Cause::Error, message));
        }
        Ok(outcome)
    }

    /// Flushes the guest's output, reports `failure`, and aborts unfinished bodies, in that order,
    /// so that the log shows the cause before its effects.
    pub fn end_call(&mut self, failure: Option<&Failure>) -> Option<Arc<dyn RequestContext>> {
        if let Some(wasi) = &self.wasi {
            wasi.flush_lines();
        }
        if let Some(failure) = failure {
            self.report_failure(failure);
        }
        let reason = failure.map_or("the guest left a body unfinished", |failure| {
            &failure.message
        });
        for pipe in self.bodies.pipes() {
            self.finish_pipe(pipe, Some(reason));
        }
        self.bodies.clear();
        if let Some(http) = &mut self.http {
            http.end_call(&mut self.table);
        }
        self.sql.end_call();
        self.operations.end_call();
        self.trap_message = None;
        self.socket = None;
        self.trace = None;
        self.request.take().map(|request| request.request_context)
    }

    pub fn count_handles(&mut self) -> usize {
        self.store_handle_count
            + self.sql.handle_count()
            + self.operations.handle_count()
            + self.bodies.handle_count
            + self.table.len()
    }

    fn report_failure(&self, failure: &Failure) {
        if let Some(request) = &self.request {
            request
                .request_context
                .report_failure(&self.guest.logger, failure);
        }
    }

    fn request_context(&self) -> Result<&dyn RequestContext> {
        Ok(&*self.request.as_ref().context(NO_REQUEST)?.request_context)
    }
}

const NO_REQUEST: &str = "the guest called a request-scoped import outside a request";
