//! Tests WebSocket handshakes, origin checks and subscriber limits.

use crate::support::*;

#[test]
fn a_handshake_passes_through_every_middleware() {
    let host = run("probe").middleware("probe-middleware").start();
    let socket = host.open_websocket("/ws/a");
    let order = Vec::from_iter(socket.headers.get_all("x-order"));
    assert_eq!(order, ["A", "B", "C", "outer"]);
    assert_eq!(
        host.try_open_websocket("/ws/a", &[("x-deny", "1")])
            .unwrap_err(),
        403
    );
    assert_eq!(host.try_open_websocket("/nowhere", &[]).unwrap_err(), 404);
    assert_eq!(host.try_open_websocket("/hello", &[]).unwrap_err(), 200);
}

#[test]
fn a_plain_request_gets_426() {
    let host = run("probe").start();
    for client in host.iter_protocols() {
        client.get("/ws/a").assert_problem(426);
    }
    assert_eq!(host.get("/ws/a").header("upgrade"), ["websocket"]);
    host.post("/ws/a", "").assert_problem(405);
    for invalid_header in [
        ("sec-websocket-version", "8"),
        ("sec-websocket-key", "short"),
    ] {
        assert_eq!(
            host.try_open_websocket("/ws/a", &[invalid_header])
                .unwrap_err(),
            426
        );
    }
    assert_not_contains(&host.get("/openapi.json").assert_ok(), "/ws/");
}

#[test]
fn gates_handlers_and_middleware_can_refuse() {
    let host = run("realtime-app").admin().start();
    for (target, status) in [
        ("/gated", 401),
        ("/refuse", 403),
        ("/vetoed", 403),
        ("/false-101", 500),
    ] {
        assert_eq!(
            host.try_open_websocket(target, &[]).unwrap_err(),
            status,
            "{target}"
        );
    }
    host.log
        .wait_for_line("status 101 without accepting a WebSocket");
    host.wait_for_status("realtime_app", "subscribers", 0);
    let mut socket = host
        .try_open_websocket("/gated", &[("x-api-key", "the-key-of-the-tester")])
        .unwrap();
    assert_eq!(socket.round_trip("hello"), "hello");
}

#[test]
fn another_origin_is_refused_unless_the_route_allows_it() {
    let host = run("realtime-app").start();
    let client = host.with_authority("app.test");
    let get_status = |target, origin| {
        client
            .try_open_websocket(target, &[("origin", origin)])
            .err()
            .unwrap_or(101)
    };
    for own in ["http://app.test", "https://APP.test"] {
        assert_eq!(get_status("/talk", own), 101, "{own}");
    }
    for foreign in [
        "null",
        "",
        "http://app.test:81",
        "http://app.test.evil.test",
        "https://friend.test",
    ] {
        assert_eq!(get_status("/talk", foreign), 403, "{foreign}");
    }
    assert_eq!(get_status("/open", "https://friend.test"), 101);
    assert_eq!(get_status("/open", "http://friend.test"), 403);
}

#[test]
fn an_origin_that_could_never_match_fails_the_load() {
    let log = run("realtime-app")
        .flags("--env ORIGIN=friend.test")
        .assert_exit_code(2);
    log.assert_contains_all(&["route `/open`", "`friend.test` is not an origin"]);
}

#[test]
fn the_routes_preferred_subprotocol_is_negotiated() {
    let host = run("realtime-app").start();
    let offer = [("sec-websocket-protocol", "v0, v1, v2")];
    let mut socket = host.try_open_websocket("/open", &offer).unwrap();
    assert_eq!(socket.headers["sec-websocket-protocol"], "v2");
    assert_eq!(socket.round_trip("protocol"), "v2");
    assert_eq!(host.open_websocket("/open").round_trip("protocol"), "");
}

#[test]
fn subscribers_have_their_own_limit_and_do_not_count_as_connections() {
    let host = run("probe")
        .flags("--max-subscribers 4 --max-connections 2")
        .start();
    let mut sockets = [(); 2].map(|()| host.open_websocket("/ws/a"));
    let _feeds = [(); 2].map(|()| host.request("GET", "/events/a").start().wait_for_head());
    assert_eq!(host.try_open_websocket("/ws/a", &[]).unwrap_err(), 503);
    host.get("/events/a").assert_problem(503);
    host.log.wait_for_line("--max-subscribers");
    host.get("/hello").assert_ok();
    sockets[0].close(1000, "");
    drop(sockets);
    wait_until("a handshake succeeds again", || {
        host.try_open_websocket("/ws/a", &[]).is_ok()
    });
}

#[test]
fn a_route_takes_the_origin_patterns_of_cors() {
    let host = run("realtime-app")
        .flags("--env ORIGIN=https://*.friend.test:8443")
        .start();
    for (origin, expected) in [
        ("https://a.friend.test:8443", 101),
        ("https://a.b.friend.test:8443", 101),
        ("https://friend.test:8443", 403),
        ("https://a.friend.test", 403),
        ("http://a.friend.test:8443", 403),
        ("https://notfriend.test:8443", 403),
        ("https://other.test/.friend.test:8443", 403),
    ] {
        let status = host
            .try_open_websocket("/open", &[("origin", origin)])
            .err();
        assert_eq!(status.unwrap_or(101), expected, "{origin}");
    }
}

#[test]
fn only_a_trusted_proxy_can_report_the_host_that_the_client_addressed() {
    const HOST: &str = "x-forwarded-host";
    const PORT: &str = "x-forwarded-port";
    for (flags, status_if_matching) in [("", 403), ("--trusted-proxy 127.0.0.1", 101)] {
        let host = run("realtime-app").flags(flags).start();
        for (forwarded, expected) in [
            (&[(HOST, "app.test:8443")][..], status_if_matching),
            (&[(HOST, "App.test:8443, inner.test")], status_if_matching),
            (&[(HOST, "app.test"), (PORT, "8443")], status_if_matching),
            (&[(PORT, "8443")], status_if_matching),
            (
                &[(HOST, "app.test:8443"), ("x-forwarded-proto", "wss")],
                status_if_matching,
            ),
            (&[(HOST, "other.test:8443")], 403),
            (&[(HOST, "app.test:1"), (PORT, "8443")], 403),
            (&[], 403),
        ] {
            let headers = [forwarded, &[("origin", "https://app.test:8443")]].concat();
            let status = host
                .with_authority("app.test")
                .try_open_websocket("/talk", &headers)
                .err();
            assert_eq!(status.unwrap_or(101), expected, "{flags} {forwarded:?}");
        }
    }
}

#[test]
fn each_refusal_logs_the_origin_and_the_hosts_compared() {
    let host = run("realtime-app")
        .flags("--trusted-proxy 127.0.0.1")
        .start();
    let headers = [
        ("origin", "https://other.test"),
        ("x-forwarded-host", "app.test:8443"),
    ];
    let refusal = host
        .with_authority("inner.test")
        .try_open_websocket("/talk", &headers);
    assert_eq!(refusal.unwrap_err(), 403);
    let line = host.stop().assert_logged_once("refused a WebSocket");
    assert_contains(&line, "origin `https://other.test`");
    assert_contains(&line, "host `inner.test`, `app.test:8443`");
}
