//! The fuzz check for path normalization.

use http::uri::PathAndQuery;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::path::{normalize, normalize_keeping_delimiters, normalize_target};

/// Checks that the normal form of the request target `input` is equivalent to it under RFC 3986,
/// and that equivalent encodings have the same normal form.
pub fn check_path(input: &str) {
    let Ok(target) = PathAndQuery::try_from(input) else {
        return;
    };
    let Ok(normalized) = normalize_target(&target) else {
        return;
    };
    let normalized = PathAndQuery::try_from(normalized).expect("a normalized target is valid");
    assert_eq!(normalized.query(), target.query());
    let normalized = normalized.path();
    let is_allowed_byte = |byte: u8| byte.is_ascii_graphic() && byte != b'\\';
    assert!(normalized.bytes().all(is_allowed_byte));
    assert_eq!(normalize(normalized), normalized);
    let segments = decode_segments(target.path());
    assert_eq!(
        decode_segments(normalized),
        remove_dot_segments(segments.clone())
    );

    // The escaped path that a guest receives must be equivalent to the one that middleware checked.
    if let Some(escaped) = normalize_keeping_delimiters(target.path()) {
        assert_eq!(normalize(&escaped), normalized);
        assert_eq!(
            escaped.matches('/').count(),
            normalized.matches('/').count()
        );
        assert!(escaped.bytes().all(is_allowed_byte));
    }

    let encode_segment =
        |segment: &Vec<u8>| format!("/{}", percent_encode(segment, NON_ALPHANUMERIC));
    let encoded: String = segments.iter().map(encode_segment).collect();
    assert_eq!(normalize(&encoded), normalized);
}

fn decode_segments(path: &str) -> Vec<Vec<u8>> {
    let segments = path.strip_prefix('/').unwrap().split('/');
    segments
        .map(|segment| percent_decode_str(segment).collect())
        .collect()
}

fn remove_dot_segments(mut segments: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    if matches!(&segments[segments.len() - 1][..], b"." | b"..") {
        segments.push(Vec::new());
    }
    let mut output = Vec::new();
    for segment in segments {
        match &segment[..] {
            b"." => {}
            b".." => drop(output.pop()),
            _ => output.push(segment),
        }
    }
    output
}
