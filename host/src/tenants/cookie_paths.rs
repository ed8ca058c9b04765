//! Moves a cookie's `Path` under the prefix of the app that sets it.

use http::{HeaderMap, HeaderValue, header::SET_COOKIE};

use crate::http::path::strip_prefix;

/// Prepends `prefix` to each cookie `Path` that overlaps neither `prefix` nor, according to
/// `overlaps_sibling`, another app's. Any other cookie already reaches an app, and a browser
/// replaces or deletes it only by the same `Path`.
pub(super) fn add_prefix(
    headers: &mut HeaderMap,
    prefix: &str,
    overlaps_sibling: impl Fn(&str) -> bool,
) {
    for (name, value) in headers {
        if name == SET_COOKIE
            && let Ok(cookie) = str::from_utf8(value.as_bytes())
            && let Some((start, path)) = find_path(cookie)
            && path.starts_with('/')
            && !overlaps_prefix(path, prefix)
            && !overlaps_sibling(path)
            && let Ok(prefixed) =
                HeaderValue::try_from([&cookie[..start], prefix, &cookie[start..]].concat())
        {
            *value = prefixed;
        }
    }
}

/// Returns whether a browser sends a cookie with `cookie_path` to some path at or below `prefix`.
fn overlaps_prefix(cookie_path: &str, prefix: &str) -> bool {
    strip_prefix(cookie_path, prefix).is_some()
        || strip_prefix(prefix, cookie_path.trim_end_matches('/')).is_some()
}

/// Returns the index and value of the `Path` attribute that a browser uses, which is the last.
fn find_path(cookie: &str) -> Option<(usize, &str)> {
    cookie.rmatch_indices(';').find_map(|(index, _)| {
        let attribute = cookie[index + 1..].split(';').next()?;
        let (name, value) = attribute.split_once('=')?;
        let value = value.trim_start();
        let start = index + 1 + attribute.len() - value.len();
        name.trim()
            .eq_ignore_ascii_case("path")
            .then_some((start, value.trim_end()))
    })
}
