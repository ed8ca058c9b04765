//! Decodes a response body to text, using the `charset` of its `Content-Type`.

use encoding_rs::{Encoding, UTF_8};

/// Returns whether `text`, though valid UTF-8, has the NUL of UTF-16 or the ESC of ISO-2022-JP.
pub(super) fn may_have_other_encoding(text: &str) -> bool {
    text.contains('\0') || text.contains('\x1b')
}

/// Decodes `bytes`. Invalid sequences become `U+FFFD`.
pub(super) fn decode_text(bytes: Vec<u8>, content_type: Option<&str>) -> String {
    let encoding = content_type.and_then(find_encoding).unwrap_or(UTF_8);
    let bytes = match String::from_utf8(bytes) {
        // Servers often label UTF-8 with a default charset, and other text is rarely valid UTF-8.
        Ok(text) if encoding.is_ascii_compatible() => return text,
        Ok(text) => text.into_bytes(),
        Err(error) => error.into_bytes(),
    };
    // A byte order mark takes precedence over `encoding`.
    encoding.decode(&bytes).0.into_owned()
}

fn find_encoding(content_type: &str) -> Option<&'static Encoding> {
    let parameters = content_type.split(';').skip(1);
    let mut parameters = parameters.filter_map(|parameter| parameter.split_once('='));
    let (_, label) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    Encoding::for_label_no_replacement(label.trim().trim_matches('"').as_bytes())
}
