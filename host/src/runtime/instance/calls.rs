//! The calls into an instance, each with its limits.

use std::sync::Arc;

use tokio::time::sleep;
use wasmtime::{Result, Store, error::Context as _};

use super::{Instance, Instantiated};
use crate::{
    http::{Deadline, Outcome},
    runtime::{
        AppContext, Call, Description, Failure, RequestContext, Role, RunningJob, WebSocketEvent,
        WebSocketHandle, imports::Context, limits::supervise::CpuLimit,
    },
    telemetry::{
        Cause,
        trace::{Kind, Trace},
    },
};

/// A call to an export that takes only an id from the manifest.
#[derive(Clone, Copy)]
pub enum HookCall {
    Startup(u32),
    Shutdown(u32),
    Readiness(u32),
    Command(u32),
}

impl Instance {
    pub(in crate::runtime) async fn describe(
        mut self,
        interrupt: impl Future<Output = Failure>,
    ) -> Result<Description, Failure> {
        let is_app = self.0.guest.role == Role::App;
        let call = async |store: &mut Store<Context>, instantiated: &Instantiated| {
            let mut description = Description::default();
            match &instantiated.exports().lifespan {
                // Loading the export reports its type errors now rather than at first use.
                Some(lifespan) => _ = lifespan.load(&mut *store, &instantiated.instance)?,
                // A wasi:http component has no hooks, and receives every request.
                None => description.manifest = Some("{}".into()),
            }
            if let Some(manifest) = &instantiated.exports().manifest {
                let manifest = manifest.load(&mut *store, &instantiated.instance)?;
                description.manifest = Some(manifest.call_describe(&mut *store).await?);
            }
            if let Some(api) = instantiated.exports().api.as_ref().filter(|_| is_app) {
                let api = api.load(&mut *store, &instantiated.instance)?;
                description.api = Some(api.call_describe(store).await?);
            }
            Ok(description)
        };
        self.enter(CpuLimit::NONE, || interrupt, call).await
    }

    /// Runs `call_hook` in a new trace whose root span is `name`.
    pub async fn call_hook_traced(
        &mut self,
        name: impl std::fmt::Display,
        hook_call: HookCall,
        interrupt: impl Future<Output = Failure>,
    ) -> Result<(), Failure> {
        let trace = Trace::start(&self.0.guest.logger, None);
        let span = trace
            .as_ref()
            .map(|trace| trace.start_root_span(&name.to_string(), Kind::Internal));
        self.set_trace(trace);
        let result = self.call_hook(hook_call, interrupt).await;
        span.into_iter().for_each(|span| span.end(&result));
        result
    }

    /// Runs a hook or check until it ends or `interrupt` completes.
    pub async fn call_hook(
        &mut self,
        hook_call: HookCall,
        interrupt: impl Future<Output = Failure>,
    ) -> Result<(), Failure> {
        let call = async |store: &mut Store<Context>, instantiated: &Instantiated| {
            let lifespan = instantiated
                .exports()
                .lifespan
                .as_ref()
                .context("the component has no `lifespan` export")?;
            let lifespan = lifespan.load(&mut *store, &instantiated.instance)?;
            match hook_call {
                HookCall::Startup(id) => lifespan.call_startup(store, id).await,
                HookCall::Shutdown(id) => lifespan.call_shutdown(store, id).await,
                HookCall::Command(id) => {
                    let commands = instantiated
                        .exports()
                        .commands
                        .as_ref()
                        .context("the component has no `commands` export")?;
                    commands
                        .load(&mut *store, &instantiated.instance)?
                        .call_run(store, id)
                        .await
                }
                HookCall::Readiness(id) => {
                    let readiness = instantiated
                        .exports()
                        .readiness
                        .as_ref()
                        .context("the component has no `readiness` export")?;
                    let readiness = readiness.load(&mut *store, &instantiated.instance)?;
                    readiness.call_check(store, id).await
                }
            }
        };
        let result = self.enter(CpuLimit::NONE, || interrupt, call).await?;
        self.finish_call(result)
    }

    /// Runs the task `id`, or the handler `id` of `job`. Only a job has a timeout, and both are
    /// aborted when the drain ends.
    pub async fn run_task(
        &mut self,
        id: u32,
        arguments: &[u8],
        trace: Option<Arc<Trace>>,
        job: Option<Arc<RunningJob>>,
    ) -> Result<(), Failure> {
        let app = Arc::clone(&self.0.guest.app);
        let timeout = job.as_ref().map(|job| job.timeout);
        self.context().running_job = job;
        self.set_trace(trace);
        let call = async |store: &mut Store<Context>, instantiated: &Instantiated| {
            let runner = instantiated
                .exports()
                .task_runner
                .as_ref()
                .context("the component has no `task-runner` export")?;
            let runner = runner.load(&mut *store, &instantiated.instance)?;
            runner.call_run_task(store, id, arguments).await
        };
        let interrupt = || async {
            let aborted = app.wait_for_interrupt(std::future::pending());
            match timeout {
                Some(timeout) => (tokio::time::timeout(timeout, aborted).await)
                    .unwrap_or_else(|_| Failure::timeout("the job's timeout", timeout)),
                None => aborted.await,
            }
        };
        let result = self
            .enter(app.get_periodic_cpu_limit(), interrupt, call)
            .await?;
        self.finish_call(result)
    }

    /// Calls the handler of `socket` with `event`, and returns the new state if it has changed.
    pub(in crate::runtime) async fn handle_socket_event(
        &mut self,
        app: &AppContext,
        socket: &Arc<WebSocketHandle>,
        state: &[u8],
        event: WebSocketEvent,
    ) -> Result<Option<Vec<u8>>, Failure> {
        self.0.store.data_mut().socket = Some(Arc::clone(socket));
        let call = async |store: &mut Store<Context>, instantiated: &Instantiated| {
            let handler = match instantiated.socket_handler.get() {
                Some(handler) => handler,
                None => {
                    let indices = instantiated
                        .exports()
                        .socket_handler
                        .as_ref()
                        .context("the component has no `socket-handler` export")?;
                    let handler = indices.load(&mut *store, &instantiated.instance)?;
                    instantiated.socket_handler.get_or_init(|| handler)
                }
            };
            handler
                .call_on_socket(store, socket.handler, state, &event.into())
                .await
        };
        let interrupt = || app.wait_for_interrupt(sleep(app.limits.request_timeout));
        let result = self.enter(app.get_cpu_limit(), interrupt, call).await?;
        self.finish_call(result)
    }

    /// Ends a call that has no request, and converts the guest's error message to a `Failure`.
    fn finish_call<T>(&mut self, result: Result<T, String>) -> Result<T, Failure> {
        self.0.store.data_mut().end_call(None);
        result.map_err(|message| Failure::new(Cause::Error, message))
    }

    /// Calls `handle`. The request lasts until `end_request`.
    pub(in crate::runtime) async fn handle(
        &mut self,
        app: &AppContext,
        request_context: Arc<dyn RequestContext>,
        call: Call,
        deadline: &Deadline,
    ) -> Result<Outcome, Failure> {
        let cpu = app.get_cpu_limit();
        let interrupt = || app.wait_for_interrupt(deadline.wait_until_expired());
        let call = self.0.store.data_mut().begin_request(request_context, call);
        let call = async |store: &mut Store<Context>, instantiated: &Instantiated| {
            let handler = instantiated
                .handler
                .as_ref()
                .context("the component has no `handler` export")?;
            let outcome = handler.call_handle(&mut *store, &call).await?;
            store.data_mut().take_outcome(outcome)
        };
        self.enter(cpu, interrupt, call).await
    }

    pub(in crate::runtime) fn is_streaming(&self) -> bool {
        self.0.store.data().bodies.pipes().next().is_some()
    }

    /// Calls `pump`, in which the guest writes its bodies. It times out one request timeout after
    /// the last body has lost its reader.
    pub(in crate::runtime) async fn pump(&mut self, app: &AppContext) -> Result<(), Failure> {
        let pipes: Vec<_> = self.0.store.data().bodies.pipes().cloned().collect();
        let cpu = app.get_periodic_cpu_limit();
        let interrupt = || {
            app.wait_for_interrupt(async {
                let abandoned = pipes
                    .iter()
                    .map(|pipe| pipe.wait_for_reader_drop_or_stall(app.limits.client_timeout));
                futures_util::future::join_all(abandoned).await;
                sleep(app.limits.request_timeout).await;
            })
        };
        let call = async |store: &mut Store<Context>, instantiated: &Instantiated| {
            let streaming = instantiated.exports().streaming.as_ref();
            let streaming =
                streaming.context("the guest left a body unfinished, and has no `pump` export")?;
            streaming
                .load(&mut *store, &instantiated.instance)?
                .call_pump(store)
                .await
        };
        self.enter(cpu, interrupt, call).await
    }
}
