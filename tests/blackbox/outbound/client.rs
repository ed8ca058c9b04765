//! Tests the SDK's HTTP client.

use super::*;

#[test]
fn hooks_and_handlers_share_pooled_connections() {
    for isolation in ["pooled", "request"] {
        let server = Mock::start();
        let warm = format!(
            "--isolation {isolation} --env WARM_URL={}",
            server.url("/hello")
        );
        let host = run_outbound_app(&[&server]).flags(warm).start();
        assert_eq!(host.get("/warm").assert_ok(), "hello");
        for _ in 0..30 {
            assert_eq!(
                host.get(format_call("text", server.url("/hello")))
                    .assert_ok(),
                "hello"
            );
        }
        // A call can begin just before the previous call's connection returns to the pool.
        assert!(
            server.count_connections() <= 5,
            "{}",
            server.count_connections()
        );
        // The mock responds only after all 40 requests have arrived.
        assert_eq!(
            host.get(format_call("many/40", server.url("/meet/40")))
                .assert_ok(),
            "x".repeat(40)
        );
    }
}

#[test]
fn a_request_arrives_as_it_was_built() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let observed = host
        .get(format_call("typed/json", server.url("/inspect?é#top")))
        .json();
    assert_eq!(
        observed["line"],
        "POST /inspect?%C3%A9&q=a%26b%3Dc+d HTTP/1.1"
    );
    assert_eq!(observed["body"], r#"{"n":1}"#);
    let headers = json!({
        "authorization": "Bearer token",
        "content-length": "7",
        "content-type": "application/json",
        "host": format!("127.0.0.1:{}", server.port),
        "user-agent": "sillo-host",
    });
    assert_eq!(observed["headers"], headers);
    let observed = host
        .get(format_call("typed/form", server.url("/inspect")))
        .json();
    assert_eq!(observed["body"], "n=1+%26+2");

    for invalid_option in [
        "headers=x-a:secret%0D%0Ax-b:2",
        "headers=host:elsewhere",
        "method=CONNECT",
    ] {
        let target = format_call("text", server.url("/inspect"));
        host.get(format!("{target}&{invalid_option}"))
            .assert_problem(500);
    }
    host.get(format_call("text", "/relative"))
        .assert_problem(500);
    let log = host.stop();
    log.assert_order(&[
        "`x-a` has an invalid",
        "only the host sets",
        "method",
        "must start with",
    ]);
    log.assert_not_contains("secret");
}

#[test]
fn bodies_stream_both_ways_at_once() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let format_echo_call = |route| format_call(route, server.url("/echo")) + "&method=POST";
    for route in ["bytes", "stream"] {
        assert!(
            host.post(format_echo_call(route), random_bytes(12 * MIB))
                .body
                == random_bytes(12 * MIB)
        );
    }
    let (upload, pending) = host
        .request("POST", format_echo_call("stream"))
        .start_upload();
    upload.send("a");
    let mut download = pending.wait_for_head();
    assert_eq!(download.chunk(), "a");
    upload.send("b");
    assert_eq!(download.chunk(), "b");
    drop(upload);
    assert_eq!(download.finish().unwrap().assert_ok(), "");

    let relayed = host.get(format_call("relay", server.url("/status/418")));
    assert_eq!(relayed.assert_status(418), "418");
    assert_eq!(relayed.header("content-type"), ["text/x-mock"]);
    assert_eq!(relayed.header("set-cookie"), [""; 0]);
}

#[test]
fn redirects_are_followed_and_credentials_are_not_sent_cross_origin() {
    let (server, other) = (Mock::start(), Mock::start());
    let host = run_outbound_app(&[&server, &other]).start();
    let format_target = |route, status, location: &str| {
        format_call(route, server.url(&format!("/status/{status}?{location}")))
            + "&method=POST&headers=authorization:a,cookie:c,x-api-key:k,accept:b,content-type:t"
    };
    let list_names =
        |observed: &Value| Vec::from_iter(observed["headers"].as_object().unwrap().keys().cloned());

    let observed = host
        .post(format_target("bytes", 307, "../inspect"), "data")
        .json();
    assert_eq!(observed["line"], "POST /inspect HTTP/1.1");
    assert_eq!(observed["body"], "data");
    assert_eq!(observed["headers"]["authorization"], "a");
    let observed = host
        .post(format_target("bytes", 303, &other.url("/inspect")), "data")
        .json();
    assert_eq!(observed["line"], "GET /inspect HTTP/1.1");
    let mut forwarded_names = list_names(&observed);
    forwarded_names.sort();
    assert_eq!(forwarded_names, ["accept", "host", "user-agent"]);

    let unfollowed = format_target("bytes", 302, "/hello") + "&redirects=0";
    assert_eq!(host.post(unfollowed, "").assert_status(302), "302");
    host.get(format_call("text", server.url("/status/302")))
        .assert_problem(502);
    host.log.wait_for_line("more than 10 redirects");
    host.post(format_target("stream", 308, "/inspect"), random_bytes(MIB))
        .assert_problem(502);
    host.log.wait_for_line("a streamed body again");
}

#[test]
fn a_failure_reports_its_kind_and_a_truncated_body_is_an_error() {
    let (server, stopped_server) = (Mock::start(), Mock::start());
    let host = run_outbound_app(&[&server, &stopped_server]).start();
    for (target, kind) in [
        ("/status/404", "Status(404)"),
        ("/hello", "BadResponse"),
        ("/cut", "BadResponse"),
    ] {
        assert_eq!(
            host.get(format_call("kind", server.url(target)))
                .assert_ok(),
            kind
        );
        host.get(format_call("json", server.url(target)))
            .assert_problem(502);
    }
    host.get(format_call("text", server.url("/cut")))
        .assert_problem(502);
    let relayed = host
        .request("GET", format_call("relay", server.url("/cut")))
        .start();
    assert!(
        !relayed
            .try_wait_for_reply()
            .is_ok_and(|reply| reply.status == 200)
    );

    for (index, failure) in ["error", "panic"].into_iter().enumerate() {
        host.get(format_call(&format!("break/{failure}"), server.url("")))
            .assert_problem(500);
        wait_until("the upload ends", || {
            server.get_upload_outcomes().len() > index
        });
    }
    assert_eq!(server.get_upload_outcomes(), [false, false]);

    let hanging = host
        .request("GET", format_call("text", stopped_server.url("/hang")))
        .start();
    wait_until("the call arrives", || {
        stopped_server.count_connections() == 1
    });
    drop(stopped_server);
    hanging.wait_for_reply().assert_problem(502);
    host.log.wait_for_line("the connection closed early");
}

#[test]
fn text_is_decoded_by_its_charset_or_byte_order_mark() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let read = |route, parameters: &str, body: &[u8]| {
        let url = server.url(&format!(
            "/reflect/200/0?content-type=text/plain{parameters}"
        ));
        (host.post(format_call(route, url) + "&method=POST", body.to_vec())).assert_ok()
    };
    let cases: [(&str, &[u8], &str); 9] = [
        (";charset=ISO-8859-1", b"K\xF6ln", "Köln"),
        (";a=b;%20Charset=%22windows-1252%22", b"\x80", "€"),
        (";charset=Shift_JIS", b"\x93\xFA\x96\x7B", "日本"),
        (";charset=iso-2022-jp", b"\x1B$BF|K\\\x1B(B", "日本"),
        (";charset=utf-16le", b"h\0i\0", "hi"),
        ("", b"\xFE\xFF\0h\0i", "hi"),
        (";charset=iso-8859-1", "Köln\0".as_bytes(), "Köln\0"),
        (";charset=unknown", b"K\xF6ln", "K\u{FFFD}ln"),
        ("", b"K\xF6ln", "K\u{FFFD}ln"),
    ];
    for (parameters, body, expected) in cases {
        assert_eq!(read("text", parameters, body), expected, "{parameters}");
    }
    assert_eq!(read("json", "", "\u{FEFF}[1]".as_bytes()), "[1]");
}
