//! Tests that each HTML form control, filled or blank, deserializes into the matching Rust type.

use super::*;

#[test]
fn a_filled_control_is_read_into_its_natural_type() {
    let host = run("forms").start();
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    for (name, text, expected) in [
        ("search", "a+b %41 é", json!("a+b %41 é")),
        ("tel", "007", json!("007")),
        ("hidden", uuid, json!(uuid)),
        ("email", "a@example.test", json!("a@example.test")),
        (
            "emails",
            "a@a.test,b@b.test",
            json!(["a@a.test", "b@b.test"]),
        ),
        ("url", "https://a.test/?b=c", json!("https://a.test/?b=c")),
        ("checkbox", "on", json!(true)),
        ("checkbox", "1", json!(true)),
        ("checkbox", "True", json!(true)),
        ("checkbox", "off", json!(false)),
        ("checkboxes", "7", json!([7])),
        ("radio", "small", json!("small")),
        ("select", "big", json!("large")),
        ("number", "-007", json!(-7)),
        ("number", "1e3", json!(1000)),
        ("number", "5.0", json!(5)),
        ("float", ".5", json!(0.5)),
        (
            "price",
            "12345678901234567.10",
            json!("12345678901234567.10"),
        ),
        ("date", "2024-02-29", json!("2024-02-29")),
        ("time", "09:30", json!("09:30:00")),
        ("local", "2024-02-29T09:30", json!("2024-02-29T09:30:00")),
        (
            "local",
            "2024-02-29T09:30:15.250",
            json!("2024-02-29T09:30:15.250"),
        ),
        (
            "instant",
            "2024-02-29T09:30:00+01:00",
            json!("2024-02-29T08:30:00Z"),
        ),
        ("local", "2024-02-29 09:30:15", json!("2024-02-29T09:30:15")),
        ("month", "2024-02", json!("2024-02-01")),
        ("week", "2025-W01", json!("2024-12-30")),
        ("week", "2020-W53", json!("2020-12-28")),
        ("color", "#ff8800", json!("#ff8800")),
    ] {
        let fields = format!("text=x&{name}={text}");
        assert_reads(
            &host,
            ALL_SOURCES,
            "controls",
            &fields,
            json!({ name: expected }),
        );
    }
}

#[test]
fn a_blank_or_omitted_control_is_none_false_or_empty() {
    let host = run("forms").start();
    let omitted = Source::Query.submit(&host, "controls", "text=").json();
    let names = Vec::from_iter(omitted.as_object().unwrap().keys());
    for name in &names {
        let expected = match name.as_str() {
            "text" => json!(""),
            "checkbox" | "paired" => json!(false),
            "emails" | "checkboxes" | "multiple" | "files" => json!([]),
            _ => Value::Null,
        };
        assert_eq!(omitted[name], expected, "{name}");
    }
    let blank = String::from_iter(names.iter().map(|name| format!("{name}=&")));
    assert_reads(&host, ALL_SOURCES, "controls", &blank, omitted.clone());
}

#[test]
fn controls_that_share_a_name_fill_a_list_or_one_checkbox() {
    let host = run("forms").start();
    let fields = "text=x&multiple=large&paired=0&multiple=small&paired=1&checkboxes=&checkboxes=2";
    let expected = json!({ "multiple": ["large", "small"], "paired": true, "checkboxes": [2] });
    assert_reads(&host, ALL_SOURCES, "controls", fields, expected);
    let fields = "text=x&checkboxes[]=2&checkboxes[]=1&image.x=3&image.y=4";
    let expected = json!({ "checkboxes": [2, 1], "image": { "x": 3, "y": 4 } });
    assert_reads(&host, FORM_SOURCES, "controls", fields, expected);
}

#[test]
fn a_header_list_is_split_at_commas_outside_quotes() {
    let host = run("forms").start();
    let header = &[Source::Header];
    let expected = json!({ "text": "a, b", "checkboxes": [1, 2, 3] });
    assert_reads(
        &host,
        header,
        "controls",
        "text=a, b&checkboxes=1, 2,&checkboxes=3",
        expected,
    );
    let expected = json!({ "pair": [1, r#""a,\",b""#] });
    assert_reads(&host, header, "nested", r#"pair=1, "a,\",b""#, expected);
    assert_reads(
        &host,
        header,
        "untagged",
        "tags=1,2",
        json!({ "tags": [1, 2] }),
    );
}

#[test]
fn an_invalid_value_is_reported_with_its_field() {
    let host = run("forms").start();
    for (field, expected) in [
        (
            "number=1.5",
            ("number", "invalid digit found in string: `1.5`"),
        ),
        ("number=1e10", ("number", "too large")),
        ("number=1,000", ("number", "invalid digit")),
        (
            "number=1&number=2",
            ("number", "expected one value, found 2"),
        ),
        ("float=1,5", ("float", "invalid float")),
        ("float=inf", ("float", "not a finite number")),
        ("checkbox=maybe", ("checkbox", "found `maybe`")),
        (
            "checkboxes=1&checkboxes=x",
            ("checkboxes[1]", "invalid digit"),
        ),
        ("radio=medium", ("radio", "unknown variant `medium`")),
        ("email=ada", ("email", "email")),
        (
            "date=01/02/2024",
            ("date", "such as 2030-01-31, found `01/02/2024`"),
        ),
        ("month=2024-13", ("month", "expected a date")),
        ("week=2024-W53", ("week", "expected a date")),
        ("instant=2024-02-29T09:30", ("instant", "with a UTC offset")),
    ] {
        assert_rejects(
            &host,
            ALL_SOURCES,
            "controls",
            &format!("text=x&{field}"),
            expected,
        );
    }
    assert_rejects(
        &host,
        ALL_SOURCES,
        "controls",
        "",
        ("text", "missing field"),
    );
    let fields = "text=&emails[0]=a@a.test&emails[0]=b@b.test";
    let expected = ("emails[0]", "expected one value, found 2");
    assert_rejects(&host, FORM_SOURCES, "controls", fields, expected);
    let expected = ("file", "multipart/form-data");
    assert_rejects(
        &host,
        &[Source::UrlEncoded],
        "controls",
        "text=&file=a.png",
        expected,
    );
}

#[test]
fn a_file_input_gives_its_files_or_none() {
    let host = run("forms").start();
    let parts = [
        encode_part("name=text", "line 1\r\nline 2"),
        encode_part(r#"name=file; filename="""#, ""),
        encode_part(
            "name=files; filename=a.png\r\nContent-Type: image/png",
            [0xff, 0],
        ),
        encode_part("name=files; filename=empty.txt", ""),
    ];
    let form = post_multipart(&host, "/controls/form", &parts).json();
    assert_eq!(form["text"], "line 1\r\nline 2");
    assert_eq!(form["file"], Value::Null);
    let expected = json!([
        { "file_name": "a.png", "content_type": "image/png", "bytes": [255, 0] },
        { "file_name": "empty.txt", "content_type": null, "bytes": [] },
    ]);
    assert_eq!(form["files"], expected);

    let parts = [encode_part("name=checkboxes; filename=a.txt", "12")];
    let problem = post_multipart(&host, "/controls/form", &parts).assert_problem(422);
    assert_contains(problem["detail"].as_str().unwrap(), "`UploadedFile`");
}

#[test]
fn a_file_near_the_default_body_limit_fits_in_the_default_memory() {
    let host = run("forms").flags("--cpu-limit 1h").start();
    let file_size = 16 * MIB - 1024;
    let parts = [
        encode_part("name=file; filename=a.bin", random_bytes(file_size)),
        encode_part("name=count", "2"),
    ];
    let body_size = join_parts(&parts).len();
    let expected =
        json!({ "count": 2, "file_name": "a.bin", "file_size": file_size, "body_size": body_size });
    assert_eq!(post_multipart(&host, "/upload", &parts).json(), expected);
}

#[test]
fn a_multipart_form_can_hold_its_csrf_token_in_any_position() {
    let host = run("forms")
        .flags("--body-limit 32MiB --memory-limit 256MiB --cpu-limit 1h")
        .start();
    let page = host.get("/page");
    let cookie = page.header("set-cookie")[0].split(';').next().unwrap();
    let html = page.assert_ok();
    let (_, after) = html.split_once(r#"name="csrf_token" value=""#).unwrap();
    let token = encode_part("name=csrf_token", after.split('"').next().unwrap());
    let post = |parts: [&Vec<u8>; 2]| {
        let body = join_parts(&[
            parts[0].clone(),
            parts[1].clone(),
            encode_part("name=count", "1"),
        ]);
        let request = host.request("POST", "/upload").header("cookie", cookie);
        request.header("content-type", MULTIPART).body(body).send()
    };
    let make_file = |size| encode_part("name=file; filename=a.bin", vec![7; size]);

    let small = make_file(100_000);
    assert_eq!(post([&small, &token]).json()["file_size"], 100_000);
    post([&small, &encode_part("name=csrf_token", "other")]).assert_problem(403);
    post([&small, &encode_part("name=other", "")]).assert_problem(403);
    // The end of this body is still unread when the token is found.
    assert_eq!(
        post([&token, &make_file(18 * MIB)]).json()["file_size"],
        18 * MIB
    );
}
