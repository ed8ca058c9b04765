//! Tests WebSockets, event streams and tasks during a shutdown or a reload.

use crate::support::*;

#[test]
fn a_shutdown_closes_sockets_then_finishes_tasks_then_runs_the_hooks() {
    let host = run("probe").start();
    let mut socket = host.open_websocket("/ws/a");
    let _non_reading = host.open_websocket("/ws/a");
    let feeds = Vec::from_iter(
        host.iter_protocols()
            .map(|client| client.request("GET", "/events/a").start().wait_for_head()),
    );
    host.post("/publish/a", "last").assert_status(204);
    host.post("/later/1500", "").assert_status(202);
    host.signal(Signal::TERM);
    assert_eq!(socket.receive_text(), "last");
    socket.assert_close_code(1001);
    for feed in feeds {
        assert_eq!(feed.finish().unwrap().assert_ok(), "data: last\n\n");
    }
    let log = host.assert_exit_code(0);
    assert_eq!(log.find_lines("socket closed 1001").len(), 2);
    log.assert_order(&["socket closed 1001", "down 1"]);
    log.assert_order(&["later done", "down 1"]);
    log.assert_logged_once("down 3");
}

#[test]
fn a_shutdown_aborts_an_infinite_stream_and_finishes_in_flight_work() {
    let host = run("realtime-app").start();
    let mut stream = host
        .request("GET", "/endless")
        .header("accept", "text/event-stream")
        .start()
        .wait_for_head();
    stream.chunk();
    let mut socket = host.open_websocket("/talk");
    socket.send("sleep 300").send("count");
    host.enqueue_job("first", 300, "chain").assert_status(204);
    host.signal(Signal::TERM);
    assert!(stream.finish().is_err());
    while !socket.receive().is_close() {}
    socket.stream.flush().ok();
    let log = host.assert_exit_code(0);
    log.assert_order(&["first ends", "second ends", "down"]);
    // The client sent both messages before it received the close frame, so both were handled.
    assert_contains(&log.assert_logged_once("closed 1001"), "after 2");
    log.assert_not_contains("ERROR");
}

#[test]
fn slow_messages_that_were_sent_before_a_shutdown_are_all_handled() {
    let host = run("realtime-app").start();
    let mut socket = host.open_websocket("/talk");
    (0..10).for_each(|_| _ = socket.send("sleep 300"));
    let log = host.stop();
    assert_contains(&log.assert_logged_once("closed 1001"), "after 10");
    log.assert_not_contains("discarded");
}

#[test]
fn sockets_stay_open_during_the_shutdown_delay() {
    let host = run("realtime-app").flags("--shutdown-delay 2s").start();
    let mut socket = host.open_websocket("/talk");
    host.signal(Signal::TERM);
    host.log.wait_for_line("draining");
    assert_eq!(socket.round_trip("hello"), "hello");
    socket.assert_close_code(1001);
    host.assert_exit_code(0);
}

#[test]
fn work_aborted_at_the_deadline_is_logged() {
    let host = run("realtime-app")
        .flags("--grace-period 2s --max-tasks 1")
        .start();
    for _ in 0..3 {
        host.enqueue_job("slow", 60_000, "").assert_status(204);
    }
    let mut socket = host.open_websocket("/talk");
    socket.send("hello").send("sleep 60000").receive_text();
    host.signal(Signal::TERM);
    let log = host.assert_exit_code(1);
    let aborted = log.find_lines("cause=shutdown").concat();
    for subject in ["task `work::job` failed", "WebSocket handler failed"] {
        assert_contains(&aborted, subject);
    }
    assert_contains(
        &log.assert_logged_once("task `work::job` was still queued"),
        "tasks=2",
    );
    log.assert_order(&["the drain ended with work in flight", "down"]);
}

#[test]
fn a_reload_closes_sockets_and_the_old_versions_tasks_reach_the_new_ones() {
    let (config_dir, host) = serve_config(format_app("a", "realtime-app", ""));
    let mut old = host.app_client("a").open_websocket("/talk");
    host.app_client("a")
        .enqueue_job("from the old version", 3000, "publish")
        .assert_status(204);
    config_dir.write_config(format_app("a", "realtime-app", "env.V = '2'"));
    host.reload(0);
    old.assert_close_code(1001);
    let mut new = host.app_client("a").open_websocket("/talk");
    new.round_trip("join news");
    assert_eq!(new.receive_text(), "from the old version");
    host.log.wait_for_line("down");
    host.log
        .assert_order(&["from the old version ends", "down"]);
    assert_eq!(new.round_trip("count"), "2");
}

#[test]
fn neither_a_non_reading_nor_a_flooding_client_delays_the_shutdown() {
    let host = run("realtime-app")
        .flags(format!(
            "--grace-period {LONG_TIMEOUT} --backlog-limit 64MiB"
        ))
        .start();
    let (mut non_reading, mut flooding) =
        (host.open_websocket("/talk"), host.open_websocket("/talk"));
    non_reading.round_trip("join x");
    host.post("/flood/x/30/1000000", "").assert_status(204);
    (0..2000).for_each(|_| _ = flooding.send("sleep 1000"));
    let log = host.stop();
    assert_eq!(log.find_lines("closed 1001").len(), 2);
    log.assert_logged_once("remaining messages were discarded");
}
