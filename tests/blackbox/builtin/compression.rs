//! Tests the compression of buffered and streamed bodies.

use std::io::Write;

use flate2::write::GzDecoder;

use super::*;

const GZIP: (&str, &str) = ("accept-encoding", "gzip");

fn send_echo(client: &Client, body: &[u8], headers: &[(&str, &str)]) -> Reply {
    let request = client.request("PUT", "/echo").body(body.to_vec());
    request.headers(headers).send()
}

#[test]
fn bodies_of_any_size_round_trip() {
    for layers in ["compression", "guest,compression"] {
        let host = run_with_layers(layers).start();
        for client in host.iter_protocols() {
            for body in [vec![b'a'; 1000], vec![b'a'; MIB], random_bytes(300_000)] {
                let reply = send_echo(&client, &body, &[GZIP, ("x-reply-etag", "\"v1\"")]);
                assert_eq!(reply.header("content-encoding"), ["gzip"]);
                assert_eq!(reply.header("vary"), ["Accept-Encoding"]);
                assert_eq!(reply.header("etag"), ["W/\"v1\""]);
                let mut decoder = GzDecoder::new(Vec::new());
                decoder.write_all(&reply.body).unwrap();
                assert!(decoder.finish().unwrap() == body);
            }
        }
    }
}

#[test]
fn accept_encoding_weights_are_honoured() {
    let host = run_with_layers("compression").start();
    for (accepted, encodings) in [
        ("br, GZIP;q=0.5", 1),
        ("*", 1),
        ("gzip;q=0", 0),
        ("*, gzip; q=0.0", 0),
        ("br", 0),
        ("", 0),
    ] {
        let reply = send_echo(&host, &[b'a'; 1000], &[("accept-encoding", accepted)]);
        assert_eq!(
            reply.header("content-encoding").len(),
            encodings,
            "{accepted}"
        );
        assert_eq!(reply.header("vary"), ["Accept-Encoding"]);
    }
}

#[test]
fn small_incompressible_or_no_transform_bodies_are_not_compressed() {
    let host = run_with_layers("compression").start();
    for (length, header) in [
        (99, ("accept", "*/*")),
        (1000, ("x-reply-content-type", "image/png")),
        (1000, ("x-reply-content-encoding", "br")),
        (1000, ("x-reply-cache-control", "private, no-transform")),
    ] {
        let body = vec![b'a'; length];
        assert_eq!(send_echo(&host, &body, &[GZIP, header]).body, body);
    }
}

#[test]
fn a_chunk_arrives_before_the_next_is_written() {
    let host = run_with_layers("compression").start();
    let request = host.request("GET", "/pieces").header(GZIP.0, GZIP.1);
    let mut download = request.start().wait_for_head();
    let mut decoder = GzDecoder::new(Vec::new());
    while decoder.get_ref() != b"first" {
        decoder.write_all(&download.chunk()).unwrap();
        decoder.flush().unwrap();
    }
    host.post("/open", "");
    decoder.write_all(&download.finish().unwrap().body).unwrap();
    assert_eq!(decoder.finish().unwrap(), b"firstsecond");
}

#[test]
fn a_level_out_of_range_is_refused() {
    assert_settings_rejected(r#"builtin = "compression", level = 10"#, "from 1 to 9");
}
