//! Runs components that export the wasi:http 0.2 or 0.3 handler instead of sillo:host interfaces.

mod forwarder;
mod request;

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, FusedFuture},
};
use http::Request;
use tokio::sync::oneshot;
use wasmtime::{
    Result, Store,
    component::{self, InstancePre},
    error::Context as _,
};
use wasmtime_wasi_http::{
    WasiBody, WasiHttpView,
    p2::bindings::{Proxy, ProxyIndices, http::types::Scheme},
    p3::{
        self,
        bindings::{Service, ServiceIndices},
    },
};

use self::forwarder::{GuestResponse, ResponseForwarder};
use super::{
    Call, Failure, Guest, Instance, Isolation, RequestContext, imports::Context,
    instance::Instantiated,
};
use crate::{
    http::{Deadline, Outcome, Problem},
    telemetry::Cause,
};

#[derive(Clone, Copy)]
pub(super) enum WasiVersion {
    P2,
    P3,
}

/// The indices of a component's handler export.
pub(super) enum Export {
    P2(ProxyIndices),
    P3(ServiceIndices),
}

/// The handler export of one instance.
pub(super) enum Handler {
    P2(Proxy),
    P3(Service),
}

enum CallEnd {
    Returned,
    /// The call was cancelled after its event stream lost its reader. This is not a failure.
    ClientDisconnected,
}

impl Export {
    pub fn new(version: WasiVersion, pre: &InstancePre<Context>) -> Result<Self> {
        Ok(match version {
            WasiVersion::P2 => Self::P2(ProxyIndices::new(pre)?),
            WasiVersion::P3 => Self::P3(ServiceIndices::new(pre)?),
        })
    }

    pub fn load(
        &self,
        store: &mut Store<Context>,
        instance: &component::Instance,
    ) -> Result<Handler> {
        Ok(match self {
            Self::P2(indices) => Handler::P2(indices.load(store, instance)?),
            Self::P3(indices) => Handler::P3(indices.load(store, instance)?),
        })
    }
}

impl WasiVersion {
    /// Returns the isolation that other hosts use for this WASI version, since guests are tested on
    /// those hosts.
    pub fn get_default_isolation(self) -> Isolation {
        match self {
            Self::P2 => Isolation::Request,
            Self::P3 => Isolation::Pooled,
        }
    }
}

impl Handler {
    /// Calls the handler, and returns when the guest has finished all of its work.
    async fn call(
        &self,
        store: &mut Store<Context>,
        request: Request<WasiBody>,
        response_sender: oneshot::Sender<GuestResponse>,
        forwarder: &ResponseForwarder<'_>,
    ) -> Result<()> {
        let mut http = store.data_mut().http();
        match self {
            Self::P2(proxy) => {
                let is_secure = request.uri().scheme() == Some(&http::uri::Scheme::HTTPS);
                let scheme = if is_secure {
                    Scheme::Https
                } else {
                    Scheme::Http
                };
                let request = http.new_incoming_request(scheme, request)?;
                let outparam = http.new_response_outparam_from_callback(|response| {
                    let _ = response_sender.send(response.map_err(Into::into));
                })?;
                let handler = proxy.wasi_http_incoming_handler();
                handler.call_handle(&mut *store, request, outparam).await?;
                store.data_mut().release_http_messages();
                Ok(())
            }
            Self::P3(service) => {
                let (request, _) = p3::Request::from_http(http.hooks, request);
                let serve = async |accessor: &component::Accessor<Context>| {
                    let _ =
                        response_sender.send(match service.handle(accessor, request).await? {
                            Ok(response) => Ok(accessor
                                .with(|store| response.into_http(store, async { Ok(()) }))?),
                            Err(code) => Err(code.into()),
                        });
                    // Streams progress only while the store's event loop runs.
                    poll_fn(|cx| accessor.poll_no_interesting_tasks(cx)).await;
                    forwarder.wait_for_body_end().await;
                    Ok(())
                };
                store.run_concurrent(serve).await?
            }
        }
    }
}

impl Instance {
    /// Sends the outcome to `outcome_sender` as soon as the response head is available, then runs
    /// the guest to completion. Returns whether the instance can be reused.
    pub(super) async fn serve_wasi_http(
        &mut self,
        guest: &Guest,
        request_context: Arc<dyn RequestContext>,
        call: Call,
        deadline: &Deadline,
        outcome_sender: oneshot::Sender<Outcome>,
    ) -> bool {
        let app = &guest.app;
        let forwarder = ResponseForwarder::new(guest, &*request_context, &call, outcome_sender);
        self.context()
            .begin_wasi_http_request(Arc::clone(&request_context));
        let request = request::build_request(
            &request_context.head().lock(),
            call,
            self.context(),
            &forwarder,
        );
        let request = match request {
            Ok(request) => request,
            Err(problem) => {
                forwarder.send_outcome(Err(problem));
                return self.is_instantiated();
            }
        };
        let interrupt = || app.wait_for_interrupt(forwarder.wait_for_timeout(deadline));
        let call = async |store: &mut Store<Context>, instantiated: &Instantiated| {
            let handler = instantiated
                .wasi_http_handler
                .as_ref()
                .context("the component exports no wasi:http handler")?;
            let (response_sender, response_receiver) = oneshot::channel();
            let joined = join_until_trap(
                (handler.call(store, request, response_sender, &forwarder))
                    .inspect_err(|_| forwarder.mark_trapped()),
                forwarder.run(response_receiver),
            );
            tokio::select! {
                biased;
                result = joined => result.map(|()| CallEnd::Returned),
                () = forwarder.wait_for_client_disconnect() => Ok(CallEnd::ClientDisconnected),
            }
        };
        let result = self
            .enter(app.get_periodic_cpu_limit(), interrupt, call)
            .await;
        match &result {
            Ok(CallEnd::ClientDisconnected) => drop(self.end_request()),
            Ok(CallEnd::Returned) if forwarder.has_sent_outcome() => {}
            Ok(CallEnd::Returned) => forwarder.fail(&Failure::new(
                Cause::Error,
                "the wasi:http handler returned without a response",
            )),
            Err(failure) => forwarder.fail(failure),
        }
        matches!(result, Ok(CallEnd::Returned))
    }
}

/// Polls `guest` and `forwarder` until both complete or the guest traps.
async fn join_until_trap(
    guest: impl Future<Output = Result<()>>,
    forwarder: impl Future<Output = ()>,
) -> Result<()> {
    let (mut guest, mut forwarder) = (pin!(guest.fuse()), pin!(forwarder.fuse()));
    poll_fn(|cx| {
        let progress = guest.as_mut().poll(cx);
        // The forwarder is polled even after a trap, so that a complete response is not lost.
        let has_just_ended = forwarder.as_mut().poll(cx).is_ready();
        let _ = progress?;
        if has_just_ended {
            // A guest that waits only for the forwarder can finish in this poll, with no timer or
            // task.
            let _ = guest.as_mut().poll(cx)?;
        }
        match guest.is_terminated() && forwarder.is_terminated() {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    })
    .await
}

/// Polls `work` inline until it has sent its outcome, and spawns it only if it is still unfinished.
pub(super) async fn run_until_outcome(
    work: BoxFuture<'static, ()>,
    mut outcome_receiver: oneshot::Receiver<Outcome>,
) -> Outcome {
    let mut work = work.fuse();
    let outcome = poll_fn(|cx| {
        let _ = work.poll_unpin(cx);
        outcome_receiver.poll_unpin(cx)
    })
    .await;
    if !work.is_terminated() {
        tokio::spawn(work);
    }
    outcome.unwrap_or_else(|_| {
        Err(Problem::from_status(
            http::StatusCode::INTERNAL_SERVER_ERROR,
        ))
    })
}
