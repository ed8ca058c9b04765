//! Parses the field name and file name in a part's `Content-Disposition`.
//!
//! multer's own parser lacks `filename*`, and finds no `filename` that follows one.

use percent_encoding::percent_decode_str;

use super::encoding::{decode_header_text, decode_latin1};

pub(super) struct ContentDisposition {
    pub name: Option<String>,
    /// The file name, or `None` if it is absent or empty, as for a file input with no file chosen.
    pub file_name: Option<String>,
}

impl ContentDisposition {
    pub fn parse(header: &[u8]) -> Self {
        let header = decode_header_text(header.to_vec());
        let parameters = parse_parameters(&header);
        let find = |expected: &str| {
            let mut parameters = parameters.iter();
            let (_, value) = parameters.find(|(name, _)| name.eq_ignore_ascii_case(expected))?;
            Some(value.as_str())
        };
        // The extended parameter takes precedence (RFC 6266, section 4.3).
        let get_value = |extended_name, name| {
            (find(extended_name).and_then(decode_extended_value))
                .or_else(|| find(name).map(decode_browser_escapes))
        };
        Self {
            name: get_value("name*", "name"),
            file_name: get_value("filename*", "filename").filter(|name| !name.is_empty()),
        }
    }
}

/// Returns each parameter's name and unquoted value.
fn parse_parameters(mut header: &str) -> Vec<(&str, String)> {
    let mut parameters = Vec::new();
    while let Some((before, after)) = header.split_once('=') {
        let name = before.rsplit(';').next().unwrap_or_default().trim();
        let value;
        (value, header) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => split_quoted_string(quoted),
            None => {
                let (token, rest) = after.split_once(';').unwrap_or((after, ""));
                (token.trim().into(), rest)
            }
        };
        parameters.push((name, value));
    }
    parameters
}

/// Splits `text`, which follows an opening quote, at the closing quote. Browsers do not escape
/// backslashes, so one is an escape only before another, or before a quote that is not the last.
fn split_quoted_string(text: &str) -> (String, &str) {
    let (mut value, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        let is_escaped_quote = || rest.strip_prefix('"').is_some_and(|r| r.contains('"'));
        match character {
            '"' => break,
            '\\' if rest.starts_with('\\') || is_escaped_quote() => value.extend(characters.next()),
            other => value.push(other),
        }
    }
    (value, characters.as_str())
}

/// Decodes `charset'language'value` (RFC 8187).
fn decode_extended_value(value: &str) -> Option<String> {
    let (charset, rest) = value.split_once('\'')?;
    let (_language, encoded) = rest.split_once('\'')?;
    let bytes = Vec::from_iter(percent_decode_str(encoded));
    match &*charset.to_ascii_lowercase() {
        "utf-8" => String::from_utf8(bytes).ok(),
        "iso-8859-1" => Some(decode_latin1(&bytes)),
        _ => None,
    }
}

/// Reverses the three escapes of the HTML standard's multipart encoding, which leaves `%` as it is.
fn decode_browser_escapes(value: &str) -> String {
    (value.replace("%22", "\"").replace("%0D", "\r")).replace("%0A", "\n")
}
