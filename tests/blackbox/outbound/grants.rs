//! Tests which origins and addresses a guest can reach.

use std::fs;

use super::*;

#[test]
fn an_origin_that_was_not_granted_is_named_with_the_setting_that_grants_it() {
    let (granted, other) = (Mock::start(), Mock::start());
    let host = run_outbound_app(&[&granted]).start();
    let problem = host
        .get(format_call("text", other.url("/hello?key=secret")))
        .assert_problem(502);
    assert_eq!(problem.get("detail"), None);
    let line = host.log.wait_for_line("refused a call");
    assert_contains(&line, &format!("`--allow-outbound {}`", other.url("")));
    assert_contains(&line, "`allow_outbound`");

    let redirect_url = granted.url(&format!("/status/302?{}", other.url("/hello")));
    assert_eq!(
        host.get(format_call("kind", redirect_url)).assert_ok(),
        "Denied"
    );
    let by_name = format!("http://localhost:{}/hello", granted.port);
    assert_eq!(host.get(format_call("kind", by_name)).assert_ok(), "Denied");
    let userinfo_url = format!("{}@127.0.0.1:{}/hello", granted.url(""), other.port);
    assert_eq!(
        host.get(format_call("kind", userinfo_url)).assert_ok(),
        "InvalidRequest"
    );
    assert_eq!(other.count_connections(), 0);
    host.stop().assert_not_contains("secret");
}

#[test]
fn a_wildcard_never_reaches_loopback_by_a_name_a_redirect_or_a_pooled_connection() {
    let (named, unnamed) = (Mock::start(), Mock::start());
    let host = run_outbound_app(&[&named])
        .flags("--allow-outbound *")
        .start();
    assert_eq!(
        host.get(format_call("text", named.url("/hello")))
            .assert_ok(),
        "hello"
    );
    for name in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        let url = format!("http://{name}:{}/hello", unnamed.port);
        assert_eq!(
            host.get(format_call("kind", &url)).assert_ok(),
            "Denied",
            "{url}"
        );
        let redirect_url = named.url(&format!("/status/307?{url}"));
        assert_eq!(
            host.get(format_call("kind", redirect_url)).assert_ok(),
            "Denied",
            "{url}"
        );
    }
    // The pool now has a connection to the same socket address.
    let alias = format!("http://localhost:{}/hello", named.port);
    assert_eq!(host.get(format_call("kind", alias)).assert_ok(), "Denied");
    assert_eq!(unnamed.count_connections(), 0);
    host.log.wait_for_line("a wildcard grant does not allow");
}

#[test]
fn each_tenant_has_its_own_grants_and_those_of_the_defaults() {
    let (common, private) = (Mock::start(), Mock::start());
    let format_table = |name| format_app(name, "outbound-app", "required = true");
    let config = format!(
        "[defaults]\nallow_outbound = '{}'\n{}\nallow_outbound = ['{}']\n{}",
        common.url(""),
        format_table("one"),
        private.url(""),
        format_table("two"),
    );
    let config_dir = ConfigDirectory::new(config);
    let host = config_dir.run().start();
    for (app, server, status) in [
        ("one", &common, 200),
        ("two", &common, 200),
        ("one", &private, 200),
        ("two", &private, 502),
    ] {
        host.app_client(app)
            .get(format_call("text", server.url("/hello")))
            .assert_status(status);
    }
    assert_eq!(common.count_connections(), 2, "tenants share no connection");
}

#[test]
fn a_grant_that_is_not_an_origin_is_a_usage_error() {
    let launch = run("outbound-app").flags("--allow-outbound api.example.com");
    launch
        .assert_exit_code(2)
        .assert_logged_once("`https://api.example.com`");
}

#[test]
fn tls_is_verified_and_negotiates_either_protocol() {
    let (trusted, misnamed) = (
        Certificate::new("localhost"),
        Certificate::new("other.test"),
    );
    let roots = tempfile::NamedTempFile::new().unwrap();
    fs::write(&roots, trusted.pem() + &misnamed.pem()).unwrap();
    let (http1, http2) = (
        Mock::with_tls(&trusted, "http/1.1"),
        Mock::with_tls(&trusted, "h2"),
    );
    let untrusted_servers =
        [misnamed, Certificate::new("localhost")].map(|own| Mock::with_tls(&own, "h2"));
    let launch = run_outbound_app(&[&http1, &http2, &untrusted_servers[0], &untrusted_servers[1]]);
    let host = launch.host_env("SSL_CERT_FILE", roots.path()).start();

    for (server, version) in [(&http1, "HTTP/1.1"), (&http2, "HTTP/2.0")] {
        let observed = host.get(format_call("json", server.url("/inspect"))).json();
        assert_contains(observed["line"].as_str().unwrap(), version);
        let echo = format_call("stream", server.url("/echo")) + "&method=POST";
        assert!(host.post(echo, random_bytes(MIB)).body == random_bytes(MIB));
    }
    assert_eq!(
        host.get(format_call("many/8", http2.url("/meet/8")))
            .assert_ok(),
        "x".repeat(8)
    );
    assert_eq!(http2.count_connections(), 1);
    for untrusted_server in &untrusted_servers {
        host.get(format_call("text", untrusted_server.url("/hello")))
            .assert_problem(502);
    }
    host.log.wait_for_lines(2, "certificate is not trusted");
}
