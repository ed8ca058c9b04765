//! Enforces a WebSocket route's policy on allowed origins and subprotocols.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use http::{
    HeaderValue, StatusCode,
    header::{HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION},
};

use crate::{
    http::{
        Problem, RequestHead,
        origin::{Origin, OriginPattern},
        split_header_line, split_header_list,
    },
    manifest::{MAX_WEBSOCKET_ENTRIES, WebSocketEntry},
    telemetry::log::{Level, LogOrigin, Logger},
};

pub struct WebSocketRoute {
    pub(super) handler_id: u32,
    /// The route's path pattern, for logs and spans.
    pub(super) pattern: String,
    allowed_origins: Vec<OriginPattern>,
    /// The supported subprotocols, most preferred first.
    protocols: Vec<String>,
}

impl WebSocketRoute {
    pub fn new(entry: &WebSocketEntry, pattern: &str) -> Result<Arc<Self>> {
        ensure!(
            entry.origins.len().max(entry.protocols.len()) <= MAX_WEBSOCKET_ENTRIES,
            "a WebSocket route lists {} origins and {} protocols; the limit is {MAX_WEBSOCKET_ENTRIES} of each",
            entry.origins.len(),
            entry.protocols.len()
        );
        for protocol in &entry.protocols {
            let is_token = protocol.parse::<http::HeaderName>().is_ok();
            ensure!(
                is_token,
                "the subprotocol name `{protocol:.100}` is not an HTTP token"
            );
        }
        let origins = entry.origins.iter().map(|text| {
            OriginPattern::parse_pattern_or_url(text)
                .map_err(|error| anyhow!("`{text:.100}` is {error}"))
        });
        Ok(Arc::new(Self {
            handler_id: entry.id,
            pattern: pattern.into(),
            allowed_origins: origins.collect::<Result<_>>()?,
            protocols: entry.protocols.clone(),
        }))
    }

    /// Returns a 426 if `head` is not a handshake, or a 403 if its origin is not allowed.
    pub fn check_handshake(&self, head: &RequestHead, logger: &Logger) -> Result<(), Box<Problem>> {
        if !head.is_handshake {
            let detail = "this route takes WebSocket connections, version 13, over HTTP/1.1";
            let problem = Problem::new(StatusCode::UPGRADE_REQUIRED, detail);
            return Err(problem.with_header(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")));
        }
        // A browser sends its cookies with a cross-site handshake too, but always adds `Origin`.
        let mut origins = head.headers.get_all(ORIGIN).iter();
        let is_allowed = |origin: &HeaderValue| {
            origin
                .to_str()
                .is_ok_and(|text| self.is_origin_allowed(text, head))
        };
        let Some(origin) = origins.find(|origin| !is_allowed(origin)) else {
            return Ok(());
        };
        let origin = String::from_utf8_lossy(origin.as_bytes());
        let hosts = list_own_hosts(head).join("`, `");
        let message = format_args!(
            "refused a WebSocket: the origin `{origin:.300}` does not match the host `{hosts:.600}` \
             or the route's `allow_origins`. Behind a proxy, forward the client's Host header with \
             its port, or set X-Forwarded-Host and --trusted-proxy"
        );
        logger.log_rate_limited(LogOrigin::Host, Level::Warn, &message, &[]);
        let detail = "this origin may not open a WebSocket here";
        Err(Problem::new(StatusCode::FORBIDDEN, detail))
    }

    /// Returns the most preferred subprotocol that the client offers.
    pub(super) fn choose_protocol(&self, head: &RequestHead) -> Option<String> {
        let is_offered = |protocol: &&String| {
            split_header_list(&head.headers, SEC_WEBSOCKET_PROTOCOL)
                .any(|name| name == protocol.as_bytes())
        };
        self.protocols.iter().find(is_offered).cloned()
    }

    fn is_origin_allowed(&self, origin: &str, head: &RequestHead) -> bool {
        let origin = origin.to_ascii_lowercase();
        is_same_origin(&origin, head)
            || (self.allowed_origins.iter()).any(|pattern| pattern.matches(&origin))
    }
}

/// Returns whether `origin` is the app's own. An `https` origin is accepted on a plaintext
/// connection too, since a proxy may have terminated TLS.
fn is_same_origin(origin: &str, head: &RequestHead) -> bool {
    Origin::parse(origin).is_some_and(|origin| {
        (origin.scheme == "https" || !head.client.is_secure)
            && (list_own_hosts(head).iter()).any(|host| origin.matches_host_header(host))
    })
}

/// Returns the authorities by which the client may have addressed the app: the `Host` header,
/// and what a trusted proxy reports. A page cannot set any of these headers on a handshake.
fn list_own_hosts(head: &RequestHead) -> Vec<String> {
    // In a chain of proxies, the first entry is from the one that the client connected to.
    let get_forwarded = |name: &str| {
        let line = head.headers.get(name);
        let line = line.filter(|line| head.client.is_proxied && line.to_str().is_ok())?;
        str::from_utf8(split_header_line(line).next()?).ok()
    };
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok());
    let forwarded_host = get_forwarded("x-forwarded-host");
    let mut hosts = Vec::from_iter(host.into_iter().chain(forwarded_host).map(String::from));
    if let Some(name) = forwarded_host.or(host)
        && let Some(port) = get_forwarded("x-forwarded-port")
        && (name.ends_with(']') || !name.contains(':'))
    {
        hosts.push(format!("{name}:{port}"));
    }
    hosts.dedup();
    hosts
}
