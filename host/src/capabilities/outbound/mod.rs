//! Outbound HTTP: one pooled client for each version of an app, restricted by the app's grants.

mod address;
mod apps;
mod call;
mod classify;
mod connection;
mod connector;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod headers;
mod origin;
mod policy;
mod pool;
mod proxy;
mod read_ahead;
mod retry;
mod upload;

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response, header::CONTENT_LENGTH, request::Parts};
use hyper::{body::Body, rt::Executor};
use tokio::time::{Instant, timeout_at};

use self::{
    apps::AppClient,
    call::{BodySource, Call},
    connector::Connector,
    origin::Origin,
    policy::Policy,
    pool::Pool,
    upload::ReplayableBody,
};
pub use self::{
    apps::{AppCallHandler, AppCalls},
    call::{Caller, ResponseBody},
    error::Error,
    headers::copy_header_values,
    origin::OriginPattern,
    proxy::{ProxyException, ProxyUrl},
    upload::Upload,
};
use super::CapabilityContext;
use crate::{
    http::parse_method,
    quota::{Budget, LimitKind},
};

static CALL_LIMIT: LimitKind =
    LimitKind::count("outbound call limit", Some("--outbound-concurrency"));

/// Bytes that a server may send on an HTTP/2 stream before the guest reads them. Each call reserves
/// this much of the app's memory.
const WINDOW_BYTES: usize = 128 * 1024;

/// The timeouts that a guest requests for one call. They can only shorten the host's timeouts.
pub struct RequestTimeouts {
    pub connect: Option<Duration>,
    pub first_byte: Option<Duration>,
    pub between_bytes: Option<Duration>,
}

#[derive(Clone, PartialEq)]
pub struct Grants {
    pub origins: Vec<OriginPattern>,
    /// The names of the apps that `http://NAME.internal` may reach, without duplicates.
    pub apps: Vec<Arc<str>>,
    pub timeout: Duration,
    pub concurrency: usize,
    pub proxy: Option<ProxyUrl>,
    pub proxy_exceptions: Vec<ProxyException>,
}

impl Grants {
    /// Returns the proxy's credentials, which no log may show.
    pub fn list_secrets(&self) -> Vec<String> {
        (self.proxy.as_ref()).map_or_else(Vec::new, ProxyUrl::list_secrets)
    }
}

pub struct Outbound {
    policy: Arc<Policy>,
    call_budget: Arc<Budget>,
    pool: OnceLock<Box<Pool>>,
    /// This is `None` if no app is granted.
    app_client: Option<Box<AppClient>>,
}

impl Outbound {
    pub fn new(grants: &Grants, context: &CapabilityContext, app_calls: &Arc<AppCalls>) -> Self {
        Self {
            call_budget: Budget::new(&CALL_LIMIT, grants.concurrency, None, None),
            policy: Arc::new(Policy {
                grants: grants.clone(),
                context: context.clone(),
            }),
            pool: OnceLock::new(),
            app_client: (!grants.apps.is_empty()).then(|| AppClient::new(app_calls, &context.app)),
        }
    }

    /// Checks `request` against the grants and limits, and sends it. Redirects are not followed: a
    /// guest that follows one makes a new call, which is checked again. The `executor` of the first
    /// call drives all connections.
    pub async fn send(
        &self,
        request: Request<impl Body<Data = Bytes, Error: Send + Sync> + Send + Unpin + 'static>,
        timeouts: RequestTimeouts,
        caller: Arc<Caller>,
        executor: impl Executor<BoxFuture<'static, ()>> + Send + Sync + 'static,
    ) -> Result<Response<ResponseBody>, Error> {
        let (origin, _) = self.policy.check_origin(request.uri())?;
        let call = self.admit_call(origin, request.method())?;
        let pool = (self.pool)
            .get_or_init(|| Box::new(Pool::new(Connector::new(&self.policy), Arc::new(executor))));
        let (mut head, body) = self.prepare_request(request, &caller, &call).await?;
        headers::remove_app_call_fields(&mut head.headers);
        let sending = retry::send_with_retries(pool, head, body, &call, timeouts.connect);
        let head_timeout = self.clamp_timeout(timeouts.first_byte);
        let mut response = wait_for_head(pin!(sending), &call, head_timeout).await?;
        headers::remove_hop_by_hop_fields(response.headers_mut());
        copy_header_values(response.headers_mut());
        Ok(response.map(|body| ResponseBody {
            body: BodySource::Network(body),
            read_timeout: self.clamp_timeout(timeouts.between_bytes),
            timer: None,
            _guards: (caller, call),
        }))
    }

    /// Adds the default headers to `request`, and determines whether it has a body.
    async fn prepare_request(
        &self,
        request: Request<impl Body<Data = Bytes, Error: Send + Sync> + Send + Unpin + 'static>,
        caller: &Arc<Caller>,
        call: &Arc<Call>,
    ) -> Result<(Parts, ReplayableBody), Error> {
        let (mut head, body) = request.into_parts();
        headers::add_user_agent(&mut head.headers);
        headers::declare_length(&mut head, body.size_hint().exact());
        let mut body = ReplayableBody::new(body, caller, call, &self.policy.context.memory);
        if headers::is_normally_empty(&head.method) && !head.headers.contains_key(CONTENT_LENGTH) {
            body.probe_content().await?;
        }
        Ok((head, body))
    }

    fn admit_call(&self, origin: Origin<'_>, method: &Method) -> Result<Arc<Call>, Error> {
        if method == Method::CONNECT || parse_method(method.as_str()).is_err() {
            return Err(Error::InvalidMethod);
        }
        let reservations = (self.policy).add_memory_to_slot(
            origin,
            self.call_budget.try_reserve(1),
            WINDOW_BYTES,
        )?;
        Ok(Arc::new(Call {
            uploaded_at: None.into(),
            stream_permit: None.into(),
            _reservations: reservations,
        }))
    }

    /// Returns the shorter of the guest's `requested` timeout and the operator's.
    fn clamp_timeout(&self, requested: Option<Duration>) -> Duration {
        let limit = self.policy.grants.timeout;
        requested.map_or(limit, |requested| requested.min(limit))
    }
}

/// Waits for `sending` to finish. `timeout` restarts with each frame of the request body.
async fn wait_for_head<T>(
    mut sending: impl Future<Output = Result<T, Error>> + Unpin,
    call: &Call,
    timeout: Duration,
) -> Result<T, Error> {
    let mut active_at = Instant::now();
    loop {
        if let Ok(result) = timeout_at(active_at + timeout, &mut sending).await {
            return result;
        }
        active_at = (call.uploaded_at.lock().take()).ok_or(Error::ResponseTimeout)?;
    }
}
