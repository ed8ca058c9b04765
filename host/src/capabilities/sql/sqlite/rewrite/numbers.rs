//! Numbers in text that a `json` or `numeric` column would change: SQLite converts such text to an
//! integer or a float.

use serde::de::IgnoredAny;

use super::super::functions::decimal::parse_decimal;

/// A float holds any decimal of this many digits.
const FLOAT_DIGITS: usize = 15;

/// The SQL around a JSON number that stores it as a blob, which no column converts. With the space,
/// the blob is never valid JSONB, so SQLite's JSON functions read it as text.
pub(super) const JSON_BLOB_PREFIX: &str = "cast(' ' || ";
pub(super) const JSON_BLOB_SUFFIX: &str = " as blob)";

/// Returns the JSON text of a blob that was stored with `JSON_BLOB_PREFIX`.
pub(in super::super) fn decode_json_number(blob: &[u8]) -> Option<&[u8]> {
    let text @ [b'-' | b'0'..=b'9', ..] = blob.strip_prefix(b" ")? else {
        return None;
    };
    serde_json::from_slice::<IgnoredAny>(text)
        .ok()
        .map(|_| text)
}

/// Returns whether `text` is a decimal whose value would change if it were stored as a float.
pub(super) fn loses_digits(text: &str) -> bool {
    text.len() > FLOAT_DIGITS
        && text.parse::<i64>().is_err()
        && text.parse::<f64>().is_ok_and(|float| {
            parse_decimal(text)
                .is_some_and(|exact| Some(exact) != parse_decimal(&format!("{float:e}")))
        })
}

/// The way in which SQLite's numeric conversion would change a JSON number.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JsonLoss {
    /// A float such as `1.0` would become an integer.
    Type,
    /// The value would be rounded, or an integer would become a float.
    Precision,
}

pub(super) fn find_json_loss(json: &str) -> Option<JsonLoss> {
    let float: f64 = json.parse().ok()?;
    if json.parse::<i64>().is_ok() {
        None
    } else if !json.contains(['.', 'e', 'E']) || !float.is_finite() || loses_digits(json) {
        Some(JsonLoss::Precision)
    } else {
        (float.fract() == 0.0 && float.abs() < i64::MAX as f64).then_some(JsonLoss::Type)
    }
}
