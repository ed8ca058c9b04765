//! Tests `/healthz` and `/readyz`.

use crate::support::*;

#[test]
fn during_startup_the_host_is_healthy_but_not_ready() {
    let launch = run("probe").admin().flags("--workers 1 --env HANG=up1");
    let host = launch.spawn();
    host.log.wait_for_line("up 1");
    host.admin().get("/healthz").assert_ok();
    assert_eq!(
        host.admin().get("/readyz").assert_problem(503)["detail"],
        "starting"
    );
}

#[test]
fn during_the_shutdown_delay_readiness_fails_while_requests_are_served() {
    let flags = format!("--shutdown-delay 10m --grace-period {LONG_TIMEOUT}");
    let host = run("probe").admin().flags(flags).start();
    host.wait_until_ready();
    host.begin_drain();
    assert_eq!(
        host.admin().get("/readyz").assert_problem(503)["detail"],
        "draining"
    );
    host.admin().get("/healthz").assert_ok();
    assert_eq!(host.get("/hello").assert_ok(), "Hello, World!");
    host.log.assert_not_contains("down 1");
}

#[test]
fn only_readyz_calls_the_guest() {
    let host = run("sdk-features").admin().start();
    host.admin().get("/healthz").assert_ok();
    assert_eq!(host.get("/state/checks").json(), Value::Null);
    host.wait_until_ready();
    assert_eq!(host.get("/state/checks").json(), 1);
}

#[test]
fn a_check_that_fails_panics_or_hangs_fails_readiness_until_it_recovers() {
    let launch = run("sdk-features").admin().flags("--readiness-timeout 1s");
    let host = launch.start();
    for (health, reason) in [
        ("failing", "the database is away"),
        ("panicking", "the check broke"),
        ("hanging", "timed out (--readiness-timeout"),
    ] {
        host.wait_until_ready();
        host.put("/state/health", json!(health).to_string());
        assert_not_contains(&host.admin().get("/readyz").assert_status(503), reason);
        assert_contains(&host.log.wait_for_line(reason), "health` failed");
        host.admin().get("/healthz").assert_ok();
        host.put("/state/health", "\"fine\"");
    }
    host.wait_until_ready();
}

#[test]
fn probes_respond_at_the_concurrency_limit() {
    let launch = run("sdk-features").admin().flags("--max-concurrency 1");
    let host = launch.start();
    host.wait_until_ready();
    let _stuck = host.request("GET", "/gate").start();
    host.log.wait_for_line("at the gate");
    host.admin().get("/readyz").assert_ok();
    host.admin().get("/healthz").assert_ok();
}

#[test]
fn each_port_serves_only_its_own_paths() {
    let host = run("probe").admin().start();
    host.get("/healthz").assert_problem(404);
    host.admin().get("/hello").assert_problem(404);
    let reply = host.admin().post("/healthz", "");
    reply.assert_problem(405);
    assert_eq!(reply.header("allow"), ["GET, HEAD"]);
}
