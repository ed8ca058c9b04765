//! Redirects a request for a page from an app's bare prefix, such as `/shop`, to the app's root,
//! `/shop/`, so that the page's relative links stay in the app.
//!
//! Many API clients and health checks follow no redirect, so no other request gets one.

use http::{
    HeaderValue, Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, LOCATION, ORIGIN},
};

use crate::http::{RequestHead, Response};

/// The redirect for one request. It is temporary, since a reload can move the app.
pub struct RootRedirect(Box<Response>);

impl RootRedirect {
    /// Returns `None` unless `head` is a GET or HEAD of exactly `prefix`. A CORS request or a
    /// WebSocket handshake would fail on a redirect.
    pub(super) fn from_request(head: &RequestHead, prefix: &str) -> Option<Self> {
        if head.path() != prefix
            || !matches!(head.method, Method::GET | Method::HEAD)
            || head.is_handshake
            || head.headers.contains_key(ORIGIN)
        {
            return None;
        }
        let location = HeaderValue::try_from([prefix, "/", head.get_query_suffix()].concat());
        let mut response = Box::<Response>::default();
        *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
        response.headers_mut().insert(LOCATION, location.ok()?);
        Some(Self(response))
    }

    /// Fails with the redirect if `Accept` lists `text/html`, as in a browser's navigation. The
    /// handler then runs only once, which matters if the query has a single-use token.
    pub(super) fn redirect_if_accepts_html(
        self,
        head: &RequestHead,
    ) -> Result<Self, Box<Response>> {
        match head.headers.get_all(ACCEPT).iter().any(has_html_type) {
            true => Err(self.0),
            false => Ok(self),
        }
    }

    /// Replaces `response` with the redirect if it is a successful HTML response.
    pub fn replace_html_response(self, response: &mut Response) {
        let is_html = (response.headers().get(CONTENT_TYPE)).is_some_and(has_html_type);
        if is_html && response.status().is_success() {
            *response = *self.0;
        }
    }
}

fn has_html_type(value: &HeaderValue) -> bool {
    let mut parts = value.as_bytes().split(|byte| matches!(byte, b',' | b';'));
    parts.any(|part| part.trim_ascii().eq_ignore_ascii_case(b"text/html"))
}
