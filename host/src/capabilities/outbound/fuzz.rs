//! The host's part of the fuzz check for outbound URLs.

use http::Uri;

use super::origin::{Origin, OriginPattern};

/// The origin of the outbound grant, and of the base URL against which the SDK resolves the input.
pub const GRANTED_ORIGIN: &str = "https://api.test";

/// Checks that grants match the origin that a browser parses from `url`. `is_same_origin` is
/// whether the SDK considers `url` to have the origin `GRANTED_ORIGIN`.
pub fn check_outbound_origin(url: &str, is_same_origin: bool) {
    let Ok(uri) = url.parse::<Uri>() else {
        return;
    };
    let Some(origin) = Origin::from_uri(&uri) else {
        return;
    };
    let is_granted = |grant| {
        OriginPattern::parse(grant)
            .unwrap()
            .match_origin(origin)
            .is_some()
    };
    assert!(!is_same_origin || is_granted(GRANTED_ORIGIN));

    let Ok(browser_url) = url::Url::parse(url) else {
        return;
    };
    let host = browser_url.host_str().unwrap();
    let is_default_https = browser_url.scheme() == "https" && browser_url.port().is_none();
    assert_eq!(browser_url.port_or_known_default(), Some(origin.port));
    assert_eq!(
        is_granted(GRANTED_ORIGIN),
        is_default_https && host == "api.test"
    );
    assert_eq!(
        is_granted("https://*.test"),
        is_default_https && host.ends_with(".test")
    );
}
