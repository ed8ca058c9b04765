//! Tests that input is validated against its model, and that a 422 locates each error.

use super::fixture::*;

#[test]
fn every_kind_of_rule_accepts_valid_and_rejects_invalid_values() {
    let host = run_api_app().start();
    for (field, valid, invalid) in [
        ("length", json!("ab"), json!("a")),
        ("length", json!("abc"), json!("abcd")),
        ("pair", json!([1, 2]), json!([1, 2, 3])),
        ("range", json!(1), json!(0)),
        ("range", json!(5), json!(6)),
        ("share", json!(0.5), json!(1.5)),
        ("pattern", json!("a1"), json!("a1\n")),
        ("contains", json!("abc"), json!("ac")),
        ("prefix", json!("a.b"), json!("ab")),
        ("suffix", json!("az"), json!("za")),
        ("ascii", json!("e"), json!("é")),
        ("alphanumeric", json!("a1"), json!("a-1")),
        ("email", json!("ada@example.test"), json!("ada")),
        ("ip", json!("::1"), json!("localhost")),
        ("ipv4", json!("192.0.2.1"), json!("::1")),
        ("ipv6", json!("::1"), json!("192.0.2.1")),
        ("required", json!(false), json!(null)),
        ("matches", json!(null), json!("ab")),
        ("custom", json!(2), json!(3)),
    ] {
        let post = |value: &Value| {
            let mut body = json!({ "required": true });
            body[field] = value.clone();
            if field == "length" {
                body["matches"] = value.clone();
            }
            host.post("/models/rules", body.to_string())
        };
        assert_eq!(post(&valid).json()[field], valid);
        assert_eq!(
            post(&invalid).get_error_locations(),
            [format!("body.{field}")]
        );
    }
}

#[test]
fn one_422_lists_every_violated_rule_and_item() {
    let body = json!({ "range": 9, "inner": ["#a", "#ab", "b"] }).to_string();
    assert_eq!(
        run_api_app()
            .start()
            .post("/models/rules", body)
            .get_error_locations(),
        [
            "body.range",
            "body.required",
            "body.inner[1]",
            "body.inner[2]"
        ]
    );
}

#[test]
fn text_is_measured_in_characters() {
    let host = run("probe").start();
    let post = |name: String| host.post("/people", json!({ "name": name, "age": 1 }).to_string());
    post("🦀".repeat(20)).assert_status(201);
    assert_eq!(post("🦀".repeat(21)).get_error_locations(), ["body.name"]);
}

#[test]
fn nested_models_are_checked_and_located_by_the_clients_names() {
    let host = run_api_app().start();
    let (valid, invalid) = (json!({ "unitCount": 1 }), json!({ "unitCount": 0 }));
    for (body, location) in [
        (
            json!({ "lineItems": [valid, invalid] }),
            "lineItems[1].unitCount",
        ),
        (json!({ "lineItems": [{}] }), "lineItems[0].unitCount"),
        (
            json!({ "lineItems": [{ "unitCount": "1" }] }),
            "lineItems[0].unitCount",
        ),
        (
            json!({ "extras": { "bow": invalid } }),
            "extras.bow.unitCount",
        ),
        (
            json!({ "payment": { "gift_card": invalid } }),
            "payment.gift_card.unitCount",
        ),
        (json!({ "payment": "cheque" }), "payment"),
        (
            json!({ "delivery": { "by": "Post", "zip": "1" } }),
            "delivery.zip",
        ),
        (json!({ "size": [1, 10] }), "size[1]"),
        (json!({ "remark": "long" }), "remark"),
    ] {
        let reply = host.post("/models/order", body.to_string());
        assert_eq!(reply.get_error_locations(), [format!("body.{location}")]);
    }
    let order = json!({ "lineItems": [valid], "payment": "cash", "unknown": 1 });
    let order = host.post("/models/order", order.to_string()).json();
    assert_eq!(order["payment"], "cash");
    assert_eq!(order.get("unknown"), None);
}

#[test]
fn one_422_lists_the_errors_of_every_argument() {
    let host = run_api_app().start();
    let post = |target, trace, count: u8| {
        let request = host.request("POST", target).header("X-Trace-Id", trace);
        request
            .body(json!({ "unitCount": count }).to_string())
            .send()
    };
    assert_eq!(
        post("/models/all/9?limit=1", "a&b=%41+", 1).assert_ok(),
        "a&b=%41+"
    );
    let all_locations = [
        "path.shelf",
        "query.limit",
        "header.x-trace-id",
        "body.unitCount",
    ];
    assert_eq!(
        post("/models/all/10?limit=0", "a", 0).get_error_locations(),
        all_locations
    );
    assert_eq!(
        host.post("/models/all/x", "{}").get_error_locations(),
        all_locations
    );
}

#[test]
fn a_form_is_checked_like_json() {
    let host = run_api_app().start();
    let post = |kind, body| {
        let request = host.request("POST", "/models/form");
        request.header("content-type", kind).body(body).send()
    };
    let form = "application/x-www-form-urlencoded; charset=utf-8";
    assert_eq!(
        post(form, "limit=3&score=").json(),
        json!({ "limit": 3, "score": null })
    );
    assert_eq!(
        post(form, "limit=0&score=2").get_error_locations(),
        ["body.limit", "body.score"]
    );
    assert_eq!(
        post(form, "limit=1&score=NaN").get_error_locations()[0],
        "body.score"
    );
    post("application/json", r#"{"limit":1}"#).assert_problem(415);
}

#[test]
fn a_422_lists_at_most_50_errors() {
    let body = json!({ "required": true, "inner": vec!["long"; 10_000] });
    let reply = run_api_app()
        .start()
        .post("/models/rules", body.to_string());
    assert_eq!(reply.get_error_locations().len(), 50);
}

#[test]
fn invalid_input_never_causes_a_server_error() {
    let host = run_api_app().start();
    let deep = r#"{"children":["#.repeat(50_000);
    for body in [
        &b""[..],
        b"null",
        b"\xff\xfe",
        b"{\"length\":\"\xff\",\"remark\":\"\xff\"}",
        br#"{"length":"\ud800","remark":"\ud800"}"#,
        br#"{"range":1e999}"#,
        br#"{"required":true,"share":1e39,"size":[256,0]}"#,
        br#"{"range":1,"range":2,"size":null,"size":null}"#,
        deep.as_bytes(),
    ] {
        for path in [
            "/models/rules",
            "/models/order",
            "/models/tree",
            "/models/form",
        ] {
            host.post(path, body.to_vec()).assert_problem(422);
        }
    }
    for query in [
        "",
        "limit",
        "limit=%ff",
        "limit=-1",
        "limit=1&limit=2",
        "limit[]=1",
        "%=&&=",
    ] {
        host.get(format!("/deps/input?{query}")).assert_problem(422);
    }
    let request = host.request("POST", "/models/all/1?limit=1");
    request
        .header("x-trace-id", b"\xff")
        .send()
        .assert_problem(422);
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn one_422_lists_every_field_that_is_missing_or_of_the_wrong_type() {
    let host = run("probe").start();
    for body in ["{}", r#"{"name":1,"age":"old"}"#] {
        let mut locations = host.post("/people", body).get_error_locations();
        locations.sort();
        assert_eq!(locations, ["body.age", "body.name"]);
    }
}
