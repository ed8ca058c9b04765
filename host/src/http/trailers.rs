//! Restricts the fields that may follow a body.

use http::{HeaderMap, HeaderName, header};

use super::app_call::remove_caller_fields;

/// Fields for framing, routing, authentication, caching and client state, which RFC 9110 §6.5.1
/// keeps out of trailers. A peer that merged them into the head would bypass the checks on it.
static HEAD_ONLY_FIELDS: [HeaderName; 20] = [
    header::AUTHORIZATION,
    header::CACHE_CONTROL,
    header::CONNECTION,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    header::COOKIE,
    header::HOST,
    header::LOCATION,
    header::MAX_FORWARDS,
    header::PROXY_AUTHORIZATION,
    header::SET_COOKIE,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("clear-site-data"),
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// Removes the fields that are valid only in a head. Returns `None` if no field remains.
pub fn filter_trailers(mut trailers: HeaderMap) -> Option<Box<HeaderMap>> {
    for name in &HEAD_ONLY_FIELDS {
        trailers.remove(name);
    }
    remove_caller_fields(&mut trailers);
    (!trailers.is_empty()).then(|| Box::new(trailers))
}
