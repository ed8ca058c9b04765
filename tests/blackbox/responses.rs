//! Tests how a handler's return value reaches the client.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

fn get_response_with_field(host: &Host, route: &str, name: &str, value: &str) -> Reply {
    let [name, value] = [name, value].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
    host.get(format!("/respond/{route}?name={name}&value={value}"))
}

#[test]
fn each_kind_of_value_has_its_status_and_type() {
    for client in run("sdk-features").start().iter_protocols() {
        for (kind, status, content_type, body) in [
            ("text", 200, "text/plain; charset=utf-8", "text"),
            ("html", 200, "text/html; charset=utf-8", "<p>html"),
            ("json", 200, "application/json", r#"["json"]"#),
            ("bytes", 200, "application/octet-stream", "bytes"),
            ("created", 201, "text/plain; charset=utf-8", "created"),
            ("nothing", 204, "", ""),
        ] {
            let reply = client.get(format!("/respond/{kind}"));
            assert_eq!(reply.assert_status(status), body);
            assert_eq!(reply.header("content-type").concat(), content_type);
        }
    }
}

#[test]
fn a_redirect_has_its_status_and_an_escaped_location() {
    let host = run("sdk-features").start();
    for status in [302, 303, 307, 308] {
        let reply = host.get(format!(
            "/respond/redirect/{status}?to=/%5Ca+%C3%A9%0D%0A?b=%2520"
        ));
        assert_eq!(reply.assert_status(status), "");
        assert_eq!(reply.header("location"), ["/%5Ca%20%C3%A9%0D%0A?b=%20"]);
    }
}

#[test]
fn two_cookies_stay_two_lines_in_order_through_middleware() {
    let host = run("probe").middleware("probe-middleware").start();
    for client in host.iter_protocols() {
        let expected = ["a=1", "b=2"].map(|pair| format!("{pair}; HttpOnly; SameSite=Lax; Path=/"));
        assert_eq!(client.get("/cookies").header("set-cookie"), expected);
    }
}

#[test]
fn a_cookie_value_round_trips() {
    let host = run("sdk-features").start();
    for value in ["a b;c=d", "100%25", "Zoë\r\n", "\"quoted\"", " padded ", ""] {
        let reply = get_response_with_field(&host, "cookie", "k", value);
        let (pair, _) = reply.header("set-cookie")[0].split_once(';').unwrap();
        let request = host.request("GET", "/extract/cookies");
        assert_eq!(
            request.header("cookie", pair).send().json(),
            json!({ "k": value })
        );
    }
}

#[test]
fn a_removed_cookie_expires_at_once() {
    let reply = run("sdk-features").start().get("/respond/no-cookie");
    let line = reply.header("set-cookie")[0];
    assert!(line.starts_with("k=;"), "{line}");
    assert_contains(line, "Path=/; Max-Age=0");
}

#[test]
fn a_header_that_could_split_the_response_makes_it_a_500() {
    let host = run("sdk-features").start();
    for (name, value) in [
        ("x-a", "1\r\nx-injected: 1"),
        ("x-a", "1\nx-injected: 1"),
        ("x-a", "1\0"),
        ("x-a: 1\r\nx-injected", "1"),
        ("", "1"),
    ] {
        let reply = get_response_with_field(&host, "header", name, value);
        reply.assert_problem(500);
        assert_eq!(reply.header("x-injected"), [""; 0]);
    }
    assert_eq!(host.stop().find_lines("request failed").len(), 5);
}

#[test]
fn the_host_ignores_the_guests_framing_headers() {
    let host = run("sdk-features").start();
    for (name, value) in [
        ("Content-Length", "2"),
        ("content-length", "2000"),
        ("transfer-encoding", "chunked"),
    ] {
        let reply = get_response_with_field(&host, "header", name, value);
        assert_eq!(reply.assert_ok(), "body");
        assert_eq!(reply.header("content-length"), ["4"]);
    }
}

#[test]
fn an_invalid_final_status_is_a_500() {
    let host = run("sdk-features").start();
    for status in [99, 101, 600] {
        host.get(format!("/respond/status/{status}"))
            .assert_problem(500);
    }
}
