//! The fuzz check for the paths, preconditions and byte ranges of static files.

use std::{
    path::{Component, Path},
    sync::LazyLock,
    time::SystemTime,
};

use http::{HeaderMap, header::*};

use super::lookup::decode_segments;
use crate::{
    fuzz_input::parse_headers,
    http::{
        conditions::{Selection, Validators},
        path,
    },
};

static VALIDATORS: LazyLock<Validators> =
    LazyLock::new(|| Validators::new(HeaderValue::from_static("\"tag\""), SystemTime::now()));

/// Checks that a path stays inside the served directory, and that only existing, requested bytes
/// are selected. `input` is a path, then headers in which `TAG` is replaced by the file's ETag.
pub fn check_ranges(input: &[u8]) {
    let mut file_headers = HeaderMap::new();
    VALIDATORS.insert_headers(&mut file_headers);
    let etag = file_headers[ETAG].to_str().unwrap();
    let text = String::from_utf8_lossy(input);
    let target = format!("/{}", text.lines().next().unwrap_or_default());
    for name in decode_segments(&path::normalize(&target)).unwrap_or_default() {
        let components = Vec::from_iter(Path::new(&name).components());
        assert!(components == [Component::Normal(name.as_ref())]);
        assert!(!name.starts_with('.') || name == ".well-known");
    }

    let headers = parse_headers(text.replace("TAG", etag).as_bytes());
    let matches_etag = |name| {
        let mut lines = headers.get_all(name).iter().map(HeaderValue::as_bytes);
        lines.any(|line| line.contains(&b'*') || String::from_utf8_lossy(line).contains(etag))
    };
    for length in [0, 1, 100, u64::MAX] {
        let selection = VALIDATORS.evaluate_request(&headers, length);
        if headers.contains_key(IF_MATCH) && !matches_etag(IF_MATCH) {
            assert!(matches!(&selection, Selection::Rejected(problem) if problem.status == 412));
        }
        let get_requested_range =
            || parse_range(headers[RANGE].to_str().unwrap(), length.into()).unwrap();
        match selection {
            Selection::Full => {}
            Selection::Partial(range) => {
                assert!(range.start < range.end && range.end <= length);
                assert_eq!(
                    (range.start.into(), range.end.into()),
                    get_requested_range()
                );
            }
            Selection::NotModified => {
                assert!(matches_etag(IF_NONE_MATCH) || headers.contains_key(IF_MODIFIED_SINCE));
            }
            Selection::Rejected(problem) if problem.status == 416 => {
                let (start, end) = get_requested_range();
                assert!(start >= end);
            }
            Selection::Rejected(_) => {
                assert!(
                    headers.contains_key(IF_MATCH) || headers.contains_key(IF_UNMODIFIED_SINCE)
                );
            }
        }
    }
}

/// Returns the start and exclusive end of `range`, as `i128` so that no `u64` offset overflows.
fn parse_range(range: &str, length: i128) -> Option<(i128, i128)> {
    let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    Some(match (first.parse().ok(), last.parse::<i128>().ok()) {
        (None, suffix_length) => ((length - suffix_length?).max(0), length),
        (Some(first), last) => (first, last.map_or(length, |last| length.min(last + 1))),
    })
}
