//! Detects and decodes request text that is not plain UTF-8.

use crate::{Mistakes, Result};

/// Decodes UTF-8, or else ISO-8859-1, which is how browsers and Python encode a header's value.
pub(super) fn decode_header_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| decode_latin1(error.as_bytes()))
}

pub(super) fn decode_latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// Removes the UTF-8 byte order mark, which Windows tools write at the start of a file.
pub(super) fn strip_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// Fails if `body` starts with a UTF-16 or UTF-32 byte order mark or ASCII character.
pub(super) fn reject_wide_encoding(body: &[u8]) -> Result {
    match body {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..] => {
            Err(Mistakes::make_single_error(
                &"body",
                &"the body is not UTF-8: it appears to be UTF-16 or UTF-32",
            ))
        }
        _ => Ok(()),
    }
}
