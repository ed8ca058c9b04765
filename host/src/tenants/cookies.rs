//! Removes cookies whose `Domain` would reach hosts that their tenant does not own.

use http::{HeaderMap, HeaderValue, header::SET_COOKIE};

use crate::http::host_name::parse_host_header;

/// Removes each cookie with a `Domain` for which `owns_domain` is false, and returns their count.
pub(super) fn remove_foreign_cookies(
    headers: &mut HeaderMap,
    owns_domain: impl Fn(&str) -> bool,
) -> usize {
    let is_confined = |cookie: &&HeaderValue| {
        // Every `Domain` is checked, as browsers differ on repeated and malformed attributes.
        list_domain_attributes(&String::from_utf8_lossy(cookie.as_bytes())).all(|domain| {
            let name = parse_host_header(domain).filter(|name| name.len() == domain.len());
            domain.is_empty() || name.is_some_and(|name| owns_domain(&name))
        })
    };
    let cookies = headers.get_all(SET_COOKIE);
    let removed_count = cookies.iter().filter(|cookie| !is_confined(cookie)).count();
    if removed_count > 0 {
        let retained: Vec<_> = cookies.iter().filter(is_confined).cloned().collect();
        headers.remove(SET_COOKIE);
        headers.extend(retained.into_iter().map(|cookie| (SET_COOKIE, cookie)));
    }
    removed_count
}

fn list_domain_attributes(cookie: &str) -> impl Iterator<Item = &str> {
    (cookie.split(';').skip(1))
        .filter_map(|attribute| attribute.split_once('='))
        .filter(|(name, _)| name.trim().eq_ignore_ascii_case("domain"))
        .map(|(_, domain)| domain.trim())
        .map(|domain| domain.strip_prefix('.').unwrap_or(domain))
}
