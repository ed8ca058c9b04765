//! Tests that trailers pass in both directions, for the SDK and for stock components.

use std::{convert::Infallible, io::Read};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::Frame,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::apps::{PACKAGES, start_apps_behind_middleware};
use crate::support::*;

const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

type Fields<'a> = &'a [(&'static str, &'static str)];

struct Response {
    headers: HeaderMap,
    body: Bytes,
    trailers: HeaderMap,
}

fn build_header_map(fields: Fields<'_>) -> HeaderMap {
    let parse_field = |&(name, value)| {
        (
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        )
    };
    fields.iter().map(parse_field).collect()
}

/// Sends a POST with `upload`, a body and its trailers, or else a GET. Asserts a 200 response.
fn send_request(
    host: &Host,
    version: Version,
    path: &str,
    headers: Fields<'_>,
    upload: Option<(&[u8], Fields<'_>)>,
) -> Response {
    let frames = upload.into_iter().flat_map(|(body, trailers)| {
        let data = Frame::data(Bytes::copy_from_slice(body));
        [data, Frame::trailers(build_header_map(trailers))].map(Ok::<_, Infallible>)
    });
    let mut request = Request::builder()
        .method(if upload.is_some() { "POST" } else { "GET" })
        .uri(format!("http://test{path}"))
        .header("host", "test")
        .header("te", "trailers")
        .header("trailer", "x-checksum")
        .body(StreamBody::new(stream::iter(Vec::from_iter(frames))))
        .unwrap();
    request.headers_mut().extend(build_header_map(headers));
    let exchange = async {
        let socket = TokioIo::new(tokio::net::TcpStream::connect(host.address).await?);
        let response = if version == Version::HTTP_2 {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        } else {
            let (mut sender, connection) = http1::handshake(socket).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        };
        assert_eq!(response.status(), 200, "{path}");
        let (head, body) = response.into_parts();
        let collected = body.collect().await?;
        anyhow::Ok(Response {
            headers: head.headers,
            trailers: collected.trailers().cloned().unwrap_or_default(),
            body: collected.to_bytes(),
        })
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let result = runtime.block_on(async { tokio::time::timeout(TEST_TIMEOUT, exchange).await });
    result.unwrap().unwrap()
}

#[test]
fn trailers_pass_both_ways_through_built_in_and_component_middleware() {
    let host = start_apps_behind_middleware();
    let trailers = &[("x-checksum", "1"), ("x-checksum", "2")][..];
    let headers = [
        ("accept", "*/*"),
        ("accept-encoding", "gzip"),
        ("x-transform", "1"),
        ("x-buffer", "1"),
    ];
    for package in PACKAGES {
        for version in VERSIONS {
            for size in [0, 5, 200_000] {
                for header in headers {
                    let case = format!("{package} {version:?} {size} {header:?}");
                    let (path, body) = (format!("/{package}/trailers"), vec![b'x'; size]);
                    let upload = Some((&body[..], trailers));
                    let response = send_request(&host, version, &path, &[header], upload);
                    assert_eq!(response.trailers, build_header_map(trailers), "{case}");
                    let mut decoded = response.body.to_vec();
                    if header.1 == "gzip" {
                        decoded.clear();
                        let mut decoder = flate2::read::GzDecoder::new(&response.body[..]);
                        decoder.read_to_end(&mut decoded).expect(&case);
                    }
                    assert!(decoded == body, "{case}");
                }
            }
        }
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn fields_that_belong_in_a_head_are_removed_from_trailers() {
    let host = start_apps_behind_middleware();
    let expected = build_header_map(&[("x-checksum", "1")]);
    for package in PACKAGES {
        let trailers = [
            ("authorization", "a"),
            ("proxy-authorization", "a"),
            ("set-cookie", "id=1"),
            ("x-checksum", "1"),
        ];
        let (path, upload) = (format!("/{package}/trailers"), (&b"a"[..], &trailers[..]));
        let response = send_request(&host, Version::HTTP_2, &path, &[], Some(upload));
        assert_eq!(response.trailers, expected, "{package}");
    }
}

#[test]
fn a_body_with_a_declared_length_keeps_its_trailers() {
    let host = run("streaming-app").start();
    for version in VERSIONS {
        let response = send_request(&host, version, "/declared-trailers", &[], None);
        assert_eq!(response.body, "12345");
        assert_eq!(response.trailers, build_header_map(&[("x-checksum", "1")]));
        let has_length = response.headers.contains_key("content-length");
        assert_eq!(has_length, version == Version::HTTP_2);
    }
    // This HTTP/1.1 client sends no `TE: trailers`, and its connection remains usable.
    let mut socket = host.open_socket();
    for _ in 0..2 {
        assert_eq!(
            socket
                .send_head("GET /declared-trailers", &[])
                .read_status(),
            200
        );
        assert_not_contains(&socket.read_until("\r\n0\r\n\r\n"), "checksum");
    }
}

#[test]
fn an_invalid_trailer_fails_the_body_and_is_logged() {
    let host = run("streaming-app").start();
    assert!(
        host.request("GET", "/invalid-trailer")
            .start()
            .try_wait_for_reply()
            .is_err()
    );
    assert_contains(
        &host.stop().assert_logged_once("ERROR"),
        "`x-checksum` has a line break",
    );
}
