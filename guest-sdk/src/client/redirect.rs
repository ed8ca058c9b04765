//! Selects the request headers that follow a redirect (RFC 9110 §15.4).

use crate::{http::make_field, runtime::host::http::Field};

/// Standard request headers that hold no credential, besides content headers and preconditions.
const NON_CREDENTIAL_HEADERS: [&str; 13] = [
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "depth",
    "pragma",
    "prefer",
    "range",
    "te",
    "user-agent",
    "want-content-digest",
    "want-repr-digest",
];

/// Removes every header that could be a credential, for a redirect to another origin.
pub(super) fn remove_credentials(headers: &mut Vec<Field>) {
    retain_by_name(headers, |name| {
        NON_CREDENTIAL_HEADERS.contains(&name) || describes_content(name) || is_precondition(name)
    });
}

/// Marks a request that another origin has redirected. The host removes the mark, and refuses such a
/// call to an app, which would receive it in this app's name.
pub(super) fn mark_cross_origin(headers: &mut Vec<Field>) {
    headers.push(make_field("sillo-redirect", "cross-origin"));
}

/// Removes the headers of the request's content, for a redirect that is followed without it.
pub(super) fn remove_content_headers(headers: &mut Vec<Field>) {
    retain_by_name(headers, |name| !describes_content(name));
}

/// Removes the preconditions, for a redirect that follows the write which they guarded.
pub(super) fn remove_preconditions(headers: &mut Vec<Field>) {
    retain_by_name(headers, |name| !is_precondition(name));
}

fn retain_by_name(headers: &mut Vec<Field>, is_retained: impl Fn(&str) -> bool) {
    headers.retain(|(name, _)| is_retained(&name.to_ascii_lowercase()));
}

fn describes_content(name: &str) -> bool {
    name.starts_with("content-") || matches!(name, "digest" | "repr-digest" | "expect" | "trailer")
}

/// Matches `If-*`, WebDAV's `If` and `Overwrite`, and names such as `x-goog-if-generation-match`.
fn is_precondition(name: &str) -> bool {
    name.split('-').any(|word| word == "if") || matches!(name, "idempotency-key" | "overwrite")
}
