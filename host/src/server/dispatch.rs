//! Routes each request on a public port to its tenant's pipeline, and post-processes the response.

use std::{net::IpAddr, sync::Arc};

use arc_swap::ArcSwap;
use http::{
    HeaderValue, Request, StatusCode, Version,
    header::{CONNECTION, HOST},
};
use tokio::time::Instant;

use super::{
    ReloadableServerConfig, Service,
    activity::InFlight,
    request_body::{RequestBody, UploadLimits},
    request_head::parse_request_head,
    stream_memory::reserve_stream_memory,
};
use crate::{
    http::{ClientInfo, Deadline, RequestHead, Response},
    pipeline::Pipeline,
    quota::QuotaExceeded,
    telemetry::log::{self, Logger},
    tenants::Tenants,
    websocket::{self, Handshake},
};

/// The service of the public ports.
pub struct Dispatcher {
    pub tenants: Arc<Tenants>,
    pub config: Arc<ArcSwap<ReloadableServerConfig>>,
    pub uses_tls: bool,
}

impl Service for Dispatcher {
    fn call(
        self: Arc<Self>,
        request: Request<RequestBody>,
        peer: ClientInfo,
        mut in_flight: InFlight,
    ) -> impl Future<Output = (Response, InFlight)> + Send + use<> {
        let arrival_time = Instant::now();
        let (mut parts, mut body) = request.into_parts();
        let handshake = Handshake::from_request(&mut parts).filter(|_| body.is_empty());
        let version = parts.version;
        let resolve_client = |headers: &_| self.config.load().resolve_client(peer, headers);
        let routed =
            parse_request_head(parts, resolve_client, handshake.is_some()).and_then(|mut head| {
                let (pipeline, root_redirect) = self.tenants.route_request(&mut head)?;
                if version == Version::HTTP_2 {
                    let memory = reserve_stream_memory(&pipeline.quota.memory, &head, &mut body);
                    let refuse =
                        |error| refuse_request(&pipeline, &head, version, arrival_time, error);
                    in_flight.stream_memory = Some(memory.map_err(refuse)?);
                }
                let is_charged = in_flight
                    .try_charge_in_order(&pipeline.connection_budgets, head.client.address);
                Ok((pipeline, root_redirect, head, is_charged))
            });
        async move {
            let (pipeline, root_redirect, head, is_charged) = match routed {
                Ok(routed) => routed,
                Err(response) => return (*response, in_flight),
            };
            let config = &pipeline.config;
            if !is_charged {
                let (budgets, expiry) = (
                    &pipeline.connection_budgets,
                    arrival_time + config.request_timeout,
                );
                let charging =
                    Box::pin(in_flight.wait_for_charge(budgets, head.client.address, expiry));
                if let Err(error) = charging.await {
                    let response = refuse_request(&pipeline, &head, version, arrival_time, error);
                    return (*response, in_flight);
                }
            }
            let entry = config.access_log.then(|| AccessLogEntry::from_head(&head));
            let deadline = Deadline::new(arrival_time, config.request_timeout, !body.is_empty());
            let body = body.apply_limits(UploadLimits {
                max_bytes: config.max_body_bytes,
                client_timeout: self.tenants.runtime.client_timeout,
                deadline: deadline.clone(),
            });
            let (host, prefix) = (head.headers.get(HOST).cloned(), head.prefix.clone());
            let mut response = pipeline
                .serve(head, body.map_err(Into::into), &deadline)
                .await;
            deadline.record_response();
            if let Some(redirect) = root_redirect {
                redirect.replace_html_response(&mut response);
            }
            if let Some(prefix) = prefix {
                self.tenants
                    .prefix_cookie_paths(&pipeline.logger, &prefix, &mut response);
            }
            self.tenants
                .confine_cookies(&pipeline.logger, host, &mut response);
            if let Some(handshake) = handshake {
                Box::pin(handshake.complete(&mut response)).await;
            } else if version == Version::HTTP_11 {
                websocket::add_upgrade_headers_to_426(&mut response);
            }
            if let Some(entry) = entry {
                entry.write(&pipeline.logger, response.status(), arrival_time);
            }
            (response, in_flight)
        }
    }

    fn get_tls_acceptor(&self) -> Option<tokio_rustls::TlsAcceptor> {
        self.config.load().tls.clone().filter(|_| self.uses_tls)
    }

    fn is_trusted_proxy(&self, address: IpAddr) -> bool {
        self.config.load().is_trusted_proxy(address)
    }
}

/// Returns a 503 that also closes an HTTP/1 connection, to free it for other tenants and clients.
#[cold]
fn refuse_request(
    pipeline: &Pipeline,
    head: &RequestHead,
    version: Version,
    arrival_time: Instant,
    error: QuotaExceeded,
) -> Box<Response> {
    let mut response = pipeline.refuse_request(error);
    if version != Version::HTTP_2 {
        (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
    }
    if pipeline.config.access_log {
        AccessLogEntry::from_head(head).write(&pipeline.logger, response.status(), arrival_time);
    }
    Box::new(response)
}

/// The request fields of an access log entry. The query is omitted, as it may hold a credential.
pub(super) struct AccessLogEntry {
    method: http::Method,
    path: String,
    client: ClientInfo,
    /// The name of the calling app, or `None` for a client's request.
    caller: Option<Arc<str>>,
}

impl AccessLogEntry {
    pub fn from_head(head: &RequestHead) -> Box<Self> {
        Box::new(Self {
            method: head.method.clone(),
            path: [head.prefix.as_deref().unwrap_or(""), head.path()].concat(),
            client: head.client,
            caller: head.app_call.as_ref().map(|call| Arc::clone(&call.caller)),
        })
    }

    pub fn write(&self, logger: &Logger, status: StatusCode, arrival_time: Instant) {
        let millis = arrival_time.elapsed().as_secs_f64() * 1e3;
        let fields: log::Fields<'_> = &[
            ("method", &self.method),
            ("path", &self.path),
            ("status", &status.as_u16()),
            ("ms", &format_args!("{millis:.3}")),
            match &self.caller {
                Some(caller) => ("caller", caller),
                None => ("client", &self.client.address),
            },
        ];
        logger.info("request", fields);
    }
}
