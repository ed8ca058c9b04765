//! Tests how the admin API reads paths, queries, JSON bodies and uploads.

use super::fixture::*;
use crate::support::*;

/// Opens a connection that has sent the head of a request with `client`'s token.
pub(super) fn send_raw_head(client: &ApiClient, request_line: &str, headers: &[&str]) -> Socket {
    let authorization = format!("authorization: Bearer {}", client.token);
    let mut socket = client.client.open_socket();
    socket.send_head(request_line, &[&[authorization.as_str()], headers].concat());
    socket
}

#[test]
fn another_method_gets_405_with_the_allowed_ones() {
    let (_directory, host) = start_empty_host();
    for (path, allowed) in [
        ("/apps/shop", "GET, HEAD, PUT, PATCH, DELETE"),
        ("/apps/shop/versions", "GET, HEAD, POST"),
        ("/apps/shop/tokens/1", "DELETE"),
        ("/reload", "POST"),
    ] {
        let reply = host.operator().send("OPTIONS", path);
        reply.assert_problem(405);
        assert_eq!(reply.header("allow"), [allowed]);
    }
    for path in ["/apps/", "/apps//logs", "/apps/shop/logs/more"] {
        host.operator().get(path).assert_problem(404);
    }
    assert_eq!(host.operator().send("HEAD", "/apps").assert_ok(), "");
}

#[test]
fn names_and_query_values_are_decoded_and_validated() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    let create = |name: &str| operator.send_json("PUT", format!("/apps/{name}"), &json!({}));
    assert_eq!(parse_created(&create("my%2Dshop"))["name"], "my-shop");
    for name in [
        "a%2Fb",
        "..%2F..%2Fetc",
        "a%00",
        "%ff",
        "a%20b",
        "%",
        "host",
        &"a".repeat(65),
    ] {
        assert_contains(&create(name).assert_status(400), "name");
    }
    for (target, expected) in [
        ("/audit?limit=-1", "expected an integer"),
        ("/audit?limit=1&limit=2", "repeated"),
        ("/audit?app=", "an app name must be"),
        ("/apps/my-shop/logs?follow=maybe", "expected true or false"),
    ] {
        assert_contains(&operator.get(target).assert_status(400), expected);
    }
    let entries = operator.get("/audit?app=my%2dshop&limit=5").json();
    assert_eq!(entries[0]["action"], "create");
    (operator.send("DELETE", "/apps/my-shop/tokens/%00")).assert_problem(400);
}

#[test]
fn settings_are_accepted_with_any_content_type_and_a_byte_order_mark() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    for (index, content_type) in [
        &[][..],
        &[("content-type", "application/x-www-form-urlencoded")],
        &[("content-type", "application/json; charset=utf-8")],
    ]
    .into_iter()
    .enumerate()
    {
        let body = format!("\u{feff}{{\r\n\t\"hosts\": [\"shop{index}.test\"]\r\n}}\r\n");
        let request = operator.request("PUT", "/apps/shop").headers(content_type);
        let reply = request.send_chunked(body);
        assert_eq!(reply.json()["hosts"], json!([format!("shop{index}.test")]));
        assert_eq!(reply.header("cache-control"), ["no-store"]);
    }
    let headers = ["content-length: 2", "expect: 100-continue"];
    let mut socket = send_raw_head(&operator, "PATCH /apps/shop", &headers);
    assert_eq!(socket.read_status(), 100);
    assert_eq!(socket.send("{}").read_status(), 200);
}

#[test]
fn a_bad_json_body_is_refused_with_its_cause_and_changes_nothing() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    for (body, status, expected) in [
        (Vec::new(), 400, "is empty"),
        (b"{\n\"hosts\": [,]}".into(), 400, "line 2"),
        (b"\xff\xfe{\0}\0".into(), 400, "UTF-8"),
        (vec![b'['; 100_000], 400, "recursion limit"),
        (b"[]".into(), 422, "must be a JSON object"),
        (br#"{"host": "a.test"}"#.into(), 422, r#""errors":["#),
        (vec![b' '; MIB + 1], 413, "1.0 MiB"),
    ] {
        let reply = operator.request("PUT", "/apps/shop").send_chunked(body);
        assert_contains(&reply.assert_status(status), expected);
    }
    let reply = operator.send_json("POST", "/apps/shop/rollback", &json!({ "digest": "abc" }));
    assert_contains(&reply.assert_status(422), "unknown field `digest`");
    assert_eq!(
        operator.get("/apps/shop").json()["hosts"],
        json!(["shop.test"])
    );
}

#[test]
fn an_upload_is_refused_by_its_head_before_the_client_sends_the_body() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    let stranger = operator.with_token("wrong");
    for (client, name, content_type, length, status, expected) in [
        (
            &stranger,
            "shop",
            "application/wasm",
            100,
            401,
            "missing or wrong",
        ),
        (&operator, "absent", "application/wasm", 100, 404, "absent"),
        (
            &operator,
            "shop",
            "multipart/form-data",
            100,
            415,
            "application/wasm",
        ),
        (
            &operator,
            "shop",
            "application/wasm",
            256 * MIB + 1,
            413,
            "256.0 MiB",
        ),
    ] {
        let headers = [
            &format!("content-type: {content_type}"),
            &format!("content-length: {length}"),
            "expect: 100-continue",
        ];
        let mut socket = send_raw_head(client, &format!("POST /apps/{name}/versions"), &headers);
        assert_eq!(socket.read_status(), status);
        assert_contains(&socket.read_until("}"), expected);
    }
}

#[test]
fn an_upload_that_is_truncated_or_not_a_component_changes_nothing() {
    let (_directory, host) = start_empty_host();
    host.operator().create_app("shop");
    let customer = host.operator().create_token("shop");
    let version = customer.deploy("shop", "probe");
    let component = read_labeled_guest("probe", 1);
    for (body, expected) in [
        (&b""[..], "is empty"),
        (b"\0asm\x01\0\0\0", "core WebAssembly module"),
        (b"\x7fELF\x02\x01\x01\0", "native"),
        (&random_bytes(4 * MIB), "not WebAssembly"),
        (&component[..component.len() / 2], "out of bounds"),
    ] {
        assert_contains(
            &customer.upload("shop", body.to_vec()).assert_status(422),
            expected,
        );
    }
    // The part that arrives is a valid component.
    let length = format!("content-length: {}", component.len() + 1);
    let mut socket = send_raw_head(&customer, "POST /apps/shop/versions", &[&length]);
    socket.send(&component).shutdown_write();
    assert_contains(&socket.read_to_close(), "truncated");

    assert_eq!(customer.get("/apps/shop/versions").json(), json!([version]));
    assert_eq!(customer.get("/apps/shop").json()["deploys"], 1);
    host.assert_serves("shop");
}
