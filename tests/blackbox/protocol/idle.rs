//! Tests the timeouts of idle connections.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use super::raw_http2::{NO_ERROR, RawHttp2};
use crate::support::*;

#[test]
fn the_client_timeout_applies_to_a_partial_head_but_not_between_requests() {
    let flags = format!("--client-timeout 1s --idle-timeout {LONG_TIMEOUT}");
    let host = run("probe").flags(flags).start();
    let (mut http1, mut http2) = (host.open_socket(), RawHttp2::connect(&host));
    for pause in [2000, 0] {
        let stream_id = http2.queue_get("/hello");
        assert_eq!(http2.flush().read_body(stream_id), "Hello, World!");
        http1
            .send_head("GET /hello", &[])
            .read_until("Hello, World!");
        sleep(Duration::from_millis(pause));
    }
    assert_eq!(http1.send("GET /hel").read_to_close(), "");
}

#[test]
fn the_idle_timeout_counts_from_the_last_response() {
    let flags = format!("--idle-timeout 1s --client-timeout {LONG_TIMEOUT}");
    let host = run("probe").flags(flags).start();
    let mut socket = host.open_socket();
    socket.send_head("GET /sleep/1300", &[]).read_until("slept");
    let start = Instant::now();
    socket
        .send_head("GET /hello", &[])
        .read_until("Hello, World!");
    assert_eq!(socket.read_to_close(), "");
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn an_idle_http2_connection_gets_a_goaway_even_if_it_sends_pings() {
    let flags = format!("--idle-timeout 500ms --client-timeout {LONG_TIMEOUT}");
    let host = run("probe").flags(flags).start();
    let mut client = RawHttp2::connect(&host);
    let stream_id = client.queue_get("/hello");
    client.flush().read_body(stream_id);
    assert_eq!(client.read_to_close(true), Some(NO_ERROR));
}

#[test]
fn an_http2_connection_that_never_sends_a_request_gets_a_goaway() {
    let host = run("probe").flags("--client-timeout 500ms").start();
    assert_eq!(
        RawHttp2::connect(&host).read_to_close(false),
        Some(NO_ERROR)
    );
}

#[test]
fn a_silent_subscriber_is_not_idle() {
    let host = run("probe").flags("--idle-timeout 200ms").start();
    let mut socket = host.open_websocket("/ws/room");
    let subscribe = |client: Client| {
        client
            .request("GET", "/events/room")
            .start()
            .wait_for_head()
    };
    let downloads = Vec::from_iter(host.iter_protocols().map(subscribe));
    sleep(Duration::from_millis(700));
    assert_eq!(socket.round_trip("news"), "news");
    for mut download in downloads {
        wait_until("the event arrives", || {
            download.chunk().ends_with(b"data: news\n\n")
        });
    }
}
