//! Tests request lines, hosts, framing and cookies against RFC 9112 and RFC 9113.

use super::raw_http2::RawHttp2;
use crate::support::*;

/// Sends `head`, whose lines are separated by `\n`, and returns the response's status.
#[track_caller]
fn get_status(host: &Host, head: &str) -> u16 {
    let request = format!("{head}\n\n").replace('\n', "\r\n");
    let response = host.open_socket().send(request).read_head();
    response["HTTP/1.1 ".len()..][..3].parse().unwrap()
}

#[test]
fn request_lines_are_accepted_and_refused_as_rfc_9112_requires() {
    let host = run("probe").start();
    for (line, expected) in [
        ("GET /hello HTTP/1.1", 200),
        ("\nGET /hello HTTP/1.1", 200),
        ("GET http://a.test/hello HTTP/1.1", 200),
        ("GET HTTPS://A.TEST:8443/hello?a=b HTTP/1.1", 200),
        ("GET http://[::1]:80/hello HTTP/1.1", 200),
        ("GET http://a.test HTTP/1.1", 404),
        ("GET http://a.test?query HTTP/1.1", 404),
        ("OPTIONS * HTTP/1.1", 200),
        ("GET * HTTP/1.1", 400),
        ("GET hello HTTP/1.1", 400),
        ("GET a.test:80 HTTP/1.1", 400),
        ("GET ftp://a.test/hello HTTP/1.1", 400),
        ("GET http:///hello HTTP/1.1", 400),
        ("GET http://user@a.test/hello HTTP/1.1", 400),
        ("GET http://a.test:port/hello HTTP/1.1", 400),
        ("GET  /hello HTTP/1.1", 400),
        ("GET /hello http/1.1", 400),
        ("get /hello HTTP/1.1", 405),
        ("CONNECT a.test:443 HTTP/1.1", 501),
        ("CONNECT /hello HTTP/1.1", 501),
    ] {
        let status = get_status(&host, &format!("{line}\nhost: a.test"));
        assert_eq!(status, expected, "{line}");
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn a_request_needs_exactly_one_valid_host_header() {
    let host = run("probe").start();
    for (head, expected) in [
        ("GET /hello HTTP/1.1", 400),
        ("GET http://a.test/hello HTTP/1.1", 400),
        ("GET http://a.test/hello HTTP/1.1\nhost: a\nhost: a", 400),
        ("GET /hello HTTP/1.0", 200),
        ("GET /hello HTTP/1.0\nhost: a\nhost: b", 400),
        ("GET /hello HTTP/1.0\nhost: a b", 400),
    ] {
        assert_eq!(get_status(&host, head), expected, "{head}");
    }
    let valid = "|A.test.|a_b:8000|a:|10.0.0.1:80|[::1]|[2001:db8::1]:443|xn--bcher-kva.test|a%41";
    let invalid = "a b|a/b|a@b|a?b|a#b|a\\b|a, b|a:b|a:1:2|:80|::1|[::1|[a]|[::1]x|a%4|<a>|bücher";
    for (values, expected) in [(valid, 200), (invalid, 400)] {
        for value in values.split('|') {
            let head = format!("GET /hello HTTP/1.1\nhost: {value}");
            assert_eq!(get_status(&host, &head), expected, "`{value}`");
        }
    }
}

#[test]
fn an_http2_request_needs_an_authority_or_a_host_header() {
    let host = run("probe").start();
    let mut client = RawHttp2::connect(&host);
    let start = [(":method", "GET"), (":scheme", "http"), (":path", "/hello")];
    for (fields, expected) in [
        (&[(":authority", "a.test")][..], "Hello, World!"),
        (&[("host", "a.test")], "Hello, World!"),
        (&[], "the request has no Host header"),
    ] {
        let stream_id = client.queue_headers(&[&start, fields].concat());
        assert_contains(&client.flush().read_body(stream_id), expected);
    }
}

#[test]
fn ambiguous_framing_and_malformed_fields_are_refused() {
    let host = run("probe").start();
    for (fields, expected) in [
        ("transfer-encoding: Chunked\n\n0", 200),
        ("transfer-encoding: gzip, chunked\n\n0", 501),
        (
            "transfer-encoding: gzip\ntransfer-encoding: chunked\n\n0",
            501,
        ),
        ("transfer-encoding: chunked, chunked\n\n0", 501),
        ("transfer-encoding: chunked, gzip", 400),
        ("content-length: 0\ncontent-length: 0", 200),
        ("content-length: 0\ncontent-length: 1", 400),
        ("content-length: +0", 400),
        ("content-length : 0", 400),
        ("x-folded: a\n b", 400),
        ("x-return: a\rb", 400),
    ] {
        let head = format!("POST /echo HTTP/1.1\nhost: a\n{fields}");
        assert_eq!(get_status(&host, &head), expected, "{fields}");
    }
    let chunked = "POST /echo HTTP/1.0\ntransfer-encoding: chunked\n\n0";
    assert_eq!(get_status(&host, chunked), 400);

    // With both headers, the chunked coding decides, and no further request is read.
    let mut socket = host.open_socket();
    socket.send_head(
        "POST /echo",
        &["content-length: 1", "transfer-encoding: chunked"],
    );
    let response = socket.send("2\r\nab\r\n0\r\n\r\n").read_to_close();
    assert!(response.ends_with("\r\n\r\nab"), "{response}");
}

#[test]
fn a_head_over_the_limit_is_refused_even_if_it_arrives_at_once() {
    let host = run("probe").start();
    for length in [65 << 10, 100 << 10] {
        let head = format!("GET /hello HTTP/1.1\nhost: a\nx: {}", "a".repeat(length));
        assert_eq!(get_status(&host, &head), 431);
    }
}

#[test]
fn several_cookie_fields_are_joined() {
    for client in run("probe").start().iter_protocols() {
        let get_joined = |name: &str| {
            let request = client.request("GET", format!("/header/{name}"));
            let values = ["a=1", "b=2; c=3", "", "d=4"].into_iter();
            values
                .fold(request, |request, value| request.header(name, value))
                .send()
                .assert_ok()
        };
        assert_eq!(get_joined("cookie"), "a=1; b=2; c=3; d=4");
        assert_eq!(get_joined("x-other"), "a=1\nb=2; c=3\n\nd=4");
    }
}
