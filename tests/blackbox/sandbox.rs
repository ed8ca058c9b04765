//! Tests what a guest can access, and what state persists between requests.

use std::{io::ErrorKind, net::TcpListener};

use crate::support::*;

#[test]
fn the_environment_has_only_granted_variables() {
    let launch = run("probe").host_env("OF_THE_HOST", "secret");
    let host = launch
        .flags("--env A=1 --env B=x=y --env A=2 --env EMPTY=")
        .start();
    for (name, value) in [("A", "2"), ("B", "x=y"), ("EMPTY", "")] {
        assert_eq!(host.get(format!("/env/{name}")).assert_ok(), value);
    }
    host.get("/env/OF_THE_HOST").assert_problem(404);
    host.get("/env/PATH").assert_problem(404);
}

#[test]
fn no_file_can_be_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let host = run("probe").start();
    host.get(format!("/read?path={}", file.path().display()))
        .assert_problem(404);
    // The host inherits the test's working directory, which contains this file.
    host.get("/read?path=Cargo.toml").assert_problem(404);
}

#[test]
fn no_connection_can_be_made() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let path = format!("/sandbox/connect/{}", listener.local_addr().unwrap());
    assert_eq!(run("sdk-features").start().get(path).json(), false);
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn statics_last_between_requests_only_in_a_pooled_instance() {
    for (flags, counts) in [("", ["1", "2", "3"]), ("--isolation request", ["1"; 3])] {
        let host = run("probe").flags(flags).start();
        assert_eq!(
            [(); 3].map(|()| host.get("/static-count").assert_ok()),
            counts
        );
    }
}

#[test]
fn an_instance_is_dropped_after_a_trap_or_a_limit_but_not_after_an_error() {
    let host = run("probe").flags("--cpu-limit 300ms").start();
    assert_eq!(host.get("/static-count").assert_ok(), "1");
    for (path, status, count) in [
        ("/error", 500, "2"),
        ("/panic", 500, "1"),
        ("/recurse", 500, "1"),
        ("/spin", 503, "1"),
    ] {
        host.get(path).assert_problem(status);
        assert_eq!(host.get("/static-count").assert_ok(), count, "after {path}");
    }
}

#[test]
fn a_slow_leak_retires_the_instance_and_fails_no_request() {
    let host = run("sdk-features").flags("--memory-limit 16MiB").start();
    let leak = |_| host.get("/sandbox/leak-memory").json().as_u64().unwrap();
    let max_requests_per_instance = (0..40).map(leak).max().unwrap();
    assert!((2..16).contains(&max_requests_per_instance));
    for _ in 0..25 {
        host.get("/sandbox/leak-handles/500").assert_status(204);
    }
}

#[test]
fn the_handles_of_one_request_are_bounded() {
    let host = run("sdk-features").start();
    host.get("/sandbox/leak-handles/100000").assert_problem(500);
    host.get("/verb").assert_ok();
}

#[test]
fn a_request_handle_retained_in_a_static_is_invalid_in_the_next_request() {
    let host = run("sdk-features").start();
    let use_retained = |resource| {
        host.request("POST", "/sandbox/keep")
            .send_chunked("kept")
            .assert_status(204);
        let request = host.request("GET", format!("/sandbox/kept/{resource}"));
        request.header("authorization", "of the next user").send()
    };
    for resource in ["headers", "request-state", "body"] {
        use_retained(resource).assert_problem(500);
        assert_contains(
            &host.log.wait_for_line(&format!("kept/{resource}")),
            "has ended",
        );
    }
    assert_eq!(use_retained("app-state").assert_ok(), "old");
}
