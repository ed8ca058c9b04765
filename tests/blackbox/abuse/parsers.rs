//! Sends seeded input to the parsers that have no fuzz target.

use std::collections::BTreeMap;

use fastrand::Rng;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

const CASES: usize = 300;

/// Concatenates up to `max_count` random items of the `|`-separated `fragments`.
fn random_concatenation(rng: &mut Rng, fragments: &str, max_count: usize) -> String {
    let fragments = Vec::from_iter(fragments.split('|'));
    let count = rng.usize(..=max_count);
    (0..count)
        .map(|_| *rng.choice(&fragments).unwrap())
        .collect()
}

fn choose_fragment(rng: &mut Rng, fragments: &'static str) -> &'static str {
    rng.choice(Vec::from_iter(fragments.split('|'))).unwrap()
}

/// Returns `text` with a few bytes replaced, removed or duplicated.
fn mutate_bytes(rng: &mut Rng, text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..bytes.len());
        let end = bytes.len().min(start + rng.usize(1..8));
        match rng.u8(..3) {
            0 => bytes[start] = *rng.choice(b"\0\r\n\"\\-.,:;=[]{}0e\xff").unwrap(),
            1 => drop(bytes.drain(start..end)),
            _ => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
        }
    }
    bytes
}

#[test]
fn built_in_layers_grant_only_what_the_headers_and_settings_allow() {
    let layers = "middleware = [{ builtin = 'compression' }, { builtin = 'request_id' }, \
        { builtin = 'cors', origins = ['https://a.test', 'http://*.b.test:81'] }]";
    let (_config_dir, host) = serve_config(format_app("a", "soak-app", layers));
    let (client, rng) = (host.app_client("a").connect_http2(), &mut Rng::with_seed(1));
    let mut granted = [0; 3];
    for _ in 0..CASES * 2 {
        let mut codings = ["gzip", "*", "br", "gzip2"];
        rng.shuffle(&mut codings);
        let weights = BTreeMap::from_iter(codings[..rng.usize(..4)].iter().map(|coding| {
            let weight = choose_fragment(rng, "|;q=0|; q=0.000| ;Q=0.0|;q=0.001|; Q=1.0|;q=0.5");
            (*coding, weight)
        }));
        let items = weights.iter().map(|(coding, weight)| match rng.bool() {
            true => format!("{coding}{weight},"),
            false => format!("{}{weight} ,\t,", coding.to_uppercase()),
        });
        let accepted = String::from_iter(items);
        let weight = weights.get("gzip").or(weights.get("*"));
        let accepts_gzip = weight.is_some_and(|w| w.is_empty() || w.contains(['1', '5']));

        let origin = [
            choose_fragment(rng, "https://|http://|https://|http://|http:/|"),
            choose_fragment(rng, "|||x.|x.|x|.|a.test@|a.test/."),
            choose_fragment(rng, "a.test|b.test"),
            choose_fragment(rng, "||:81|:81|:443|:65617|.evil.test|.|:81:81"),
        ]
        .concat();
        let allowed_origins = ["https://a.test", "https://a.test:443", "http://x.b.test:81"];
        let id = random_concatenation(rng, "a|Z|9|-|=|/|<|\"|%|a a|é", 3);

        let request = client.request("GET", "/text/word/500/0");
        let request = request.header("accept-encoding", &accepted);
        let reply = request
            .header("origin", &origin)
            .header("x-request-id", &id)
            .send();
        assert_eq!(reply.status, 200);
        let is_valid_id = !id.is_empty() && !id.contains(['<', '"', '%', ' ', 'é']);
        let observed = [
            reply.header("content-encoding") == ["gzip"],
            reply.header("access-control-allow-origin") == [&origin],
            reply.header("x-request-id") == [&id],
        ];
        let expected = [
            accepts_gzip,
            allowed_origins.contains(&&*origin),
            is_valid_id,
        ];
        assert_eq!(observed, expected, "{accepted:?} {origin:?} {id:?}");
        for (count, is_granted) in granted.iter_mut().zip(observed) {
            *count += usize::from(is_granted);
        }
    }
    assert!(granted.iter().all(|count| *count > 5), "{granted:?}");
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn mutated_settings_of_built_in_layers_load_or_are_rejected() {
    let settings = [
        r#"{"builtin":"cors","origins":["https://*.a.test:1"],"expose_headers":["x-a"],"max_age":"99999999years"}"#,
        r#"{"builtin":"rate_limit","limit":4294967295,"window":"1ms","key_header":"x-key"}"#,
        r#"{"builtin":"rate_limit","limit":1,"window":"365days 1ns"}"#,
        r#"{"builtin":"security_headers","headers":{"x-frame-options":"a\u00e9\t"}}"#,
        r#"{"builtin":"trusted_hosts","hosts":["*.test","[::1]:80"]}"#,
        r#"{"builtin":"compression","level":9,"min_size":18446744073709551615}"#,
    ];
    let rng = &mut Rng::with_seed(2);
    let generate_settings = |_| {
        let original = rng.choice(settings).unwrap();
        serde_json::from_slice::<Value>(&mutate_bytes(rng, original)).ok()
    };
    let tables = (0..).filter_map(generate_settings).take(100).enumerate();
    let tables = tables.map(|(index, settings)| {
        let manifest = json!({ "layers": [0], "builtins": [{ "id": 0, "settings": settings }] });
        let keys = format!("env.MANIFEST = '{manifest}'");
        format_app(&format!("a{index}"), "limits-app", &keys)
    });
    let (_config_dir, host) = serve_config(String::from_iter(tables));
    let mut loaded = 0;
    for app in host.admin().get("/apps").json().as_array().unwrap() {
        if let Some(error) = app["error"].as_str() {
            assert_contains(error, "built");
            continue;
        }
        let request = host
            .app_client(app["name"].as_str().unwrap())
            .request("GET", "/");
        assert!(request.header("origin", "https://x.a.test:1").send().status < 500);
        loaded += 1;
    }
    assert!((5..95).contains(&loaded), "{loaded} loaded");
    host.stop().assert_not_contains("panicked");
}

#[test]
fn extractors_round_trip_valid_input_and_reject_the_rest_with_422() {
    let host = run("sdk-features").start();
    let (client, rng) = (host.connect_http2(), &mut Rng::with_seed(3));
    for _ in 0..CASES {
        let name =
            random_concatenation(rng, "a|/|%|%2F|+| |&|=|;|?|#|\"|\\|\0|\n|é|\u{feff}|😀", 5) + "z";
        let escaped = utf8_percent_encode(&name, NON_ALPHANUMERIC);
        let row = random_concatenation(rng, "0|1|2|5|9|-|.|e", 2) + "5";
        let reply = client.get(format!("/extract/struct/{escaped}/{row}"));
        match row.parse::<u8>() {
            Ok(row) => assert_eq!(reply.json(), json!({ "row": row, "name": name })),
            Err(_) => drop(reply.assert_problem(422)),
        }

        let junk = random_concatenation(rng, "&|=|%|%f|%ff|+|x|[]|;", 6);
        let reply = client.get(format!(
            "/extract/query?tag={escaped}&{junk}&text={escaped}"
        ));
        let expected = json!({ "text": name, "page": null, "tag": [name] });
        assert_eq!(reply.json(), expected);

        let booking = json!({ "seats": [{ "row": 255, "name": name }, { "row": 0, "name": "" }] });
        let reply = client.post("/extract/json", booking.to_string());
        assert_eq!(reply.json(), booking);
        let body = mutate_bytes(rng, &booking.to_string());
        let reply = client.post("/extract/json", body.clone());
        if reply.status == 200 {
            let sent: Value = serde_json::from_str(&String::from_utf8_lossy(&body)).unwrap();
            assert_eq!(reply.json()["seats"][0]["row"], sent["seats"][0]["row"]);
        } else {
            assert!(reply.assert_problem(422)["errors"][0].is_object());
        }
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn multipart_parsing_ignores_chunk_boundaries_and_rejects_corruption_with_400() {
    let host = run("api-app").flags("--env SECRET=a-secret-of-at-least-thirty-two-bytes");
    let host = host.start();
    let (client, rng) = (host.connect_http2(), &mut Rng::with_seed(4));
    let send = |rng: &mut Rng, body: &[u8]| {
        let request = client.request("POST", "/models/upload");
        let request = request.header("content-type", "multipart/form-data; boundary=cut");
        let (upload, pending) = request.start_upload();
        (body.chunks(rng.usize(8..64))).for_each(|chunk| upload.send(chunk.to_vec()));
        drop(upload);
        pending.wait_for_reply()
    };
    for _ in 0..CASES / 3 {
        let values = [(); 2].map(|()| random_concatenation(rng, "\r\n|\r|\n|--|--cu|x--cut|é", 8));
        let head = "--cut\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n";
        let parts = values.each_ref().map(|value| format!("{head}{value}\r\n"));
        let body = parts.concat() + "--cut--\r\n";
        let expected = values.map(|value| format!("a: {value}")).join("\n");
        assert_eq!(send(rng, body.as_bytes()).assert_ok(), expected);
        let mutated = mutate_bytes(rng, &body);
        assert!(matches!(send(rng, &mutated).status, 200 | 400));
    }
    host.stop().assert_not_contains("ERROR");
}

/// JSON does not require any of these characters to be escaped.
#[test]
fn a_json_record_escapes_control_characters_and_line_separators() {
    let host = run("probe").flags("--log-format json").start();
    let text = "\u{7f}\u{85}\u{9b}2J\u{2028}\u{202e}";
    let escaped = utf8_percent_encode(text, NON_ALPHANUMERIC);
    host.get(format!("/log/{escaped}")).assert_ok();
    let line = host.stop().assert_logged_once("<<");
    assert!(
        line.bytes().all(|b| b == b' ' || b.is_ascii_graphic()),
        "{line:?}"
    );
    let record: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(record["message"], format!("<<{text}>>"));
}
