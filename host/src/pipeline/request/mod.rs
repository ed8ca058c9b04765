//! The state of one request, and its processing: routing, admission, and the chain.

mod body_limit;
mod context;
mod failures;
mod signed_url;
mod traversal;

use std::{
    future::poll_fn,
    sync::{Arc, OnceLock},
    task::Poll,
};

use http::{StatusCode, header::EXPECT};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::body_limit::{BodyLimiter, create_too_large_error};
use super::{
    Pipeline, body_buffer::MAX_BUFFERED_BYTES, detach_on_drop::DetachOnDrop, router::Routing,
};
use crate::{
    capabilities::state::Store,
    http::{
        Body, BodyStream, Deadline, Outcome, Problem, RequestHead, Response, ResponseHook,
        app_call::AppCall, is_event_stream,
    },
    quota::{AdmissionPermit, QuotaExceeded},
    runtime::{ChainPosition, Failure, Instance, RequestContext},
    telemetry::{Cause, trace::Trace},
    websocket::WebSocketSession,
};

/// A request that the pipeline is processing. It outlives the response head for as long as a guest
/// is still writing the body.
pub(super) struct InFlightRequest {
    head: Mutex<RequestHead>,
    routing: Mutex<Routing>,
    /// The store behind `request.state`, which is created at first use.
    state: OnceLock<Box<Store>>,
    /// This is set if the request has a body and the app sets a `body_limit`.
    body_limiter: OnceLock<Arc<BodyLimiter>>,
    deadline: Deadline,
    /// Whether the request is for a bucket's signed URL, which the host serves.
    is_signed_url: bool,
    trace: Option<Arc<Trace>>,
    app_call: Option<Arc<AppCall>>,
    last_failure: Mutex<Option<Box<Failure>>>,
    unhandled_error: OnceLock<Box<Problem>>,
    /// An instance for each component after the outermost, until the request reaches it.
    reserved_instances: Mutex<Vec<Option<Instance>>>,
    accepted_websocket: Mutex<Option<Box<WebSocketSession>>>,
    event_stream_closed: OnceLock<CancellationToken>,
    permit: OnceLock<AdmissionPermit>,
    /// This field must be dropped after `permit`. The drain ends when the pipeline is dropped, and
    /// then counts any permit that is still held as an aborted request.
    pipeline: Arc<Pipeline>,
}

impl InFlightRequest {
    pub fn new(pipeline: &Arc<Pipeline>, head: Box<RequestHead>, deadline: &Deadline) -> Arc<Self> {
        Arc::new(Self {
            routing: Mutex::new(pipeline.chain.route_request(&head)),
            is_signed_url: pipeline.buckets.is_signed_url(&head),
            trace: head.trace.clone(),
            app_call: head.app_call.clone(),
            head: Mutex::new(*head),
            state: OnceLock::new(),
            body_limiter: OnceLock::new(),
            deadline: deadline.clone(),
            last_failure: Mutex::default(),
            unhandled_error: OnceLock::new(),
            reserved_instances: Mutex::default(),
            accepted_websocket: Mutex::default(),
            event_stream_closed: OnceLock::new(),
            permit: OnceLock::new(),
            pipeline: Arc::clone(pipeline),
        })
    }

    /// Returns the outcome, and the id of the route, which a layer may have changed. The caller
    /// applies `outer_hooks`, so that the outermost built-in layers hold no permit.
    pub async fn run(
        self: Arc<Self>,
        body: Result<Body, Box<Problem>>,
        outer_hooks: &mut Vec<ResponseHook>,
    ) -> (Outcome, Option<usize>) {
        let chain = &self.pipeline.chain;
        let mut position = ChainPosition {
            component: 0,
            step: 0,
        };
        if chain.has_builtins {
            let builtins;
            (builtins, position) =
                chain.list_builtins_before(0, &self.head.lock(), &self.routing.lock());
            if let Some(outcome) = Box::pin(self.run_builtins(builtins, outer_hooks)).await {
                return self.with_route_id(outcome);
            }
        }
        if self.is_signed_url {
            return (Box::pin(self.serve_signed_url(body)).await, None);
        }
        let host_outcome = body
            .is_ok()
            .then(|| chain.respond_without_guest(&self.routing.lock()))
            .flatten();
        if let Some(outcome) = host_outcome {
            return self.with_route_id(outcome);
        }
        match self.admit(body).await {
            Ok((outermost, body)) => {
                DetachOnDrop::new(self.run_chain(position, outermost, body)).await
            }
            Err(problem) => self.with_route_id(self.apply_common_headers(Err(problem))),
        }
    }

    /// Buffers the body if it is small, and then acquires the admission permit and the instances.
    /// Returns the outermost component's instance.
    async fn admit(
        &self,
        body: Result<Body, Box<Problem>>,
    ) -> Result<(Instance, Body), Box<Problem>> {
        let mut body = body.map_err(|problem| self.report_lowest_body_limit(problem))?;
        if let Body::Streamed(stream) = body {
            body = Box::pin(self.limit_and_prepare_body(stream)).await?;
            self.attach_deadline(&mut body);
        }
        let (admission, reserve) = (&self.pipeline.admission, || self.reserve_instances());
        let (permit, outermost) = match admission.try_acquire(reserve) {
            Some(admitted) => admitted,
            None => {
                let (deadline, bytes) = (self.deadline.expiry(), self.estimate_queued_bytes());
                let client_address = match &self.app_call {
                    Some(call) => call.derive_queue_address(),
                    None => self.head.lock().client.address,
                };
                let wait = async {
                    tokio::select! {
                        biased;
                        result = admission.acquire(deadline, client_address, bytes, reserve) => {
                            result.map_err(|error| self.refuse_admission(&error))
                        }
                        Some(problem) = self.refuse_on_deadlock() => Err(problem),
                    }
                };
                Box::pin(wait).await?
            }
        };
        let _ = self.permit.set(permit);
        Ok((outermost, body))
    }

    fn attach_deadline(&self, client_body: &mut Body) {
        if let Body::Streamed(stream) = client_body {
            stream.request_deadline = Some(self.deadline.clone());
        }
    }

    /// Returns the memory that the request holds in the queue. A buffered body has its own reservation.
    fn estimate_queued_bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 8 * 1024;
        let head = self.head.lock();
        let fields = (head.headers.iter()).map(|(name, value)| name.as_str().len() + value.len());
        OVERHEAD_BYTES + head.target.len() + fields.sum::<usize>()
    }

    /// Replaces the server's 413 with one that names the app's limit, if that is lower.
    fn report_lowest_body_limit(&self, problem: Box<Problem>) -> Box<Problem> {
        let operator_limit = self.pipeline.config.max_body_bytes as u64;
        match self.pipeline.chain.get_body_limit(&self.routing.lock()) {
            Some(limit) if limit.max_bytes < operator_limit => create_too_large_error(limit).into(),
            _ => problem,
        }
    }

    async fn limit_and_prepare_body(&self, stream: Box<BodyStream>) -> Result<Body, Box<Problem>> {
        let limit = self.pipeline.chain.get_body_limit(&self.routing.lock());
        let Some(limit) = limit else {
            return self.prepare_body(stream).await;
        };
        let limiter = (self.body_limiter).get_or_init(|| BodyLimiter::new(limit, stream.length()));
        limiter.check_matched_route()?;
        if limit.is_matched {
            return (self.prepare_body(limiter.wrap_body(Body::Streamed(stream)))).await;
        }
        // The limit is not final, so it must not fail the buffering that precedes the layers.
        let body = self.prepare_body(stream).await?;
        Ok(Body::Streamed(limiter.wrap_body(body)))
    }

    /// Fails if the client's body is known to exceed the limit of the request's current route.
    fn check_body_limit(&self) -> Result<(), Box<Problem>> {
        match self.body_limiter.get() {
            Some(limiter) => Ok(limiter.check_matched_route()?),
            None => Ok(()),
        }
    }

    async fn prepare_body(&self, stream: Box<BodyStream>) -> Result<Body, Box<Problem>> {
        let chain = &self.pipeline.chain;
        let streams_body = match chain.get_matched_route(&self.routing.lock()) {
            Some(route) => route.streams_body,
            // A wasi:http handler may respond to each part of a body, as in a gRPC streaming call.
            None => chain.app_component().pool.is_wasi_http(),
        };
        let is_small = |length| length <= MAX_BUFFERED_BYTES as u64;
        let mut body = match stream.length().map_or(!streams_body, is_small) {
            true => self.pipeline.buffer_small_body(stream).await?,
            false => Body::Streamed(stream),
        };
        let expects_continue = streams_body && self.head.lock().headers.contains_key(EXPECT);
        if expects_continue && let Body::Streamed(stream) = &mut body {
            // The first poll makes hyper send `100 Continue`. That cannot follow the response
            // head, which a streaming handler may send before it reads.
            let _ = poll_fn(|cx| Poll::Ready(stream.poll_ready(cx))).await;
            tokio::task::yield_now().await;
        }
        Ok(body)
    }

    /// Runs the chain from `position`, in the outermost component, under the server-error layer.
    async fn run_chain(
        self: Arc<Self>,
        position: ChainPosition,
        outermost: Instance,
        body: Body,
    ) -> (Outcome, Option<usize>) {
        let outcome = self.call_component(position, outermost, body).await;
        let outcome = match outcome.and_then(|response| self.attach_websocket(response)) {
            Err(problem) if problem.message.is_some() => {
                self.apply_common_headers(Box::pin(self.handle_server_error(problem)).await)
            }
            outcome => outcome,
        };
        self.with_route_id(outcome.and_then(|mut response| {
            self.watch_event_stream(&mut response);
            let outcome = self.pipeline.reserve_response_body(response);
            outcome.or_else(|problem| self.apply_common_headers(Err(problem)))
        }))
    }

    /// Reserves an instance of every component, so that the request is never refused after some of
    /// its guest layers have run. Returns the outermost component's instance.
    fn reserve_instances(&self) -> Result<Instance, QuotaExceeded> {
        let components = &self.pipeline.chain.components;
        let reserve_all = || {
            for component in &components[1..] {
                let instance = component.pool.reserve()?;
                self.reserved_instances.lock().push(Some(instance));
            }
            components[0].pool.reserve()
        };
        reserve_all().inspect_err(|_| {
            unreserve_instances(&self.pipeline, &mut self.reserved_instances.lock())
        })
    }

    /// Moves the accepted WebSocket session into a 101 response.
    fn attach_websocket(&self, mut response: Response) -> Outcome {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(session) = self.accepted_websocket.lock().take() else {
                let message = "the guest returned status 101 without accepting a WebSocket";
                return Err(self.report_unhandled_failure(Failure::new(Cause::Error, message)));
            };
            session.attach_to(&mut response);
        }
        Ok(response)
    }

    /// If `response` is an event stream that a guest writes, cancels `event_stream_closed` when its
    /// body is dropped.
    fn watch_event_stream(&self, response: &mut Response) {
        if matches!(response.body(), Body::Streamed(stream) if !stream.is_subscription)
            && is_event_stream(response.headers())
            && let Body::Streamed(stream) = response.body_mut()
        {
            stream.cancel_on_drop(self.event_stream_closed());
        }
    }

    fn apply_common_headers(&self, outcome: Outcome) -> Outcome {
        (self.pipeline.chain).apply_common_headers(
            outcome,
            &mut self.head.lock(),
            &self.routing.lock(),
        )
    }

    fn with_route_id(&self, outcome: Outcome) -> (Outcome, Option<usize>) {
        (outcome, self.routing.lock().route_id())
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        unreserve_instances(&self.pipeline, self.reserved_instances.get_mut());
    }
}

/// Returns the unused instances of the components after the outermost to their pools.
fn unreserve_instances(pipeline: &Pipeline, instances: &mut Vec<Option<Instance>>) {
    for (component, instance) in pipeline.chain.components[1..]
        .iter()
        .zip(instances.drain(..))
    {
        if let Some(unused) = instance {
            component.pool.unreserve(unused);
        }
    }
}
