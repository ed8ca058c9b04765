//! Parses headers whose value is a comma-separated list (RFC 9110, section 5.6.1).

use http::{HeaderMap, HeaderName, HeaderValue, header::AsHeaderName};

/// Returns the trimmed items of every line of the header `name`, including empty items.
pub fn split_header_list(
    headers: &HeaderMap,
    name: impl AsHeaderName,
) -> impl DoubleEndedIterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(split_header_line)
}

/// Returns the trimmed items of one line of a list header, including empty items.
pub fn split_header_line(line: &HeaderValue) -> impl DoubleEndedIterator<Item = &[u8]> {
    let items = line.as_bytes().split(|byte| *byte == b',');
    items.map(<[u8]>::trim_ascii)
}

/// Iterates over the items of the list header `name`, skipping those that are empty or not UTF-8.
pub fn iter_list_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    split_header_list(headers, name)
        .filter_map(|item| str::from_utf8(item).ok())
        .filter(|item| !item.is_empty())
}

/// Returns whether the list header `name` contains `token`, ignoring ASCII case.
pub fn has_header_token(headers: &HeaderMap, name: impl AsHeaderName, token: &str) -> bool {
    split_header_list(headers, name).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}
