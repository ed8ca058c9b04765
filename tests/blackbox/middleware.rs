//! Tests middleware within an app.

use crate::support::*;

#[test]
fn the_last_added_is_outermost_and_request_state_starts_empty() {
    for host in run("probe").start_in_each_isolation() {
        for client in host.iter_protocols() {
            let reply = client.get("/order");
            assert_eq!(reply.assert_ok(), "C,B,A");
            assert_eq!(reply.header("x-order"), ["A", "B", "C"]);
        }
    }
}

#[test]
fn app_middleware_sees_http_errors_as_responses_but_not_failures() {
    let host = run("probe").start();
    for (reply, status, order) in [
        (host.get("/nowhere"), 404, "ABC"),
        (host.post("/hello", ""), 405, "ABC"),
        (host.post("/reject", ""), 401, "ABC"),
        (host.get("/error"), 500, ""),
        (host.get("/panic"), 500, ""),
    ] {
        reply.assert_problem(status);
        assert_eq!(reply.header("x-order").concat(), order);
    }
}

#[test]
fn app_then_router_then_route_middleware_runs_and_unwinds_in_reverse() {
    let reply = run("sdk-features").start().get("/layers/inner/trail");
    assert_eq!(reply.assert_ok(), "app outer2 outer1 inner route1 route2");
    let response_order = reply.header("x-trail").join(" ");
    assert_eq!(response_order, "route2 route1 inner outer1 outer2 app");
}

#[test]
fn router_middleware_does_not_run_for_an_unmatched_path() {
    let reply = run("sdk-features").start().get("/layers/nowhere");
    assert_eq!((reply.status, reply.header("x-trail")), (404, vec!["app"]));
}

#[test]
fn route_middleware_sees_an_http_error_as_an_error() {
    let reply = run("sdk-features").start().get("/layers/rescued");
    assert_eq!(reply.assert_ok(), "rescued from 403 Forbidden");
}

#[test]
fn a_rejection_applies_to_every_encoding_of_the_path() {
    let host = run("sdk-features").start();
    for path in ["/forbidden/a", "/%66orbidden/a", "/x/%2e./forbidden/a"] {
        let reply = host.get(path);
        reply.assert_problem(401);
        assert_eq!(reply.header("x-trail"), [""; 0]);
    }
}

#[test]
fn a_rewritten_request_is_routed_again_and_passes_each_layer_once() {
    for host in run("sdk-features").start_in_each_isolation() {
        let send_rewritten = |from, to| host.request("GET", from).header("x-set-path", to).send();
        for from in ["/nowhere", "/verb", "/layers/rescued"] {
            let trail = send_rewritten(from, "/layers/inner/trail").assert_ok();
            assert_eq!(trail, "app outer2 outer1 inner route1 route2");
        }
        let seat = send_rewritten("/match/1", "/extract/tuple/2/ada").json();
        assert_eq!(seat, json!([2, "ada"]));
        let observed = send_rewritten("/old?a=1", "/extract/./request").json();
        assert_eq!(observed["target"], "/extract/request?a=1");
        let miss = send_rewritten("/verb", "/gone").assert_status(404);
        assert_eq!(miss, "custom page for /gone");
        send_rewritten("/verb", "no slash").assert_problem(500);
    }
}

#[test]
fn a_changed_method_chooses_the_handler_and_keeps_the_body() {
    let host = run("sdk-features").start();
    for body in [vec![b'x'; 10], vec![b'x'; MIB]] {
        let request = host.request("PUT", "/extract/text").body(body.clone());
        assert!(request.header("x-set-method", "POST").send().body == body);
    }
}

#[test]
fn changed_headers_reach_the_handler() {
    let host = run("sdk-features").start();
    let request = host.request("GET", "/extract/request");
    let request = request.header("x-user", "eve").header("x-set-user", "ada");
    let expected = json!({ "host": host.address.to_string(), "x-user": "ada" });
    assert_eq!(request.send().json()["headers"], expected);
}

#[test]
fn the_handler_can_read_a_body_that_middleware_has_read() {
    let host = run("sdk-features").start();
    for length in [10, MIB] {
        let reply = host.post("/layers/measured", vec![b'x'; length]);
        assert_eq!(reply.assert_ok().len(), length);
        assert_eq!(reply.header("x-length"), [length.to_string()]);
    }
}

#[test]
fn a_timeout_in_middleware_cancels_the_handler_and_keeps_the_instance() {
    let host = run("sdk-features").start();
    let get_with_deadline = |ms, path| {
        host.request("GET", path)
            .header("x-app-deadline", ms)
            .send()
    };
    let problem = get_with_deadline("20", "/gate").assert_problem(504);
    assert_eq!(problem["detail"], "too slow for the middleware");
    host.put("/state/gate", "true").assert_status(204);
    assert_eq!(
        get_with_deadline("3600000", "/nap/50").assert_ok(),
        "rested"
    );
    host.stop().assert_not_contains("through the gate");
}
