//! Tests that headers, lengths, preconditions and trailers are relayed through an app.

use super::*;

#[test]
fn a_relayed_response_keeps_its_end_to_end_headers() {
    let relayed_headers = [
        ("age", "7"),
        ("allow", "GET"),
        ("cache-control", "max-age=60"),
        ("content-digest", "sha-256=:AA==:"),
        ("content-location", "/a"),
        ("date", "Sun,06-Nov-1994"),
        ("etag", "v1"),
        ("expires", "0"),
        ("link", "next"),
        ("location", "/b"),
        ("www-authenticate", "Bearer"),
        ("x-content-type-options", "nosniff"),
        ("x-ratelimit-remaining", "9"),
    ];
    let removed_headers = [
        ("access-control-allow-origin", "*"),
        ("alt-svc", "clear"),
        ("cdn-cache-control", "max-age=60"),
        ("clear-site-data", "cookies"),
        ("cloudflare-cdn-cache-control", "max-age=60"),
        ("connection", "X-Hop"),
        ("keep-alive", "timeout=5"),
        ("refresh", "0"),
        ("set-cookie", "a=1"),
        ("strict-transport-security", "max-age=1"),
        ("surrogate-control", "max-age=60"),
        ("use-as-dictionary", "match"),
        ("x-accel-expires", "60"),
        ("x-accel-redirect", "/private"),
        ("x-hop", "1"),
    ];
    let mut target = "/reflect/200/0?vary=x-user&vary=accept&x-latin1=%E4".to_owned();
    for (name, value) in relayed_headers.iter().chain(&removed_headers) {
        target += &format!("&{name}={value}");
    }
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let reply = host.get(format_call("relay", server.url(&target)));
    assert_eq!(reply.assert_ok(), "hello");
    assert_eq!(reply.header("vary"), ["x-user", "accept"]);
    assert_eq!(reply.headers["x-latin1"].as_bytes(), b"\xE4");
    for (name, value) in relayed_headers {
        assert_eq!(reply.header(name), [value], "{name}");
    }
    for (name, _) in removed_headers {
        assert_eq!(reply.header(name), [""; 0], "{name}");
    }
}

#[test]
fn an_upstream_cannot_replace_the_apps_security_headers() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let names = [
        "content-security-policy",
        "content-security-policy-report-only",
        "cross-origin-embedder-policy",
        "cross-origin-opener-policy",
        "cross-origin-resource-policy",
        "permissions-policy",
        "referrer-policy",
        "x-content-type-options",
        "x-frame-options",
    ];
    let query = names.map(|name| format!("{name}=unsafe")).join("&");
    let relay = |path: &str| host.get(format_call("secured/relay", server.url(path)));
    let (expected, reply) = (relay("/hello"), relay(&format!("/reflect/200/0?{query}")));
    assert_eq!(reply.assert_ok(), "hello");
    assert_eq!(reply.header("x-frame-options"), ["DENY"]);
    for name in names {
        assert_eq!(reply.header(name), expected.header(name), "{name}");
    }
}

#[test]
fn a_relayed_response_keeps_its_length() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let reflect = |route| format_call(route, server.url("/reflect/200/0")) + "&method=POST";
    let reply = host.post(reflect("bytes"), random_bytes(MIB));
    assert_eq!(reply.header("content-length"), [MIB.to_string()]);
    assert!(reply.body == random_bytes(MIB));

    let reply = host.post(reflect("skip-chunk"), random_bytes(MIB));
    assert!((1..MIB).contains(&reply.body.len()) && random_bytes(MIB).ends_with(&reply.body));
    assert_eq!(
        reply.header("content-length"),
        [reply.body.len().to_string()]
    );

    let head_target = format_call("relay", server.url("/large")) + "&method=HEAD";
    let reply = host.request("HEAD", &head_target).send();
    assert_eq!(reply.header("content-length"), ["60000"]);
    assert_eq!(host.get(head_target).assert_ok(), "");
    let not_modified = server.url("/reflect/304/0?content-length=5&etag=v1");
    let reply = host.get(format_call("relay", not_modified));
    assert_eq!(
        (reply.assert_status(304), reply.header("etag")),
        ("".into(), vec!["v1"])
    );

    let observed = host.get(format_call("pipe", server.url("/large"))).json();
    assert_eq!(observed["headers"]["content-length"], "60000");
    host.stop().assert_not_contains("shorter than");
}

#[test]
fn a_forwarded_upload_keeps_its_length_and_content_with_any_method() {
    let trusted = TrustedCertificate::new();
    let (http1, http2) = (Mock::start(), trusted.start_mock("h2"));
    let host = trusted.start_host(run_outbound_app(&[&http1, &http2]));
    let content = "x".repeat(65_537);
    for server in [&http1, &http2] {
        for method in ["POST", "PUT", "GET", "DELETE"] {
            let target = format_call("stream", server.url("/inspect")) + "&method=" + method;
            let observed = host.post(&target, content.clone()).json();
            assert_eq!(observed["headers"]["content-length"], "65537", "{method}");
            assert!(observed["body"] == content, "{method}");

            let reply = host.request("POST", &target).send_chunked(content.clone());
            assert!(reply.json()["body"] == content, "{method}");
        }
    }
}

#[test]
fn a_stock_component_sends_a_get_body_only_if_it_has_one() {
    let server = Mock::start();
    let (target, content) = (
        format!("/fetch?{}", server.url("/inspect")),
        "x".repeat(65_537),
    );
    for package in STOCK_GUESTS {
        let host = grant_servers(run(package), &[&server]).start();
        let reply = host
            .connect_http2()
            .request("GET", &target)
            .send_chunked(content.clone());
        assert!(reply.json()["body"] == content, "{package}");

        // A call that is slow to finish its empty body, as on a busy machine, is sent chunked.
        wait_until("a GET without content has no framing header", || {
            let headers = &host.get(&target).json()["headers"];
            headers.get("transfer-encoding").is_none() && headers.get("content-length").is_none()
        });
    }
}

#[test]
fn preconditions_follow_the_request_that_they_guard() {
    let guards = [
        "content-digest",
        "content-range",
        "idempotency-key",
        "if-match",
        "if-modified-since",
        "if-none-match",
        "if-range",
        "if-unmodified-since",
        "overwrite",
        "x-goog-if-generation-match",
    ];
    let (server, other) = (Mock::start(), Mock::start());
    let host = run_outbound_app(&[&server, &other]).start();
    let follow_redirect = |method: &str, status: u16| {
        let url = server.url(&format!("/status/{status}?{}", other.url("/inspect")));
        let headers = guards.map(|name| format!("{name}:v1")).join(",");
        let query = format!("&method={method}&headers=X-Api-Key:k,{headers}");
        let observed = host.post(format_call("bytes", url) + &query, "data").json();
        assert_eq!(observed["headers"].get("x-api-key"), None);
        observed
    };
    for status in [301, 302, 307, 308] {
        let observed = follow_redirect("PUT", status);
        assert_eq!(observed["body"], "data");
        for name in guards {
            assert_eq!(observed["headers"][name], "v1", "{name} after {status}");
        }
    }
    // The write is done, and its preconditions would fail on the resource that reports it.
    let observed = follow_redirect("PUT", 303);
    for name in guards {
        assert_eq!(observed["headers"].get(name), None, "{name}");
    }
    assert_eq!(follow_redirect("GET", 303)["headers"]["if-range"], "v1");
}

#[test]
fn trailers_pass_both_ways() {
    let trusted = TrustedCertificate::new();
    let (http1, http2) = (Mock::start(), trusted.start_mock("h2"));
    let host = trusted.start_host(run_outbound_app(&[&http1, &http2]));
    for (server, declaration) in [(&http1, "&headers=trailer:x-checksum"), (&http2, "")] {
        let target =
            format_call("send-trailers", server.url("/inspect")) + "&method=POST" + declaration;
        let observed = host.get(target).json();
        assert_eq!(observed["body"], "hello");
        assert_eq!(observed["trailers"], json!({ "x-checksum": "abc" }));

        let call = |route| format_call(route, server.url("/trailers")) + "&headers=te:trailers";
        assert_eq!(host.get(call("read-trailers")).assert_ok(), "hello abc");
        let without_trailers = format_call("read-trailers", server.url("/hello"));
        assert_eq!(host.get(without_trailers).assert_ok(), "hello none");

        let mut socket = host.open_socket();
        let request_line = format!("GET {}", call("relay"));
        socket.send_head(&request_line, &["te: trailers", "connection: close"]);
        assert_contains(
            &socket.read_to_close(),
            "hello\r\n0\r\nx-checksum: abc\r\n\r\n",
        );
    }
}

#[test]
fn a_stock_component_forwards_trailers_both_ways() {
    let trusted = TrustedCertificate::new();
    let server = trusted.start_mock("h2");
    for package in STOCK_GUESTS {
        let host = trusted.start_host(grant_servers(run(package), &[&server]));
        let exchange = |path| {
            let mut socket = host.open_socket();
            let headers = [
                "te: trailers",
                "connection: close",
                "transfer-encoding: chunked",
            ];
            socket.send_head(&format!("POST /fetch?{}", server.url(path)), &headers);
            socket
                .send("2\r\nhi\r\n0\r\nx-sent: 1\r\n\r\n")
                .read_to_close()
        };
        assert_contains(&exchange("/inspect"), r#""trailers":{"x-sent":"1"}"#);
        assert_contains(&exchange("/trailers"), "0\r\nx-checksum: abc\r\n\r\n");
    }
}

#[test]
fn a_relay_closes_its_call_when_the_client_disconnects() {
    let server = Mock::start();
    let flags = format!("--outbound-timeout {LONG_TIMEOUT} --request-timeout {LONG_TIMEOUT}");
    let host = run_outbound_app(&[&server]).flags(flags).start();
    let pending = host
        .request("GET", format_call("relay", server.url("/stall")))
        .start();
    let mut download = pending.wait_for_head();
    assert_eq!(download.chunk(), "first");
    drop(download);
    wait_until("the call is closed", || {
        server.count_open_connections() == 0
    });
}
