//! Tests the trusted hosts middleware.

use super::*;

#[test]
fn only_listed_names_are_served() {
    let host = run_with_layers("trusted_hosts").start();
    for (name, status) in [
        ("app.example", 200),
        ("APP.example.:8000", 200),
        ("a.b.app.example", 200),
        ("evilapp.example", 400),
        ("app.example.evil.example", 400),
        ("", 400),
    ] {
        host.get_with_headers("/hello", &[("host", name)])
            .assert_status(status);
    }
    host.connect_http2().get("/hello").assert_problem(400);
}

#[test]
fn a_list_without_names_is_refused() {
    assert_settings_rejected(r#"builtin = "trusted_hosts", hosts = []"#, "at least one");
    assert_settings_rejected(
        r#"builtin = "trusted_hosts", hosts = ["https://a.example"]"#,
        "not a host name",
    );
}
