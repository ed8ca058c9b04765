//! Keeps an app's `Location` and `Content-Location` under the prefix at which it is mounted.

use http::{
    HeaderValue, Method,
    header::{CONTENT_LOCATION, LOCATION},
};

use super::router::{Router, Routing};
use crate::http::{Response, path};

/// Prepends `prefix` to each `Location` and `Content-Location` that is a path from the app's root.
pub(super) fn prefix_location_headers(
    prefix: &str,
    router: Option<&Router>,
    response: &mut Response,
) {
    for (name, value) in response.headers_mut() {
        if (name == LOCATION || name == CONTENT_LOCATION)
            && let Ok(target) = str::from_utf8(value.as_bytes())
            && needs_prefix(prefix, router, target)
            && let Ok(prefixed) = HeaderValue::try_from([prefix, target].concat())
        {
            *value = prefixed;
        }
    }
}

fn needs_prefix(prefix: &str, router: Option<&Router>, target: &str) -> bool {
    if !target.starts_with('/') || target.starts_with("//") {
        return false;
    }
    let full_path = target.split(['?', '#']).next().unwrap_or(target);
    let Some(stripped_path) = path::strip_prefix(full_path, prefix) else {
        return true;
    };
    // A target that starts with the prefix, such as one from `url_for`, is left unchanged unless it
    // matches a route only with the prefix included.
    let is_route = |path| {
        let routing = router.map(|router| router.find(&Method::GET, &path::normalize(path)));
        routing.is_some_and(|routing| !matches!(routing, Routing::NotFound))
    };
    full_path.len() <= path::MAX_PATH_BYTES && is_route(full_path) && !is_route(stripped_path)
}
