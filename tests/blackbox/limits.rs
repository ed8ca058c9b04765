//! Tests the limits on CPU time, wall-clock time, memory and concurrency.

use crate::support::*;

#[test]
fn a_request_over_the_cpu_limit_is_503_and_waiting_does_not_count() {
    for host in run("probe")
        .flags("--cpu-limit 300ms")
        .start_in_each_isolation()
    {
        host.get("/spin").assert_problem(503);
        assert_eq!(host.get("/sleep/400").assert_ok(), "slept");
        assert_contains(
            &host.stop().assert_logged_once("request failed"),
            "cause=cpu",
        );
    }
}

#[test]
fn a_request_over_the_timeout_is_504_whether_it_sleeps_or_spins() {
    for host in run("probe")
        .flags("--request-timeout 400ms")
        .start_in_each_isolation()
    {
        host.get("/sleep/3600000").assert_problem(504);
        host.get("/spin").assert_problem(504);
        host.get("/hello").assert_ok();
        assert_eq!(host.stop().find_lines("cause=timeout").len(), 2);
    }
}

#[test]
fn the_request_timeout_ends_at_the_response_head() {
    let host = run("sdk-features").flags("--request-timeout 500ms").start();
    let (upload, pending) = host.request("POST", "/streams/copy").start_upload();
    upload.send("early");
    let mut download = pending.wait_for_head();
    assert_eq!(download.chunk(), "early");
    // A later request times out, which shows that the first request's deadline has also passed.
    host.get("/gate").assert_problem(504);
    upload.send("late");
    assert_eq!(download.chunk(), "late");
}

#[test]
fn spinning_requests_leave_the_only_worker_free_for_others() {
    let flags = format!("--workers 1 --cpu-limit {LONG_TIMEOUT} --request-timeout {LONG_TIMEOUT}");
    let host = run("sdk-features").flags(flags).start();
    let spin = |_| {
        host.request("GET", "/streams/spinning")
            .start()
            .wait_for_head()
    };
    let mut spinning = Vec::from_iter((0..3).map(spin));
    for download in &mut spinning {
        assert_eq!(download.chunk(), "first");
    }
    assert_eq!(host.get("/nap/5").assert_ok(), "rested");
}

#[test]
fn the_memory_limit_is_per_instance() {
    for host in run("probe")
        .flags("--memory-limit 32MiB")
        .start_in_each_isolation()
    {
        host.get("/alloc/40").assert_problem(500);
        let allocate = |_| host.request("GET", "/alloc/20").start();
        for request in Vec::from_iter((0..4).map(allocate)) {
            assert_eq!(request.wait_for_reply().assert_ok(), "20");
        }
    }
}

#[test]
fn hundreds_of_requests_over_the_concurrency_limit_are_queued() {
    for (count, ms) in [(20, 200), (300, 1)] {
        let host = run("probe").flags("--max-concurrency 4").start();
        let sleep = |_| host.request("GET", format!("/sleep/{ms}")).start();
        for request in Vec::from_iter((0..count).map(sleep)) {
            assert_eq!(request.wait_for_reply().assert_ok(), "slept");
        }
    }
}

#[test]
fn running_requests_never_exceed_the_concurrency_limit() {
    let launch = run("sdk-features").middleware("body-middleware");
    let host = launch.flags("--max-concurrency 2").start();
    let start_sleep = |_| host.request("GET", "/nap/50").start();
    for request in Vec::from_iter((0..10).map(start_sleep)) {
        request.wait_for_reply().assert_ok();
    }
    let mut running = 0;
    for line in host.stop().find_lines("the nap") {
        running += if line.ends_with("begins") { 1 } else { -1 };
        assert!(running <= 2);
    }
}

#[test]
fn a_full_queue_returns_503_with_retry_after() {
    let flags = "--max-concurrency 1 --max-queue 2 --access-log";
    let host = run("sdk-features").admin().flags(flags).start();
    let (upload, blocker) = host.request("POST", "/streams/copy").start_upload();
    upload.send("holding the only permit");
    let _blocker = blocker.wait_for_head();
    let waiting = Vec::from_iter((0..5).map(|_| host.request("GET", "/verb").start()));
    host.log.wait_for_lines(3, "status=503");
    drop(upload);
    let replies = waiting.into_iter().map(|request| request.wait_for_reply());
    let (served, refused): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.status == 200);
    assert_eq!(served.len(), 2);
    for reply in refused {
        reply.assert_problem(503);
        assert_eq!(reply.header("retry-after"), ["1"]);
    }
    host.log.wait_for_line("(--max-queue = 2) cause=overload");
    assert_eq!(
        host.get_metric(r#"sillo_refusals_total{app="sdk_features",limit="request_queue"}"#),
        3.0
    );
    assert_eq!(
        host.get_metric(r#"sillo_failures_total{app="sdk_features",cause="overload"}"#),
        3.0
    );
}

#[test]
fn a_request_waits_in_the_queue_no_longer_than_its_timeout() {
    let flags = "--max-concurrency 1 --request-timeout 500ms";
    let host = run("sdk-features").flags(flags).start();
    let _blocker = host
        .request("GET", "/streams/flood")
        .start()
        .wait_for_head();
    assert_contains(
        &host.get("/verb").assert_status(503),
        "timed out in the admission queue",
    );
}
