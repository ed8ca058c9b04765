//! Implements `RequestContext`, through which a guest's imports access the current request.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::InFlightRequest;
use crate::{
    capabilities::state::Store,
    http::{Body, Problem, RequestHead, app_call::CallSource},
    pipeline::router::UrlBuildError,
    runtime::{ChainPosition, ChainStep, Failure, MatchedRoute, RequestContext, UrlForError},
    telemetry::{Cause, log::Logger, trace::Trace},
    websocket::WebSocketRoute,
};

/// `request.state` is meant for small values, such as the user's identity.
const MAX_STATE_BYTES: usize = 1 << 20;

impl RequestContext for InFlightRequest {
    fn head(&self) -> &Mutex<RequestHead> {
        &self.head
    }

    fn trace(&self) -> Option<Arc<Trace>> {
        self.trace.clone()
    }

    fn get_call_source(&self) -> CallSource {
        (self.app_call.clone()).map_or(CallSource::Client, CallSource::App)
    }

    fn state(&self) -> &Store {
        self.state.get_or_init(|| {
            let reservation = self.pipeline.quota.memory.new_reservation();
            Box::new(Store::new(MAX_STATE_BYTES, reservation))
        })
    }

    fn run_next(
        self: Arc<Self>,
        mut position: ChainPosition,
        completed_steps: usize,
        body: Body,
    ) -> ChainStep {
        position.step += completed_steps;
        self.continue_at(position, body)
    }

    fn get_matched_route(&self) -> Option<MatchedRoute> {
        let pattern = &self
            .pipeline
            .chain
            .get_matched_route(&self.routing.lock())?
            .pattern;
        Some(MatchedRoute {
            pattern: pattern.text.clone(),
            param_names: pattern.param_names.clone(),
        })
    }

    fn url_for(&self, name: &str, params: &[(String, String)]) -> Result<String, UrlForError> {
        let path = match &self.pipeline.chain.router {
            Some(router) => router.url_for(name, params),
            None => Err(UrlBuildError::NoRouter),
        };
        let path = path.map_err(|reason| UrlForError {
            route_name: name.into(),
            reason: reason.to_string(),
        })?;
        Ok([self.head.lock().prefix.as_deref().unwrap_or(""), &path].concat())
    }

    fn get_unhandled_error(&self) -> Option<Box<Problem>> {
        self.unhandled_error.get().cloned()
    }

    fn check_handshake(&self) -> Result<(), Box<Problem>> {
        self.check_websocket_route().map(drop)
    }

    fn accept_websocket(&self, state: Vec<u8>) -> Result<(), Box<Problem>> {
        let route = self.check_websocket_route()?;
        let session = self
            .pipeline
            .websockets
            .accept(route, &self.head.lock(), state)?;
        *self.accepted_websocket.lock() = Some(Box::new(session));
        Ok(())
    }

    fn event_stream_closed(&self) -> &CancellationToken {
        self.event_stream_closed.get_or_init(CancellationToken::new)
    }

    fn report_failure(&self, logger: &Logger, failure: &Failure) {
        self.log_failure(logger, failure);
    }
}

impl InFlightRequest {
    /// Returns the matched route's WebSocket settings, if they allow this request's handshake.
    fn check_websocket_route(&self) -> Result<&Arc<WebSocketRoute>, Box<Problem>> {
        let route = self.pipeline.chain.get_matched_route(&self.routing.lock());
        let Some(route) = route.and_then(|route| route.websocket.as_ref()) else {
            return Err(Failure::new(Cause::Error, "this is not a WebSocket route").to_problem());
        };
        route.check_handshake(&self.head.lock(), &self.pipeline.logger)?;
        Ok(route)
    }
}
