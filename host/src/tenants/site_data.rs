//! Keeps a tenant's `Clear-Site-Data` header from deleting another tenant's cookies.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::http::split_header_list;

const CLEAR_SITE_DATA: HeaderName = HeaderName::from_static("clear-site-data");
/// The types that `"*"` expands to, without `"cookies"`. These apply only to the response's origin.
const ORIGIN_TYPES: &[u8] =
    br#""cache", "storage", "executionContexts", "clientHints", "prefetchCache", "prerenderCache""#;

/// Returns the domain whose cookies, with those of all its subdomains, a browser clears for a
/// response from `host`.
pub(super) fn get_registrable_domain(host: &str) -> &str {
    let is_address = host.starts_with('[') || host.parse::<IpAddr>().is_ok();
    psl::domain_str(host)
        .filter(|_| !is_address)
        .unwrap_or(host)
}

/// Removes the `"cookies"` type if `is_site_shared`. Returns whether the header was changed.
pub(super) fn remove_cookies_type(
    headers: &mut HeaderMap,
    is_site_shared: impl FnOnce() -> bool,
) -> bool {
    let types = split_header_list(headers, CLEAR_SITE_DATA);
    let mut clears_cookies = false;
    // Browsers differ in how strictly they parse the list, so any mention of a type counts.
    let mut retained = Vec::from_iter(types.filter_map(|name| {
        let is_wildcard = name.contains(&b'*');
        let is_cookies = name
            .windows(6)
            .any(|part| part.eq_ignore_ascii_case(b"cookie"));
        clears_cookies |= is_wildcard || is_cookies;
        is_wildcard
            .then_some(ORIGIN_TYPES)
            .or((!is_cookies).then_some(name))
    }));
    if !clears_cookies || !is_site_shared() {
        return false;
    }
    // Duplicates are removed, so that repeated wildcards cannot inflate the header.
    retained.sort_unstable();
    retained.dedup();
    match HeaderValue::try_from(retained.join(&b", "[..])) {
        Ok(value) if !value.is_empty() => headers.insert(CLEAR_SITE_DATA, value),
        _ => headers.remove(CLEAR_SITE_DATA),
    };
    true
}
