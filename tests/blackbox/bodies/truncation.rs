//! Tests that a client can always detect a truncated response.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use super::apps::{PACKAGES, start_apps_behind_middleware};
use crate::support::*;

/// Each line of `header_lines` ends with CRLF.
pub fn send_http10_request(host: &Host, path: &str, header_lines: &str) -> TcpStream {
    let mut socket = host.connect_tcp();
    let head = format!("GET {path} HTTP/1.0\r\nhost: test\r\n{header_lines}\r\n");
    socket.write_all(head.as_bytes()).unwrap();
    socket
}

#[test]
fn a_failed_stream_is_an_error_in_every_protocol_and_through_middleware() {
    let host = start_apps_behind_middleware();
    for package in PACKAGES {
        let path = format!("/{package}/failing");
        for (name, value) in [
            ("accept", "*/*"),
            ("accept-encoding", "gzip"),
            ("x-transform", "1"),
        ] {
            for client in host.iter_protocols() {
                let pending = client.request("GET", &path).header(name, value).start();
                // On a loaded machine, the failure can precede the response head.
                let status = pending.try_wait_for_reply().map(|reply| reply.status);
                assert!(matches!(status, Err(_) | Ok(500)), "{path} {name}");
            }
            let mut socket = send_http10_request(&host, &path, &format!("{name}: {value}\r\n"));
            let mut response = Vec::new();
            let is_reset = socket.read_to_end(&mut response).is_err();
            assert!(
                is_reset || response.starts_with(b"HTTP/1.0 500"),
                "{path} {name}"
            );
        }
    }
}

#[test]
fn an_http10_stream_is_reset_when_the_host_is_killed() {
    let host = run("streaming-app").start();
    let mut socket = send_http10_request(&host, "/events", "");
    let mut response = Vec::new();
    while !response.ends_with(b"data: news\n\n") {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        response.extend(byte);
    }
    host.signal(Signal::KILL);
    assert!(socket.read_to_end(&mut response).is_err());
}
