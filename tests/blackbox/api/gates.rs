//! Tests authentication and authorization by gates.

use super::fixture::*;

const READER: (&str, &str) = ("x-api-key", "the-key-of-the-reader");
const ADMIN: (&str, &str) = ("x-api-key", "the-key-of-the-admin");

#[test]
fn a_401_has_a_challenge_for_each_scheme() {
    let host = run_api_app().start();
    let key = "ApiKey header=\"X-API-Key\"";
    assert_eq!(host.get("/auth/key").header("www-authenticate"), [key]);
    assert_eq!(
        host.get("/auth/all").header("www-authenticate"),
        ["Bearer", key]
    );
    for path in ["/auth/me", "/auth/refuse"] {
        assert_eq!(host.get(path).header("www-authenticate").len(), 5);
    }
}

#[test]
fn a_gate_uses_only_the_backends_that_it_names() {
    let token = ("authorization", &*format_bearer(json!({})));
    run_api_app()
        .start()
        .get_with_headers("/auth/key", &[token])
        .assert_problem(401);
}

#[test]
fn all_of_needs_every_scheme() {
    let host = run_api_app().start();
    let token = ("authorization", &*format_bearer(json!({})));
    assert_eq!(
        host.get_with_headers("/auth/all", &[token, READER])
            .assert_ok(),
        "ada"
    );
    for headers in [&[token][..], &[READER], &[token, ("x-api-key", "wrong")]] {
        host.get_with_headers("/auth/all", headers)
            .assert_problem(401);
    }
}

#[test]
fn a_routers_gate_applies_to_nested_routes_in_addition_to_their_own() {
    let host = run_api_app().start();
    for path in [
        "/auth/staff/open",
        "/auth/staff/greeted",
        "/auth/staff/inner/both",
    ] {
        host.get(path).assert_problem(401);
        host.request("HEAD", path).send().assert_status(401);
        host.get_with_headers(path, &[READER]).assert_problem(403);
    }
    host.get_with_headers("/auth/staff/open", &[ADMIN])
        .assert_status(204);
    let get_status = |header| {
        host.get_with_headers("/auth/staff/inner/both", &[header])
            .status
    };
    let (plain, admin) = (
        format_bearer(json!({})),
        format_bearer(json!({ "scope": "admin" })),
    );
    assert_eq!(get_status(ADMIN), 401);
    assert_eq!(get_status(("authorization", &plain)), 403);
    assert_eq!(get_status(("authorization", &admin)), 200);
}

#[test]
fn the_gate_comes_first_then_dependencies_then_validation() {
    let host = run_api_app().start();
    for (target, headers, status, trail) in [
        ("/auth/ordered", &[][..], 401, ""),
        ("/auth/last", &[], 401, ""),
        ("/auth/ordered", &[READER], 403, ""),
        ("/auth/ordered", &[ADMIN], 422, "make a, undo a"),
        ("/auth/ordered?limit=1", &[ADMIN], 204, "make a, commit a"),
    ] {
        let reply = host.get_with_headers(target, headers);
        assert_eq!((reply.status, reply.get_trail()), (status, trail));
    }
}

#[test]
fn a_reused_instance_does_not_retain_the_previous_user() {
    let host = run_api_app().flags("--max-concurrency 1").start();
    for _ in 0..3 {
        assert_eq!(
            host.get_with_headers("/auth/admin", &[ADMIN]).assert_ok(),
            "root"
        );
        assert_eq!(host.get("/auth/maybe").assert_ok(), "anonymous");
        assert_eq!(
            host.get_with_headers("/auth/maybe", &[READER]).assert_ok(),
            "reader"
        );
        host.get("/auth/me").assert_problem(401);
    }
}

#[test]
fn a_backend_failure_denies_access() {
    let host = run_api_app().start();
    assert_eq!(
        host.get_with_headers("/auth/me", &[("x-badge", "eve")])
            .assert_ok(),
        "eve"
    );
    for path in ["/auth/me", "/auth/maybe", "/auth/admin"] {
        host.get_with_headers(path, &[("x-badge", "broken")])
            .assert_problem(500);
    }
    let host = run_variant("no-sessions").start();
    host.get("/").assert_problem(500);
    host.log.wait_for_line("Sessions::new");
}

#[test]
fn an_invalid_security_setup_fails_to_load_before_any_hook() {
    for (name, reason) in [
        ("unknown-scheme", "names `bearer`"),
        ("empty-gate", "at least one backend"),
        (
            "gate-without-backend",
            "has no backend to authenticate with",
        ),
        ("user-without-backend", "the app has no backend"),
        ("same-scheme-twice", "two auth backends"),
        ("short-secret", "has 5 bytes, and needs at least 32 bytes"),
        (
            "short-jwt-secret",
            "has 31 bytes, and needs at least 32 bytes",
        ),
        (
            "short-api-key",
            "`ada` has 15 bytes, and needs at least 16 bytes",
        ),
        ("shared-api-key", "`ada` and `eve` have the same API key"),
    ] {
        let log = run_variant(name).assert_exit_code(2);
        log.assert_contains_all(&[reason]);
        log.assert_not_contains("a hook ran");
        log.assert_not_contains("teen-letters");
    }
}

#[test]
fn a_handler_never_gets_a_user_who_has_passed_only_the_inner_gate() {
    let token = ("authorization", &*format_bearer(json!({})));
    let reply = run_api_app()
        .start()
        .get_with_headers("/auth/staff/inner/both", &[token, ADMIN]);
    assert_eq!(reply.assert_ok(), "root");
}
