//! Tests calls to servers that are down, crash or corrupt the connection.

use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use parking_lot::Mutex;
use tokio::net::TcpSocket;

use super::*;

#[test]
fn a_server_killed_under_load_gets_no_duplicate_call_and_is_reconnected() {
    const ANSWERED: &str = "Status(418)";
    // The bound socket reserves the port while no server listens on it.
    let reservation = TcpSocket::new_v4().unwrap();
    reservation.set_reuseaddr(true).unwrap();
    reservation.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = reservation.local_addr().unwrap().port();
    let origin = format!("http://127.0.0.1:{port}");
    let host = run("outbound-app")
        .arg("--allow-outbound")
        .arg(&origin)
        .start();
    let (outcomes, is_done) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let wait_for_outcome = |kind: &str| {
        let before = outcomes.lock().len();
        wait_until(kind, || {
            outcomes.lock()[before..]
                .iter()
                .any(|(_, outcome)| outcome == kind)
        });
    };
    let call = |client_index| {
        for number in (0..10_000).take_while(|_| !is_done.load(SeqCst)) {
            let target = format!("/status/418?{client_index}-{number}");
            let kind = host
                .get(format_call("kind", format!("{origin}{target}")) + "&method=POST")
                .assert_ok();
            outcomes.lock().push((target, kind));
        }
    };
    let mut arrived = Vec::new();
    thread::scope(|scope| {
        for client_index in 0..4 {
            scope.spawn(move || call(client_index));
        }
        for _ in 0..3 {
            wait_for_outcome("Connect");
            let server = Mock::start_on_port(port);
            wait_until("calls arrive", || server.count_all_requests() > 30);
            wait_for_outcome(ANSWERED);
            arrived.extend(server.kill());
        }
        is_done.store(true, SeqCst);
    });
    let distinct: HashSet<_> = arrived.iter().collect();
    assert_eq!(distinct.len(), arrived.len());
    for (target, kind) in outcomes.lock().iter() {
        match kind.as_str() {
            ANSWERED => assert!(distinct.contains(target)),
            "Connect" => assert!(!distinct.contains(target)),
            _ => assert_eq!(kind, "BadResponse"),
        }
    }
    host.get(format_call("text", &origin)).assert_problem(502);
    host.log.wait_for_line("the connection was refused");
}

#[test]
fn a_tls_failure_is_a_connect_error_only_if_nothing_was_sent() {
    let certificate = Certificate::new("localhost");
    let roots = tempfile::NamedTempFile::new().unwrap();
    fs::write(&roots, certificate.pem()).unwrap();
    let server = Mock::with_tls(&certificate, "http/1.1");
    let proxy_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy_listener.set_nonblocking(true).unwrap();
    let origin = format!(
        "https://localhost:{}",
        proxy_listener.local_addr().unwrap().port()
    );
    let launch = run("outbound-app").arg("--allow-outbound").arg(&origin);
    let host = launch.host_env("SSL_CERT_FILE", roots.path()).start();
    let call = || {
        let pending = host
            .request("GET", format_call("kind", format!("{origin}/hang")))
            .start();
        let mut accepted = None;
        wait_until("the host connects", || {
            accepted = proxy_listener.accept().ok();
            accepted.is_some()
        });
        (pending, accepted.unwrap().0)
    };

    let (pending, client_side) = call();
    drop(client_side);
    assert_eq!(pending.wait_for_reply().assert_ok(), "Connect");

    let (pending, mut client_side) = call();
    let server_side = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    for (from, to) in [(&client_side, &server_side), (&server_side, &client_side)] {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    wait_until("the request arrives", || server.count_all_requests() == 1);
    client_side.write_all(b"this is no TLS record").unwrap();
    assert_eq!(pending.wait_for_reply().assert_ok(), "BadResponse");
}
