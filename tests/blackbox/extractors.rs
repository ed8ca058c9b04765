//! Tests the extractors that produce a handler's arguments.

use crate::support::*;

#[test]
fn path_parameters_fill_a_tuple_in_order_and_a_struct_by_name() {
    let host = run("sdk-features").start();
    assert_eq!(host.get("/extract/tuple/3/ada").json(), json!([3, "ada"]));
    let seat = host.get("/extract/struct/ada/3").json();
    assert_eq!(seat, json!({ "row": 3, "name": "ada" }));
}

#[test]
fn a_path_type_that_mismatches_its_route_is_a_500() {
    let host = run("sdk-features").start();
    host.get("/extract/misfit/3").assert_problem(500);
    assert_contains(
        &host.log.wait_for_line("does not match the route"),
        "no parameter `name`",
    );
}

#[test]
fn a_query_is_decoded_and_a_repeated_key_fills_a_list() {
    let host = run("sdk-features").start();
    let search = host
        .get("/extract/query?text=a+b%26c&tag=x&other&tag=y")
        .json();
    assert_eq!(
        search,
        json!({ "text": "a b&c", "page": null, "tag": ["x", "y"] })
    );
}

#[test]
fn a_json_body_is_parsed() {
    let booking = json!({ "seats": [{ "row": 1, "name": "Zoë" }] });
    let reply = run("sdk-features")
        .start()
        .post("/extract/json", booking.to_string());
    assert_eq!(reply.json(), booking);
}

#[test]
fn an_invalid_value_is_a_422_with_its_location() {
    let host = run("sdk-features").start();
    let post_json = |body: &str| host.post("/extract/json", body.to_owned());
    for (reply, location, message) in [
        (host.get("/extract/tuple/256/a"), "path.row", "too large"),
        (host.get("/extract/struct/a/b"), "path.row", "invalid digit"),
        (
            host.get("/extract/query?text=&page=x"),
            "query.page",
            "invalid digit",
        ),
        (
            host.get("/extract/query"),
            "query.text",
            "missing field `text`",
        ),
        (
            post_json(r#"{"seats":[{"row":-1}]}"#),
            "body.seats[0].row",
            "u8",
        ),
        (post_json(r#"{"seats":[]} more"#), "body", "trailing"),
        (post_json("{"), "body", "EOF"),
        (post_json(""), "body", "EOF"),
    ] {
        let error = &reply.assert_problem(422)["errors"][0];
        assert_eq!(error["location"], location);
        assert_contains(error["message"].as_str().unwrap(), message);
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn a_422_truncates_a_large_value() {
    let body = json!({ "seats": "x".repeat(MIB) }).to_string();
    let reply = run("sdk-features").start().post("/extract/json", body);
    assert!(reply.assert_status(422).len() < 2000);
}

#[test]
fn text_that_is_not_utf8_is_a_400() {
    let reply = run("sdk-features")
        .start()
        .post("/extract/text", vec![0xff]);
    assert_contains(&reply.assert_status(400), "not UTF-8");
}

#[test]
fn a_header_keeps_every_value_and_byte() {
    for client in run("probe").start().iter_protocols() {
        let request = client.request("GET", "/header/X-Many");
        let request = request.header("x-many", "one").header("x-many", b"\xfftwo");
        assert_eq!(request.send().body, &b"one\n\xfftwo"[..]);
        assert_eq!(client.get("/header/absent").assert_ok(), "");
    }
}

#[test]
fn cookies_come_from_every_line_and_malformed_ones_are_left_out() {
    for client in run("sdk-features").start().iter_protocols() {
        let request = client.request("GET", "/extract/cookies");
        let request = request.header("cookie", "a=1; junk; b=\"2\"");
        let cookies = request.header("cookie", "c=3").send().json();
        assert_eq!(cookies, json!({ "a": "1", "b": "2", "c": "3" }));
    }
}

#[test]
fn the_request_exposes_its_scheme_client_and_host() {
    for client in run("sdk-features").start().iter_protocols() {
        let expected = json!({
            "target": "/extract/request?a=%61",
            "scheme": "http",
            "client": "127.0.0.1",
            "headers": { "host": client.address.to_string() },
        });
        assert_eq!(client.get("/extract/%72equest?a=%61").json(), expected);
    }
}
