//! Sets and removes the header fields that the host controls: defaults, framing and hop-by-hop.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Uri,
    header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRAILER, TRANSFER_ENCODING, USER_AGENT},
    request::Parts,
};
use hyper::body::Body;

use super::upload::Upload;
use crate::http::{app_call::remove_caller_fields, split_header_list};

/// The SDK marks with this header a call that follows a redirect from another origin.
pub(super) const REDIRECT_HEADER: HeaderName = HeaderName::from_static("sillo-redirect");

/// Removes the fields of calls between apps from a request that leaves the host.
pub(super) fn remove_app_call_fields(headers: &mut HeaderMap) {
    remove_caller_fields(headers);
    headers.remove(REDIRECT_HEADER);
}

/// Sets `User-Agent` unless the guest has, because some APIs refuse a request without it.
pub(super) fn add_user_agent(headers: &mut HeaderMap) {
    let user_agent = const { HeaderValue::from_static("sillo-host") };
    headers.entry(USER_AGENT).or_insert(user_agent);
}

/// Returns whether requests with `method` normally have no content (RFC 9110 §9.3).
pub(super) fn is_normally_empty(method: &Method) -> bool {
    matches!(
        *method,
        Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS | Method::TRACE
    )
}

/// Sets `Content-Length` to `body_length`, unless the guest has set it.
pub(super) fn declare_length(head: &mut Parts, body_length: Option<u64>) {
    let is_needed = |length: &u64| *length > 0 || !is_normally_empty(&head.method);
    if let Some(length) = body_length.filter(is_needed) {
        (head.headers.entry(CONTENT_LENGTH)).or_insert_with(|| length.into());
    }
}

/// Builds the request for one attempt, in the form that HTTP/2 needs.
pub(super) fn build_request(head: &Parts, upload: Upload) -> Request<Upload> {
    let mut request = Request::new(upload);
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = head.uri.clone();
    *request.headers_mut() = head.headers.clone();
    request
}

/// Moves the authority of `request` to the `Host` header, and chooses the framing of its body.
pub(super) fn convert_to_http1(request: &mut Request<Upload>, host_header: &HeaderValue) {
    let target = request.uri().path_and_query();
    let target = target.filter(|target| target.as_str() != "/").cloned();
    *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
    let has_body = !request.body().is_end_stream();
    let headers = request.headers_mut();
    headers.insert(HOST, host_header.clone());
    // Trailers need chunked framing. So does a GET of unknown length, whose body hyper would drop.
    if has_body && (headers.contains_key(TRAILER) || !headers.contains_key(CONTENT_LENGTH)) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // RFC 9110 §10.1.4 requires a sender of `TE` to list it in `Connection`.
    if headers.contains_key(TE) {
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
}

/// Removes the hop-by-hop fields that `Connection` names (RFC 9110 §7.6.1). wasi:http hides
/// `Connection` and `Keep-Alive`, so a guest that relays the response could not identify them.
pub(super) fn remove_hop_by_hop_fields(headers: &mut HeaderMap) {
    let names: Vec<_> = split_header_list(headers, CONNECTION)
        .filter(|option| !option.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|option| HeaderName::from_bytes(option).ok())
        .collect();
    for name in names {
        headers.remove(name);
    }
}

/// Copies each value of `headers`, which a guest may retain. A value from hyper references the
/// entire read buffer, but memory is reserved only for the value's length.
pub fn copy_header_values(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
            *value = copy;
        }
    }
}
