//! Tests how the SDK reads and sets cookies.

use super::fixture::*;

#[test]
fn a_cookie_name_matches_only_as_the_browser_stores_it() {
    let host = run("forms").start();
    let read = |header: &str| {
        host.get_with_headers("/cookies/__Host-id", &[("cookie", header)])
            .json()
    };
    for lookalike_name in [
        "__%48ost-id",
        "%5F_Host-id",
        "__host-id",
        "\u{2000}__Host-id",
        "=__Host-id",
    ] {
        assert_eq!(
            read(&format!("{lookalike_name}=other")),
            json!([null, null]),
            "{lookalike_name}"
        );
        assert_eq!(
            read(&format!("__Host-id=real; {lookalike_name}=other"))[0],
            "real"
        );
        assert_eq!(
            read(&format!("{lookalike_name}=other;\t__Host-id=real"))[0],
            "real"
        );
    }
}

#[test]
fn a_cookie_value_is_decoded_if_possible_and_available_as_sent() {
    let host = run("forms").start();
    for (header, expected) in [
        ("id=narrow; id=wide", ["narrow", "narrow"]),
        ("id=a%20b%3B%25", ["a b;%", "a%20b%3B%25"]),
        ("id=YQ+/==", ["YQ+/==", "YQ+/=="]),
        ("id=100%", ["100%", "100%"]),
        ("id=%ff", ["%ff", "%ff"]),
        ("id=\"%22a%22\"", ["\"a\"", "\"%22a%22\""]),
        ("id=", ["", ""]),
    ] {
        let reply = host.get_with_headers("/cookies/id", &[("cookie", header)]);
        assert_eq!(reply.json(), json!(expected));
    }
}

#[test]
fn a_cookie_that_the_sdk_sets_is_read_back_under_its_name() {
    let host = run("forms").start();
    let reply = host.post("/cookies/user%5Bid%5D%20%C3%A4", "\"a; b\" 100%");
    let cookie = reply.header("set-cookie")[0].split(';').next().unwrap();
    assert_eq!(cookie, "user%5Bid%5D%20%C3%A4=%22a%3B%20b%22%20100%25");
    let reply = host.get_with_headers("/cookies/user%5Bid%5D%20%C3%A4", &[("cookie", cookie)]);
    assert_eq!(reply.json()[0], "\"a; b\" 100%");
}

#[test]
fn a_cookie_with_a_name_prefix_is_secure() {
    let host = run("forms").start();
    for (name, is_secure) in [("__Host-id", true), ("__Secure-id", true), ("id", false)] {
        let reply = host.post(format!("/cookies/{name}"), "1");
        assert_eq!(
            reply.header("set-cookie")[0].contains("; Secure"),
            is_secure
        );
    }
}

#[test]
fn a_cookie_is_secure_by_default_over_https() {
    let host = run("forms").flags("--trusted-proxy 127.0.0.1").start();
    for (path, scheme, is_secure) in [
        ("/cookies/id", "https", true),
        ("/cookies/id", "http", false),
        ("/insecure-cookie", "https", false),
    ] {
        let request = host.request("POST", path);
        let reply = request.header("x-forwarded-proto", scheme).send();
        let cookie = reply.header("set-cookie")[0];
        assert_eq!(cookie.contains("; Secure"), is_secure, "{path} {scheme}");
    }
}
