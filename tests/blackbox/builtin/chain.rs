//! Tests the order of built-in and guest layers, with `request_id` as the representative built-in.

use super::*;

#[test]
fn a_layer_runs_between_two_guest_layers_in_every_scope() {
    for scope in SCOPES {
        for host in
            run_with_scoped_layers(scope, "guest,request_id,guest").start_in_each_isolation()
        {
            let reply = host.get("/id");
            assert_eq!(reply.header("x-request-id"), [reply.assert_ok()]);
            assert_eq!(reply.header("x-seen"), ["true false", "false true"]);
        }
    }
}

#[test]
fn only_app_layers_run_for_an_unmatched_path() {
    for (scope, layers, ids) in [
        ("app", "request_id", 1),
        ("app", "guest,request_id", 1),
        ("router", "request_id", 0),
    ] {
        let reply = run_with_scoped_layers(scope, layers)
            .start()
            .get("/nowhere");
        reply.assert_problem(404);
        assert_eq!(reply.header("x-request-id").len(), ids);
    }
}

#[test]
fn an_unmatched_path_behind_built_in_layers_needs_no_instance() {
    let (host, _running) = start_saturated(run_with_layers("request_id"));
    host.get("/hello").assert_problem(503);
    host.get("/nowhere").assert_problem(404);
}

#[test]
fn a_rewritten_request_gets_the_layers_of_its_new_route() {
    let host = run_with_scoped_layers("route", "request_id")
        .middleware("body-middleware")
        .start();
    let reply = host.get_with_headers("/nowhere", &[("x-set-target", "/id")]);
    assert_eq!(reply.header("x-request-id"), [reply.assert_ok()]);
    let host = run_with_layers("guest,request_id").start();
    assert_eq!(
        host.get_with_headers("/id", &[("x-set-target", "/hello")])
            .assert_ok(),
        "hello"
    );
}

#[test]
fn an_error_keeps_its_type_and_gains_headers_through_a_layer() {
    let host = run_with_scoped_layers("route", "request_id")
        .flags("--env HANDLERS=1")
        .start();
    let reply = host.get("/typed");
    assert_eq!(reply.assert_problem(400)["detail"], "not a number");
    assert_eq!(reply.header("x-request-id").len(), 1);
}

#[test]
fn cancelled_steps_do_not_displace_outer_layers() {
    let host = run_with_layers("guest,request_id,impatient,request_id-new").start();
    let reply = host.get("/hang");
    assert_eq!(reply.assert_ok(), "gave up");
    assert_eq!(reply.header("x-seen"), ["false true"]);
    assert_eq!(reply.header("x-new-id"), [""; 0]);
}

#[test]
fn a_middleware_component_can_have_built_in_layers() {
    for (flags, observed) in [("", &[][..]), ("--env BETWEEN=1", &["[true, false]"])] {
        let host = run("hello")
            .middleware("layered-middleware")
            .flags(flags)
            .start();
        let reply = host.get("/hello/you");
        reply.assert_ok();
        assert_eq!(reply.header("x-between"), observed);
        assert_eq!(reply.header("x-inner-id").len(), 1);
        assert_eq!(reply.header("x-inner-id"), reply.header("x-outer-id"));
    }
}

#[test]
fn the_operator_can_put_a_layer_on_either_side_of_a_component() {
    let id = r#"{ builtin = "request_id" }"#;
    let [raw, guard] = ["raw-middleware", "probe-middleware"].map(guest);
    for (list, ids_when_denied) in [
        (format!("{id}, {raw:?}, {guard:?}"), 0),
        (format!("{raw:?}, {id}, {guard:?}"), 0),
        (format!("{raw:?}, {guard:?}, {id}"), 1),
    ] {
        let config = Config::new("layered", &format!("middleware = [{list}]"));
        let host = config.launch().start();
        let reply = host.get("/id");
        assert_eq!(reply.header("x-request-id"), [reply.assert_ok()]);
        assert_eq!(reply.header("x-order"), ["raw", "outer"]);
        let denied = host.get_with_headers("/id", &[("x-deny", "")]);
        denied.assert_problem(403);
        assert_eq!(denied.header("x-request-id").len(), ids_when_denied);
    }
}

#[test]
fn invalid_settings_fail_the_load() {
    assert_settings_rejected(r#"builtin = "gzip""#, "must be one of");
    assert_settings_rejected(
        r#"builtin = "request_id", name = 1"#,
        "unknown field `name`",
    );
    run_with_layers("request_id-huge")
        .assert_exit_code(2)
        .assert_logged_once("over 8192 bytes");
}
