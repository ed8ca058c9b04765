//! Tests the failures, limits and drain of stock components.

use super::*;
use crate::support::servers::Mock;

#[test]
fn a_failure_or_a_limit_gives_the_standard_status_and_affects_one_request() {
    let limits = "--cpu-limit 250ms --memory-limit 32MiB --request-timeout 4s --body-limit 1MiB";
    for host in start_stock_hosts(&format!("{limits} --isolation pooled")) {
        let sleeping = host.request("GET", "/sleep?3600000").start();
        for (target, status, cause) in [
            ("/error", 500, "secret-detail"),
            ("/panic", 500, "cause=trap"),
            ("/alloc", 500, "cause=memory"),
            ("/spin", 503, "cause=cpu"),
        ] {
            let problem = host.get(target).assert_problem(status);
            assert_not_contains(&problem.to_string(), "secret-detail");
            host.log.wait_for_line(cause);
            assert_eq!(host.get("/hello").assert_ok(), "Hello, World!");
        }
        let too_large = host
            .request("POST", "/length")
            .send_chunked(random_bytes(MIB + 1));
        too_large.assert_problem(413);
        for target in ["/declared?4", "/declared?6", "/ticks-then-panic"] {
            let reply = host.request("GET", target).start().try_wait_for_reply();
            assert!(!reply.is_ok_and(|reply| reply.status == 200), "{target}");
        }
        sleeping.wait_for_reply().assert_problem(504);
    }
}

#[test]
fn a_stream_outlasts_the_request_timeout_and_releases_its_permit_on_disconnect() {
    for host in start_stock_hosts("--request-timeout 1s --max-concurrency 1") {
        let mut download = host.request("GET", "/ticks").start().wait_for_head();
        while !String::from_utf8_lossy(&download.chunk()).contains("tick 60\n") {}
        drop(download);
        wait_until("the permit is released", || {
            host.get("/hello").status == 200
        });
    }
}

#[test]
fn the_drain_lets_a_request_finish_and_aborts_an_infinite_stream() {
    for package in STOCK_GUESTS {
        let host = run(package)
            .hook("probe-hook")
            .flags("--grace-period 4s")
            .start();
        let sleeping = host.request("GET", "/sleep?500").start();
        let infinite = host.request("GET", "/ticks").start().wait_for_head();
        host.log.wait_for_line("sleeping");
        host.begin_drain();
        assert_eq!(sleeping.wait_for_reply().assert_ok(), "slept");
        assert!(infinite.finish().is_err());
        assert_eq!(
            host.assert_exit_code(1).get_guest_lines(),
            ["hook up", "sleeping", "hook down"]
        );
    }
}

#[test]
fn an_idle_event_stream_blocks_neither_the_next_request_nor_the_drain() {
    for host in start_stock_hosts(&format!(
        "--max-concurrency 1 --request-timeout {LONG_TIMEOUT}"
    )) {
        let subscribe = || {
            let mut events = host
                .request("GET", "/events")
                .header("accept", "text/event-stream")
                .start()
                .wait_for_head();
            assert_eq!(events.chunk(), "data: news\n\n");
            events
        };
        drop(subscribe());
        host.request("HEAD", "/events").send().assert_ok();
        let events = subscribe();
        host.begin_drain();
        assert!(events.finish().is_err());
        host.assert_exit_code(0)
            .assert_not_contains("request failed");
    }
}

#[test]
fn an_unfinished_body_is_not_delivered_as_complete() {
    let host = run("stock-raw").flags("--memory-limit 8MiB").start();
    for (target, cause) in [
        ("/unfinished", "response body was aborted"),
        ("/hoard", "memory limit"),
    ] {
        let reply = host.request("GET", target).start().try_wait_for_reply();
        assert!(!reply.is_ok_and(|reply| reply.status == 200), "{target}");
        host.log.wait_for_line(cause);
        assert_eq!(host.get("/").assert_ok(), "half");
    }
    assert_eq!(host.stop().find_lines("request failed").len(), 2);
}

#[test]
fn retained_headers_do_not_pin_their_response_buffers() {
    let server = Mock::start();
    let flags = format!("--isolation pooled --allow-outbound {}", server.url(""));
    let host = run("stock-raw").flags(flags).start();
    let get_resident_bytes = || host.process().read_status_bytes("VmRSS");
    host.get("/").assert_ok();
    let before = get_resident_bytes();
    host.get(format!("/keep-headers?127.0.0.1:{}", server.port))
        .assert_ok();
    // The responses total 60 MB.
    let grown = get_resident_bytes().saturating_sub(before);
    assert!(grown < 25 * MIB, "{grown}");
}
