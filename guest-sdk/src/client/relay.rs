//! Relays an upstream response, as a handler's response or as another request's body.

use std::pin::pin;

use futures_util::future::{Either, select};

use super::{FailureKind::BadResponse, Response};
use crate::{
    Body, BodyWriter, IntoResponse, Result,
    runtime::{
        exports::is_head_request,
        host::http::{self, Field},
    },
};

/// Response headers that are not relayed. The host has already removed the hop-by-hop ones.
const UNRELAYED_HEADERS: &[&str] = &[
    // They change what a browser stores or enforces for the whole origin, which would be the app's.
    "accept-ch",
    "alt-svc",
    "clear-site-data",
    "expect-ct",
    "nel",
    "origin-agent-cluster",
    "public-key-pins",
    "report-to",
    "reporting-endpoints",
    "secure-session-registration",
    "service-worker-allowed",
    "set-cookie",
    "set-cookie2",
    "set-login",
    "strict-transport-security",
    "use-as-dictionary",
    // They would replace the app's security policy: `SecurityHeaders` keeps a header that is set.
    "content-security-policy",
    "content-security-policy-report-only",
    "cross-origin-embedder-policy",
    "cross-origin-opener-policy",
    "cross-origin-resource-policy",
    "permissions-policy",
    "referrer-policy",
    "x-frame-options",
    // It makes a browser navigate to any URL, from a response with any status or content type.
    "refresh",
    // They make a reverse proxy or CDN in front of the host serve an internal file or URL, or
    // ignore the app's `Cache-Control`.
    "edge-control",
    "surrogate-control",
    "x-lighttpd-send-file",
    "x-litespeed-location",
    "x-reproxy-url",
    "x-sendfile",
    "x-sendfile2",
    // They apply to one connection (RFC 9110 §7.6.1, §11.7.3).
    "proxy-authentication-info",
    "te",
];

fn is_relayed(&(name, value): &(&str, &[u8])) -> bool {
    let is_removed = UNRELAYED_HEADERS.contains(&name)
        // An upstream's CORS policy must not decide which sites can read the app's responses.
        || name.starts_with("access-control-")
        // Instructions to nginx, and to a CDN (RFC 9213, with its vendor-prefixed forms).
        || name.starts_with("x-accel-")
        || name.ends_with("cdn-cache-control")
        // Any other value would disable the `nosniff` of `SecurityHeaders`.
        || (name == "x-content-type-options" && !value.eq_ignore_ascii_case(b"nosniff"));
    !is_removed
}

impl Response {
    /// Converts the response into a streaming body, for a response or another request. The body
    /// keeps its length, if that is known, and its trailers.
    pub fn into_body(self) -> Body {
        let length = self.get_remaining_length().filter(|_| self.has_content());
        self.into_body_with_length(length)
    }

    fn into_body_with_length(self, length: Option<u64>) -> Body {
        let body = Body::writer(|writer| async move {
            // Otherwise an idle upstream would keep the call open after the receiver disconnects.
            let receiver_closed = pin!(writer.wait_for_receiver_drop());
            match select(pin!(self.copy_body(writer)), receiver_closed).await {
                Either::Left((result, _)) => result,
                Either::Right(_) => Ok(()),
            }
        });
        match length {
            Some(length) => body.with_length(length),
            None => body,
        }
    }

    async fn copy_body(mut self, mut writer: BodyWriter) -> Result {
        while let Some(chunk) = self.chunk().await? {
            writer.write(chunk).await?;
        }
        let trailers = self.trailers().await?;
        match trailers.is_empty() {
            true => Ok(()),
            false => writer.set_trailers(trailers.iter().filter(is_relayed)),
        }
    }

    /// Returns `Content-Length`, less the bytes that the app has already read.
    fn get_remaining_length(&self) -> Option<u64> {
        let declared_length: u64 = self.header("content-length")?.parse().ok()?;
        let length = declared_length.checked_sub(self.count_consumed_bytes());
        // A response to HEAD can declare any number, and `bodies.pipe` traps from 2^60 up.
        length.filter(|length| *length < 1 << 60)
    }

    fn collect_relayed_headers(&self) -> Vec<Field> {
        // A strong validator identifies the encoded bytes (RFC 9110 §8.8.3.3). A 304 must carry the
        // same validator as the response that it revalidates.
        let needs_weak_etag = self.is_decoded();
        let headers = self.headers().filter(is_relayed);
        let convert = |(name, value): (&str, &[u8])| {
            let is_weakened = needs_weak_etag && name == "etag" && !value.starts_with(b"W/");
            let prefix: &[u8] = if is_weakened { b"W/" } else { b"" };
            (name.to_owned(), [prefix, value].concat())
        };
        headers.map(convert).collect()
    }
}

impl From<Response> for Body {
    fn from(response: Response) -> Self {
        response.into_body()
    }
}

impl IntoResponse for Response {
    fn into_response(self) -> Result<crate::Response> {
        let status = self.status();
        if !(200..600).contains(&status.as_u16()) {
            return Err(BadResponse.into_call_error(
                self.final_url(),
                format_args!("the response status is {status}"),
            ));
        }
        let response = crate::Response::from_wire(http::Response {
            status: status.as_u16(),
            headers: self.collect_relayed_headers(),
            body: http::Body::Empty,
        });
        // A response to HEAD declares the length of the body that it omits.
        let length =
            (self.get_remaining_length()).filter(|_| self.has_content() || is_head_request());
        Ok(response.map_body(|_| self.into_body_with_length(length)))
    }
}
