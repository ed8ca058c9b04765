//! Tests slow clients, disconnects and the connection limit.

use crate::support::*;

const SHORT_CLIENT_TIMEOUT: &str = "--client-timeout 500ms";
/// With these headers, a request stays in flight after a 100 response until its body is sent.
pub const PAUSED_BODY: &[&str] = &["content-length: 4", "expect: 100-continue"];

#[test]
fn a_connection_without_a_complete_head_is_closed() {
    let launch = run("probe").flags(SHORT_CLIENT_TIMEOUT);
    let host = launch.flags("--idle-timeout 500ms").start();
    let prefixes = [
        "",
        "GET /hello HT",
        "GET /hello HTTP/1.1\r\nhost: test\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ];
    let sockets = prefixes.map(|prefix| {
        let mut socket = host.open_socket();
        socket.send(prefix);
        socket
    });
    let answered = sockets.map(|mut socket| socket.read_to_close().contains("Hello"));
    assert_eq!(answered, [false, false, true, false]);
}

#[test]
fn a_slowly_sent_head_does_not_keep_a_connection_open() {
    let host = run("probe").flags(SHORT_CLIENT_TIMEOUT).start();
    let mut socket = host.open_socket();
    socket.send("GET /hello HTTP/1.1\r\nx-slow: ");
    wait_until("the connection closes", || {
        socket.send_until_blocked(b"a") == 0
    });
}

#[test]
fn a_body_that_stops_arriving_is_408() {
    let host = run("probe").flags(SHORT_CLIENT_TIMEOUT).start();
    let sockets = ["content-length: 100", "content-length: 1000000"].map(|length| {
        let mut socket = host.open_socket();
        socket.send_head("POST /echo", &[length]).send("part");
        socket
    });
    let (upload, pending) = host.connect_http2().request("POST", "/echo").start_upload();
    upload.send("part");
    pending.wait_for_reply().assert_problem(408);
    assert_eq!(sockets.map(|mut socket| socket.read_status()), [408; 2]);
}

#[test]
fn the_client_timeout_does_not_apply_to_a_slow_handler() {
    for client in run("probe")
        .flags(SHORT_CLIENT_TIMEOUT)
        .start()
        .iter_protocols()
    {
        assert_eq!(client.get("/sleep/1000").assert_ok(), "slept");
    }
}

#[test]
fn a_client_that_stops_reading_loses_its_stream_and_its_permit() {
    let launch = run("sdk-features")
        .flags(SHORT_CLIENT_TIMEOUT)
        .flags("--max-concurrency 1");
    let host = launch.start();
    for client in host.iter_protocols() {
        let unread = client
            .request("GET", "/streams/flood")
            .start()
            .wait_for_head();
        host.get("/verb").assert_ok();
        assert!(unread.finish().is_err());
    }
}

#[test]
fn a_slow_small_request_and_an_unread_buffered_response_hold_no_permit() {
    let flags = format!("--max-concurrency 1 --max-queue 0 --client-timeout {LONG_TIMEOUT}");
    let host = run("sdk-features").flags(flags).start();
    let mut sending = host.open_socket();
    sending.send_head(
        "POST /extract/text",
        &["content-length: 4", "expect: 100-continue"],
    );
    assert_eq!(sending.read_status(), 100);
    let _unread = host
        .request("GET", "/respond/size/50000000")
        .start()
        .wait_for_head();
    host.get("/verb").assert_ok();
    assert_eq!(sending.send("body").read_status(), 200);
}

#[test]
fn unread_responses_count_against_total_memory_until_their_client_disconnects() {
    let host = run("sdk-features")
        .flags("--total-memory-limit 70MB")
        .start();
    let unread = host
        .request("GET", "/respond/size/59000000")
        .start()
        .wait_for_head();
    host.get("/respond/size/20000000").assert_problem(503);
    host.get("/respond/text").assert_ok();
    drop(unread);
    wait_until("the memory is released", || {
        host.get("/respond/size/20000000").status == 200
    });
}

#[test]
fn a_connection_over_the_limit_waits_for_another_to_close() {
    let host = run("probe").admin().flags("--max-connections 2").start();
    let [first, _second] = [(); 2].map(|()| {
        let mut socket = host.open_socket();
        assert_eq!(
            socket.send_head("POST /echo", PAUSED_BODY).read_status(),
            100
        );
        socket
    });
    let mut third = host.open_socket();
    assert!(third.send_head("GET /hello", &[]).remains_idle());
    host.admin().get("/healthz").assert_ok();
    drop(first);
    assert_eq!(third.read_status(), 200);
}

#[test]
fn disconnecting_from_streams_releases_their_permits_and_instances() {
    let flags = format!(
        "--max-concurrency 2 --request-timeout {LONG_TIMEOUT} --grace-period {LONG_TIMEOUT}"
    );
    for host in run("probe").flags(flags).start_in_each_isolation() {
        for client in host.iter_protocols() {
            // The total number of streams exceeds the host's instance slots.
            for _ in 0..15 {
                let mut download = client
                    .request("GET", "/stream/9999999999")
                    .start()
                    .wait_for_head();
                assert!(download.chunk().starts_with(b"chunk\n"));
            }
            assert_eq!(client.get("/hello").assert_ok(), "Hello, World!");
        }
        host.stop().assert_not_contains("ERROR");
    }
}

#[test]
fn a_handler_completes_after_its_client_has_disconnected() {
    let host = run("sdk-features").start();
    let wait = |client: Client| client.request("GET", "/gate").start();
    let waiting: Vec<_> = host.iter_protocols().map(wait).collect();
    host.log.wait_for_lines(2, "at the gate");
    drop(waiting);
    // This request gives the host time to detect the disconnects.
    host.get("/nap/100").assert_ok();
    host.put("/state/gate", "true").assert_status(204);
    host.log.wait_for_lines(2, "through the gate");
}

#[test]
fn a_stream_that_ignores_a_disconnect_is_aborted_after_one_more_timeout() {
    let flags = format!("--request-timeout 500ms --cpu-limit {LONG_TIMEOUT}");
    let host = run("sdk-features").flags(flags).start();
    let mut download = host
        .request("GET", "/streams/spinning")
        .start()
        .wait_for_head();
    assert_eq!(download.chunk(), "first");
    drop(download);
    assert_contains(
        &host.stop().assert_logged_once("request failed"),
        "cause=timeout",
    );
}

#[test]
fn a_slowly_sent_body_does_not_keep_its_permit_after_the_response_has_begun() {
    let launch = run("sdk-features")
        .flags(SHORT_CLIENT_TIMEOUT)
        .flags("--max-concurrency 1 --max-queue 0");
    let host = launch.start();
    let mut socket = host.open_socket();
    socket.send_head("POST /streams/copy", &["content-length: 10000000"]);
    assert_eq!(socket.send("a").read_status(), 200);
    wait_until("the permit is released", || {
        socket.send_until_blocked(b"a");
        host.get("/verb").status == 200
    });
}

#[test]
fn an_upload_that_outlasts_the_request_timeout_is_a_408() {
    let host = run("probe").flags("--request-timeout 4s").start();
    let mut socket = host.open_socket();
    socket.send_head("POST /echo", &["content-length: 1000000"]);
    assert_eq!(socket.send("part").read_status(), 408);
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn other_requests_do_not_hide_an_unread_http2_response() {
    let launch = run("sdk-features")
        .flags(SHORT_CLIENT_TIMEOUT)
        .flags("--total-memory-limit 70MB");
    let host = launch.start();
    let client = host.connect_http2();
    let _unread = client
        .request("GET", "/respond/size/59000000")
        .start()
        .wait_for_head();
    wait_until("the response's memory is released", || {
        let _ = client.request("HEAD", "/verb").start().try_wait_for_reply();
        host.get("/respond/size/20000000").status == 200
    });
}

#[test]
fn a_slow_but_steady_reader_is_not_disconnected() {
    use std::io::{Read, Write};

    let host = run("sdk-features").flags("--client-timeout 2s").start();
    let mut socket = std::net::TcpStream::connect(host.address).unwrap();
    socket
        .set_read_timeout(Some(std::time::Duration::from_secs(30)))
        .unwrap();
    socket
        .write_all(
            b"GET /respond/size/20000000 HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n",
        )
        .unwrap();
    // This rate is too low to unblock a full-sized send buffer within the timeout.
    for _ in 0..40 {
        socket.read_exact(&mut [0; 32 * 1024]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert!(socket.read_to_end(&mut Vec::new()).unwrap() + 40 * 32 * 1024 > 20_000_000);
}

#[test]
fn a_drain_serves_connections_that_wait_at_the_connection_limit() {
    let host = run("probe").flags("--max-connections 1").start();
    let mut first = host.open_socket();
    assert_eq!(
        first.send_head("POST /echo", PAUSED_BODY).read_status(),
        100
    );
    let [mut second, mut third] = [(); 2].map(|()| host.open_socket());
    assert!(second.send_head("GET /hello", &[]).remains_idle());
    third.send_head("GET /hello", &[]);
    host.begin_drain();
    assert_eq!([second.read_status(), third.read_status()], [200; 2]);
    assert_eq!(first.send("body").read_status(), 200);
    host.assert_exit_code(0);
}
