//! Tests `Request::decompress`.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::*;

/// This is `build_text()` encoded with brotli by Node's `zlib.brotliCompressSync`.
const BROTLI_TEXT: &str = "5bbfd4014002a40679ac0ecfe974cc0100";
const TEXT_BYTES: usize = 120_000;

fn build_text() -> String {
    "hello ".repeat(TEXT_BYTES / 6)
}

fn encode_gzip(data: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn build_encoded_texts() -> [(&'static str, Vec<u8>); 2] {
    let brotli = hex::decode(BROTLI_TEXT).unwrap();
    [("gzip", encode_gzip(build_text())), ("br", brotli)]
}

/// Returns the target that makes `route` post to the mock's `/reflect/{reflect_path}` and decode
/// the response.
fn build_target(route: &str, server: &Mock, reflect_path: &str, max_bytes: usize) -> String {
    let url = server.url(&format!("/reflect/{reflect_path}"));
    format_call(route, url) + &format!("&method=POST&max_decoded_bytes={max_bytes}")
}

#[test]
fn gzip_and_brotli_are_decoded_however_they_are_framed() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let decode = |path: &str, encoded: Vec<u8>| {
        let reply = host.post(build_target("bytes", &server, path, MIB), encoded);
        assert_eq!(reply.status, 200);
        reply.body
    };
    for (coding, encoded) in build_encoded_texts() {
        for frame_size in [0, 1, 7] {
            let path = format!("200/{frame_size}?content-encoding={coding}");
            assert!(decode(&path, encoded.clone()) == build_text(), "{path}");
            assert_eq!(decode(&path, Vec::new()), "");
        }
    }
    let path = "200/0?content-encoding=X-GZIP";
    assert!(decode(path, encode_gzip(random_bytes(MIB))) == random_bytes(MIB));
    assert_eq!(
        decode(path, [encode_gzip("a"), encode_gzip("b")].concat()),
        "ab"
    );
    assert_eq!(decode("200/0", "plain".into()), "plain");

    let get_accept_encoding = |query| {
        let observed = host
            .get(format_call("json", server.url("/inspect")) + query)
            .json();
        observed["headers"]["accept-encoding"].clone()
    };
    assert_eq!(get_accept_encoding(""), Value::Null);
    assert_eq!(get_accept_encoding("&max_decoded_bytes=1"), "gzip, br");
    let own_choice = "&max_decoded_bytes=1&headers=Accept-Encoding:br";
    assert_eq!(get_accept_encoding(own_choice), "br");
    let range = "&max_decoded_bytes=1&headers=range:bytes=1-";
    assert_eq!(get_accept_encoding(range), Value::Null);
}

#[test]
fn an_oversized_or_corrupt_body_is_an_error() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    for (coding, encoded) in build_encoded_texts() {
        let path = format!("200/0?content-encoding={coding}");
        let read_text = |max_bytes, body: &[u8]| {
            host.post(
                build_target("text", &server, &path, max_bytes),
                body.to_vec(),
            )
        };
        assert!(read_text(TEXT_BYTES, &encoded).assert_ok() == build_text());
        read_text(TEXT_BYTES - 1, &encoded).assert_problem(502);
        read_text(MIB, &encoded[..encoded.len() - 2]).assert_problem(502);
        read_text(MIB, &[&encoded[..], b"trailing data"].concat()).assert_problem(502);
        read_text(MIB, b"not compressed at all").assert_problem(502);
    }
    let log = host.stop();
    assert_eq!(log.find_lines("exceeds 119999 bytes").len(), 2);
    assert_eq!(log.find_lines("corrupt or truncated").len(), 6);
}

#[test]
fn relayed_headers_describe_the_body_as_it_is_relayed() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let encoded = encode_gzip(build_text());
    let headers = "content-encoding=gzip&etag=%22v1%22&accept-ranges=bytes&content-digest=x";
    let relay = |status, query: &str| {
        let url = server.url(&format!("/reflect/{status}/0?{headers}"));
        host.post(
            format_call("bytes", url) + "&method=POST" + query,
            encoded.clone(),
        )
    };
    let decompress = format!("&max_decoded_bytes={MIB}");

    let decoded = relay(200, &decompress);
    assert!(decoded.assert_ok() == build_text());
    for name in ["content-encoding", "accept-ranges", "content-digest"] {
        assert_eq!(decoded.header(name), [""; 0], "{name}");
    }
    assert_eq!(decoded.header("etag"), [r#"W/"v1""#]);
    assert_eq!(relay(304, &decompress).header("etag"), [r#"W/"v1""#]);

    for untouched in [
        relay(200, "&headers=accept-encoding:gzip"),
        relay(206, &decompress),
    ] {
        assert!(untouched.body == encoded);
        assert_eq!(untouched.header("content-encoding"), ["gzip"]);
        assert_eq!(
            untouched.header("content-length"),
            [encoded.len().to_string()]
        );
        assert_eq!(untouched.header("etag"), [r#""v1""#]);
    }

    let url = server.url("/reflect/200/0?content-encoding=gzip");
    host.post(format_call("text", url) + "&method=POST", encoded)
        .assert_problem(502);
    host.log.wait_for_line("`Request::decompress` decodes");
}

#[test]
fn a_compressed_body_that_is_valid_utf8_is_not_returned_as_text() {
    let server = Mock::start();
    let host = run_outbound_app(&[&server]).start();
    let url = server.url("/reflect/200/0?content-encoding=br");
    let target = format_call("text", url) + "&method=POST&headers=Accept-Encoding:br";
    // `;` is the brotli encoding of an empty body.
    host.post(&target, ";").assert_problem(502);
    host.log.wait_for_line("`Request::decompress` decodes");
    assert_eq!(host.post(&target, "").assert_ok(), "");
    assert_eq!(
        host.post(target + "&max_decoded_bytes=1", ";").assert_ok(),
        ""
    );
}
