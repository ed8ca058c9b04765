//! Tests the order in which dependencies are created and finalized.

use super::fixture::*;

#[test]
fn dependencies_are_created_outermost_first_and_finalized_in_reverse_before_the_head() {
    for host in run_api_app().start_in_each_isolation() {
        for _ in 0..2 {
            assert_eq!(
                host.get("/deps/inner/order").get_trail(),
                "make a, make b, make c, make d, handler, commit d, commit c, commit b, commit a"
            );
        }
    }
}

#[test]
fn an_apps_gate_and_dependencies_cover_every_route_but_not_a_404() {
    let host = run_variant("app-wide").start();
    let token = create_token(json!({}));
    let get = |path| host.get_with_headers(path, &[("authorization", &format!("Bearer {token}"))]);
    assert_eq!(get("/").get_trail(), "make a, commit a");
    assert_eq!(
        get("/later").get_trail(),
        "make a, make b, commit b, commit a"
    );
    assert_eq!(get("/missing").get_trail(), "");
    for path in ["/", "/later"] {
        host.get(path).assert_problem(401);
    }
}

#[test]
fn a_dependency_is_created_once_per_request_at_any_depth() {
    let host = run_api_app().start();
    assert_eq!(
        host.get("/deps/twice").get_trail(),
        "make a, make b, commit b, commit a"
    );
    assert_eq!(
        host.get("/deps/nested").get_trail(),
        "make a, make b, make outer, finish outer, commit b, commit a"
    );
}

#[test]
fn dependencies_roll_back_after_a_failed_handler_validation_or_later_dependency() {
    let host = run_api_app().start();
    let later = host.get_with_headers("/deps/inner/order", &[("x-fail", "make c")]);
    for (reply, status, trail) in [
        (host.get("/deps/error"), 404, "make a, undo a"),
        (host.get("/deps/conflict"), 409, "make a, undo a"),
        (
            host.get("/deps/input"),
            422,
            "make a, make b, undo b, undo a",
        ),
        (later, 409, "make a, make b, undo b, undo a"),
    ] {
        assert_eq!((reply.status, reply.get_trail()), (status, trail));
    }
}

#[test]
fn a_failed_commit_is_a_500_and_rolls_back_the_rest() {
    let host = run_api_app().start();
    let reply = host.get_with_headers("/deps/inner/order", &[("x-fail", "finish c")]);
    assert_not_contains(&reply.assert_problem(500).to_string(), "disk");
    let log = host.stop();
    log.assert_order(&[
        "handler",
        "commit d",
        "undo b",
        "undo a",
        "the disk is full",
    ]);
}

#[test]
fn a_failed_rollback_is_logged_and_keeps_the_handlers_error() {
    let host = run_api_app().start();
    host.get_with_headers("/deps/error", &[("x-fail", "finish a")])
        .assert_problem(404);
    assert_contains(
        &host.log.wait_for_line("failed to finish"),
        "the disk is full",
    );
}

#[test]
fn a_streamed_bodys_dependency_is_released_after_the_body() {
    let host = run_api_app().start();
    let reply = host.get("/deps/stream");
    assert_eq!(
        (&*reply.assert_ok(), reply.get_trail()),
        ("rows", "make a, commit a")
    );
    host.log.wait_for_line("cursor released");
    host.log
        .assert_order(&["commit a", "body written", "cursor released"]);
}

#[test]
fn a_failed_commit_sends_none_of_a_streamed_body() {
    let host = run_api_app().start();
    host.get_with_headers("/deps/stream", &[("x-fail", "finish a")])
        .assert_problem(500);
    host.log.wait_for_line("cursor released");
    host.stop().assert_not_contains("body written");
}

#[test]
fn a_cached_dependency_is_built_once_per_instance() {
    let hosts = run_api_app()
        .flags("--max-concurrency 1")
        .start_in_each_isolation();
    for (host, expected) in hosts.zip([["1", "1", "1"], ["1", "2", "3"]]) {
        assert_eq!(
            [(); 3].map(|()| host.get("/deps/costly").assert_ok()),
            expected
        );
    }
}

#[test]
fn a_handler_cancelled_by_middleware_rolls_back() {
    let host = run_api_app().start();
    assert_eq!(host.get("/deps/abandoned").assert_ok(), "fallback");
    assert_eq!(
        host.get("/deps/twice").get_trail(),
        "make a, make b, commit b, commit a"
    );
    host.stop().assert_order(&["make a", "undo a", "make a"]);
}
