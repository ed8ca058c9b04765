//! Coordinates the replicas of an app: rate limits and channel messages through Redis, and
//! schedule ticks through Redis or PostgreSQL.

mod postgres_claims;
mod redis_claims;
mod ticks;

use std::sync::{Arc, LazyLock};

use self::postgres_claims::PostgresClaims;
pub use self::postgres_claims::ScheduleDatabase;
pub(super) use self::postgres_claims::build_pool_grants;
pub use self::ticks::{CLAIM_RETENTION, Claim, ClaimFailed, Lease, ScheduleCoordinator};
use super::{
    FORMAT, Listener, RedisUnavailable, RedisUrl,
    redis::{Client, Script, Subscription, build_key_prefix},
};
use crate::capabilities::CapabilityContext;

pub struct Replicas {
    client: Client,
    url: RedisUrl,
    context: CapabilityContext,
    /// The prefix of all keys. It includes `FORMAT`, so hosts with another format use other keys.
    prefix: String,
    topic: String,
}

/// The parameters of a rate limit's token bucket.
pub struct TokenBucket<'a> {
    /// The name of the sorted set that holds all buckets of the rate limit.
    pub table: &'a str,
    /// Above this many buckets, the table evicts those that would be full soonest.
    pub max_bucket_count: usize,
    pub name: &'a [u8],
    /// Time to refill one token, in microseconds.
    pub token_interval_micros: u64,
    /// Time to refill an empty bucket, in microseconds.
    pub refill_time_micros: u64,
}

/// A subscription to the messages that any replica publishes, including this one.
pub struct Inbox(Client);

impl Replicas {
    pub(super) fn new(url: &RedisUrl, namespace: &str, context: &CapabilityContext) -> Self {
        let prefix = format!("{}{FORMAT}:", build_key_prefix(&[namespace]));
        Self {
            client: Client::new(url, "replicas".into(), context),
            url: url.clone(),
            context: context.clone(),
            // Unlike keys, topics are shared by all of a server's databases.
            topic: format!("{prefix}channels:{}", url.get_connection_info().db()),
            prefix,
        }
    }

    /// Takes a token if `bucket` has one. Returns the time in microseconds that the bucket needed
    /// to refill before this call.
    pub async fn take_token(&self, bucket: TokenBucket<'_>) -> Result<u64, RedisUnavailable> {
        static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("token.lua")));
        let mut command = SCRIPT.build_command(&[&self.prefix, "rates:", bucket.table].concat());
        command.arg(bucket.max_bucket_count).arg(bucket.name);
        command
            .arg(bucket.token_interval_micros)
            .arg(bucket.refill_time_micros);
        self.client.execute(&command, Some(&SCRIPT)).await
    }

    /// Publishes `message`. After success, every subscribed inbox receives it or is disconnected.
    pub async fn publish(&self, message: &[u8]) -> Result<(), RedisUnavailable> {
        let mut command = redis::cmd("PUBLISH");
        let command = command.arg(&self.topic).arg(message);
        self.client.execute(command, None).await
    }

    /// Creates an inbox for `listener`, which receives nothing until `Inbox::subscribe` succeeds.
    pub fn create_inbox(&self, listener: Arc<dyn Listener>) -> Inbox {
        let client = Client::new(&self.url, "channels".into(), &self.context);
        let topic = self.topic.clone();
        Inbox(client.with_subscription(Subscription { topic, listener }))
    }

    pub(super) fn disconnect(&self) {
        self.client.close();
    }
}

impl ScheduleCoordinator {
    pub(super) fn from_redis(replicas: &Arc<Replicas>) -> Self {
        Self::new(Arc::clone(replicas) as _)
    }

    pub(super) fn from_postgres(
        database: &ScheduleDatabase,
        namespace: &str,
        context: &CapabilityContext,
    ) -> Self {
        Self::new(Arc::new(PostgresClaims::new(database, namespace, context)))
    }
}

impl Inbox {
    /// Connects and subscribes, unless the inbox already has an open connection.
    pub async fn subscribe(&self) -> Result<(), RedisUnavailable> {
        self.0.get_or_connect().await.map(drop)
    }
}
