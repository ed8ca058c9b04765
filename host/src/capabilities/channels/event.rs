//! The events that subscribers receive, and their `text/event-stream` encoding.

use std::sync::OnceLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;

use super::{Error, MAX_NAME_BYTES};

/// Approximate size in bytes of an event's bookkeeping, so that empty events count against limits.
const EVENT_OVERHEAD_BYTES: usize = 256;

pub struct Payload {
    /// The message's bytes, which are valid UTF-8 if `is_text` is set.
    pub data: Bytes,
    pub is_text: bool,
}

pub struct Event {
    pub payload: Payload,
    pub name: Option<String>,
    pub id: Option<String>,
    /// Caches the result of `encode`, which all event streams share.
    pub(super) encoded: OnceLock<Bytes>,
}

impl From<Payload> for Event {
    fn from(payload: Payload) -> Self {
        Self::new(payload, None, None)
    }
}

impl Event {
    pub fn new(payload: Payload, name: Option<String>, id: Option<String>) -> Self {
        Self {
            payload,
            name,
            id,
            encoded: OnceLock::new(),
        }
    }

    /// Returns the bytes that the event counts for against the backlog and memory limits.
    pub(super) fn compute_cost(&self) -> usize {
        let metadata_bytes: usize = self.iter_metadata().map(String::len).sum();
        EVENT_OVERHEAD_BYTES + self.payload.data.len() + metadata_bytes
    }

    /// Checks the payload against `max_bytes`, and that the name and id each fit on one line.
    pub(super) fn validate(&self, max_bytes: usize) -> Result<(), Error> {
        let size = self.payload.data.len();
        if size > max_bytes {
            return Err(Error::MessageTooLarge { size, max_bytes });
        }
        let is_invalid =
            |value: &String| value.len() > MAX_NAME_BYTES || value.contains(['\r', '\n', '\0']);
        if self.iter_metadata().any(is_invalid) {
            return Err(Error::InvalidEventMetadata);
        }
        Ok(())
    }

    /// Encodes the event as `text/event-stream`. Every kind of line break becomes `\n`.
    pub(super) fn encode(&self) -> Vec<u8> {
        let Payload { data, is_text } = &self.payload;
        let mut encoded = Vec::with_capacity(data.len() + 8);
        let output = &mut encoded;
        let name = self.name.as_deref().or((!is_text).then_some("binary"));
        for (field, value) in [("event: ", name), ("id: ", self.id.as_deref())] {
            if let Some(value) = value {
                write_line(output, field, value.as_bytes());
            }
        }
        if *is_text {
            let mut remaining = &data[..];
            while let Some(end) = remaining
                .iter()
                .position(|byte| matches!(byte, b'\r' | b'\n'))
            {
                write_line(output, "data: ", &remaining[..end]);
                remaining = remaining[end..]
                    .strip_prefix(b"\r\n")
                    .unwrap_or(&remaining[end + 1..]);
            }
            write_line(output, "data: ", remaining);
        } else {
            write_line(output, "data: ", BASE64_STANDARD.encode(data).as_bytes());
        }
        output.push(b'\n');
        encoded
    }

    fn iter_metadata(&self) -> impl Iterator<Item = &String> {
        self.name.iter().chain(&self.id)
    }
}

fn write_line(output: &mut Vec<u8>, field: &str, value: &[u8]) {
    for part in [field.as_bytes(), value, b"\n"] {
        output.extend_from_slice(part);
    }
}
