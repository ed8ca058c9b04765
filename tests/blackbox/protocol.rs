//! Tests HTTP conformance at the wire level.

mod cancellations;
mod half_close;
mod idle;
mod nginx;
mod raw_http2;
mod request_heads;

use crate::support::*;

#[test]
fn head_gives_the_true_length_or_none_and_leaves_the_connection_usable() {
    let host = run("probe").start();
    let mut socket = host.open_socket();
    let fixed = socket.send_head("HEAD /hello", &[]).read_head();
    assert!(fixed.starts_with("HTTP/1.1 200"), "{fixed}");
    assert_contains(&fixed, "content-length: 13\r\n");
    let streamed = socket.send_head("HEAD /stream/9999999999", &[]).read_head();
    assert!(streamed.starts_with("HTTP/1.1 200"), "{streamed}");
    assert_not_contains(&streamed, "content-length");
    assert_eq!(socket.send_head("GET /hello", &[]).read_status(), 200);
    assert_eq!(socket.read_until("!"), "Hello, World!");
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn head_has_no_body_over_http2_either() {
    let host = run("probe").start();
    for (path, length) in [("/hello", "13"), ("/stream/3", "")] {
        let reply = host.connect_http2().request("HEAD", path).send();
        assert_eq!(reply.assert_ok(), "");
        assert_eq!(reply.header("content-length").concat(), length);
    }
}

#[test]
fn a_status_without_a_body_sends_none() {
    let host = run("sdk-features").start();
    let mut socket = host.open_socket();
    for status in [204, 304, 200] {
        socket.send_head(&format!("GET /respond/status/{status}"), &[]);
        assert_eq!(socket.read_status(), status);
    }
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let host = run("probe").start();
    let mut socket = host.open_socket();
    socket.send_head("GET /sleep/50", &[]);
    socket
        .send_head("POST /echo", &["content-length: 6"])
        .send("second");
    socket.send_head("GET /units/third", &[]);
    for body in ["slept", "second", "third"] {
        assert_eq!(socket.read_status(), 200);
        assert_eq!(socket.read_until(body), body);
    }
}

#[test]
fn one_http2_connection_runs_many_requests_at_once() {
    let host = run("sdk-features").start();
    let client = host.connect_http2();
    let waiting = Vec::from_iter((0..20).map(|_| client.request("GET", "/gate").start()));
    host.log.wait_for_lines(20, "at the gate");
    client.put("/state/gate", "true").assert_status(204);
    for request in waiting {
        request.wait_for_reply().assert_status(204);
    }
}

#[test]
fn expect_100_continue_is_honoured_unless_the_body_is_too_large() {
    let host = run("probe").start();
    let send_expect_head = |length| {
        let mut socket = host.open_socket();
        socket.send_head("POST /echo", &["expect: 100-continue", length]);
        socket
    };
    let mut small = send_expect_head("content-length: 4");
    assert_eq!(small.read_status(), 100);
    assert_eq!(small.send("body").read_status(), 200);
    assert_eq!(
        send_expect_head("content-length: 16777217").read_status(),
        413
    );
}

#[test]
fn a_malformed_request_gets_a_4xx_and_affects_no_other_request() {
    let host = run("probe").start();
    let (long_path, long_header) = ("a".repeat(9000), "a".repeat(200_000));
    for (start, header, body, status) in [
        ("GET /a b", "a: b", "", 400),
        ("GET *", "a: b", "", 400),
        ("GET /hello", "host: second", "", 400),
        ("GET /hello", "no colon", "", 400),
        ("POST /echo", "content-length: -1", "", 400),
        ("POST /echo", "transfer-encoding: chunked", "zz\r\n", 400),
        (&format!("GET /{long_path}"), "a: b", "", 414),
        ("GET /hello", &format!("a: {long_header}"), "", 431),
    ] {
        let mut socket = host.open_socket();
        socket.send_head(start, &[header]).send(body);
        assert_eq!(socket.read_status(), status, "{start:.40} {header:.40}");
    }
    host.get("/hello").assert_ok();
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn http_1_0_gets_a_stream_that_ends_with_the_connection() {
    let host = run("probe").start();
    let response = host
        .open_socket()
        .send("GET /stream/2 HTTP/1.0\r\n\r\n")
        .read_to_close();
    assert!(response.ends_with("\r\n\r\nchunk\nchunk\n"), "{response}");
}
