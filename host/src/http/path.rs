//! Normalizes request paths, so that middleware and the router see the same canonical form.

use std::borrow::Cow;

use http::{StatusCode, uri::PathAndQuery};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::Problem;

/// Maximum path length, which bounds the router's work. Common proxies have a similar limit.
pub const MAX_PATH_BYTES: usize = 8 * 1024;

/// The bytes, besides letters and digits, that RFC 3986 allows unescaped in a path segment.
const UNESCAPED_BYTES: &[u8] = b"-._~!$&'()*+,;=:@";

/// The reserved characters in `UNESCAPED_BYTES`. Escaping one changes the URI (RFC 3986, section
/// 2.2).
const DELIMITERS: &[u8] = b"!$&'()*+,;=:@";

const ESCAPED: AsciiSet = {
    let (mut set, mut index) = (NON_ALPHANUMERIC.remove(UNESCAPED_BYTES[0]), 1);
    while index < UNESCAPED_BYTES.len() {
        set = set.remove(UNESCAPED_BYTES[index]);
        index += 1;
    }
    set
};

/// Returns the normalized path of `target`, followed by its unchanged query.
pub fn normalize_target(target: &PathAndQuery) -> Result<String, Box<Problem>> {
    let path = target.path();
    if path.len() > MAX_PATH_BYTES {
        let detail = format!(
            "the request path has {} bytes; the limit is {MAX_PATH_BYTES} bytes and is not configurable",
            path.len()
        );
        return Err(Problem::new(StatusCode::URI_TOO_LONG, detail));
    }
    if !path.starts_with('/') {
        let detail = "the path must start with `/`";
        return Err(Problem::new(StatusCode::BAD_REQUEST, detail));
    }
    let path = normalize(path);
    Ok(match target.query() {
        Some(query) => [&path, "?", query].concat(),
        None => path.into_owned(),
    })
}

/// Percent-encodes exactly the bytes that require it, and resolves `.` and `..` segments. An
/// escaped slash stays escaped.
pub fn normalize(path: &str) -> Cow<'_, str> {
    let is_unescaped =
        |b: u8| b.is_ascii_alphanumeric() || b == b'/' || UNESCAPED_BYTES.contains(&b);
    if path.bytes().all(is_unescaped) && !path.contains("/.") {
        return path.into();
    }
    resolve_segments(path, normalize_percent_encoding).into()
}

/// Normalizes `path` but keeps escaped delimiters escaped. Returns `None` if it has none.
///
/// Middleware and the router use `normalize` instead, so that a rule about `/@admin` also holds
/// for `/%40admin`, which gives the same decoded parameters and files.
pub fn normalize_keeping_delimiters(path: &str) -> Option<Box<str>> {
    find_escaped_delimiters(path).next()?;
    let normalize_segment = |segment: &str| {
        let (mut normalized, mut start) = (String::new(), 0);
        for (index, escape) in find_escaped_delimiters(segment) {
            normalized += &normalize_percent_encoding(&segment[start..index]);
            normalized += &escape.to_ascii_uppercase();
            start = index + escape.len();
        }
        normalized + &normalize_percent_encoding(&segment[start..])
    };
    Some(resolve_segments(path, normalize_segment).into())
}

/// Returns the index and text of each escape sequence that encodes one of `DELIMITERS`.
fn find_escaped_delimiters(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('%').filter_map(|(index, _)| {
        let escape = text.get(index..index + 3)?;
        let byte = percent_decode_str(escape).next()?;
        DELIMITERS.contains(&byte).then_some((index, escape))
    })
}

/// Applies `normalize_segment` to each segment, and removes the `.` and `..` segments that result.
fn resolve_segments(path: &str, normalize_segment: impl Fn(&str) -> String) -> String {
    let mut normalized = String::with_capacity(path.len());
    let mut ends_in_dots = false;
    for segment in path.split('/').skip(1).map(normalize_segment) {
        ends_in_dots = segment == "." || segment == "..";
        if segment == ".." {
            normalized.truncate(normalized.rfind('/').unwrap_or(0));
        } else if !ends_in_dots {
            normalized.push('/');
            normalized.push_str(&segment);
        }
    }
    if ends_in_dots {
        normalized.push('/');
    }
    normalized
}

/// Returns the absolute path that follows `prefix`, which must match complete segments of `path`.
pub fn strip_prefix<'p>(path: &'p str, prefix: &str) -> Option<&'p str> {
    match path.strip_prefix(prefix)? {
        "" => Some("/"),
        rest => rest.starts_with('/').then_some(rest),
    }
}

/// Returns the canonical percent-encoding of `text`, which is all or part of one segment.
pub fn normalize_percent_encoding(text: &str) -> String {
    encode(&Cow::from(percent_decode_str(text)))
}

pub fn encode(value: &[u8]) -> String {
    percent_encode(value, &ESCAPED).to_string()
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equivalent_paths_have_one_normal_form() {
        for (input, normalized) in [
            ("/%61dmin/%40me", "/admin/@me"),
            ("/a/./b/../c", "/a/c"),
            ("/a/%2e%2E/b", "/b"),
            ("/../../x", "/x"),
            ("/a/..", "/"),
            ("/a/.", "/a/"),
            ("/kg%2fs", "/kg%2Fs"),
            ("/café", "/caf%C3%A9"),
            ("/100%zz", "/100%25zz"),
            ("/%252e", "/%252e"),
            ("//a//", "//a//"),
            ("/.well-known", "/.well-known"),
        ] {
            assert_eq!(normalize(input), normalized);
            assert_eq!(normalize(normalized), normalized);
        }
    }
}
