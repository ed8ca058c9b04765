//! A fixed response that the host serves at one of an app's routes, such as its API documentation.

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY},
};

use crate::http::{CompressedBytes, Response, build_response};

/// Allows no resource from another origin, and no inline script. The API viewers need inline
/// styles, and ReDoc a worker. "Try it out" may call any server that the document names.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
    worker-src blob:; connect-src *; frame-ancestors 'none'";

/// Each variant holds the content type and the body.
pub enum StaticPage {
    /// Content that depends on the app, and may change at a reload.
    PerApp(&'static str, Bytes),
    /// The same for content that is large.
    Document(&'static str, CompressedBytes),
    /// Content that all apps share. It is built at its first request, and clients may cache it.
    Asset(&'static str, fn() -> &'static str),
}

impl StaticPage {
    pub(super) fn to_response(&self) -> Response {
        let (content_type, body, cache_control) = match self {
            Self::PerApp(content_type, body) => (content_type, body.clone(), "no-cache"),
            Self::Document(content_type, body) => {
                (content_type, body.get_or_inflate().clone(), "no-cache")
            }
            Self::Asset(content_type, get_body) => {
                (content_type, get_body().into(), "max-age=3600")
            }
        };
        let mut response = build_response(StatusCode::OK, content_type, body);
        let headers = response.headers_mut();
        headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static(cache_control));
        response
    }
}
