//! Tests clients that shut down their sending side, and clients that disconnect.

use std::{
    io::{Read, Write},
    net::Shutdown,
    thread::sleep,
    time::Duration,
};

use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::support::*;

#[test]
fn a_complete_request_is_answered_after_a_half_close() {
    let host = run("probe").start();
    for (request, expected_ending) in [
        ("GET /hello HTTP/1.1\nhost: a\n\n", "\r\n\r\nHello, World!"),
        ("GET /sleep/300 HTTP/1.1\nhost: a\n\n", "\r\n\r\nslept"),
        ("GET /sleep/300 HTTP/1.0\n\n", "\r\n\r\nslept"),
        ("GET /stream/2 HTTP/1.1\nhost: a\n\n", "0\r\n\r\n"),
        ("GET /stream/2 HTTP/1.0\n\n", "\r\n\r\nchunk\nchunk\n"),
        (
            "POST /echo HTTP/1.1\nhost: a\ncontent-length: 2\n\nab",
            "\r\n\r\nab",
        ),
        (
            "POST /echo HTTP/1.1\nhost: a\ntransfer-encoding: chunked\n\n2\nab\n0\n\n",
            "\r\n\r\nab",
        ),
    ] {
        let mut socket = host.open_socket();
        socket.send(request.replace('\n', "\r\n")).shutdown_write();
        let response = socket.read_to_close();
        assert!(response.starts_with("HTTP/1."), "{response}");
        assert_contains(&response, " 200 OK\r\n");
        assert!(response.ends_with(expected_ending), "{response}");
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn pipelined_requests_are_all_answered_after_a_half_close() {
    let host = run("probe").start();
    let mut socket = host.open_socket();
    for _ in 0..3 {
        socket.send_head("GET /sleep/50", &[]);
        sleep(Duration::from_millis(10));
    }
    socket.shutdown_write();
    for _ in 0..3 {
        assert_eq!(socket.read_status(), 200);
        assert_eq!(socket.read_until("slept"), "slept");
    }
    assert_eq!(socket.read_to_close(), "");
}

#[test]
fn an_incomplete_request_is_refused_after_a_half_close() {
    let host = run("probe").start();
    let mut socket = host.open_socket();
    socket.send_head("POST /echo", &["content-length: 10"]);
    socket.send("part").shutdown_write();
    assert_eq!(socket.read_status(), 400);
}

#[test]
fn a_tls_client_can_half_close_with_or_without_close_notify() {
    let (directory, certificate) = (ConfigDirectory::new(""), Certificate::new("a.test"));
    directory.write("cert.pem", certificate.pem());
    directory.write("key.pem", certificate.key_pem());
    let launch = run("probe")
        .arg("--tls-cert")
        .arg(directory.path("cert.pem"));
    let host = launch
        .arg("--tls-key")
        .arg(directory.path("key.pem"))
        .spawn();
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(certificate.pem().as_bytes()).unwrap())
        .unwrap();
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    for sends_close_notify in [true, false] {
        let session = ClientConnection::new(config.clone().into(), "a.test".try_into().unwrap());
        let socket = host.tls_client().connect_tcp();
        let mut stream = StreamOwned::new(session.unwrap(), socket);
        stream
            .write_all(b"GET /sleep/300 HTTP/1.1\r\nhost: a\r\n\r\n")
            .unwrap();
        if sends_close_notify {
            stream.conn.send_close_notify();
        }
        stream.flush().unwrap();
        stream.sock.shutdown(Shutdown::Write).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        assert!(
            response.starts_with("HTTP/1.1 200") && response.ends_with("slept"),
            "{response}"
        );
    }
}

#[test]
fn a_half_closed_subscriber_gets_events_until_it_disconnects() {
    let host = run("probe").admin().flags("--keep-alive 2s").start();
    let mut socket = host.open_socket();
    assert_eq!(socket.send_head("GET /events/room", &[]).read_status(), 200);
    socket.shutdown_write();
    sleep(Duration::from_millis(500));
    host.post("/publish/room", "news");
    let mut data = String::new();
    while !data.contains("data: news\n\n") {
        let size = usize::from_str_radix(socket.read_until("\r\n").trim_end(), 16).unwrap();
        data = socket.read_until("\r\n");
        assert_eq!(data.len(), size + 2, "{data:?}");
    }
    drop(socket);
    host.wait_for_status("probe", "subscribers", 0);
}

#[test]
fn a_subscribers_disconnect_is_detected_without_any_event() {
    let host = run("probe")
        .admin()
        .flags(format!("--keep-alive {LONG_TIMEOUT}"))
        .start();
    for (version, pause) in [("1.1", 0), ("1.1", 600), ("1.0", 600)] {
        let mut socket = host.open_socket();
        socket.send(format!(
            "GET /events/room HTTP/{version}\r\nhost: a\r\n\r\n"
        ));
        socket.read_head();
        host.wait_for_status("probe", "subscribers", 1);
        sleep(Duration::from_millis(pause));
        // With unread input, the close would be a reset instead of a FIN.
        assert!(socket.remains_idle());
        drop(socket);
        host.wait_for_status("probe", "subscribers", 0);
    }
}

#[test]
fn a_queued_request_is_dropped_after_a_disconnect_but_not_after_a_half_close() {
    let flags = format!("--max-concurrency 1 --request-timeout {LONG_TIMEOUT}");
    let host = run("probe").admin().flags(flags).start();
    let blocked = host.start_blocked_request("probe");
    let [mut half_closed, mut disconnected] = [(); 2].map(|()| host.open_socket());
    half_closed.send_head("POST /count", &[]).shutdown_write();
    disconnected.send_head("POST /count", &[]);
    host.wait_for_status("probe", "queued", 2);
    drop(disconnected);
    host.wait_for_status("probe", "queued", 1);
    blocked.finish();
    assert_eq!(half_closed.read_status(), 200);
    assert_eq!(host.post("/count", "").assert_ok(), "2");
}
