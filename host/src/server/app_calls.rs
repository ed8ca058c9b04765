//! Serves the calls that one app makes to another, as `dispatch` serves those of a public port.

use std::{
    mem,
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, Weak},
};

use futures_util::future::BoxFuture;
use http::{Method, Request, StatusCode, Version, header::CONTENT_LENGTH};
use hyper::body::Body as _;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    dispatch::AccessLogEntry,
    request_body::{UploadLimits, limit_upload},
    request_head::parse_request_head,
};
use crate::{
    capabilities::outbound::{AppCallHandler, Upload},
    http::{
        Body, ClientInfo, Deadline, Response,
        app_call::{AppCall, CALLER_HEADER},
    },
    quota::is_metering,
    tenants::Tenants,
};

/// A calling app has no address. Loopback would give it whatever a callee allows to local clients.
const APP_CLIENT: ClientInfo = ClientInfo {
    address: IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    is_secure: false,
    is_proxied: false,
};

/// The reference is weak, because the tenants own the runtime, which owns this handler.
struct AppCallDispatcher(Weak<Tenants>);

/// Lets the apps of `tenants` call one another.
pub fn enable_app_calls(tenants: &Arc<Tenants>) {
    let dispatcher = AppCallDispatcher(Arc::downgrade(tenants));
    (tenants.runtime.app_calls.handler).get_or_init(|| Box::new(dispatcher));
}

impl AppCallHandler for AppCallDispatcher {
    fn serve_call(
        &self,
        call: Arc<AppCall>,
        request: Request<Upload>,
    ) -> BoxFuture<'static, Option<Response>> {
        let response = Box::pin(dispatch_call(self.0.upgrade(), call, request));
        if !is_metering() {
            return response;
        }
        // A wasi:http 0.3 call is polled within its guest's call, where the callee would run on the
        // caller's stack and CPU account. A 0.2 call is a task already.
        let task = AbortOnDropHandle::new(tokio::spawn(response));
        Box::pin(async { task.await.ok().flatten() })
    }
}

async fn dispatch_call(
    tenants: Option<Arc<Tenants>>,
    call: Arc<AppCall>,
    request: Request<Upload>,
) -> Option<Response> {
    let tenants = tenants?;
    let pipeline = match tenants.get_pipeline(&call.callee) {
        Some(pipeline) => pipeline,
        None => Box::pin(tenants.wait_for_callee(&call)).await?,
    };
    let (arrival_time, config) = (Instant::now(), &pipeline.config);
    let (mut parts, upload) = request.into_parts();
    let is_head = parts.method == Method::HEAD;
    let length =
        (parts.headers.get(CONTENT_LENGTH)).and_then(|length| length.to_str().ok()?.parse().ok());
    // As in HTTP/2, the target's authority becomes the `Host` header.
    parts.version = Version::HTTP_2;
    let mut head = match parse_request_head(parts, |_| APP_CLIENT, false) {
        Ok(head) => head,
        Err(response) => return Some(*response),
    };
    head.headers
        .insert(CALLER_HEADER, call.format_caller_header());
    head.app_call = Some(call);
    let entry = config.access_log.then(|| AccessLogEntry::from_head(&head));
    let has_body = !upload.is_end_stream();
    let deadline = Deadline::new(arrival_time, config.request_timeout, has_body);
    let body = match has_body {
        false => Ok(Body::default()),
        true => limit_upload(
            upload,
            length,
            UploadLimits {
                max_bytes: config.max_body_bytes,
                client_timeout: tenants.runtime.client_timeout,
                deadline: deadline.clone(),
            },
        ),
    };
    let mut response = (pipeline.serve(head, body.map_err(Into::into), &deadline)).await;
    deadline.record_response();
    if let Some(entry) = entry {
        entry.write(&pipeline.logger, response.status(), arrival_time);
    }
    set_framing(&mut response, is_head);
    Some(response)
}

/// Declares the body's length, and removes a body that HTTP would not transfer.
fn set_framing(response: &mut Response, is_head: bool) {
    let is_bodiless = matches!(
        response.status(),
        StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
    );
    // An empty body from a HEAD handler does not imply that the GET response is empty.
    let is_declared = |length: &u64| !is_bodiless && (!is_head || *length > 0);
    if let Some(length) = response.body().length().filter(is_declared) {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    if is_head || is_bodiless {
        drop(mem::take(response.body_mut()));
    }
}
