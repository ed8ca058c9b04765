//! Tests hook components, middleware components, and components built without the SDK.

use crate::support::*;

#[test]
fn hook_components_start_and_stop_in_the_order_given_before_the_app() {
    let launch = run("probe").hook("raw-app").hook("probe-hook");
    let log = launch.start().stop();
    log.assert_order(&["raw startup", "hook up", "enter a"]);
    log.assert_order(&["raw shutdown", "hook down", "down 1"]);
}

#[test]
fn the_last_middleware_component_is_outermost() {
    let launch = run("probe").middleware("raw-middleware");
    let launch = launch
        .middleware("body-middleware")
        .middleware("probe-middleware");
    for host in launch.start_in_each_isolation() {
        for (path, status) in [("/hello", 200), ("/sleep/10", 200), ("/nowhere", 404)] {
            let reply = host.get(path);
            reply.assert_status(status);
            let order = reply.header("x-order").join(" ");
            assert_eq!(order, "A B C raw transformer outer");
        }
    }
}

#[test]
fn a_component_sees_the_404_and_405_of_an_app_without_middleware() {
    let host = run("hello").middleware("probe-middleware").start();
    for (reply, status) in [(host.get("/nowhere"), 404), (host.post("/", ""), 405)] {
        reply.assert_problem(status);
        assert_eq!(reply.header("x-order"), ["outer"]);
    }
}

#[test]
fn a_component_can_answer_without_the_app() {
    let host = run("probe").middleware("probe-middleware").start();
    let denied = host.request("POST", "/count").header("x-deny", "").send();
    denied.assert_problem(403);
    assert_eq!(denied.header("x-order"), [""; 0]);
    assert_eq!(host.post("/count", "").assert_ok(), "1");
}

#[test]
fn request_state_crosses_components_both_ways_and_ends_with_its_request() {
    for host in run("sdk-features")
        .middleware("body-middleware")
        .start_in_each_isolation()
    {
        let build_request = || host.request("GET", "/state/user/of-request");
        let reply = build_request().header("x-login", "ada").send();
        assert_eq!(reply.json(), "ada");
        assert_eq!(reply.header("x-request-state"), ["trail user"]);
        assert_eq!(build_request().send().json(), Value::Null);
    }
}

#[test]
fn a_component_shares_app_state_and_keeps_its_private_state() {
    let host = run("sdk-features").middleware("body-middleware").start();
    assert_eq!(host.get("/state/transformer.shared").json(), true);
    assert_eq!(host.get("/state/transformer.requests").json(), Value::Null);
    let as_private = host.get("/state/transformer.requests/private");
    assert_eq!(as_private.json(), Value::Null);
    host.put("/state/transformer.requests", "100")
        .assert_status(204);
    host.stop()
        .assert_logged_once("transformer down after 4 requests");
}

#[test]
fn a_component_can_send_a_request_to_another_route() {
    let host = run("probe").middleware("body-middleware").start();
    let request = host.request("GET", "/items/1");
    assert_eq!(
        request
            .header("x-set-target", "/units/kg")
            .send()
            .assert_ok(),
        "kg"
    );
}

#[test]
fn a_trap_in_the_app_is_an_error_to_the_component_and_is_logged_once() {
    let host = run("probe").middleware("body-middleware").start();
    host.get("/panic").assert_problem(500);
    let rescued = host
        .request("GET", "/recurse")
        .header("x-rescue", "")
        .send();
    assert_eq!(rescued.assert_ok(), "rescued from stack overflow");
    let log = host.stop();
    log.assert_logged_once("secret-detail");
    log.assert_logged_once("stack overflow");
}

#[test]
fn a_trap_in_a_component_fails_one_request_and_names_the_component() {
    let host = run("probe").middleware("body-middleware").start();
    let crashed = host.request("GET", "/hello").header("x-crash", "").send();
    crashed.assert_problem(500);
    host.get("/hello").assert_ok();
    assert_contains(
        &host.stop().assert_logged_once("request failed"),
        "probe/body_middleware",
    );
}

#[test]
fn limits_give_the_same_status_behind_a_component() {
    for (limit, path, status) in [
        ("--cpu-limit 200ms", "/spin", 503),
        ("--request-timeout 300ms", "/sleep/3600000", 504),
    ] {
        let host = run("probe")
            .middleware("body-middleware")
            .flags(limit)
            .start();
        host.get(path).assert_problem(status);
        host.stop().assert_logged_once("request failed");
    }
}

#[test]
fn a_timeout_in_a_component_responds_immediately_and_lets_the_app_finish() {
    let host = run("sdk-features").middleware("body-middleware").start();
    let request = host.request("GET", "/gate");
    request
        .header("x-component-deadline", "20")
        .send()
        .assert_problem(504);
    host.put("/state/gate", "true").assert_status(204);
    host.stop().assert_logged_once("through the gate");
}

#[test]
fn a_component_cannot_run_the_app_twice() {
    let host = run("probe").middleware("raw-middleware").start();
    let twice = host.request("POST", "/count").header("x-twice", "").send();
    twice.assert_problem(500);
    assert_eq!(host.post("/count", "").assert_ok(), "2");
    host.stop().assert_logged_once("`chain.next` called twice");
}

#[test]
fn an_app_without_a_manifest_gets_its_two_hooks_and_every_request() {
    for host in run("raw-app")
        .middleware("probe-middleware")
        .start_in_each_isolation()
    {
        let reply = host.request("PURGE", "/any/../path?a=1").send();
        assert_eq!(reply.assert_ok(), r#"Method::Other("PURGE") /path?a=1"#);
        assert_eq!(reply.header("x-order"), ["outer"]);
        assert!(host.post("/echo", random_bytes(MIB)).body == random_bytes(MIB));
        assert_eq!(
            host.stop().get_guest_lines(),
            ["raw startup 0", "raw shutdown 0"]
        );
    }
}

#[test]
fn a_wit_contract_violation_fails_only_its_request() {
    let host = run("raw-app").start();
    for (path, reason) in [
        ("/many-headers", "1000 headers"),
        ("/many-bodies", "bodies at once"),
        ("/huge-write", "bytes at once"),
        ("/impossible-length", "must be less than 2^60"),
        ("/exit", "exit"),
    ] {
        host.get(path).assert_problem(500);
        assert_contains(&host.log.wait_for_line(&format!("path={path}")), reason);
        host.get("/").assert_ok();
    }
}
