//! Tests the security headers middleware.

use super::*;

#[test]
fn settings_and_the_handler_override_the_defaults() {
    let host = run_with_layers("security_headers").start();
    let reply = host.get_with_headers("/echo", &[("x-reply-x-frame-options", "SAMEORIGIN")]);
    assert_contains(
        reply.header("content-security-policy")[0],
        "default-src 'self'",
    );
    assert_eq!(reply.header("referrer-policy"), ["no-referrer"]);
    assert_eq!(reply.header("cross-origin-opener-policy"), [""; 0]);
    assert_eq!(reply.header("x-frame-options"), ["SAMEORIGIN"]);
    assert_eq!(reply.header("content-type").len(), 1);
}

#[test]
fn hsts_is_sent_only_over_https() {
    let host = run_with_layers("security_headers")
        .flags("--trusted-proxy 127.0.0.1")
        .start();
    for (scheme, count) in [("http", 0), ("https", 1)] {
        let reply = host.get_with_headers("/hello", &[("x-forwarded-proto", scheme)]);
        assert_eq!(reply.header("strict-transport-security").len(), count);
    }
}

#[test]
fn host_generated_errors_have_the_headers() {
    for reply in collect_host_errors("security_headers", ("accept", "*/*")) {
        assert_eq!(
            reply.header("x-content-type-options"),
            ["nosniff"],
            "{}",
            reply.status
        );
    }
}

#[test]
fn other_headers_and_line_breaks_are_refused() {
    for (entry, reason) in [
        (r#"content-length = "0""#, "not a security header"),
        (
            r#"referrer-policy = "a\r\nb: c""#,
            "the value of `referrer-policy`",
        ),
    ] {
        assert_settings_rejected(
            &format!(r#"builtin = "security_headers", headers = {{ {entry} }}"#),
            reason,
        );
    }
}
