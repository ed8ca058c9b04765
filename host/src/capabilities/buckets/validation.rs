//! Validates the arguments of operations, by rules that a directory and every S3 server can meet.

use super::{Error, ErrorKind, Result};

/// S3 allows 1024 bytes, of which the rest is for the prefix.
const MAX_KEY_BYTES: usize = 768;
/// MinIO and SeaweedFS store each segment as a file name.
const MAX_SEGMENT_BYTES: usize = 255;
const MAX_HEADER_VALUE_BYTES: usize = 255;

pub(super) fn check_key(key: &str) -> Result<()> {
    check_prefix(key)?;
    check_segment(key.rsplit('/').next().unwrap_or_default())
}

/// Checks the start of a key, whose last segment may be incomplete.
pub(super) fn check_prefix(prefix: &str) -> Result<()> {
    if prefix.len() > MAX_KEY_BYTES {
        let length = prefix.len();
        return reject_key(format!("has {length} bytes; the limit is {MAX_KEY_BYTES}"));
    }
    // Some servers treat a backslash as a slash, and a listing's XML cannot contain the others.
    let is_forbidden = |c: &char| c.is_control() || matches!(c, '\\' | '\u{fffe}' | '\u{ffff}');
    if let Some(character) = prefix.chars().find(is_forbidden) {
        let code = u32::from(character);
        return reject_key(format!(
            "contains U+{code:04X}; control characters and backslashes are not allowed"
        ));
    }
    prefix.rsplit('/').skip(1).try_for_each(check_segment)
}

fn check_segment(segment: &str) -> Result<()> {
    match segment {
        "" => reject_key("is empty, starts or ends with `/`, or contains `//`".into()),
        "." | ".." => reject_key(format!("has the segment `{segment}`, which is not allowed")),
        _ if segment.len() > MAX_SEGMENT_BYTES => reject_key(format!(
            "has a segment of {} bytes; the limit between slashes is {MAX_SEGMENT_BYTES}",
            segment.len()
        )),
        _ => Ok(()),
    }
}

fn reject_key(reason: String) -> Result<()> {
    let message = format!("the object's key {reason}");
    Err(Error::new(ErrorKind::InvalidKey, message))
}

/// Returns `value` without surrounding whitespace, if it is valid in a header. `subject` names it.
pub(super) fn parse_header_value<'a>(subject: &str, value: &'a str) -> Result<&'a str> {
    let value = value.trim();
    let is_printable = value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_printable && (1..=MAX_HEADER_VALUE_BYTES).contains(&value.len()) {
        return Ok(value);
    }
    let message = format!(
        "{subject} must be 1 to {MAX_HEADER_VALUE_BYTES} printable ASCII characters, but is {:?}",
        format!("{value:.100}")
    );
    Err(Error::new(ErrorKind::InvalidArgument, message))
}

/// Returns `etag` in quotes, which some S3 servers and clients omit.
pub(super) fn quote_etag(etag: &str) -> String {
    format!("\"{}\"", etag.trim_matches('"'))
}
