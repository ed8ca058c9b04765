//! Tests the limits on client requests.

use super::*;

#[test]
fn a_request_over_a_limit_is_rejected_without_being_buffered() {
    let host = MemoryLimitedHost::start(run("probe").admin());
    for client in host.iter_protocols() {
        let build_path = |length: usize| format!("/files/{}", "a".repeat(length - "/files/".len()));
        client.get(build_path(8 * KIB)).assert_ok();
        let refusal = client.get(build_path(8 * KIB + 1)).assert_problem(414);
        assert_contains(&refusal.to_string(), "8192 bytes");

        let build_with_header = |length| {
            client
                .request("GET", "/hello")
                .header("x", "a".repeat(length))
        };
        build_with_header(63 * KIB).send().assert_ok();

        assert_eq!(client.post("/echo", vec![0; 16 * MIB]).body.len(), 16 * MIB);
        let (upload, pending) = client.request("POST", "/echo").start_upload();
        upload.send(vec![0; 16 * MIB + 1]);
        let refusal = assert_fast(|| pending.wait_for_reply().assert_problem(413));
        assert_contains(&refusal.to_string(), "16.0 MiB");
    }
    let large_head = host.connect_http2().request("GET", "/hello");
    large_head
        .header("x", "a".repeat(64 * KIB))
        .send()
        .assert_status(431);

    // `send_head` adds `host`.
    let get_status = |headers: &[&str]| {
        host.open_socket()
            .send_head("GET /hello", headers)
            .read_status()
    };
    assert_eq!([99, 100].map(|n| get_status(&vec!["a: b"; n])), [200, 431]);
    let mut declared = host.open_socket();
    declared.send_head("POST /echo", &["content-length: 1000000000000000"]);
    assert_eq!(assert_fast(|| declared.read_status()), 413);

    let filler = vec![b'a'; 256 * MIB];
    let chunked = "POST /echo HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n";
    for (start, statuses) in [
        ("GET /", [414, 431]),
        ("GET /hello HTTP/1.1\r\nx: ", [431; 2]),
        (&format!("{chunked}1;"), [400; 2]),
        (&format!("{chunked}0\r\nx: "), [400; 2]),
        (&format!("{chunked}ffffffffff\r\n"), [413; 2]),
    ] {
        let mut socket = host.open_socket();
        let status = assert_fast(|| {
            socket.send(start).send_until_blocked(&filler[..MIB]);
            if statuses == [413; 2] {
                socket.send(&filler[..16 * MIB]).send_until_blocked(&filler);
            }
            socket.read_status()
        });
        assert!(statuses.contains(&status), "{start:?}: {status}");
    }

    let mut socket = host.open_websocket("/ws/room");
    assert_eq!(socket.round_trip(&"a".repeat(MIB)).len(), MIB);
    assert_fast(|| socket.send("a".repeat(MIB + 1)).assert_close_code(1009));
    host.assert_peak_memory_and_stop(200)
        .assert_not_contains("ERROR");
}

#[test]
fn an_http2_connection_runs_200_requests_and_queues_the_rest() {
    let launch = run("probe").admin().flags("--max-concurrency 1");
    let host = MemoryLimitedHost::start(launch);
    let client = host.connect_http2();
    // After this response, the client has received the host's SETTINGS frame.
    client.get("/hello").assert_ok();
    let blocked = host.start_blocked_request("probe");
    let pending = Vec::from_iter((0..300).map(|_| client.request("GET", "/hello").start()));
    host.wait_for_status("probe", "queued", 200);
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(host.get_app_status("probe")["queued"], 200);
    blocked.finish();
    for pending in pending {
        pending.wait_for_reply().assert_ok();
    }
    host.assert_peak_memory_and_stop(200);
}
