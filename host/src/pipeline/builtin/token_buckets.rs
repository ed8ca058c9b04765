//! The token buckets of a tenant's rate limits, which outlive its versions.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::capabilities::stores::{Replicas, TokenBucket};

/// Maximum number of buckets in a table, which then uses about 1 MiB.
const MAX_BUCKETS: usize = 50_000;

/// A tenant's bucket tables. They are separate so that an app cannot evict the buckets of the
/// operator's limits.
#[derive(Default)]
pub struct RateLimitTables {
    app_table: Arc<BucketTable>,
    operator_table: Arc<BucketTable>,
}

impl RateLimitTables {
    pub fn create_limiter_factory(&self, is_app: bool, component_path: &str) -> LimiterFactory {
        let (table, shared_table_name, component_path) = match is_app {
            // The app's path is left out, because it may differ in the next version.
            true => (&self.app_table, "app", ""),
            false => (&self.operator_table, "operator", component_path),
        };
        LimiterFactory {
            table: Arc::clone(table),
            shared_table_name,
            component_path: component_path.into(),
            limiter_counts: HashMap::new(),
        }
    }
}

/// Creates one component's limiters, with the same identities in every version and replica.
pub struct LimiterFactory {
    table: Arc<BucketTable>,
    shared_table_name: &'static str,
    component_path: String,
    /// The number of limiters created for each combination of settings.
    limiter_counts: HashMap<String, usize>,
}

impl LimiterFactory {
    /// Returns a limiter whose buckets hold `limit` tokens and refill completely in `window`.
    /// `key_header` is empty if clients are identified only by their address.
    pub(super) fn create_limiter(
        &mut self,
        key_header: &str,
        limit: u32,
        window: Duration,
    ) -> RateLimiter {
        let window = window.as_nanos() as u64;
        let settings = format!("{key_header}/{limit}/{window}");
        let ordinal = self.limiter_counts.entry(settings.clone()).or_default();
        *ordinal += 1;
        // The component's directory may differ between replicas.
        let file_name = Path::new(&self.component_path)
            .file_name()
            .unwrap_or_default();
        let name = format!("{}/{settings}/{ordinal}/", file_name.display());
        let token_interval_nanos = (window / u64::from(limit)).max(1);
        RateLimiter {
            table: Arc::clone(&self.table),
            id: self.table.hasher.hash_one((&self.component_path, &name)),
            shared_table_name: self.shared_table_name,
            name,
            token_interval_nanos,
            limit: limit.into(),
        }
    }
}

struct BucketTable {
    /// Randomly keyed, so that a client cannot construct a collision with another's bucket.
    hasher: RandomState,
    epoch: Instant,
    /// The time at which each bucket will be full again, in nanoseconds since `epoch`.
    full_at: Mutex<HashMap<u64, u64>>,
}

impl Default for BucketTable {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            epoch: Instant::now(),
            full_at: Mutex::default(),
        }
    }
}

/// One rate limit, with a token bucket for each client.
pub(super) struct RateLimiter {
    table: Arc<BucketTable>,
    id: u64,
    shared_table_name: &'static str,
    name: String,
    /// Time to refill one token, in nanoseconds.
    token_interval_nanos: u64,
    limit: u64,
}

/// Identifies the client whose bucket a request uses.
#[derive(Clone, Copy, Hash)]
pub(super) enum ClientKey<'a> {
    /// The value of the `key_header` header.
    Header(&'a [u8]),
    Address(IpAddr),
    /// The name of a calling app.
    App(&'a str),
}

pub(super) struct RateLimitDecision {
    pub remaining: u64,
    pub time_until_full: Duration,
    /// The time until a token is available, or `None` if the request is allowed.
    pub retry_after: Option<Duration>,
}

impl RateLimiter {
    /// Returns the id of `client`'s bucket in this host's memory.
    pub fn get_bucket_id(&self, client: ClientKey<'_>) -> u64 {
        self.table.hasher.hash_one((self.id, client))
    }

    /// Takes a token from a bucket in this host's memory.
    pub fn take_local_token(&self, bucket_id: u64) -> RateLimitDecision {
        let mut buckets = self.table.full_at.lock();
        let now = self.table.epoch.elapsed().as_nanos() as u64;
        if buckets.len() >= MAX_BUCKETS {
            evict_fullest_buckets(&mut buckets);
        }
        let full_at = buckets.entry(bucket_id).or_default();
        let decision =
            self.compute_decision(self.token_interval_nanos, full_at.saturating_sub(now));
        *full_at = now + decision.time_until_full.as_nanos() as u64;
        decision
    }

    /// Returns the name of `client`'s bucket in Redis. It is a digest, because the key may be an
    /// API key.
    pub fn get_shared_bucket_name(&self, client: ClientKey<'_>) -> [u8; 32] {
        let digest = Sha256::new_with_prefix(&self.name);
        let digest = match client {
            ClientKey::Header(key) => digest.chain_update("key/").chain_update(key),
            ClientKey::Address(address) => digest.chain_update(address.to_string()),
            ClientKey::App(name) => digest.chain_update("app/").chain_update(name),
        };
        digest.finalize().into()
    }

    /// Takes a token from a bucket in Redis. Returns `None` if Redis is unavailable.
    pub async fn take_shared_token(
        &self,
        replicas: &Replicas,
        name: &[u8],
    ) -> Option<RateLimitDecision> {
        // The Redis clock counts microseconds.
        let interval_micros = (self.token_interval_nanos / 1000).max(1);
        let refill_micros = interval_micros * self.limit;
        let bucket = TokenBucket {
            table: self.shared_table_name,
            max_bucket_count: MAX_BUCKETS,
            name,
            token_interval_micros: interval_micros,
            refill_time_micros: refill_micros,
        };
        let deficit_micros = replicas.take_token(bucket).await.ok()?;
        Some(self.compute_decision(
            interval_micros * 1000,
            deficit_micros.min(refill_micros) * 1000,
        ))
    }

    /// Returns the decision for a request whose bucket refills one token per `interval`, and will be
    /// full after `deficit`. Both are in nanoseconds.
    fn compute_decision(&self, interval: u64, deficit: u64) -> RateLimitDecision {
        let refill_time = interval * self.limit;
        let delay = (deficit + interval).saturating_sub(refill_time);
        let deficit = if delay == 0 {
            deficit + interval
        } else {
            deficit
        };
        RateLimitDecision {
            remaining: refill_time.saturating_sub(deficit) / interval,
            time_until_full: Duration::from_nanos(deficit),
            retry_after: (delay > 0).then(|| Duration::from_nanos(delay)),
        }
    }
}

/// Evicts the half of `buckets` that would be full soonest, so that many new clients cannot reset
/// the bucket of a client that is at its limit.
fn evict_fullest_buckets(buckets: &mut HashMap<u64, u64>) {
    // Draining leaves no tombstones, which would make the map grow.
    let mut entries = Vec::from_iter(buckets.drain());
    let half = entries.len() / 2;
    entries.select_nth_unstable_by_key(half, |(_, full_at)| *full_at);
    buckets.extend(entries.drain(half..));
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn create_limiter(limit: u32, window: Duration) -> RateLimiter {
        RateLimitTables::default()
            .create_limiter_factory(true, "")
            .create_limiter("", limit, window)
    }

    /// Takes tokens from `bucket_id` until one is refused, and returns how many it got.
    fn drain_bucket(limiter: &RateLimiter, bucket_id: u64) -> usize {
        let is_allowed = |_: &u32| limiter.take_local_token(bucket_id).retry_after.is_none();
        (0..100).take_while(is_allowed).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_bucket_refills_at_a_constant_rate_up_to_its_limit() {
        let limiter = create_limiter(4, 4 * SECOND);
        assert_eq!(drain_bucket(&limiter, 0), 4);
        for (elapsed_ms, expected_tokens) in [(999, 0), (1, 1), (2500, 2), (500, 1), (60_000, 4)] {
            advance(Duration::from_millis(elapsed_ms)).await;
            assert_eq!(
                drain_bucket(&limiter, 0),
                expected_tokens,
                "after {elapsed_ms} ms"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_reports_the_time_to_the_next_token_and_consumes_none() {
        let limiter = create_limiter(2, 10 * SECOND);
        drain_bucket(&limiter, 0);
        advance(2 * SECOND).await;
        for _ in 0..3 {
            let decision = limiter.take_local_token(0);
            assert_eq!(decision.retry_after, Some(3 * SECOND));
            assert_eq!(
                (decision.remaining, decision.time_until_full),
                (0, 8 * SECOND)
            );
        }
        assert_eq!(drain_bucket(&limiter, 1), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_version_uses_the_same_buckets_but_a_second_layer_does_not() {
        let tables = RateLimitTables::default();
        let drain = |limiter: RateLimiter| {
            drain_bucket(&limiter, limiter.get_bucket_id(ClientKey::Header(b"key")))
        };
        assert_eq!(
            drain(
                tables
                    .create_limiter_factory(true, "old.wasm")
                    .create_limiter("", 2, SECOND)
            ),
            2
        );
        let mut factory = tables.create_limiter_factory(true, "new.wasm");
        assert_eq!(drain(factory.create_limiter("", 2, SECOND)), 0);
        assert_eq!(drain(factory.create_limiter("", 2, SECOND)), 2);
    }

    #[test]
    fn eviction_bounds_the_table_and_keeps_an_empty_bucket() {
        let limiter = create_limiter(2, 3600 * SECOND);
        let take_token = |client: usize| limiter.take_local_token(client as u64);
        assert_eq!([take_token(0).remaining, take_token(0).remaining], [1, 0]);
        assert!((1..3 * MAX_BUCKETS).all(|client| take_token(client).retry_after.is_none()));
        assert!(limiter.table.full_at.lock().len() <= MAX_BUCKETS);
        assert!(take_token(0).retry_after.is_some());
    }
}
