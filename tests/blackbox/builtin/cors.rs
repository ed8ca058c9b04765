//! Tests cross-origin requests and their preflights.

use super::*;

const ORIGIN: &str = "https://app.example";
const ALLOW: &str = "access-control-allow-origin";

fn send_preflight(host: &Host, origin: &str, method: &str, headers: &str) -> Reply {
    let preflight_headers = [
        ("origin", origin),
        ("access-control-request-method", method),
        ("access-control-request-headers", headers),
    ];
    host.request("OPTIONS", "/echo")
        .headers(&preflight_headers)
        .send()
}

#[test]
fn only_allowed_origins_can_read_a_response_or_an_error() {
    let host = run_with_layers("cors").start();
    for (origin, is_allowed) in [
        (ORIGIN, true),
        ("https://a.app.example:8443", true),
        ("https://a.app.example", false),
        ("https://evilapp.example:8443", false),
        ("https://evil.example/.app.example:8443", false),
        ("https://app.example.evil.example", false),
        ("http://app.example", false),
        ("null", false),
    ] {
        for (path, status) in [("/hello", 200), ("/denied", 401), ("/panic", 500)] {
            let reply = host.get_with_headers(path, &[("origin", origin)]);
            reply.assert_status(status);
            assert_eq!(reply.header("vary"), ["Origin"]);
            for (name, value) in [
                (ALLOW, origin),
                ("access-control-allow-credentials", "true"),
                ("access-control-expose-headers", "x-total"),
            ] {
                assert_eq!(
                    reply.header(name),
                    Vec::from_iter(is_allowed.then_some(value))
                );
            }
        }
    }
    assert_eq!(host.get("/hello").header("vary"), ["Origin"]);
}

#[test]
fn a_preflight_is_answered_in_every_scope() {
    for (scope, layers) in SCOPES
        .into_iter()
        .flat_map(|at| [(at, "cors"), (at, "guest,cors")])
    {
        let host = run_with_scoped_layers(scope, layers).start();
        let reply = send_preflight(&host, ORIGIN, "PUT", "Content-Type, authorization");
        reply.assert_status(204);
        assert_eq!(reply.header(ALLOW), [ORIGIN]);
        assert_eq!(reply.header("access-control-allow-methods"), ["PUT"]);
        assert_eq!(
            reply.header("access-control-allow-headers"),
            ["Content-Type, authorization"]
        );
        assert_eq!(reply.header("access-control-max-age"), ["60"]);
        host.request("OPTIONS", "/echo").send().assert_problem(405);
    }
}

#[test]
fn a_preflight_needs_no_instance_and_grants_only_what_is_listed() {
    let (host, _running) = start_saturated(run_with_layers("cors"));
    send_preflight(&host, ORIGIN, "PUT", "").assert_status(204);
    for (origin, method, headers) in [
        ("https://evil.example", "PUT", ""),
        (ORIGIN, "PURGE", ""),
        (ORIGIN, "PUT", "content-type, x-secret"),
    ] {
        let reply = send_preflight(&host, origin, method, headers);
        reply.assert_problem(403);
        assert_eq!(reply.header(ALLOW), [""; 0]);
        assert_eq!(reply.header("vary"), ["Origin"]);
    }
}

#[test]
fn the_outermost_layer_takes_precedence() {
    let foreign_origin = [("origin", "https://other.example")];
    let public = run_with_layers("cors-public").start();
    assert_eq!(
        public
            .get_with_headers("/hello", &foreign_origin)
            .header(ALLOW),
        ["*"]
    );
    send_preflight(&public, foreign_origin[0].1, "PURGE", "x-any").assert_status(204);
    let narrowed = run_with_layers("cors,cors-public").start();
    for path in ["/hello", "/panic"] {
        assert_eq!(
            narrowed
                .get_with_headers(path, &foreign_origin)
                .header(ALLOW),
            [""; 0]
        );
    }
}

#[test]
fn host_generated_errors_have_cors_headers() {
    for reply in collect_host_errors("cors", ("origin", ORIGIN)) {
        assert_eq!(reply.header(ALLOW), [ORIGIN], "{}", reply.status);
        assert_eq!(reply.header("vary"), ["Origin"]);
    }
}

#[test]
fn unsafe_or_invalid_origins_are_rejected() {
    run_with_layers("cors-unsafe")
        .assert_exit_code(2)
        .assert_logged_once("every site act as the user");
    assert_settings_rejected(r#"builtin = "cors""#, "at least one");
    assert_settings_rejected(
        r#"builtin = "cors", origins = ["https://app.example/"]"#,
        "not an origin",
    );
}
