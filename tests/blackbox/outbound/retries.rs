//! Tests retries after a closed connection, a refused stream or a server's stream limit.

use std::thread;

use super::*;
use crate::support::servers::Nginx;

/// Starts nginx as an HTTP/2 server with `settings`, in front of `backend`. Returns it with its origin.
fn start_nginx(trusted: &TrustedCertificate, settings: &str, backend: &Mock) -> (Nginx, String) {
    let http_block = format!(
        "log_format connections $connection;
        server {{
            listen 127.0.0.1:{{port}} ssl http2;
            ssl_certificate certificate.pem;
            ssl_certificate_key key.pem;
            access_log connections.log connections;
            {settings}
            location / {{ proxy_pass {}; }}
        }}",
        backend.url("")
    );
    let (certificate, key) = (trusted.certificate.pem(), trusted.certificate.key_pem());
    let files = [
        ("certificate.pem", certificate.as_bytes()),
        ("key.pem", key.as_bytes()),
    ];
    let nginx = Nginx::start_with_files(&http_block, &files);
    let origin = format!("https://localhost:{}", nginx.port);
    (nginx, origin)
}

/// Returns how many connections have carried the `request_count` requests that nginx has served.
fn count_connections(nginx: &Nginx, request_count: usize) -> usize {
    let read_log = || nginx.read_file("connections.log");
    wait_until("nginx has logged each request", || {
        read_log().lines().count() == request_count
    });
    std::collections::HashSet::<_>::from_iter(read_log().lines()).len()
}

#[test]
#[ignore = "needs nginx"]
fn calls_that_a_goaway_excludes_are_each_processed_once() {
    let (trusted, backend) = (TrustedCertificate::new(), Mock::start());
    let (nginx, origin) = start_nginx(&trusted, "keepalive_requests 10;", &backend);
    let host = trusted.start_host(run("outbound-app").arg("--allow-outbound").arg(&origin));
    for (query, path, expected) in [
        ("", "/hello", "hello"),
        ("&method=POST", "/hello", "hello"),
        ("&method=POST&body=data", "/reflect/200/0", "data"),
    ] {
        let target = format_call("many/200", format!("{origin}{path}")) + query;
        assert_eq!(host.get(target).assert_ok(), expected.repeat(200));
    }
    assert_eq!(backend.count_all_requests(), 600);
    assert!(count_connections(&nginx, 600) >= 60);
}

#[test]
#[ignore = "needs nginx"]
fn a_stock_components_uploads_survive_a_goaway() {
    for package in STOCK_GUESTS {
        let (trusted, backend) = (TrustedCertificate::new(), Mock::start());
        let (_nginx, origin) = start_nginx(&trusted, "keepalive_requests 2;", &backend);
        let host = trusted.start_host(run(package).arg("--allow-outbound").arg(&origin));
        let (client, target) = (host.client(), format!("/fetch?{origin}/reflect/200/0"));
        let upload_repeatedly = || {
            for _ in 0..5 {
                assert!(client.post(&target, random_bytes(100_000)).body == random_bytes(100_000));
            }
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(upload_repeatedly);
            }
        });
        assert_eq!(backend.count_all_requests(), 40, "{package}");
    }
}

#[test]
#[ignore = "needs nginx"]
fn calls_beyond_a_servers_stream_limit_get_more_connections() {
    for (stream_limit, call_count, expected_connections) in [(128, 200, 2), (4, 20, 5), (1, 3, 3)] {
        let (trusted, backend) = (TrustedCertificate::new(), Mock::start());
        let settings = format!("http2_max_concurrent_streams {stream_limit};");
        let (nginx, origin) = start_nginx(&trusted, &settings, &backend);
        let host = trusted.start_host(run("outbound-app").arg("--allow-outbound").arg(&origin));
        // No call is answered until all have arrived. The second round reuses the connections.
        let url = format!("{origin}/meet/{call_count}");
        for round in 1..=2 {
            let reply = host.get(format_call(&format!("many/{call_count}"), &url));
            assert_eq!(reply.assert_ok(), "x".repeat(call_count));
            let connection_count = count_connections(&nginx, round * call_count);
            assert!((expected_connections..=expected_connections + 1).contains(&connection_count));
        }
    }
}

#[test]
fn a_refused_stream_is_retried_a_limited_number_of_times() {
    let trusted = TrustedCertificate::new();
    let server = trusted.start_mock("h2");
    let host = trusted.start_host(run_outbound_app(&[&server]));
    let post = |path, size| {
        host.post(
            format_call("stream", server.url(path)) + "&method=POST",
            random_bytes(size),
        )
    };
    assert!(post("/fail/refuse/2", MIB).body == random_bytes(MIB));
    assert_eq!(server.count_requests("/fail/refuse/2"), 3);
    for (path, size, expected_attempts) in [
        ("/fail/refuse/100", 10, 6),
        // The server may have processed this request.
        ("/fail/reset/1", 10, 1),
        // The host does not buffer a body of this size for replay.
        ("/fail/refuse/1", 5 * MIB, 1),
    ] {
        post(path, size).assert_problem(502);
        assert_eq!(server.count_requests(path), expected_attempts, "{path}");
    }
}

/// Fills the pool of `host` with several idle connections to `server`.
fn fill_pool(host: &Host, server: &Mock, route: impl Fn(&str) -> String) {
    let target = route(&server.url("/meet/4"));
    let calls = [(); 4].map(|()| host.request("GET", &target).start());
    for call in calls {
        assert_eq!(call.wait_for_reply().assert_ok(), "x");
    }
}

#[test]
fn only_an_idempotent_call_on_a_reused_connection_is_retried_after_a_close() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let send = |method: &str, path: &str| {
        let target = format_call("stream", server.url(path)) + "&method=" + method;
        let reply = host.post(target, random_bytes(200_000));
        assert!(reply.status != 200 || reply.body == random_bytes(200_000));
        (reply.status, server.count_requests(path))
    };
    assert_eq!(send("GET", "/fail/close/1/new-connection"), (502, 1));
    for (method, failure, expected) in [
        ("GET", "close/1", (200, 2)),
        ("PUT", "close/1", (200, 2)),
        ("DELETE", "408/1", (200, 2)),
        ("GET", "close/100", (502, 2)),
        ("POST", "close/1", (502, 1)),
        ("PATCH", "close/1", (502, 1)),
        ("POST", "408/1", (408, 1)),
    ] {
        fill_pool(&host, &server, |url| format_call("text", url));
        let path = format!("/fail/{failure}/{method}");
        assert_eq!(send(method, &path), expected, "{path}");
    }
}

#[test]
fn a_stock_components_idempotent_call_is_retried_after_a_close() {
    for package in STOCK_GUESTS {
        let server = Mock::start();
        let host = grant_servers(run(package), &[&server]).start();
        let route = |url: &str| format!("/fetch?{url}");
        fill_pool(&host, &server, route);
        assert_eq!(
            host.get(route(&server.url("/fail/close/1/get")))
                .assert_ok(),
            ""
        );
        let reply = host.put(
            route(&server.url("/fail/close/1/put")),
            random_bytes(200_000),
        );
        assert!(reply.body == random_bytes(200_000), "{package}");
    }
}

#[test]
fn a_retry_that_cannot_connect_does_not_report_that_nothing_was_sent() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    fill_pool(&host, &server, |url| format_call("text", url));
    let pending = host
        .request("GET", format_call("kind", server.url("/hang")))
        .start();
    wait_until("the call arrives", || server.count_requests("/hang") == 1);
    drop(server);
    assert_eq!(pending.wait_for_reply().assert_ok(), "BadResponse");
}
