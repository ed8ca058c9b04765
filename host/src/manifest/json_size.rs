//! Limits the size of a guest's JSON before it is parsed, to bound the host's memory use.

use anyhow::{Result, ensure};

/// A parsed object takes up to 1 KiB however short its text is. A route has about 20 objects.
const MAX_OBJECTS: usize = 150_000;
const MAX_VALUES: usize = 1_000_000;

/// Accumulates the size of one or more JSON texts.
pub struct JsonSizeLimiter {
    max_bytes: usize,
    bytes: usize,
    object_count: usize,
    value_count: usize,
}

impl JsonSizeLimiter {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            bytes: 0,
            object_count: 0,
            value_count: 0,
        }
    }

    /// Adds the size of `json`, and fails if a total exceeds its limit.
    pub fn add(&mut self, json: &str) -> Result<()> {
        self.bytes += json.len();
        check_limit(self.bytes, self.max_bytes, "bytes")?;
        let (mut bytes, mut is_in_string) = (json.bytes(), false);
        while let Some(byte) = bytes.next() {
            match (byte, is_in_string) {
                (b'"', _) => is_in_string = !is_in_string,
                (b'\\', true) => _ = bytes.next(),
                (b'{' | b'[', false) => self.object_count += 1,
                (b',', false) => self.value_count += 1,
                _ => {}
            }
        }
        check_limit(self.object_count, MAX_OBJECTS, "objects and arrays")?;
        check_limit(self.value_count, MAX_VALUES, "values")
    }
}

fn check_limit(count: usize, limit: usize, unit: &str) -> Result<()> {
    ensure!(
        count <= limit,
        "found {count} {unit}; the limit is {limit} {unit}"
    );
    Ok(())
}
