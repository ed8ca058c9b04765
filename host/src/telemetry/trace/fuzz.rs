//! The fuzz check for W3C Trace Context propagation.

use std::sync::LazyLock;

use http::HeaderMap;
use regex::Regex;

use super::parent::Parent;
use crate::fuzz_input::parse_headers;

static TRACEPARENT_GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]([0-9a-f])(-[\t -~]*)?$")
        .unwrap()
});

/// Checks that exactly the valid `traceparent` values are propagated, with their ids and sampling
/// flag unchanged. Each line of `input` is a header.
pub fn check_traceparent(input: &[u8]) {
    let incoming = parse_headers(input);
    let expected = match Vec::from_iter(incoming.get_all("traceparent"))[..] {
        [line] => line.to_str().ok().and_then(convert_to_version_0),
        _ => None,
    };
    let mut outgoing = HeaderMap::new();
    if let Some(parent) = Parent::from_headers(&incoming) {
        parent.write_headers(&mut outgoing);
    }
    let actual = outgoing
        .get("traceparent")
        .map(|line| line.to_str().unwrap());
    assert_eq!(actual, expected.as_deref());
    if let Some(state) = outgoing.get("tracestate") {
        assert!(state.len() <= 512);
        assert!(
            state
                .as_bytes()
                .starts_with(incoming["tracestate"].as_bytes())
        );
    }
}

/// Returns `line` in the format of version 00, or `None` if it is not a valid `traceparent`.
fn convert_to_version_0(line: &str) -> Option<String> {
    let captures = TRACEPARENT_GRAMMAR.captures(line)?;
    let (version, trace_id, span_id) = (&captures[1], &captures[2], &captures[3]);
    let is_zero = |id: &str| id.trim_matches('0').is_empty();
    let is_invalid = version == "ff" || version == "00" && captures.get(5).is_some();
    let sampled_flag = u8::from("13579bdf".contains(&captures[4]));
    (!is_invalid && !is_zero(trace_id) && !is_zero(span_id))
        .then(|| format!("00-{trace_id}-{span_id}-0{sampled_flag}"))
}
