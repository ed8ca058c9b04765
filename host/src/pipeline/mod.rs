//! The request pipeline of one version of an app, from the routed request to its response.
//!
//! 1. The router finds the route.
//! 2. The built-in layers outside all guest layers run. They need no permit or instance.
//! 3. A small body is buffered, so that a slow client holds no instance.
//! 4. The request waits for an admission permit, and reserves an instance of each component.
//! 5. The rest of the chain runs: guest layers, further built-in layers, and the handler.

mod body_buffer;
pub mod builtin;
mod chain;
mod debug_page;
mod detach_on_drop;
mod event_stream;
mod prefix;
mod request;
pub mod router;
mod spans;
mod static_page;

use std::{
    pin::pin,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use tokio::{sync::Mutex, time::Instant};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

pub use self::{
    chain::{Chain, ChainComponent},
    static_page::StaticPage,
};
use self::{request::InFlightRequest, spans::RequestSpan};
use crate::{
    capabilities::buckets::Buckets,
    http::{Body, Deadline, Problem, RequestHead, Response, apply_response_hooks},
    quota::{Admission, AppQuota, Budget, QuotaExceeded, TenantAccounts},
    telemetry::{
        Cause,
        log::Logger,
        metrics::{RouteMetrics, TenantMetrics},
    },
    websocket::WebSocketService,
};

/// The app's settings that apply to each request.
pub struct PipelineConfig {
    pub request_timeout: Duration,
    pub max_body_bytes: usize,
    /// The interval between keep-alive comments on an event stream.
    pub keep_alive: Duration,
    /// Whether clients see the message and backtrace of an unhandled error.
    pub debug: bool,
    pub access_log: bool,
}

/// The budgets to which the server charges a connection while it has a request for the app.
#[derive(Clone)]
pub struct ConnectionBudgets {
    pub connections: Arc<Budget>,
    pub descriptors: Arc<Budget>,
    /// The queues of clients without and with a margin, so that the latter cannot block the former.
    queues: Arc<[ChargeQueue; 2]>,
}

/// The requests that wait for a [`ConnectionBudgets`], in order of arrival.
pub struct ChargeQueue {
    /// The queue's latest stall. The first request holds the lock.
    pub stall: Mutex<Option<QueueStall>>,
    /// A new request whose client has at least this margin must join the queue.
    pub min_queued_margin: AtomicUsize,
}

pub struct QueueStall {
    /// When the stall was last confirmed by shedding a request.
    pub confirmed_at: Instant,
    /// Whether a queued request has been charged since then.
    pub has_ended: bool,
}

impl ConnectionBudgets {
    pub fn new(accounts: &TenantAccounts) -> Self {
        let create_queue = |()| ChargeQueue {
            stall: Mutex::new(None),
            min_queued_margin: AtomicUsize::new(usize::MAX),
        };
        Self {
            connections: Budget::for_account(&accounts.connections),
            descriptors: Budget::for_account(&accounts.descriptors),
            queues: Arc::new([(); 2].map(create_queue)),
        }
    }

    /// Returns the queue for a client that must leave `margin` connections unused.
    pub fn get_queue(&self, margin: usize) -> &ChargeQueue {
        &self.queues[usize::from(margin > 0)]
    }
}

/// The entry point for a version's requests. The tenant and every in-flight request hold a
/// reference, and dropping the last one signals to the lifespan that the requests have drained.
pub struct Pipeline {
    pub config: PipelineConfig,
    pub logger: Logger,
    pub metrics: Arc<TenantMetrics>,
    pub chain: Arc<Chain>,
    pub admission: Arc<Admission>,
    pub websockets: Arc<WebSocketService>,
    pub quota: AppQuota,
    /// The app's buckets, whose signed URLs the host serves.
    pub buckets: Buckets,
    pub connection_budgets: ConnectionBudgets,
    /// Cancelled when the version begins to drain.
    pub stopping: CancellationToken,
    /// Delays the end of the drain until it is dropped.
    pub _drain_guard: TaskTrackerToken,
}

impl Pipeline {
    /// Returns the response to a request. `body` is an error if the server has already refused it.
    pub async fn serve(
        self: &Arc<Self>,
        mut head: Box<RequestHead>,
        body: Result<Body, Box<Problem>>,
        deadline: &Deadline,
    ) -> Response {
        let span = RequestSpan::begin(&self.logger, &mut head);
        let ((response, route_id), cpu_time) = {
            let work = pin!(async {
                let prefix = head.prefix.clone();
                let is_event_source = event_stream::is_event_source_request(&head);
                let mut hooks = Vec::new();
                let request = InFlightRequest::new(self, head, deadline);
                let (mut outcome, route_id) = request.run(body, &mut hooks).await;
                if !hooks.is_empty() {
                    outcome = apply_response_hooks(hooks, outcome);
                }
                let mut response = outcome.unwrap_or_else(|problem| problem.into_response());
                let abort_token = is_event_source.then_some(&self.stopping);
                event_stream::prepare_response(&mut response, self.config.keep_alive, abort_token);
                if let Some(prefix) = prefix {
                    prefix::prefix_location_headers(
                        &prefix,
                        self.chain.router.as_ref(),
                        &mut response,
                    );
                }
                (response, route_id)
            });
            self.quota.cpu.run(work).await
        };
        let route = route_id.and_then(|id| self.chain.get_route(id));
        if let Some(span) = span {
            span.end(route.map(|route| &*route.pattern.text), response.status());
        }
        let latency = deadline.arrival_time.elapsed();
        self.get_route_metrics(route)
            .record(response.status(), latency, cpu_time);
        response
    }

    /// Returns the response to a request whose connection or HTTP/2 stream exceeds a limit.
    pub fn refuse_request(&self, error: QuotaExceeded) -> Response {
        error.report(&self.logger, "a request");
        let problem = Problem::overloaded("the server cannot accept another request now");
        self.metrics.record_failure(Cause::Overload);
        (self.metrics.unmatched).record(problem.status, Duration::ZERO, Duration::ZERO);
        problem.into_response()
    }

    fn get_route_metrics<'a>(&'a self, route: Option<&'a router::Route>) -> &'a RouteMetrics {
        match route {
            Some(route) => (route.metrics)
                .get_or_init(|| self.metrics.get_or_insert_route(&route.pattern.text)),
            None => &self.metrics.unmatched,
        }
    }
}
