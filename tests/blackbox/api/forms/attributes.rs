//! Tests that serde's attributes have the same effect in a query, a form and headers.

use super::*;

#[test]
fn a_flattened_struct_keeps_the_types_of_its_fields() {
    let host = run("forms").start();
    let check = |fields, expected| assert_reads(&host, ALL_SOURCES, "flattened", fields, expected);
    check(
        "page=2",
        json!({ "page": 2, "exact": false, "ids": [], "width": null, "by": null }),
    );
    check(
        "p=2&term=1&ratio=0.5&price=0.10&code=007&size=big&since=2024-01-02T03:04&exact=on&ids=-1",
        json!({
            "page": 2, "term": "1", "ratio": 0.5, "price": "0.10", "code": "007", "size": "large",
            "since": "2024-01-02T03:04:00", "exact": true, "ids": [-1],
        }),
    );
    check(
        "page=1&ratio=&price=&code=&size=&since=&ids=&width=&zip=",
        json!({ "ratio": null, "price": null, "code": null, "size": null, "since": null, "ids": [], "width": null }),
    );
    check(
        "page=1&width=80",
        json!({ "width": 80, "maximized": false }),
    );
    check(
        "page=1&by=locker&zip=12",
        json!({ "by": "locker", "zip": 12, "cooled": false }),
    );
    for (fields, expected) in [
        ("", ("page", "missing field")),
        ("page=0", ("page", "lower than 1")),
        ("page=256", ("page", "too large")),
        ("page=1&size=medium", ("size", "unknown variant")),
        ("page=1&price=free", ("price", "Decimal")),
        ("page=1&since=today", ("since", "`today`")),
        ("page=1&width=wide", ("width", "invalid digit")),
        ("page=1&by=locker&zip=x", ("zip", "invalid digit")),
    ] {
        assert_rejects(&host, ALL_SOURCES, "flattened", fields, expected);
    }
}

#[test]
fn names_wrappers_and_conversions_apply_with_and_without_the_checkbox() {
    let host = run("forms").start();
    let max = u64::MAX;
    for (checkbox, is_new) in [("&is-new=on", true), ("", false)] {
        let fields = format!("max-size=5&hub.mode=x&in=1&id={max}&even=4&skipped=9{checkbox}");
        let expected = json!({
            "page-size": 5, "hub.mode": "x", "out": 1, "id": max, "even": 4, "skipped": 0, "is-new": is_new,
        });
        assert_reads(&host, ALL_SOURCES, "named", &fields, expected);
        let fields = format!("page-size=5&hub.mode=&id=&even={checkbox}");
        let expected = json!({ "hub.mode": null, "id": null, "even": null });
        assert_reads(&host, ALL_SOURCES, "named", &fields, expected);
    }
    assert_rejects(
        &host,
        ALL_SOURCES,
        "named",
        "page-size=5&even=3",
        ("even", "odd"),
    );
}

#[test]
fn a_default_replaces_a_blank_or_omitted_field() {
    let host = run("forms").start();
    // `enabled` is not serialized while it is true.
    let expected = json!({ "limit": 20, "enabled": null, "label": "" });
    for fields in [
        "consent=on",
        "consent=on&limit=&label=",
        "consent=on&enabled=",
    ] {
        assert_reads(&host, ALL_SOURCES, "defaults", fields, expected.clone());
    }
    assert_rejects(
        &host,
        ALL_SOURCES,
        "defaults",
        "limit=",
        ("consent", "not set"),
    );
}

#[test]
fn unknown_fields_are_denied_except_headers_and_the_csrf_token() {
    let host = run("forms").start();
    let expected = json!({ "count": 1, "x": 2, "y": 3 });
    let fields = "count=1&x=2&y=3&csrf_token=t";
    assert_reads(&host, &ALL_SOURCES[1..], "strict", fields, expected);
    assert_rejects(
        &host,
        FORM_SOURCES,
        "strict",
        "count=1&x=2&y=3&z=4",
        ("", "unknown field `z`"),
    );
    assert_rejects(
        &host,
        FORM_SOURCES,
        "controls",
        "text=&z=4",
        ("z", "unknown field `z`"),
    );
}

#[test]
fn a_custom_function_gets_the_type_that_it_requests() {
    let host = run("forms").start();
    for model in ["custom", "flattened-custom"] {
        let expected = json!({ "mask": 16, "level": 9, "note": "5" });
        assert_reads(
            &host,
            ALL_SOURCES,
            model,
            "mask=10&level=10&note=5",
            expected,
        );
        for fields in ["mask=ff&level=1", "mask=ff&level=1&note="] {
            assert_reads(
                &host,
                ALL_SOURCES,
                model,
                fields,
                json!({ "mask": 255, "note": null }),
            );
        }
    }
}

#[test]
fn each_enum_representation_selects_its_variant() {
    let host = run("forms").start();
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    for (model, fields, expected) in [
        (
            "internal",
            "zip=012&by=post",
            json!({ "by": "post", "zip": "012" }),
        ),
        (
            "internal",
            "zip=012&by=box",
            json!({ "by": "locker", "zip": 12 }),
        ),
        (
            "internal",
            "by=drone&zip=&x=1&y=2",
            json!({ "x": 1, "y": 2 }),
        ),
        ("adjacent", "value=5&kind=count", json!({ "value": 5 })),
        ("adjacent", "value=5&kind=text", json!({ "value": "5" })),
        (
            "adjacent",
            "kind=nothing&value=",
            json!({ "kind": "nothing" }),
        ),
        ("external", "id=5", json!({ "id": 5 })),
        ("external", "id=&name=5", json!({ "name": "5" })),
        ("untagged", "id=5", json!({ "id": 5 })),
        ("untagged", "id=five", json!({ "id": "five" })),
        ("untagged", "tags=5", json!({ "tags": [5] })),
        ("unions", "key=5&values=1", json!({ "key": 5, "values": 1 })),
        (
            "unions",
            "key=x&values=1&values=2",
            json!({ "key": "x", "values": [1, 2] }),
        ),
        (
            "unions",
            "key=big&values=",
            json!({ "key": "large", "values": null }),
        ),
        ("unions", &format!("key={uuid}"), json!({ "key": uuid })),
        ("unions", "status=open&days=3", json!({ "days": 3 })),
        (
            "unions",
            "status=lost&days=x",
            json!({ "status": "unknown" }),
        ),
    ] {
        assert_reads(&host, ALL_SOURCES, model, fields, expected);
    }
    for (fields, expected) in [
        ("zip=1", ("by", "missing field")),
        ("by=ship", ("by", "unknown variant `ship`")),
        ("by=locker&zip=x", ("zip", "invalid digit")),
        ("by=locker&zip=", ("zip", "missing field")),
    ] {
        assert_rejects(&host, ALL_SOURCES, "internal", fields, expected);
    }
}

#[test]
fn a_nested_value_is_read_from_dots_brackets_or_json() {
    let host = run("forms").start();
    let (first, second) = (json!({ "x": 1, "y": 2 }), json!({ "x": 3, "y": 4 }));
    for (fields, expected) in [
        ("point.x=1&point[y]=2", json!({ "point": first })),
        ("point.x=&point.y=", json!({ "point": null })),
        (
            "points[10].x=3&points[10].y=4&points[9][x]=1&points[9][y]=2&points[11].x=",
            json!({ "points": [first, second] }),
        ),
        ("pair=1&pair=2", json!({ "pair": [1, "2"] })),
        (
            "scores[a.b]=1&scores.c=2",
            json!({ "scores": { "a.b": 1, "c": 2 } }),
        ),
    ] {
        assert_reads(&host, FORM_SOURCES, "nested", fields, expected);
    }
    for (fields, expected) in [
        (format!("point={first}"), json!({ "point": first })),
        (
            format!("points=[{first},{second}]"),
            json!({ "points": [first, second] }),
        ),
        (
            format!("points={first}&points={second}"),
            json!({ "points": [first, second] }),
        ),
    ] {
        assert_reads(&host, ALL_SOURCES, "nested", &fields, expected);
    }
    for (fields, expected) in [
        (
            "child.points[0].x=1",
            ("child.points[0].y", "missing field"),
        ),
        ("point=1,2", ("point", "expected JSON")),
        ("child=1&child=2", ("child", "either one JSON value or")),
        (
            "scores[a]=1&scores=7",
            ("scores", "either one JSON value or"),
        ),
        ("points[first].x=1", ("points", "expected a list index")),
        (
            "pair=1&pair=2&pair=3",
            ("pair", "expected 2 values, found 3"),
        ),
    ] {
        assert_rejects(&host, FORM_SOURCES, "nested", fields, expected);
    }
    let deep = "child.".repeat(10_000) + "point.x=1";
    Source::UrlEncoded
        .submit(&host, "nested", &deep)
        .assert_problem(422);
}

#[test]
fn an_omitted_recursive_enum_is_rejected() {
    let host = run("forms").start();
    let fields = "condition.left.term=a&condition.right.term=b";
    let expected = json!({ "condition": { "left": { "term": "a" }, "right": { "term": "b" } } });
    assert_reads(&host, FORM_SOURCES, "search", fields, expected);
    for fields in ["other=1", "condition.left.term=a"] {
        let expected = ("condition", "did not match any variant");
        assert_rejects(&host, FORM_SOURCES, "search", fields, expected);
    }
}

#[test]
fn a_map_or_a_list_of_pairs_receives_every_field() {
    let host = run("forms").start();
    assert_reads(
        &host,
        ALL_SOURCES,
        "map",
        "a=1&b.c=",
        json!({ "a": "1", "b.c": "" }),
    );
    let expected = json!([["b", 1], ["a", 2], ["b", 3]]);
    assert_eq!(host.get("/pairs?b=1&a=2&b=3").json(), expected);
}
