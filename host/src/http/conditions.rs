//! Evaluates conditional and range requests for a file, in the order of RFC 9110, section 13.2.2.

use std::{ops::Range, time::SystemTime};

use headers::{
    AcceptRanges, ContentRange, Header, HeaderMapExt, IfModifiedSince, IfUnmodifiedSince,
    LastModified,
};
use http::{Method, StatusCode, header::*};

use super::{Problem, RequestHead, Response, iter_list_items};

/// Copies the request headers that [`Validators::evaluate_request`] reads.
pub fn copy_conditional_headers(head: &RequestHead) -> HeaderMap {
    let is_condition = |name: &HeaderName| {
        name.as_str().starts_with("if-") || name == RANGE && head.method == Method::GET
    };
    let conditions = head.headers.iter().filter(|(name, _)| is_condition(name));
    conditions
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// The part of a file that a request selects, or the reason why it selects none.
pub enum Selection {
    Full,
    /// A range of bytes that is not empty and lies within the file.
    Partial(Range<u64>),
    NotModified,
    Rejected(Box<Problem>),
}

/// A file's strong entity tag and modification time.
pub struct Validators {
    etag: HeaderValue,
    modified: SystemTime,
}

impl Validators {
    pub fn new(etag: HeaderValue, modified: SystemTime) -> Self {
        Self { etag, modified }
    }

    pub fn insert_headers(&self, headers: &mut HeaderMap) {
        headers.insert(ETAG, self.etag.clone());
        // `Last-Modified` must not be later than `Date` (RFC 9110, section 8.8.2.1).
        headers.typed_insert(LastModified::from(self.modified.min(SystemTime::now())));
    }

    /// Returns the response to `request_headers` for a file of `length` bytes, without its content
    /// type or its body, and the range that the body must have. A 304 has no range.
    pub fn build_response(
        &self,
        request_headers: &HeaderMap,
        length: u64,
        cache_control: HeaderValue,
    ) -> Result<(Response, Option<Range<u64>>), Box<Problem>> {
        let mut response = Response::default();
        let headers = response.headers_mut();
        self.insert_headers(headers);
        headers.insert(CACHE_CONTROL, cache_control);
        let (status, range) = match self.evaluate_request(request_headers, length) {
            Selection::Full => (StatusCode::OK, Some(0..length)),
            Selection::Partial(range) => {
                let content_range = ContentRange::bytes(range.clone(), length);
                headers.typed_insert(content_range.expect("the range has an end"));
                (StatusCode::PARTIAL_CONTENT, Some(range))
            }
            Selection::NotModified => (StatusCode::NOT_MODIFIED, None),
            Selection::Rejected(problem) => return Err(problem),
        };
        if range.is_some() {
            headers.typed_insert(AcceptRanges::bytes());
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        }
        *response.status_mut() = status;
        Ok((response, range))
    }

    /// Evaluates `request_headers` for a file of `length` bytes.
    pub fn evaluate_request(&self, request_headers: &HeaderMap, length: u64) -> Selection {
        if !self.passes_preconditions(request_headers) {
            return Selection::Rejected(Problem::from_status(StatusCode::PRECONDITION_FAILED));
        }
        if self.is_cached_by_client(request_headers) {
            return Selection::NotModified;
        }
        let range = request_headers
            .get(RANGE)
            .filter(|_| self.passes_if_range(request_headers));
        match range.and_then(|range| parse_range(range.to_str().ok()?, length)) {
            None => Selection::Full,
            Some(range) if range.is_empty() => {
                let mut problem = Problem::from_status(StatusCode::RANGE_NOT_SATISFIABLE);
                (problem.headers).typed_insert(ContentRange::unsatisfied_bytes(length));
                Selection::Rejected(problem)
            }
            Some(range) => Selection::Partial(range),
        }
    }

    fn passes_preconditions(&self, request_headers: &HeaderMap) -> bool {
        if request_headers.contains_key(IF_MATCH) {
            // `headers::IfMatch` panics in debug builds if a client's tag contains a space.
            return iter_list_items(request_headers, IF_MATCH)
                .any(|tag| tag == "*" || self.etag == tag);
        }
        decode_first_value::<IfUnmodifiedSince>(request_headers, IF_UNMODIFIED_SINCE)
            .is_none_or(|since| since.precondition_passes(self.modified))
    }

    fn is_cached_by_client(&self, request_headers: &HeaderMap) -> bool {
        match IfNoneMatch::from_headers(request_headers) {
            Some(if_none_match) => if_none_match.matches(&self.etag),
            None => decode_first_value::<IfModifiedSince>(request_headers, IF_MODIFIED_SINCE)
                .is_some_and(|since| !since.is_modified(self.modified)),
        }
    }

    /// RFC 9110 requires an `If-Range` date to match exactly, but `headers::IfRange` also accepts
    /// a later one, with which a client could combine ranges of two different files.
    fn passes_if_range(&self, request_headers: &HeaderMap) -> bool {
        request_headers
            .get(IF_RANGE)
            .is_none_or(|tag| *tag == self.etag)
            || decode_first_value(request_headers, IF_RANGE)
                == Some(LastModified::from(self.modified))
    }
}

/// The entity tags of a request's `If-None-Match` header, joined with commas.
///
/// `headers::IfNoneMatch` cannot match an unquoted tag, which a handler may set, and it panics in
/// debug builds if a client's tag contains a space.
pub struct IfNoneMatch(String);

impl IfNoneMatch {
    pub fn from_headers(request_headers: &HeaderMap) -> Option<Self> {
        let tags = Vec::from_iter(iter_list_items(request_headers, IF_NONE_MATCH));
        (!tags.is_empty()).then(|| Self(tags.join(",")))
    }

    /// Returns whether `etag` is listed, by the weak comparison that RFC 9110 requires.
    pub fn matches(&self, etag: &HeaderValue) -> bool {
        let etag = etag.to_str().ok().map(|etag| etag.trim_start_matches("W/"));
        let mut tags = self.0.split(',');
        tags.any(|tag| tag == "*" || Some(tag.trim_start_matches("W/")) == etag)
    }
}

/// Decodes the first value of the header `name`. Returns `None` if it is missing or malformed.
fn decode_first_value<H: Header>(headers: &HeaderMap, name: HeaderName) -> Option<H> {
    H::decode(&mut headers.get(name).into_iter()).ok()
}

/// Parses a `Range` value for a file of `length` bytes. Returns an empty range if it is
/// unsatisfiable, and `None` if it is malformed or has several ranges, which a server may ignore.
///
/// `headers::Range` drops a suffix that is longer than the file, which must select the entire file,
/// and neither validates nor clamps the other forms.
fn parse_range(text: &str, length: u64) -> Option<Range<u64>> {
    let parse_number = |digits: &str| digits.parse::<u64>().ok();
    Some(match text.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix_length) => length.saturating_sub(parse_number(suffix_length)?)..length,
        (first, "") => parse_number(first)?..length,
        (first, last) => {
            let first = parse_number(first)?;
            let last = parse_number(last).filter(|last| *last >= first)?;
            first..last.saturating_add(1).min(length)
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    const EARLIER: &str = "Sun, 09 Sep 2001 01:46:39 GMT";
    const MODIFIED: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
    const LATER: &str = "Sun, 09 Sep 2001 01:46:41 GMT";

    /// Returns the status or byte range that `headers` select from a file of 10 bytes.
    fn evaluate_headers(headers: &[(HeaderName, &'static str)]) -> String {
        let modified = UNIX_EPOCH + Duration::from_millis(1_000_000_000_500);
        let validators = Validators::new(HeaderValue::from_static("\"a\""), modified);
        let headers =
            (headers.iter()).map(|(name, value)| (name.clone(), HeaderValue::from_static(value)));
        match validators.evaluate_request(&headers.collect(), 10) {
            Selection::Full => "200".into(),
            Selection::Partial(range) => format!("{range:?}"),
            Selection::NotModified => "304".into(),
            Selection::Rejected(problem) => problem.status.as_str().into(),
        }
    }

    #[test]
    fn each_header_selects_the_expected_status_or_range() {
        for (name, value, expected) in [
            (RANGE, "bytes=-3", "7..10"),
            (RANGE, "bytes=-11", "0..10"),
            (RANGE, "bytes=9-18446744073709551615", "9..10"),
            (RANGE, "bytes=-0", "416"),
            (RANGE, "bytes=10-", "416"),
            (RANGE, "bytes=4-2", "200"),
            (RANGE, "bytes=0-1,3-4", "200"),
            (IF_NONE_MATCH, "\"b c\", W/\"a\"", "304"),
            (IF_NONE_MATCH, "\"b c\"", "200"),
            (IF_MATCH, "\"b c\", \"a\"", "200"),
            (IF_MATCH, "W/\"a\"", "412"),
            (IF_MODIFIED_SINCE, MODIFIED, "304"),
            (IF_MODIFIED_SINCE, EARLIER, "200"),
            (IF_MODIFIED_SINCE, "invalid", "200"),
            (IF_UNMODIFIED_SINCE, MODIFIED, "200"),
            (IF_UNMODIFIED_SINCE, EARLIER, "412"),
            (IF_UNMODIFIED_SINCE, "invalid", "200"),
        ] {
            assert_eq!(
                evaluate_headers(&[(name.clone(), value)]),
                expected,
                "{name}: {value}"
            );
        }
    }

    #[test]
    fn if_range_requires_an_exact_match() {
        let evaluate = |value| evaluate_headers(&[(RANGE, "bytes=0-1"), (IF_RANGE, value)]);
        for value in ["\"a\"", MODIFIED] {
            assert_eq!(evaluate(value), "0..2", "{value}");
        }
        for value in ["W/\"a\"", EARLIER, LATER, "invalid"] {
            assert_eq!(evaluate(value), "200", "{value}");
        }
    }
}
