//! Parses and writes the `traceparent` and `tracestate` headers of W3C Trace Context.

use http::{HeaderMap, HeaderName, HeaderValue};

pub(super) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
/// The standard requires a `tracestate` of up to this length to be propagated.
const MAX_TRACESTATE_BYTES: usize = 512;

pub(super) struct Parent {
    pub trace_id: u128,
    pub span_id: u64,
    pub is_sampled: bool,
    pub state: Option<HeaderValue>,
}

impl Parent {
    /// Returns `None` if `traceparent` is missing, repeated or malformed.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(TRACEPARENT).iter();
        let value = values.next().filter(|_| values.next().is_none())?;
        let mut fields = value.to_str().ok()?.split('-');
        let mut parse_hex_field = |digit_count: usize| {
            let is_hex = |field: &&str| {
                field.len() == digit_count
                    && field
                        .bytes()
                        .all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
            };
            u128::from_str_radix(fields.next().filter(is_hex)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (
            parse_hex_field(2)?,
            parse_hex_field(32)?,
            parse_hex_field(16)? as u64,
            parse_hex_field(2)?,
        );
        // Only versions above 0 may have additional fields.
        let is_valid = version != 0xff
            && trace_id != 0
            && span_id != 0
            && (version > 0 || fields.next().is_none());
        let joined_state = Vec::from_iter(
            headers
                .get_all(TRACESTATE)
                .iter()
                .map(HeaderValue::as_bytes),
        )
        .join(&b',');
        let state = (1..=MAX_TRACESTATE_BYTES)
            .contains(&joined_state.len())
            .then(|| joined_state.try_into().ok());
        is_valid.then(|| Self {
            trace_id,
            span_id,
            is_sampled: flags & 1 == 1,
            state: state.flatten(),
        })
    }

    pub fn format_trace_parent(&self) -> String {
        let flags = u8::from(self.is_sampled);
        format!(
            "00-{:032x}-{:016x}-{flags:02x}",
            self.trace_id, self.span_id
        )
    }

    /// Adds the trace context to `headers`, unless they already have one: the app may do its own
    /// tracing, or may have signed its headers.
    pub fn write_headers(self, headers: &mut HeaderMap) {
        if headers.contains_key(TRACEPARENT) || headers.contains_key(TRACESTATE) {
            return;
        }
        headers.insert(
            TRACEPARENT,
            self.format_trace_parent()
                .try_into()
                .expect("hexadecimal digits are a valid header value"),
        );
        if let Some(state) = self.state {
            headers.insert(TRACESTATE, state);
        }
    }
}
