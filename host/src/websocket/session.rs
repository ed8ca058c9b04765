//! The app's side of a WebSocket: its stored state, and the calls to the guest's handler.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::WebSocketRoute;
use crate::{
    capabilities::channels::{Close, Hub, Outbox, Subscriber},
    http::{Problem, RequestHead, Response},
    quota::{Admission, AppQuota, Budget, Reservation},
    runtime::{Failure, Pool, WebSocketEvent, WebSocketHandle},
    telemetry::{
        Cause,
        log::{Level, LogOrigin, Logger},
        metrics::TenantMetrics,
        trace::{Kind, Trace},
    },
};

/// The state is copied into the guest for every event, so larger values belong in a store.
const MAX_STATE_BYTES: usize = 64 * 1024;

pub struct WebSocketConfig {
    pub max_message_bytes: usize,
    /// How long a connection may be silent before the host sends a ping.
    pub keep_alive: Duration,
    pub client_timeout: Duration,
    /// Whether clients may negotiate `permessage-deflate`.
    pub allows_compression: bool,
}

/// The config and resources that the WebSocket sessions of one version of an app share.
pub struct WebSocketService {
    pub config: WebSocketConfig,
    pub logger: Logger,
    pub metrics: Arc<TenantMetrics>,
    /// The instances of the app's component, which has the handlers.
    pub pool: Arc<Pool>,
    pub admission: Arc<Admission>,
    pub hub: Arc<Hub>,
    pub quota: AppQuota,
    /// Counts the sessions whose handler has not yet had its `closed` call.
    pub open_sessions: Arc<Budget>,
    /// Cancelled when the version begins to drain.
    pub stopping: CancellationToken,
    /// Delays the end of the drain until the last session has ended.
    pub _drain_guard: TaskTrackerToken,
}

/// One accepted WebSocket. It holds an instance only during a call to its handler.
pub struct WebSocketSession {
    handle: Arc<WebSocketHandle>,
    route: Arc<WebSocketRoute>,
    state: Vec<u8>,
    state_reservation: Reservation,
    /// This session's entry in `open_sessions`.
    open_reservation: Reservation,
    is_aborted: bool,
    pub(super) service: Arc<WebSocketService>,
}

/// Carries a session to the server in the extensions of its 101 response, which must be `Clone`.
#[derive(Clone)]
struct SessionExtension(Arc<Mutex<Option<WebSocketSession>>>);

impl WebSocketService {
    /// Creates the session for the handshake `head`, with the handler's initial `state`.
    pub fn accept(
        self: &Arc<Self>,
        route: &Arc<WebSocketRoute>,
        head: &RequestHead,
        state: Vec<u8>,
    ) -> Result<WebSocketSession, Box<Problem>> {
        let subscriber = Subscriber::new(&self.hub, head.client.address)
            .map_err(|_| Problem::overloaded("the server cannot accept another WebSocket now"))?;
        let create_session = || {
            let mut session = WebSocketSession {
                handle: Arc::new(WebSocketHandle {
                    handler: route.handler_id,
                    protocol: route.choose_protocol(head),
                    subscriber,
                }),
                route: Arc::clone(route),
                state: Vec::new(),
                state_reservation: self.quota.memory.new_reservation(),
                open_reservation: self.open_sessions.try_reserve(1)?,
                is_aborted: false,
                service: Arc::clone(self),
            };
            session.set_state(state).map(|()| session)
        };
        create_session().map_err(|failure| failure.to_problem())
    }
}

impl WebSocketSession {
    /// Stores the session in a 101 response, and removes any body from it.
    pub fn attach_to(self, response: &mut Response) {
        *response.body_mut() = Default::default();
        let extension = SessionExtension(Arc::new(Mutex::new(Some(self))));
        response.extensions_mut().insert(extension);
    }

    /// Takes the session out of `response`, if that is still a 101.
    pub(super) fn take_from(response: &mut Response) -> Option<Self> {
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return None;
        }
        let SessionExtension(session) = response.extensions_mut().remove()?;
        session.lock().take()
    }

    pub(super) fn protocol(&self) -> Option<&str> {
        self.handle.protocol.as_deref()
    }

    pub(super) fn outbox(&self) -> &Arc<Outbox> {
        &self.handle.subscriber.outbox
    }

    /// Calls the handler with `event`. A failure is logged, and closes the connection.
    pub(super) async fn handle_event(&mut self, event: WebSocketEvent) {
        if self.is_aborted {
            return;
        }
        let is_close = matches!(event, WebSocketEvent::Closed(_));
        if let WebSocketEvent::Closed(close) = &event {
            self.outbox().close(close.clone());
            self.handle.subscriber.leave_all();
        }
        let result = self.call_handler(event).await;
        if is_close {
            self.open_reservation.shrink_to(0);
        }
        let Err(failure) = result else { return };
        self.is_aborted = failure.cause == Cause::Cancelled;
        let fields = [
            ("cause", &failure.cause.name() as _),
            ("route", &self.route.pattern as _),
        ];
        let message = format_args!("WebSocket handler failed: {failure}");
        (self.service.logger).log_rate_limited(LogOrigin::Host, Level::Error, &message, &fields);
        self.service.metrics.record_failure(failure.cause);
        self.outbox().close(match failure.cause {
            Cause::Overload => Close::new(Close::TRY_AGAIN_LATER, "the server is busy"),
            _ => Close::new(Close::INTERNAL_ERROR, "Internal Server Error"),
        });
    }

    /// Logs that the closing handshake timed out with messages left.
    pub(super) fn log_discarded_messages(&self) {
        let message = "a WebSocket's remaining messages were discarded, because its closing handshake timed out";
        let fields = [("route", &self.route.pattern as _)];
        (self.service.logger).log_rate_limited(LogOrigin::Host, Level::Warn, &message, &fields);
    }

    async fn call_handler(&mut self, event: WebSocketEvent) -> Result<(), Failure> {
        let service = &self.service;
        let permits = service.admission.acquire_for_websocket().await;
        let permits = permits.ok_or_else(Failure::aborted)?;
        let trace = Trace::start(&service.logger, None);
        let span = (trace.as_ref()).map(|trace| {
            trace.start_root_span(&format!("WebSocket {}", self.route.pattern), Kind::Consumer)
        });
        let result = service
            .pool
            .handle_socket_event(&self.handle, &self.state, event, trace)
            .await;
        if let Some(span) = span {
            span.end(&result);
        }
        drop(permits);
        result?.map_or(Ok(()), |state| self.set_state(state))
    }

    fn set_state(&mut self, state: Vec<u8>) -> Result<(), Failure> {
        let size = state.len();
        if size > MAX_STATE_BYTES {
            let message =
                format!("a WebSocket's state has {size} bytes; the limit is {MAX_STATE_BYTES}");
            return Err(Failure::new(Cause::Error, message));
        }
        (self.state_reservation.try_resize(size))
            .inspect_err(|error| error.report(&self.service.logger, "a WebSocket's state"))?;
        self.state = state;
        Ok(())
    }
}
