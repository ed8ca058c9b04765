//! Tests the `body_limit` of routes, routers and apps.

use crate::support::*;

/// Posts `size` bytes over each protocol, with and without a declared length.
fn post_in_each_form(host: &Host, path: &str, headers: &[(&str, &str)], size: usize) -> Vec<Reply> {
    let post = |client: Client| {
        let build_request = || client.request("POST", path).headers(headers);
        [
            build_request().body(vec![0; size]).send(),
            build_request().send_chunked(vec![0; size]),
        ]
    };
    host.iter_protocols().flat_map(post).collect()
}

/// Asserts that `path` accepts `limit` bytes, and that one more gets a 413 that names `limit`.
#[track_caller]
fn assert_limit(host: &Host, path: &str, headers: &[(&str, &str)], limit: usize) {
    for reply in post_in_each_form(host, path, headers, limit) {
        assert_eq!(reply.assert_ok(), limit.to_string());
    }
    for reply in post_in_each_form(host, path, headers, limit + 1) {
        assert_contains(&reply.assert_status(413), &format!("= {limit} bytes"));
    }
}

#[test]
fn the_innermost_limit_applies_exactly() {
    let host = run("body-limits").flags("--env APP_LIMIT=1500").start();
    for (path, limit) in [
        ("/default", 1500),
        ("/small", 1000),
        ("/large", 200_000),
        ("/router/inherited", 2000),
        ("/router/nested/inherited", 2000),
        ("/router/own", 3000),
    ] {
        assert_limit(&host, path, &[], limit);
        assert_limit(&host, path, &[("x-read", "")], limit);
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn the_operators_limit_caps_a_route_and_the_413_names_the_lower_limit() {
    let host = run("body-limits").flags("--body-limit 4KiB").start();
    for reply in post_in_each_form(&host, "/large", &[], 4097) {
        assert_contains(&reply.assert_status(413), "--body-limit = 4.0 KiB");
    }
    let reply = host.post("/small", vec![0; 4097]);
    assert_contains(&reply.assert_status(413), "`body_limit` = 1000 bytes");
}

#[test]
fn raising_the_operators_limit_does_not_raise_it_for_a_route_without_one() {
    let host = run("body-limits").flags("--body-limit 1GiB").start();
    host.post("/huge", vec![0; 16 * MIB + 1]).assert_ok();
    host.post("/default", vec![0; 16 * MIB]).assert_ok();
    let mut socket = host.open_socket();
    socket.send_head("POST /default", &["content-length: 16777217"]);
    assert_eq!(socket.read_status(), 413);
}

#[test]
fn a_declared_length_is_refused_before_the_body_is_sent_or_a_guest_runs() {
    let host = run("body-limits").start();
    for (path, limit) in [("/small", 1000), ("/large", 200_000)] {
        let read_first_head = |length: usize| {
            let length = format!("content-length: {length}");
            let mut socket = host.open_socket();
            socket.send_head(&format!("POST {path}"), &[&length, "expect: 100-continue"]);
            socket.read_head()
        };
        assert_contains(&read_first_head(limit), "HTTP/1.1 100");
        let head = read_first_head(limit + 1);
        assert_contains(&head, "HTTP/1.1 413");
        assert_not_contains(&head, "x-guest");
    }
}

#[test]
fn a_chunked_body_is_refused_before_it_ends() {
    let host = run("body-limits").start();
    let mut socket = host.open_socket();
    socket.send_head("POST /small", &["transfer-encoding: chunked"]);
    socket.send(format!("3e9\r\n{}\r\n", "x".repeat(1001)));
    assert_eq!(socket.read_status(), 413);
}

#[test]
fn a_rewritten_request_has_the_limit_of_its_new_route() {
    let launch = run("body-limits").flags("--env APP_LIMIT=1500");
    for (launch, header) in [
        (launch.clone(), "x-rewrite"),
        (launch.middleware("body-middleware"), "x-set-target"),
    ] {
        let host = launch.start();
        assert_limit(&host, "/unmatched", &[(header, "/large")], 200_000);
        assert_limit(&host, "/unmatched", &[(header, "/router/own")], 3000);
        assert_limit(&host, "/unmatched", &[(header, "/small")], 1000);
        assert_limit(&host, "/large", &[(header, "/small")], 1000);
        assert_limit(&host, "/large", &[(header, "/small"), ("x-read", "")], 1000);
        assert_limit(&host, "/small", &[(header, "/large")], 1000);
    }
}

#[test]
fn middleware_reads_an_unmatched_request_up_to_the_apps_limit() {
    let host = run("body-limits").flags("--env APP_LIMIT=1500").start();
    for (size, status) in [(1500, 404), (1501, 413), (100_000, 413)] {
        for reply in post_in_each_form(&host, "/unmatched", &[("x-read", "")], size) {
            reply.assert_problem(status);
        }
    }
}

#[test]
fn a_call_from_another_app_has_the_limit_of_the_callees_route() {
    let caller = format_app("a", "body-limits", "allow_apps = ['b']");
    let (_directory, host) = serve_config(caller + &format_app("b", "body-limits", ""));
    let client = host.app_client("a");
    for (path, limit) in [("small", 1000), ("large", 200_000)] {
        let target = format!("/forward?http://b.internal/{path}");
        let reply = client.post(&target, vec![0; limit]);
        assert_eq!(reply.assert_ok(), format!("200 {limit}"));
        let build_request = || client.request("POST", &target);
        for reply in [
            build_request().body(vec![0; limit + 1]).send(),
            build_request().send_chunked(vec![0; limit + 1]),
        ] {
            assert_contains(&reply.assert_ok(), &format!("= {limit} bytes"));
        }
    }
}

#[test]
fn inspect_lists_the_limit_of_each_route() {
    let inspect = sillo_host("inspect --json").arg(guest("body-limits"));
    let patterns = ["/default", "16777216", "/small", "\"body_limit\": 1000"];
    inspect.assert_exit_code(0).assert_order(&patterns);
}
