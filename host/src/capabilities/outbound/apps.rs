//! Calls to `http://NAME.internal`, which reach another app of this host without a socket.

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, Uri, header::CONTENT_ENCODING};
use hyper::body::Body;

use super::{
    Caller, Error, Outbound, RequestTimeouts, ResponseBody, Upload, call::BodySource, headers,
    origin::Origin, read_ahead::read_ahead, wait_for_head,
};
use crate::http::{
    Body::Streamed,
    Problem,
    app_call::{AppCall, StalledCalls},
};

/// Delivers calls to the apps of a host. `server` implements it.
pub trait AppCallHandler: Send + Sync {
    /// Returns the response of `call.callee`, or `None` if no such app is running.
    fn serve_call(
        &self,
        call: Arc<AppCall>,
        request: Request<Upload>,
    ) -> BoxFuture<'static, Option<crate::http::Response>>;
}

/// The state that the calls between one host's apps share.
#[derive(Default)]
pub struct AppCalls {
    /// This is never set in a process that serves no app, as under `exec`.
    pub handler: OnceLock<Box<dyn AppCallHandler>>,
    stalled_calls: Arc<StalledCalls>,
}

/// The state of a version that may call other apps.
pub(super) struct AppClient {
    shared: Arc<AppCalls>,
    name: Arc<str>,
}

impl AppClient {
    pub fn new(shared: &Arc<AppCalls>, name: &str) -> Box<Self> {
        Box::new(Self {
            shared: Arc::clone(shared),
            name: name.into(),
        })
    }
}

impl Outbound {
    /// Returns the granted app that `uri` addresses. Any other call is subject to `allow_outbound`.
    pub fn find_granted_app(&self, uri: &Uri) -> Option<&Arc<str>> {
        self.app_client.as_ref()?;
        let origin = Origin::from_uri(uri).filter(Origin::is_default_http)?;
        let mut apps = self.policy.iter_granted_apps(origin);
        apps.next().filter(|_| apps.next().is_none())
    }

    /// Sends `request` to `callee`, which `find_granted_app` has returned.
    pub async fn call_app(
        &self,
        callee: &Arc<str>,
        request: Request<impl Body<Data = Bytes, Error: Send + Sync> + Send + Unpin + 'static>,
        timeouts: RequestTimeouts,
        caller: Arc<Caller>,
    ) -> Result<Response<ResponseBody>, Error> {
        let client = self.app_client.as_ref().ok_or(Error::OriginDenied)?;
        let origin = Origin::from_uri(request.uri()).ok_or(Error::InvalidUri)?;
        // Otherwise any server that the app calls could make a call in the app's name.
        if request.headers().contains_key(headers::REDIRECT_HEADER) {
            (self.policy).log_refusal(origin, "another origin has redirected to this app");
            return Err(Error::OriginDenied);
        }
        let source = caller.source.clone();
        let app_call = AppCall::new(&client.name, callee, source, &client.shared.stalled_calls);
        let app_call = app_call.map_err(|error| {
            self.policy.log_refusal(origin, error);
            Error::LoopDetected
        })?;
        let call = self.admit_call(origin, request.method())?;
        let (head, body) = self.prepare_request(request, &caller, &call).await?;
        let request = Request::from_parts(head, body.begin_attempt(false));
        let sending = pin!(async {
            let response = match client.shared.handler.get() {
                Some(handler) => handler.serve_call(app_call, request).await,
                None => None,
            };
            Ok(response.unwrap_or_else(|| {
                Problem::overloaded(&format!("the app `{callee}` is not running")).into_response()
            }))
        });
        let response = wait_for_head(sending, &call, self.clamp_timeout(timeouts.first_byte));
        let (head, content) = response.await?.into_parts();
        // Many clients read nothing until they have sent everything, which a callee that responds as it
        // reads would never allow. A compressed stream must not be polled on the caller's CPU account.
        let needs_task = || {
            !body.begin_attempt(false).is_end_stream()
                || head.headers.contains_key(CONTENT_ENCODING)
        };
        let content = match content {
            Streamed(stream) if needs_task() => {
                Streamed(read_ahead(stream, &self.policy.context.memory))
            }
            content => content,
        };
        let body = ResponseBody {
            body: BodySource::App(content),
            read_timeout: self.clamp_timeout(timeouts.between_bytes),
            timer: None,
            _guards: (caller, call),
        };
        Ok(Response::from_parts(head, body))
    }
}
