//! The cases that every backend must pass. Each uses keys of its own.

use std::time::UNIX_EPOCH;

use super::*;

/// An object of this size is sent to S3 as two parts.
pub const MULTIPART_BYTES: usize = 9 * MIB;

pub fn check_operations(host: &Host) {
    check_round_trips(host);
    check_ranges(host);
    check_responses(host);
    check_script_is_blocked(host);
    check_conditional_writes(host);
    check_keys(host);
    check_listing(host);
    check_guest_sources(host);
    check_failed_uploads(host);
    check_signed_urls(host);
}

fn check_round_trips(host: &Host) {
    for size in [0, 1, 70_000, MIB, 8 * MIB, MULTIPART_BYTES] {
        let content = random_bytes(size);
        let info = put_object(host, "sized", content.clone()).json();
        assert_eq!(info["size"], size);
        assert!(get_object(host, "sized").body == content, "{size} bytes");
        let head = host.get("/head?key=sized").json();
        assert_eq!(
            (&head["size"], &head["etag"]),
            (&info["size"], &info["etag"])
        );
        assert_eq!(head["content_type"], "application/octet-stream");
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(now.abs_diff(head["modified"].as_u64().unwrap()) < 600);
    }
    for client in host.iter_protocols() {
        let content = random_bytes(MULTIPART_BYTES + 1);
        let request = client.request("PUT", "/object?key=chunked");
        let request = request.header("content-type", "text/csv; charset=utf-8");
        request.send_chunked(content.clone()).assert_ok();
        let reply = get_object(&client, "chunked");
        assert_eq!(reply.header("content-type"), ["text/csv; charset=utf-8"]);
        assert!(reply.body == content);
    }
    for _ in 0..2 {
        delete_object(host, "sized");
        get_object(host, "sized").assert_problem(404);
        assert_eq!(host.get("/head?key=sized").json(), Value::Null);
    }
}

fn check_ranges(host: &Host) {
    put_object(host, "digits", "0123456789").assert_ok();
    for (query, expected) in [
        ("start=2&end=5", "234"),
        ("start=7", "789"),
        ("start=8&end=100", "89"),
        ("start=0", "0123456789"),
    ] {
        let reply = host.get(format!("/read?key=digits&{query}"));
        assert_eq!(reply.assert_ok(), expected);
        assert_eq!(reply.header("x-size"), ["10"]);
    }
    host.get("/read?key=digits&start=10").assert_problem(416);
    (host.get("/read?key=digits&start=3&end=3")).assert_problem(400);
    host.get("/read?key=absent&start=1").assert_problem(404);
}

fn check_responses(host: &Host) {
    let info = put_object(host, "served", "0123456789").json();
    let etag = info["etag"].as_str().unwrap();
    let get = |headers: &[_]| host.get_with_headers("/object?key=served", headers);
    let reply = get(&[]);
    assert_eq!(reply.header("etag"), [etag]);
    assert_eq!(reply.header("cache-control"), ["private, no-cache"]);
    let partial = get(&[("range", "bytes=-3"), ("if-range", etag)]);
    assert_eq!(partial.assert_status(206), "789");
    assert_eq!(partial.header("content-range"), ["bytes 7-9/10"]);
    let stale = get(&[("range", "bytes=-3"), ("if-range", "\"old\"")]);
    assert_eq!(stale.assert_ok(), "0123456789");
    get(&[("range", "bytes=10-")]).assert_problem(416);
    let not_modified = get(&[("if-none-match", etag)]);
    not_modified.assert_status(304);
    assert_eq!(not_modified.header("content-security-policy"), ["sandbox"]);
    get(&[("if-modified-since", reply.header("last-modified")[0])]).assert_status(304);
    get(&[("if-match", "\"old\"")]).assert_problem(412);
    let head = host.request("HEAD", "/object?key=served").send();
    assert_eq!(head.assert_ok(), "");
    assert_eq!(head.header("content-length"), ["10"]);

    let name = encode("Résumé \"1\"\r\n.pdf");
    let reply = host.get(format!("/object?key=served&name={name}"));
    let expected = "attachment; filename=\"R_sum_ _1___.pdf\"; \
                    filename*=UTF-8''R%C3%A9sum%C3%A9%20%221%22__.pdf";
    assert_eq!(reply.header("content-disposition"), [expected]);
}

fn check_script_is_blocked(host: &Host) {
    let sandbox: &[&str] = &["sandbox"];
    for (stored_type, served_type, policy) in [
        ("text/html", "text/html", sandbox),
        ("image/svg+xml", "image/svg+xml", sandbox),
        ("video/mp4, text/html", "video/mp4, text/html", sandbox),
        ("Text/JavaScript", "text/plain; charset=utf-8", sandbox),
        ("application/pdf", "application/pdf", &[]),
        ("", "application/octet-stream", sandbox),
    ] {
        let request = host.request("PUT", "/object?key=page");
        (request.header("content-type", stored_type).body("x").send()).assert_ok();
        let reply = get_object(host, "page");
        assert_eq!(reply.header("content-type"), [served_type]);
        assert_eq!(reply.header("content-security-policy"), policy);
        assert_eq!(reply.header("x-content-type-options"), ["nosniff"]);
    }
}

fn check_conditional_writes(host: &Host) {
    for size in [10, MULTIPART_BYTES] {
        let key = format!("conditional-{size}");
        let start_put = |name, value: &str, byte| {
            let request = host.request("PUT", format_target("object", &key));
            request.header(name, value).body(vec![byte; size]).start()
        };
        let put = |name, value: &str, byte| start_put(name, value, byte).wait_for_reply();
        put("if-match", "\"none\"", 0).assert_problem(412);
        put("if-match", "*", 0).assert_problem(412);
        let first = put("if-none-match", "*", 1).json();
        let etag = first["etag"].as_str().unwrap();
        put("if-none-match", "*", 2).assert_problem(412);
        assert_eq!(get_object(host, &key).body[0], 1);

        let racers = [3, 4, 5].map(|byte| start_put("if-match", etag, byte));
        let mut statuses = racers.map(|racer| racer.wait_for_reply().status);
        let winner = statuses.iter().position(|status| *status == 200).unwrap();
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 412, 412]);
        assert_eq!(usize::from(get_object(host, &key).body[0]), 3 + winner);
        put("if-match", "*", 6).assert_ok();
    }
}

fn check_keys(host: &Host) {
    let longest_segment = "é".repeat(127) + "a";
    let longest_key = format!("{0}/{0}/{1}", "k".repeat(255), "k".repeat(251));
    let mut keys = [
        " Report 2027 (final).pdf ",
        "日本語/😀.txt",
        "100%",
        "%2E%2E/%2F",
        "data.parquet#123",
        "a+b=c&d?e;f,g@h:i$j!k*l'm~n",
        "<x>\"[y]{z}|^`",
        "..hidden",
        "Case",
        "case",
        &longest_segment,
        &longest_key,
    ]
    .map(|key| format!("keys/{key}"));
    for key in &keys {
        put_object(host, key, key.clone()).assert_ok();
    }
    for key in &keys {
        assert_eq!(get_object(host, key).assert_ok(), *key);
        let url = host.get(format_target("sign-get", key)).assert_ok();
        assert_eq!(request_url("GET", &url).send().assert_ok(), *key);
    }
    let mut listed_keys = list_keys(host, "keys/", 1000);
    keys.sort();
    listed_keys.sort();
    assert_eq!(listed_keys, keys);
    get_object(host, "keys").assert_problem(404);

    for (key, reason) in [
        ("/a", "starts or ends with `/`"),
        ("a/", "starts or ends with `/`"),
        ("a//b", "`//`"),
        ("../other/files/a", "the segment `..`"),
        ("a/.", "the segment `.`"),
        ("..\\a", "U+005C"),
        ("a\nb", "U+000A"),
        (&"k".repeat(256), "a segment of 256 bytes"),
        (&format!("keys/{longest_key}k"), "769 bytes"),
    ] {
        assert_contains(&put_object(host, key, "x").assert_status(400), reason);
        get_object(host, key).assert_problem(400);
        (host.get(format_target("sign-put", key))).assert_problem(400);
    }
    host.get(format_target("list", "../")).assert_problem(400);
}

fn check_listing(host: &Host) {
    let keys = [
        "list/a", "list/b/1", "list/b/2", "list/ba", "list/c", "list/é",
    ];
    for key in keys.iter().rev().chain(&["listing"]) {
        put_object(host, key, "abc").assert_ok();
    }
    for limit in [1, 2, 6, 1000] {
        assert_eq!(list_keys(host, "list/", limit), keys, "limit {limit}");
    }
    assert_eq!(list_keys(host, "list/b", 2), keys[1..4]);
    assert_eq!(list_keys(host, "list/z", 2), [""; 0]);
    let page = host.get("/list?key=list/&after=a&limit=1").json();
    let head = host.get("/head?key=list/a").json();
    assert_eq!(page["objects"][0]["size"], 3);
    assert_eq!(page["objects"][0]["etag"], head["etag"]);
    assert_eq!(
        host.get("/list?key=list/&after=m").json()["objects"],
        json!([])
    );
    for limit in [0, 1001] {
        (host.get(format!("/list?key=list/&limit={limit}"))).assert_problem(400);
    }
}

fn check_guest_sources(host: &Host) {
    let content = random_bytes(MIB + 1);
    let mut form =
        b"--edge\r\ncontent-disposition: form-data; name=\"scan\"; filename=\"a.png\"\r\n\
                     content-type: image/png\r\n\r\n"
            .to_vec();
    form.extend(&content);
    let post_form = |form: &[u8]| {
        let request = host.request("POST", "/form").body(form.to_vec());
        (request.header("content-type", "multipart/form-data; boundary=edge")).send()
    };
    post_form(&form).assert_problem(400);
    get_object(host, "form/scan").assert_problem(404);
    form.extend(b"\r\n--edge--\r\n");
    assert!(post_form(&form).status < 300);
    let reply = get_object(host, "form/scan");
    assert_eq!(reply.header("content-type"), ["image/png"]);
    assert!(reply.body == content);

    assert!(host.post("/copy?key=form/scan&name=copy", "").status < 300);
    assert!(get_object(host, "copy").body == content);
    (host.post("/copy?key=form/scan&name=copy", "")).assert_problem(412);
    host.post("/task?key=task", "");
    host.log.wait_for_line("wrote task: streamed");
}

fn check_failed_uploads(host: &Host) {
    put_object(host, "kept", "old").assert_ok();
    let mut socket = start_partial_upload(host, "kept", MULTIPART_BYTES);
    assert_eq!(get_object(host, "kept").assert_ok(), "old");
    socket.shutdown_write();
    assert_eq!(socket.read_status(), 400);
    host.put("/trap?key=kept", "").assert_problem(500);
    assert_eq!(get_object(host, "kept").assert_ok(), "old");
}

fn check_signed_urls(host: &Host) {
    let expiring_url = host.get("/sign-get?key=signed&seconds=1").assert_ok();
    let put_url = host.get("/sign-put?key=signed&content_type=text/csv&length=3");
    let put_url = put_url.assert_ok();
    let put = |url: &str, content_type, body: &'static str| {
        let request = request_url("PUT", url).header("content-type", content_type);
        request.body(body).send().status
    };
    assert_eq!(put(&put_url, "text/html", "a,b"), 403);
    assert_eq!(put(&put_url, "text/csv", "a,b,c"), 403);
    assert_eq!(
        put(&put_url.replace("/signed?", "/other?"), "text/csv", "a,b"),
        403
    );
    assert_eq!(put(&put_url, "text/csv", "a,b"), 200);
    request_url("GET", &put_url).send().assert_status(403);

    let get_url = host.get("/sign-get?key=signed&name=a+b.csv").assert_ok();
    let reply = request_url("GET", &get_url).send();
    assert_eq!(reply.assert_ok(), "a,b");
    assert_eq!(reply.header("content-type"), ["text/csv"]);
    assert_contains(
        reply.header("content-disposition")[0],
        "filename=\"a b.csv\"",
    );
    let range_request = request_url("GET", &get_url).header("range", "bytes=2-");
    assert_eq!(range_request.send().assert_status(206), "b");
    assert_eq!(put(&get_url, "text/csv", "a,b"), 403);
    let extended_url = get_url.replace("xpires=", "xpires=1");
    request_url("GET", &extended_url).send().assert_status(403);

    wait_until("the URL expires", || {
        request_url("GET", &expiring_url).send().status == 403
    });
    for seconds in [0, 604_801] {
        (host.get(format!("/sign-get?key=signed&seconds={seconds}"))).assert_problem(400);
    }
}

/// Checks that tenants with the bucket `url` share objects only if they share a namespace.
pub fn check_tenants(url: &str) {
    let apps = [
        ("one", ""),
        ("two", ""),
        ("three", "namespace = 'one'"),
        ("four", "namespace = '..'"),
    ];
    let tables = apps.map(|(name, keys)| format_app(name, "bucket-app", keys));
    let (_config_dir, host) = serve_config(format!(
        "[defaults]\nbuckets.files = '{url}'\n{}",
        tables.concat()
    ));
    let [one, two, three, four] =
        apps.map(|(name, _)| host.with_authority(&format!("{name}.test")));
    put_object(&one, "secret", "of one").assert_ok();
    for other in [&two, &four] {
        get_object(other, "secret").assert_problem(404);
        assert_eq!(list_keys(other, "", 10), [""; 0]);
        put_object(other, "secret", "of another").assert_ok();
        assert_eq!(list_keys(other, "", 10), ["secret"]);
        delete_object(other, "secret");
    }
    assert_eq!(get_object(&three, "secret").assert_ok(), "of one");
}
