//! The interface through which a running guest reaches its request. `pipeline` implements it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Method;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Failure;
use crate::{
    capabilities::state::Store,
    http::{Body, Outcome, Problem, RequestHead, ResponseHook, app_call::CallSource},
    telemetry::{log::Logger, trace::Trace},
};

/// A request, and the consecutive steps that one component is to run for it.
pub struct Call {
    pub method: Method,
    pub target: String,
    pub params: Vec<String>,
    pub body: Body,
    /// The ids of the layers, and perhaps of the handler, in the component's manifest.
    pub steps: Vec<u32>,
    /// The position of the first of `steps`, or `None` if the guest may not call `next`.
    pub position: Option<ChainPosition>,
}

/// A position in the middleware chain. The runtime only passes it back to [`RequestContext`].
#[derive(Clone, Copy)]
pub struct ChainPosition {
    pub component: usize,
    pub step: usize,
}

/// The result of a guest's call to `next`.
pub enum ChainStep {
    /// The rest of the chain has produced this outcome.
    Complete(Outcome),
    /// The same guest is to run more steps, and the hooks are to be applied to their outcome.
    RunInGuest(Call, Vec<ResponseHook>),
    /// The host or another component has work to do first.
    Pending(BoxFuture<'static, ChainStep>),
}

pub struct MatchedRoute {
    pub pattern: String,
    pub param_names: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("url_for(`{route_name:.100}`): {reason}")]
pub struct UrlForError {
    pub route_name: String,
    pub reason: String,
}

pub trait RequestContext: Send + Sync {
    fn head(&self) -> &Mutex<RequestHead>;

    fn trace(&self) -> Option<Arc<Trace>>;

    /// Returns the source of the calls that a guest makes to other apps during this request.
    fn get_call_source(&self) -> CallSource;

    /// Returns the store behind `request.state`.
    fn state(&self) -> &Store;

    /// Continues the chain after the first `completed_steps` steps of the call at `position`.
    fn run_next(
        self: Arc<Self>,
        position: ChainPosition,
        completed_steps: usize,
        body: Body,
    ) -> ChainStep;

    fn get_matched_route(&self) -> Option<MatchedRoute>;

    fn url_for(&self, name: &str, params: &[(String, String)]) -> Result<String, UrlForError>;

    /// Returns the error for which the server-error handler is being called.
    fn get_unhandled_error(&self) -> Option<Box<Problem>>;

    /// Checks that the request is a WebSocket handshake that its route allows.
    fn check_handshake(&self) -> Result<(), Box<Problem>>;

    /// Prepares a WebSocket session with `state`, which starts if the final response is a 101.
    fn accept_websocket(&self, state: Vec<u8>) -> Result<(), Box<Problem>>;

    /// Returns a token that is cancelled when the final response is an event stream and its body
    /// has been dropped.
    fn event_stream_closed(&self) -> &CancellationToken;

    /// Logs and counts `failure`, unless it only repeats the request's previous failure.
    fn report_failure(&self, logger: &Logger, failure: &Failure);
}
