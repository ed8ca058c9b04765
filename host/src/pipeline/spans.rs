//! Records the trace spans of a request and its layers.

use std::sync::Arc;

use http::{StatusCode, header::HOST};

use crate::{
    http::{Outcome, RequestHead, ResponseHook, host_name},
    telemetry::{
        log::Logger,
        trace::{Kind, Span, Trace},
    },
};

pub(super) struct RequestSpan {
    span: Span,
    method: http::Method,
    prefix: String,
}

impl RequestSpan {
    /// Begins the root span if the request is traced. It omits the path and the query, which may
    /// contain user data.
    pub fn begin(logger: &Logger, head: &mut RequestHead) -> Option<Box<Self>> {
        let trace = Trace::start(logger, Some(&head.headers))?;
        let mut span = trace.start_root_span(head.method.as_str(), Kind::Server);
        span.set_string_attribute("http.request.method", &head.method)
            .set_string_attribute(
                "url.scheme",
                if head.client.is_secure {
                    "https"
                } else {
                    "http"
                },
            )
            .set_string_attribute("client.address", head.client.address);
        if let Some(host) = head
            .headers
            .get(HOST)
            .and_then(|host| host_name::parse_host_header(host.to_str().ok()?))
        {
            span.set_string_attribute("server.address", host);
        }
        head.trace = Some(trace);
        Some(Box::new(Self {
            span,
            method: head.method.clone(),
            prefix: head.prefix.as_deref().unwrap_or("").into(),
        }))
    }

    pub fn end(mut self, route: Option<&str>, status: StatusCode) {
        if let Some(route) = route {
            self.span
                .set_string_attribute("http.route", route)
                .set_name(format_args!("{} {route}", self.method));
            // The pattern of a route without parameters equals the path, and has no user data.
            if !route.contains('{') {
                (self.span)
                    .set_string_attribute("url.path", format_args!("{}{route}", self.prefix));
            }
        }
        self.span
            .set_int_attribute("http.response.status_code", status.as_u16());
        if status.is_server_error() {
            self.span.record_error(&status);
        }
    }
}

/// Begins the span of a layer or handler, and returns the hook that ends it.
pub(super) fn begin_layer_span(trace: &Arc<Trace>, name: &str) -> ResponseHook {
    let mut span = trace.enter_span(name);
    Box::new(move |outcome: Outcome| {
        if let Err(problem) = &outcome
            && problem.message.is_some()
        {
            span.record_error(&problem.status);
        }
        outcome
    })
}
