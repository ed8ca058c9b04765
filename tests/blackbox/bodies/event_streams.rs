//! Tests event streams from the SDK and from stock components during a reload and a shutdown.

use super::apps::{PACKAGES, start_apps, start_apps_behind_middleware};
use crate::support::{servers::Nginx, *};

/// Starts a stream of ten events for each method and protocol, calls `stop_version`, and asserts
/// that every stream is complete.
fn assert_finite_streams_drain(host: &Host, prefixes: &[String], stop_version: impl FnOnce()) {
    let mut downloads = Vec::new();
    for client in host.iter_protocols() {
        for prefix in prefixes {
            for (method, accept) in [("GET", "*/*"), ("POST", "text/event-stream")] {
                let request = client.request(method, format!("{prefix}/finite-events"));
                let request = request.header("accept", accept).header("x-transform", "1");
                downloads.push(request.start().wait_for_head());
            }
        }
    }
    stop_version();
    for download in downloads {
        let reply = download.finish().unwrap();
        assert_eq!(reply.header("x-accel-buffering"), ["no"]);
        // `body-middleware` replaces `b` with `c`, which the events do not contain.
        let expected = String::from_iter((0..10).map(|index| format!("data: {index}\n\n")));
        assert_eq!(reply.assert_ok(), expected);
    }
}

#[test]
fn a_finite_event_stream_drains_at_shutdown() {
    let host = start_apps_behind_middleware();
    let prefixes = PACKAGES.map(|package| format!("/{package}"));
    assert_finite_streams_drain(&host, &prefixes, || host.begin_drain());
    host.assert_exit_code(0).assert_not_contains("ERROR");
}

#[test]
fn a_finite_event_stream_drains_at_a_reload() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(guest("streaming-app"), &file).unwrap();
    let host = run_path(file.path()).hook("probe-hook").start();
    for (index, package) in ["stock-wstd", "stock-spin", "streaming-app"]
        .into_iter()
        .enumerate()
    {
        // This run fills the compile cache, so that the reload happens while the streams are open.
        run(package).start().stop();
        std::fs::copy(guest(package), &file).unwrap();
        assert_finite_streams_drain(&host, &[String::new()], || host.signal(Signal::HUP));
        host.log.wait_for_lines(index + 1, "hook down");
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn the_stream_of_an_event_source_is_aborted_and_does_not_delay_the_shutdown() {
    let host = start_apps("", &format!("--grace-period {LONG_TIMEOUT}"));
    let mut downloads = Vec::new();
    for client in host.iter_protocols() {
        for package in PACKAGES {
            let request = client.request("GET", format!("/{package}/events"));
            let mut download = request
                .header("accept", "text/event-stream")
                .start()
                .wait_for_head();
            assert_eq!(download.chunk(), "data: news\n\n");
            downloads.push(download);
        }
    }
    host.stop().assert_not_contains("ERROR");
    for download in downloads {
        assert!(download.finish().is_err());
    }
}

#[test]
fn an_idle_producer_behind_middleware_does_not_delay_the_shutdown() {
    let defaults = format!("middleware = [{:?}]", guest("body-middleware"));
    let host = start_apps(&defaults, &format!("--grace-period {LONG_TIMEOUT}"));
    let client = host.connect_http2();
    let start_download = |package: &str, accept: &'static str| {
        let request = client.request("GET", format!("/{package}/events"));
        let request = request.header("accept", accept).header("x-transform", "1");
        let mut download = request.start().wait_for_head();
        assert_eq!(download.chunk(), "data: news\n\n");
        download
    };
    // The host aborts the first group of streams. The client of the second has disconnected.
    let downloads = PACKAGES.map(|package| start_download(package, "text/event-stream"));
    drop(PACKAGES.map(|package| start_download(package, "*/*")));
    host.stop().assert_not_contains("ERROR");
    for download in downloads {
        assert!(download.finish().is_err());
    }
}

#[test]
#[ignore = "needs nginx"]
fn default_nginx_passes_each_event_on_and_does_not_complete_an_aborted_stream() {
    let host = start_apps("", "");
    let nginx = Nginx::start(&format!(
        "server {{ listen 127.0.0.1:{{port}}; location / {{ proxy_pass http://{}; }} }}",
        host.address
    ));
    let proxy = Client::new(([127, 0, 0, 1], nginx.port).into());
    let downloads = PACKAGES.map(|package| {
        let request = proxy.request("GET", format!("/{package}/events"));
        let mut download = request
            .header("accept", "text/event-stream")
            .start()
            .wait_for_head();
        assert_eq!(download.chunk(), "data: news\n\n");
        download
    });
    host.stop();
    for download in downloads {
        assert!(download.finish().is_err());
    }
}

#[test]
fn an_event_stream_that_outlasts_the_drain_is_aborted() {
    let host = start_apps("", "--grace-period 1s");
    let downloads = PACKAGES.map(|package| {
        let request = host.request("GET", format!("/{package}/events"));
        request.start().wait_for_head()
    });
    host.begin_drain();
    for download in downloads {
        assert!(download.finish().is_err());
    }
    host.assert_exit_code(1)
        .assert_contains_all(&["the drain ended with work in flight"]);
}
