//! Tests HTTP errors, unhandled errors, traps, and their handlers.

use crate::support::*;

#[test]
fn a_failure_affects_one_request_is_logged_once_and_leaks_no_detail() {
    let bare = json!({ "type": "about:blank", "title": "Internal Server Error", "status": 500 });
    let failures = [
        ("/error", ["secret-detail", "routes.rs", "cause=error"]),
        ("/panic", ["secret-detail", "routes.rs", "cause=trap"]),
        ("/recurse", ["stack overflow", "method=GET", "cause=trap"]),
        ("/alloc/200", ["memory limit", "128.0 MiB", "cause=memory"]),
    ];
    for host in run("probe").start_in_each_isolation() {
        for (path, _) in failures {
            let request = host.request("GET", path).header("accept", "text/html");
            assert_eq!(request.send().assert_problem(500), bare);
            assert_eq!(host.get("/name").assert_ok(), "probe");
        }
        let log = host.stop();
        assert_eq!(log.find_lines("ERROR").len(), failures.len());
        assert_eq!(log.find_lines("secret-detail").len(), 2);
        for (path, parts) in failures {
            let line = log.assert_logged_once(&format!("path={path}"));
            parts.iter().for_each(|part| assert_contains(&line, part));
        }
    }
}

#[test]
fn a_trap_does_not_affect_other_requests_on_its_http2_connection() {
    let host = run("sdk-features").start();
    let client = host.connect_http2();
    let waiting = client.request("GET", "/gate").start();
    host.log.wait_for_line("at the gate");
    client.get("/errors/panic/boom").assert_problem(500);
    client.put("/state/gate", "true").assert_status(204);
    waiting.wait_for_reply().assert_status(204);
}

#[test]
fn an_http_error_carries_its_detail_headers_and_extensions_and_is_not_logged() {
    let host = run("sdk-features").middleware("probe-middleware").start();
    let reply = host.get("/errors/detailed");
    let expected = json!({
        "type": "about:blank",
        "title": "Conflict",
        "status": 409,
        "detail": "already taken",
        "seat": 7,
    });
    assert_eq!(reply.assert_problem(409), expected);
    assert_eq!(reply.header("x-holder"), ["ada"]);
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn an_error_with_a_status_of_success_is_a_500() {
    let host = run("sdk-features").start();
    host.get("/errors/status/200").assert_problem(500);
    host.log.wait_for_line("400 to 599, not 200");
}

#[test]
fn a_status_handler_handles_unmatched_routes_and_raised_errors_inside_app_middleware() {
    let host = run("sdk-features").start();
    for (path, status) in [
        ("/nowhere", 404),
        ("/errors/status/404", 404),
        ("/dav", 405),
    ] {
        let reply = host.get(path);
        assert_eq!(
            reply.assert_status(status),
            format!("custom page for {path}")
        );
        assert_eq!(reply.header("x-trail"), ["app"]);
    }
    assert_eq!(host.get("/dav").header("allow"), ["PROPFIND, REPORT"]);
    assert_eq!(host.get("/respond/status/404").assert_status(404), "body");
}

#[test]
fn a_type_handler_answers_only_errors_of_its_type() {
    let host = run("sdk-features").start();
    let handled = host.get("/errors/int/x").assert_status(400);
    assert_eq!(handled, "not a number: invalid digit found in string");
    host.get("/errors/float/x").assert_problem(500);
    assert_contains(
        &host.stop().assert_logged_once("ERROR"),
        "invalid float literal",
    );
}

#[test]
fn a_status_handler_that_fails_gives_a_plain_500() {
    let host = run("sdk-features").start();
    host.get("/errors/status/418").assert_problem(500);
    host.stop().assert_logged_once("the handler failed too");
}

#[test]
fn the_server_error_handler_answers_errors_and_panics_outside_all_middleware() {
    for handler in ["handled", "by-status"] {
        let launch = run("sdk-features").middleware("probe-middleware");
        let flags = format!("--debug --max-concurrency 1 --env SERVER_ERRORS={handler}");
        for host in launch.flags(flags).start_in_each_isolation() {
            for (path, cause) in [("/errors/float/x", "invalid"), ("/errors/panic/up", ": up")] {
                let reply = host.get(path);
                assert_contains(&reply.assert_status(502), &format!("sorry about {path}"));
                assert_contains(&reply.assert_status(502), cause);
                assert_eq!(reply.header("x-order"), [""; 0]);
            }
            let log = host.stop();
            assert_eq!(log.find_lines("apologising").len(), 2);
            assert_eq!(log.find_lines("request failed").len(), 2);
        }
    }
}

#[test]
fn the_server_error_handler_does_not_get_a_deliberate_500() {
    let host = run("sdk-features")
        .flags("--env SERVER_ERRORS=handled")
        .start();
    let problem = host.get("/errors/status/500").assert_problem(500);
    assert_eq!(problem["detail"], "as asked");
}

#[test]
fn a_server_error_handler_that_panics_runs_once_and_both_causes_are_logged() {
    let host = run("sdk-features")
        .flags("--env SERVER_ERRORS=panicking")
        .start();
    host.get("/errors/float/x").assert_problem(500);
    let log = host.stop();
    log.assert_logged_once("apologising");
    log.assert_order(&["invalid float literal", "the handler failed too"]);
}
