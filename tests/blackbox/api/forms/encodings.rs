//! Tests the text encodings, file names and number formats that real clients send.

use super::*;

fn encode_utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[track_caller]
fn assert_detail(reply: Reply, expected: &str) {
    assert_contains(
        reply.assert_problem(422)["detail"].as_str().unwrap(),
        expected,
    );
}

#[test]
fn a_body_in_another_encoding_is_reported_as_not_utf8() {
    let host = run("forms").start();
    for (path, text) in [("/map/json", r#"{"a":"b"}"#), ("/map/form", "a=b")] {
        for text in [text.to_owned(), format!("\u{feff}{text}")] {
            assert_eq!(
                host.post(path, text.clone() + "\r\n").json(),
                json!({ "a": "b" })
            );
            for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
                assert_detail(host.post(path, encode_utf16(&text, to_bytes)), "not UTF-8");
            }
        }
    }
    let latin1 = host.post("/map/json", &b"{\"a\":\"\xe4\"}"[..]);
    assert_detail(latin1, "not UTF-8: invalid byte 0xe4 at offset 6");
}

#[test]
fn a_field_that_is_not_utf8_is_an_error_only_if_it_is_read() {
    let host = run("forms").start();
    assert_detail(
        host.post("/map/form", "a=%E4"),
        "body.a: the value is not UTF-8",
    );
    assert_detail(
        host.get("/flattened/query?page=1&code=%E4"),
        "query.code: the value is not UTF-8",
    );
    let parts = [encode_part("name=text", [0xe4])];
    assert_detail(
        post_multipart(&host, "/controls/form", &parts),
        "body.text: the value is not UTF-8",
    );
    host.get("/flattened/query?page=1&other=%E4").assert_ok();
    host.get("/named/query?page-size=1&is-new=on&other=%E4")
        .assert_ok();
    // `fetch` sends a header's `ä` as this one byte.
    let request = host.request("GET", "/map/header").header("a", [0xe4]);
    assert_eq!(request.send().json()["a"], "ä");
}

#[test]
fn a_file_name_is_decoded_from_each_clients_notation() {
    let host = run("forms").start();
    for (parameters, expected) in [
        ("filename*=utf-8''%C3%A4.odt", "ä.odt"),
        ("filename*=UTF-8'de'%C3%A4.odt; filename=a.odt", "ä.odt"),
        (
            r#"filename="=?utf-8?B?w6Qub2R0?="; filename*=utf-8''%C3%A4.odt"#,
            "ä.odt",
        ),
        ("filename*=iso-8859-1''%E4.odt", "ä.odt"),
        ("filename*=utf-8''%E4.odt; filename=a.odt", "a.odt"),
        (r#"FileName="ä.odt""#, "ä.odt"),
        (r#"filename="a%22b%22 100%25.txt""#, r#"a"b" 100%25.txt"#),
        (r#"filename="a\"b\".txt""#, r#"a"b".txt"#),
        (r#"filename="a\b\""#, r"a\b\"),
        (r#"filename="a; name=b.txt""#, "a; name=b.txt"),
    ] {
        let parts = [
            encode_part("name=count", "1"),
            encode_part(&format!("name=\"file\"; {parameters}"), "x"),
        ];
        assert_eq!(
            post_multipart(&host, "/upload", &parts).json()["file_name"],
            expected
        );
    }
}

#[test]
fn a_json_integer_may_have_a_zero_fraction() {
    let host = run("forms").start();
    let post = |body: &'static str| host.post("/internal/json", body);
    let drone = post(r#"{"by":"drone","x":1.0,"y":20.000}"#).json();
    assert_eq!(drone, json!({ "by": "drone", "x": 1, "y": 20 }));
    let body = r#"{"page":1.0,"code":"\"1.0","ratio":1.05,"exact":true,"ids":[]}"#;
    let paging = host.post("/flattened/json", body).json();
    assert_eq!(
        (&paging["code"], &paging["ratio"]),
        (&json!("\"1.0"), &json!(1.05))
    );
    post(r#"{"by":"drone","x":1.0,"y":1.01}"#).assert_problem(422);
    host.post("/named/json", r#"{"page-size":1.0,"is-new":true.0}"#)
        .assert_problem(422);
}

#[test]
fn a_json_local_time_may_omit_seconds_or_have_a_space() {
    let host = run("forms").start();
    let post = |since: &str| {
        let body = json!({ "term": since, "page": 1.0, "since": since, "exact": true, "ids": [1] });
        host.post("/flattened/json", body.to_string())
    };
    for since in ["2024-02-29T09:30", "2024-02-29 09:30:00"] {
        let paging = post(since).json();
        assert_eq!(paging["since"], "2024-02-29T09:30:00");
        assert_eq!(paging["term"], since);
    }
    assert!(
        post("29.02.2024 09:30")
            .get_error_locations()
            .contains(&"body.since".into())
    );
    let lists = r#"{"a":["2024-01-02 03:04","2024-01-02T03:04:05"],"b":["2024-01-02T03:04"]}"#;
    let expected = json!({
        "a": ["2024-01-02T03:04:00", "2024-01-02T03:04:05"],
        "b": ["2024-01-02T03:04:00"],
    });
    assert_eq!(host.post("/times/json", lists).json(), expected);
}

#[test]
fn a_json_field_sent_under_its_alias_is_not_reported_as_missing() {
    let host = run("forms").start();
    let reply = host.post("/named/json", r#"{"max-size":1,"is-new":0}"#);
    assert_eq!(reply.get_error_locations(), ["body.is-new"]);
}

#[test]
fn a_form_with_too_many_fields_is_rejected() {
    let host = run("forms").flags("--cpu-limit 1h").start();
    assert_detail(
        host.post("/map/form", "a&".repeat(MIB)),
        "limit of 100000 fields",
    );
    let reply = host.post("/nested/form", "points[]=&".repeat(100_000));
    assert_eq!(reply.json()["points"], json!([]));
}

#[test]
fn a_form_with_too_many_values_within_its_fields_is_rejected() {
    let host = run("forms").flags("--cpu-limit 1h").start();
    let emails = format!("&emails={}", "a,".repeat(60_000));
    for (path, body) in [
        ("/controls/form", format!("text={emails}{emails}")),
        ("/nested/form", format!("points=[{}0]", "[0],".repeat(MIB))),
    ] {
        assert_detail(host.post(path, body), "limit of 100000 values");
    }
}
