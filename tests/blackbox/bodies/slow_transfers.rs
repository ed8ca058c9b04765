//! Tests uploads and downloads that take longer than the request timeout.

use std::{thread::sleep, time::Duration};

use super::apps::{PACKAGES, start_apps};
use crate::support::*;

const STEP_INTERVAL: Duration = Duration::from_millis(500);
/// Together these steps take twice the request timeout of the tests.
const STEP_COUNT: usize = 12;

#[test]
fn a_steady_upload_outlasts_the_request_timeout() {
    let body_middleware = guest("body-middleware");
    let defaults = format!("middleware = [{body_middleware:?}]\nlimits.request_timeout = '3s'");
    let host = start_apps(&defaults, "");
    let mut uploads = Vec::new();
    // The host buffers the smaller body before it calls the app, and streams the larger one.
    for (chunk_size, is_transformed) in [(2_000, false), (10_000, false), (10_000, true)] {
        for package in PACKAGES {
            for client in host.iter_protocols() {
                let request = client.request("POST", format!("/{package}/length"));
                let request = match is_transformed {
                    true => request.header("x-transform", "1"),
                    false => {
                        request.header("content-length", (chunk_size * STEP_COUNT).to_string())
                    }
                };
                uploads.push((chunk_size, request.start_upload()));
            }
        }
    }
    for _ in 0..STEP_COUNT {
        sleep(STEP_INTERVAL);
        for (chunk_size, (upload, _)) in &uploads {
            upload.send(vec![0; *chunk_size]);
        }
    }
    for (chunk_size, (upload, pending)) in uploads {
        drop(upload);
        assert_eq!(
            pending.wait_for_reply().assert_ok(),
            (chunk_size * STEP_COUNT).to_string()
        );
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn an_upload_below_the_minimum_rate_is_refused_even_after_a_fast_start() {
    let host = start_apps("limits.request_timeout = '4s'", "");
    let mut sockets = PACKAGES.map(|package| {
        let mut socket = host.open_socket();
        socket.send_head(
            &format!("POST /{package}/length"),
            &["content-length: 2000000"],
        );
        socket.send(vec![0; MIB]);
        socket
    });
    wait_until("every upload is answered", || {
        let is_pending = sockets.each_mut().map(|socket| {
            socket.send_until_blocked(b"a");
            socket.remains_idle()
        });
        !is_pending.contains(&true)
    });
    for mut socket in sockets {
        assert_eq!(socket.read_status(), 408);
        socket.read_until("below 1024 bytes per second");
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn the_time_that_a_handler_takes_still_counts_during_an_upload() {
    let host = run("stock-wstd").flags("--request-timeout 1s").start();
    host.post("/sleep?3600000", vec![0; 100_000])
        .assert_problem(504);
}

#[test]
fn a_steady_download_of_a_stream_outlasts_both_timeouts() {
    let launch = run("sdk-features").middleware("body-middleware");
    let host = launch
        .flags("--request-timeout 3s --client-timeout 3s")
        .start();
    let mut downloads = Vec::from_iter(host.iter_protocols().map(|client| {
        let request = client.request("GET", "/streams/flood");
        request.header("x-transform", "1").start().wait_for_head()
    }));
    // The final read exceeds all buffers, so it shows that the producer is still running.
    for byte_count in [256 * 1024; STEP_COUNT].into_iter().chain([8 * MIB]) {
        sleep(STEP_INTERVAL);
        for download in &mut downloads {
            let mut read_count = 0;
            while read_count < byte_count {
                read_count += download.chunk().len();
            }
        }
    }
}
