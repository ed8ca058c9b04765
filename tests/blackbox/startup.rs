//! Tests the startup sequence, from the first hook to the first request.

use std::net::TcpListener;

use crate::support::*;

#[test]
fn hooks_run_once_in_order_and_contexts_unwind_in_reverse() {
    for host in run("probe").flags("--workers 4").start_in_each_isolation() {
        assert_eq!(host.get("/hello").assert_ok(), "Hello, World!");
        let log = host.stop();
        assert_eq!(
            log.get_guest_lines().join(", "),
            "enter a, enter b, up 1, up 2, up 3, down 1, down 2, down 3, count=0, exit b, exit a"
        );
        log.assert_order(&["up 3", "listening on", "draining", "down 1"]);
    }
}

#[test]
fn handlers_see_what_a_hook_stored() {
    assert_eq!(run("probe").start().get("/name").assert_ok(), "probe");
    let host = run("probe").flags("--env NAME=ada").start();
    assert_eq!(host.get("/name").assert_ok(), "ada");
}

#[test]
fn handlers_never_see_a_static_that_a_hook_set() {
    assert_eq!(
        run("sdk-features").start().get("/hook-static").json(),
        false
    );
}

#[test]
fn a_context_merges_its_state_and_keeps_its_locals() {
    let host = run("sdk-features").start();
    assert_eq!(host.get("/state/context.kept").json(), "old");
    assert_eq!(host.get("/state/context.replaced").json(), "new");
    assert_eq!(host.get("/state/context.added").json(), json!([1, 2]));
    host.stop()
        .assert_logged_once("the context exits with its local");
}

#[test]
fn hooks_of_routers_and_of_other_components_each_run_once() {
    let launch = run("sdk-features")
        .middleware("body-middleware")
        .hook("probe-hook");
    let guest_lines = launch.start().stop().get_guest_lines();
    let expected = [
        "hook up",
        "transformer up",
        "outer router up",
        "inner router up",
        "hook down",
        "transformer down after 0 requests",
        "outer router down",
        "inner router down",
        "sampler down",
        "the context exits with its local",
    ];
    assert_eq!(guest_lines, expected);
}

#[test]
fn a_hook_that_fails_panics_or_hangs_is_named_and_nothing_is_served() {
    for (flags, reason) in [
        ("--env FAIL=up2", "boom"),
        ("--env PANIC=up2", "boom"),
        (
            "--env HANG=up2 --startup-timeout 2s",
            "timed out (--startup-timeout",
        ),
    ] {
        let log = run("probe").flags(flags).assert_exit_code(3);
        assert_contains(&log.assert_logged_once("up2` failed"), reason);
        log.assert_not_contains("listening on");
        let guest_lines = log.get_guest_lines().join(", ");
        assert_eq!(guest_lines, "enter a, enter b, up 1, up 2, exit b, exit a");
    }
}

#[test]
fn a_context_that_fails_to_enter_unwinds_only_the_earlier_ones() {
    let log = run("probe").flags("--env PANIC=enterb").assert_exit_code(3);
    assert_eq!(log.get_guest_lines(), ["enter a", "enter b", "exit a"]);
}

#[test]
fn a_context_must_serve_and_its_state_must_have_keys() {
    for (variant, reason) in [
        ("returning-context", "without awaiting `lifespan.serve()`"),
        ("scalar-context", "must be a struct or a map"),
    ] {
        let launch = run("sdk-features").flags(format!("--env FLAW={variant}"));
        assert_contains(
            &launch
                .assert_exit_code(3)
                .assert_logged_once("lifespan context"),
            reason,
        );
    }
}

#[test]
fn components_that_had_started_shut_down_after_a_failed_startup() {
    let launch = run("probe").hook("probe-hook").flags("--env FAIL=up1");
    let log = launch.assert_exit_code(3);
    log.assert_order(&["hook up", "up 1", "hook down"]);
    log.assert_not_contains("down 1");
}

#[test]
fn a_signal_stops_a_hook_that_sleeps_or_spins() {
    for signal in [Signal::TERM, Signal::INT] {
        for stuck in ["STARTUP_MS=3600000", "HANG=up1"] {
            let flags = format!("--workers 1 --startup-timeout {LONG_TIMEOUT} --env {stuck}");
            let host = run("probe").flags(flags).spawn();
            host.log.wait_for_line("up 1");
            host.signal(signal);
            let guest_lines = host.assert_exit_code(3).get_guest_lines().join(", ");
            assert_eq!(guest_lines, "enter a, enter b, up 1, exit b, exit a");
        }
    }
}

#[test]
fn the_port_is_bound_but_refuses_connections_during_startup() {
    // The host logs its port only once it listens, so this test has to choose one.
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
    let address = free.unwrap();
    let launch = sillo_host(&format!("run --listen {address}")).arg(guest("probe"));
    let assert_port_reserved = || {
        let host = launch.clone().flags("--env STARTUP_MS=3600000").spawn();
        host.log.wait_for_line("up 1");
        assert!(Client::new(address).is_connection_refused());
        launch
            .clone()
            .assert_exit_code(2)
            .assert_logged_once("cannot listen on");
    };
    assert_port_reserved();

    // The previous run's connections are in TIME_WAIT, which must not prevent a restart from
    // binding.
    let last_run = launch.clone().start();
    last_run
        .open_socket()
        .send_head("GET /hello", &["connection: close"])
        .read_to_close();
    last_run.stop();
    assert_port_reserved();
    launch.start().get("/hello").assert_ok();
}

#[test]
fn a_port_in_use_is_reported_before_any_hook() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    for (flag, other) in [("--listen", "--admin"), ("--admin", "--listen")] {
        let launch = sillo_host(&format!("run {flag} {address} {other} 127.0.0.1:0"));
        let log = launch.arg(guest("probe")).assert_exit_code(2);
        log.assert_order(&["cannot listen on", &address, flag]);
        log.assert_not_contains("enter a");
    }
}
