//! Tests the shutdown sequence, from the signal to the exit.

use crate::support::*;

const SHUTDOWN_LINES: [&str; 5] = ["down 1", "down 2", "down 3", "exit b", "exit a"];

#[test]
fn sigint_is_a_clean_stop_too() {
    let host = run("probe").start();
    host.signal(Signal::INT);
    host.assert_exit_code(0).assert_order(&SHUTDOWN_LINES);
}

#[test]
fn requests_in_flight_finish_before_the_hooks_and_idle_clients_delay_nothing() {
    let flags = format!("--grace-period {LONG_TIMEOUT} --client-timeout {LONG_TIMEOUT}");
    let host = run("sdk-features").flags(flags).start();
    let (_silent, mut kept_alive, mut half_sent) =
        (host.open_socket(), host.open_socket(), host.open_socket());
    assert_eq!(kept_alive.send_head("GET /verb", &[]).read_status(), 200);
    half_sent.send("GET /verb HTTP/1.1\r\nhos");
    let idle_http2 = host.connect_http2();
    idle_http2.get("/verb").assert_ok();
    let start_sleep_request = |client: Client| client.request("GET", "/nap/2000").start();
    let sleep_requests: Vec<_> = host.iter_protocols().map(start_sleep_request).collect();
    host.log.wait_for_lines(2, "the nap begins");

    host.begin_drain();
    wait_until("new connections are refused", || {
        host.is_connection_refused()
    });
    for sleep_request in sleep_requests {
        assert_eq!(sleep_request.wait_for_reply().assert_ok(), "rested");
    }
    let log = host.assert_exit_code(0);
    log.assert_order(&["the nap ends", "the nap ends", "router down"]);
}

#[test]
fn an_in_flight_stream_completes() {
    for protocol in 0..2 {
        let host = run("sdk-features").start();
        let client = host.iter_protocols().nth(protocol).unwrap();
        let (upload, pending) = client.request("POST", "/streams/copy").start_upload();
        upload.send("before");
        let mut download = pending.wait_for_head();
        assert_eq!(download.chunk(), "before");
        host.begin_drain();
        wait_until("new connections are refused", || {
            host.is_connection_refused()
        });
        upload.send(random_bytes(4 * MIB));
        drop(upload);
        assert!(download.finish().unwrap().body == random_bytes(4 * MIB));
        host.assert_exit_code(0);
    }
}

#[test]
fn queued_requests_are_served_in_a_drain() {
    let host = run("sdk-features").flags("--max-concurrency 1").start();
    let mut sockets = [host.open_socket(), host.open_socket(), host.open_socket()];
    for socket in &mut sockets {
        socket.send_head("GET /nap/400", &[]);
    }
    host.log.wait_for_line("the nap ends");
    host.begin_drain();
    assert_eq!(sockets.map(|mut socket| socket.read_status()), [200; 3]);
    host.assert_exit_code(0);
}

#[test]
fn the_drain_waits_for_a_handler_whose_client_has_disconnected() {
    let host = run("sdk-features").start();
    let sleep_request = host.request("GET", "/nap/700").start();
    host.log.wait_for_line("the nap begins");
    drop(sleep_request);
    host.stop().assert_order(&["the nap ends", "router down"]);
}

#[test]
fn the_grace_period_aborts_a_stuck_request_and_the_hooks_still_run() {
    let host = run("sdk-features").flags("--grace-period 3s").start();
    let stuck = host.request("GET", "/gate").start();
    host.log.wait_for_line("at the gate");
    host.begin_drain();
    stuck.wait_for_reply().assert_problem(503);
    let log = host.assert_exit_code(1);
    log.assert_order(&["the grace period ends the drain", "sampler down"]);
}

#[test]
fn a_second_signal_aborts_the_drain() {
    let launch = run("sdk-features").flags(format!("--grace-period {LONG_TIMEOUT}"));
    let host = launch.start();
    let stuck = host.request("GET", "/gate").start();
    let _unread = host
        .request("GET", "/streams/flood")
        .start()
        .wait_for_head();
    host.log.wait_for_line("at the gate");
    host.begin_drain();
    host.signal(Signal::INT);
    stuck.wait_for_reply().assert_problem(503);
    let log = host.assert_exit_code(1);
    log.assert_order(&["a second signal ends the drain", "sampler down"]);
}

#[test]
fn a_hook_that_fails_panics_or_hangs_does_not_skip_the_others() {
    for (flags, name, reason) in [
        ("--env FAIL=down2", "down2` failed", "boom"),
        ("--env PANIC=down2", "down2` failed", "boom"),
        (
            "--env HANG=down2 --grace-period 3s",
            "down2` failed",
            "grace",
        ),
        ("--env PANIC=exitb", "b` failed", "boom"),
    ] {
        let host = run("probe").flags(flags).start();
        host.begin_drain();
        let log = host.assert_exit_code(1);
        log.assert_order(&SHUTDOWN_LINES);
        assert_contains(&log.assert_logged_once(name), reason);
    }
}

#[test]
fn repeated_signals_abort_a_hanging_hook() {
    let flags = format!("--env HANG=down1 --grace-period {LONG_TIMEOUT}");
    let host = run("probe").flags(flags).start();
    host.begin_drain();
    host.log.wait_for_line("down 1");
    host.signal(Signal::INT);
    host.signal(Signal::TERM);
    host.assert_exit_code(1)
        .assert_logged_once("abandoning the shutdown hooks");
}
