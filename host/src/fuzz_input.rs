//! Splits a fuzz input into values. Inputs are lines of text, so that seeds and failing inputs are
//! readable.

use http::{HeaderMap, HeaderName, HeaderValue};

/// Returns the first `N - 1` lines of `input`, then the remainder. A missing field is empty.
pub fn split_fields<const N: usize>(input: &str) -> [&str; N] {
    let mut lines = input.splitn(N, '\n');
    std::array::from_fn(|_| lines.next().unwrap_or_default())
}

/// Returns the lines of `input` that are valid header values.
pub fn parse_header_values(input: &[u8]) -> impl Iterator<Item = HeaderValue> {
    let lines = input.split(|byte| *byte == b'\n');
    lines.filter_map(|line| HeaderValue::from_bytes(line.trim_ascii()).ok())
}

/// Returns the lines of `input` that are valid `name:value` headers.
pub fn parse_headers(input: &[u8]) -> HeaderMap {
    let parse_header = |line: HeaderValue| {
        let mut parts = line.as_bytes().splitn(2, |byte| *byte == b':');
        let name = HeaderName::from_bytes(parts.next()?).ok()?;
        Some((name, parse_header_values(parts.next()?).next()?))
    };
    parse_header_values(input)
        .filter_map(parse_header)
        .collect()
}
