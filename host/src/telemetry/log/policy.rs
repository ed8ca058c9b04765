//! Applies an app's log rate limit, and redacts its secrets.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use parking_lot::Mutex;

use super::{LogOrigin, sink::LogSource};

/// The capacity of a token bucket, in seconds of output at the configured rate.
const BURST_SECONDS: f64 = 10.0;
/// Shorter strings occur by chance, so masking them would corrupt unrelated text.
const MIN_SECRET_BYTES: usize = 4;

pub struct LogPolicy {
    bytes_per_second: f64,
    /// Each `LogOrigin` has a bucket, so that a guest's output cannot suppress its failure records.
    buckets: [Mutex<TokenBucket>; 2],
    /// Secrets are sorted longest first, because one may contain another.
    secrets: Vec<String>,
    /// The app's state in the sink, which is set at the first line.
    pub(super) source: OnceLock<Arc<LogSource>>,
}

struct TokenBucket {
    /// The balance is negative after a line that was longer than the remaining balance.
    available_bytes: f64,
    refilled_at: Instant,
    dropped_lines: u64,
}

impl LogPolicy {
    pub fn new(bytes_per_second: usize, secrets: &[String]) -> Self {
        let bytes_per_second = bytes_per_second as f64;
        // Guest output is logged line by line, so each line of a secret is masked separately.
        let lines = secrets
            .iter()
            .flat_map(|secret| secret.lines())
            .map(str::trim);
        let mut secrets: Vec<_> = lines
            .filter(|line| line.len() >= MIN_SECRET_BYTES)
            .flat_map(list_encodings)
            .collect();
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        secrets.dedup();
        let new_bucket = |_| {
            Mutex::new(TokenBucket {
                available_bytes: bytes_per_second * BURST_SECONDS,
                refilled_at: Instant::now(),
                dropped_lines: 0,
            })
        };
        Self {
            bytes_per_second,
            buckets: std::array::from_fn(new_bucket),
            secrets,
            source: OnceLock::new(),
        }
    }

    /// Refills the bucket of `origin`, and returns whether it permits another line. A rejected line
    /// is counted as dropped.
    pub(super) fn try_admit(&self, origin: LogOrigin) -> bool {
        let mut bucket = self.buckets[origin as usize].lock();
        let now = Instant::now();
        let refill_bytes = (now - bucket.refilled_at).as_secs_f64() * self.bytes_per_second;
        let capacity = self.bytes_per_second * BURST_SECONDS;
        bucket.available_bytes = (bucket.available_bytes + refill_bytes).min(capacity);
        bucket.refilled_at = now;
        let is_admitted = bucket.available_bytes > 0.0;
        bucket.dropped_lines += u64::from(!is_admitted);
        is_admitted
    }

    pub(super) fn consume_bytes(&self, origin: LogOrigin, byte_count: usize) {
        self.buckets[origin as usize].lock().available_bytes -= byte_count as f64;
    }

    /// Returns the number of lines dropped since the last call.
    pub(super) fn take_dropped_count(&self) -> u64 {
        (self.buckets.iter())
            .map(|bucket| std::mem::take(&mut bucket.lock().dropped_lines))
            .sum()
    }

    pub(super) fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// Masks each secret in `text`, including one whose end was removed by truncation.
    pub(super) fn redact(&self, text: String) -> String {
        const MASK: &str = "[secret]";
        let may_be_truncated = text.len() > super::MAX_TEXT_BYTES;
        let mut text = (self.secrets.iter()).fold(text, |text, secret| text.replace(secret, MASK));
        if may_be_truncated
            && let Some(mark_index) = text.rfind(super::TRUNCATION_MARK)
            && let prefix_length @ MIN_SECRET_BYTES.. =
                self.get_secret_prefix_length(&text.as_bytes()[..mark_index])
        {
            text.replace_range(mark_index - prefix_length..mark_index, MASK);
        }
        text
    }

    /// Returns the length in bytes of the longest suffix of `text` that is a proper prefix of a
    /// secret.
    pub fn get_secret_prefix_length(&self, text: &[u8]) -> usize {
        let prefixes = self
            .secrets
            .iter()
            .flat_map(|secret| (1..secret.len()).map(|length| &secret.as_bytes()[..length]));
        prefixes
            .filter(|prefix| text.ends_with(prefix))
            .map(<[u8]>::len)
            .max()
            .unwrap_or(0)
    }
}

/// Returns `secret` verbatim and as `{:?}` and JSON escape it, since errors and panics often quote
/// it.
fn list_encodings(secret: &str) -> [String; 3] {
    let strip_quotes = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let json = serde_json::Value::from(secret).to_string();
    [
        secret.into(),
        strip_quotes(format!("{secret:?}")),
        strip_quotes(json),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::log::{MAX_TEXT_BYTES, truncate_text};

    #[test]
    fn a_truncated_secret_is_masked() {
        let policy = LogPolicy::new(1, &["hunter2-hunter2".into()]);
        let text = truncate_text("x".repeat(MAX_TEXT_BYTES - 10) + "hunter2-hunter2");
        assert!(policy.redact(text).ends_with("x[secret]…"));
    }
}
