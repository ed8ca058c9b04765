//! Tests large and streamed bodies, in both directions and through middleware.

mod apps;
mod event_streams;
mod lengths;
mod route_limits;
mod slow_transfers;
mod trailers;
mod truncation;

use std::time::Duration;

use crate::support::*;

const SIZES: [usize; 4] = [0, 4097, 2 * MIB + 1, 12 * MIB];
/// This size exceeds the socket buffers of both peers combined.
const OVER_BUFFER_SIZE: usize = 64 * MIB;

#[test]
fn buffered_bodies_of_every_size_round_trip() {
    let bodies = SIZES.map(random_bytes);
    for host in run("probe")
        .middleware("probe-middleware")
        .start_in_each_isolation()
    {
        for client in host.iter_protocols() {
            for body in &bodies {
                assert!(
                    client.post("/echo", body.clone()).body == body,
                    "{}",
                    body.len()
                );
            }
        }
    }
}

#[test]
fn streamed_bodies_of_every_size_round_trip_under_a_low_memory_limit() {
    let launch = run("sdk-features").middleware("probe-middleware");
    let host = launch.flags("--memory-limit 8MiB").start();
    for body in SIZES.map(random_bytes) {
        for client in host.iter_protocols() {
            for path in ["/streams/pass", "/streams/copy"] {
                let reply = client.request("POST", path).send_chunked(body.clone());
                assert!(reply.body == body, "{path} {}", body.len());
            }
        }
    }
}

#[test]
fn a_writer_or_a_stream_makes_a_body_of_unknown_length() {
    for host in run("probe").start_in_each_isolation() {
        for count in [0, 3, 30_000] {
            let reply = host.get(format!("/stream/{count}"));
            assert!(reply.assert_ok() == "chunk\n".repeat(count));
        }
    }
    let reply = run("sdk-features").start().get("/streams/numbers");
    assert_eq!(reply.assert_ok(), "01234");
    assert_eq!(reply.header("transfer-encoding"), ["chunked"]);
}

#[test]
fn a_component_transforms_buffered_bodies_in_both_directions() {
    let host = run("probe").middleware("body-middleware").start();
    for size in [0, 3, 2 * MIB + 1] {
        let request = host.request("POST", "/echo").header("x-transform", "");
        assert!(request.body("a".repeat(size)).send().assert_ok() == "c".repeat(size));
    }
}

#[test]
fn each_chunk_round_trips_through_a_component_before_the_next_is_sent() {
    for host in run("sdk-features")
        .middleware("body-middleware")
        .start_in_each_isolation()
    {
        for client in host.iter_protocols() {
            let request = client.request("POST", "/streams/copy");
            let (upload, pending) = request.header("x-transform", "").start_upload();
            upload.send("a1");
            let mut download = pending.wait_for_head();
            assert_eq!(download.chunk(), "c1");
            upload.send("a2");
            assert_eq!(download.chunk(), "c2");
            drop(upload);
            assert_eq!(download.finish().unwrap().assert_ok(), "");
        }
    }
}

#[test]
fn response_backpressure_reaches_the_writer_through_a_component() {
    let host = run("sdk-features").middleware("body-middleware").start();
    for client in host.iter_protocols() {
        host.put("/state/flooded", "0").assert_status(204);
        let get_written_bytes = || host.get("/state/flooded").json().as_u64().unwrap() as usize;
        let request = client.request("GET", "/streams/flood");
        let mut download = request.header("x-transform", "").start().wait_for_head();
        let mut written_bytes = 0;
        wait_until("the writer stops", || {
            std::thread::sleep(Duration::from_millis(100));
            let before = std::mem::replace(&mut written_bytes, get_written_bytes());
            assert!(written_bytes < OVER_BUFFER_SIZE);
            before == written_bytes
        });
        let mut read = 0;
        while read < written_bytes + MIB {
            read += download.chunk().len();
        }
        let ended = host.log.find_lines("the flood ends").len();
        drop(download);
        host.log.wait_for_lines(ended + 1, "the flood ends");
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn request_backpressure_reaches_the_client_through_a_component() {
    let launch = run("sdk-features").middleware("body-middleware");
    let host = launch.flags("--body-limit 1GiB").start();
    let (body, mut socket) = (vec![0; OVER_BUFFER_SIZE], host.open_socket());
    let length = format!("content-length: {OVER_BUFFER_SIZE}");
    socket.send_head("POST /streams/gated-count", &[&length, "x-transform: 1"]);
    let sent = socket.send_until_blocked(&body);
    assert!(sent < OVER_BUFFER_SIZE);
    host.put("/state/gate", "true").assert_status(204);
    assert_eq!(socket.send(&body[sent..]).read_status(), 200);
    socket.read_until(&OVER_BUFFER_SIZE.to_string());
}

#[test]
fn a_failed_stream_is_aborted_and_logged_once() {
    for (app, path, cause) in [
        ("probe", "/stream-panic", "secret-detail"),
        ("sdk-features", "/streams/failing", "the source dried up"),
        ("sdk-features", "/streams/spinning", "cause=cpu"),
        (
            "sdk-features",
            "/streams/declared/20",
            "shorter than was declared",
        ),
        (
            "sdk-features",
            "/streams/overlong",
            "longer than was declared",
        ),
        (
            "sdk-features",
            "/streams/declared/5",
            "longer than was declared",
        ),
    ] {
        let launch = run(app).middleware("body-middleware");
        let host = launch.flags("--cpu-limit 300ms").start();
        for client in host.iter_protocols() {
            let build_request = || client.request("GET", path);
            for request in [build_request(), build_request().header("x-transform", "")] {
                assert!(request.start().try_wait_for_reply().is_err(), "{path}");
            }
        }
        let log = host.stop();
        assert_eq!(log.find_lines("ERROR").len(), 4);
        assert_eq!(log.find_lines(cause).len(), 4);
    }
}

#[test]
fn a_panic_after_the_first_chunk_sends_that_chunk_and_no_final_one() {
    for host in run("probe").start_in_each_isolation() {
        let mut socket = host.open_socket();
        assert_eq!(
            socket.send_head("GET /stream-panic", &[]).read_status(),
            200
        );
        assert_eq!(socket.read_to_close(), "6\r\nchunk\n\r\n");
        host.stop().assert_logged_once("secret-detail");
    }
}

#[test]
fn a_declared_length_reaches_the_client() {
    for client in run("sdk-features").start().iter_protocols() {
        let reply = client.get("/streams/declared/10");
        assert_eq!(reply.assert_ok(), "0123456789");
        assert_eq!(reply.header("content-length"), ["10"]);
    }
}

#[test]
fn a_client_that_writes_before_it_reads_still_gets_an_early_response() {
    let host = run("probe").start();
    for (path, size, status) in [("/reject", 5_000_000, 401), ("/echo", 17 * MIB, 413)] {
        let mut socket = host.open_socket();
        socket.send_head(
            &format!("POST {path}"),
            &[&format!("content-length: {size}")],
        );
        assert_eq!(socket.send(vec![0; size]).read_status(), status);
        host.connect_http2()
            .post(path, vec![0; size])
            .assert_problem(status);
    }
}

#[test]
fn the_body_limit_is_exact_with_or_without_a_declared_length() {
    // A small body is read before the guest starts, and a large one by the guest.
    for limit in [1000, 200_000] {
        let host = run("probe").flags(format!("--body-limit {limit}B")).start();
        for client in host.iter_protocols() {
            for (size, status) in [(limit, 200), (limit + 1, 413)] {
                let build_request = || client.request("POST", "/echo");
                build_request()
                    .body(vec![0; size])
                    .send()
                    .assert_status(status);
                build_request()
                    .send_chunked(vec![0; size])
                    .assert_status(status);
            }
        }
        host.stop().assert_not_contains("ERROR");
    }
}

#[test]
fn an_oversized_upload_is_a_413_behind_a_transforming_component() {
    let launch = run("probe").middleware("body-middleware");
    let host = launch.flags("--body-limit 200KB").start();
    let request = host.request("POST", "/echo").header("x-transform", "");
    request.send_chunked(vec![0; MIB]).assert_problem(413);
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn a_truncated_upload_aborts_the_response_and_logs_no_app_error() {
    let host = run("sdk-features").start();
    let mut socket = host.open_socket();
    socket.send_head("POST /streams/copy", &["content-length: 1000000"]);
    assert_eq!(socket.send("part").read_status(), 200);
    socket.read_until("part\r\n");
    socket.shutdown_write();
    assert_eq!(socket.read_to_close(), "");
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn every_extractor_gets_the_full_body_in_any_order() {
    let host = run("sdk-features").start();
    for size in [10, MIB] {
        let reply = host.post("/extract/twice", "x".repeat(size));
        assert_eq!(reply.assert_ok(), format!("{size} {size}"));
    }
}

#[test]
fn a_queued_upload_does_not_starve_a_running_one_on_the_same_http2_connection() {
    let host = run("probe").flags("--max-concurrency 1").start();
    let (client, body) = (host.connect_http2(), random_bytes(4 * MIB));
    let uploads = [(); 8].map(|()| client.request("POST", "/echo").body(body.clone()).start());
    for upload in uploads {
        assert!(upload.wait_for_reply().body == body);
    }
}

#[test]
fn an_http10_client_can_distinguish_an_aborted_stream_from_a_complete_one() {
    let host = run("probe").start();
    for (path, is_complete) in [("/stream/2", true), ("/stream-panic", false)] {
        let mut socket = truncation::send_http10_request(&host, path, "");
        let result = std::io::Read::read_to_end(&mut socket, &mut Vec::new());
        assert_eq!(result.is_ok(), is_complete, "{path}");
    }
}

#[test]
fn a_handler_that_responds_before_it_reads_still_sends_100_continue() {
    let host = run("sdk-features").start();
    let mut socket = host.open_socket();
    socket.send_head(
        "POST /streams/copy",
        &["content-length: 1000000", "expect: 100-continue"],
    );
    assert_eq!([socket.read_status(), socket.read_status()], [100, 200]);
}
