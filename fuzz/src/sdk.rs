//! Fuzz checks for the SDK's parsers. They are not in the SDK, whose sources are copied into users'
//! projects.

use sillo_guest::{
    Cookie,
    fuzzing::{parse_cookies, resolve_url},
};
use sillo_host::fuzzing::{GRANTED_ORIGIN, check_outbound_origin};

/// Checks that a cookie's name and value round-trip with `input` before or after them, and that no
/// other name is parsed as one with the prefix `__Host-`.
pub fn check_cookies(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let name = format!("own{text}");
    let encoded = Cookie::new(&*name, &*text).encoded().to_string();
    for headers in [
        vec![encoded.clone().into(), input.to_vec()],
        vec![[input, b"; ", encoded.as_bytes()].concat()],
        vec![[encoded.as_bytes(), b"; ", input].concat()],
    ] {
        assert_eq!(parse_cookies(headers).get(&name), Some(&*text));
    }
    let cookies = parse_cookies(vec![input.to_vec()]);
    assert!(cookies.get_raw("__Host-id").is_none() || text.contains("__Host-id"));
}

/// Checks that the SDK, which decides where to send credentials, and the host, which checks the
/// grant, parse the same origin as a browser. `input` is a URL or a redirect's `Location`.
pub fn check_outbound_url(input: &str) {
    let base = format!("{GRANTED_ORIGIN}/a/b?q");
    let Some((origin, target, is_same_origin)) = resolve_url(&base, input) else {
        return;
    };
    assert!(target.starts_with('/') && !target.contains('#'));
    assert!(target.bytes().all(|byte| byte.is_ascii_graphic()));
    check_outbound_origin(&format!("{origin}{target}"), is_same_origin);
}
