//! Parses and builds the header values that several built-in layers use.

use http::{HeaderMap, HeaderValue, header::VARY};

use crate::http::has_header_token;
pub(super) use crate::http::iter_list_items;

/// Adds `name` to the `Vary` header unless it is already listed.
pub(super) fn add_vary(headers: &mut HeaderMap, name: &'static str) {
    if !has_header_token(headers, VARY, name) {
        headers.append(VARY, HeaderValue::from_static(name));
    }
}

/// Converts `text`, which the host has generated. Panics if it contains a control character.
pub(super) fn to_header_value(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("generated header values are printable ASCII")
}
