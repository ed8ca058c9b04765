//! A Redis client that reconnects on demand. It fails fast during an outage, and never retries a
//! command that may have run.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind,
};

use super::{
    RedisUrl, Script, Subscription,
    connection::{RedisConnection, TIMEOUT},
};
use crate::{
    capabilities::{CapabilityContext, dns::Resolver},
    quota::Account,
    telemetry::log::{Level, LogOrigin, Logger},
};

/// Minimum time between a failed connection attempt and the next attempt.
const RECONNECT_DELAY: Duration = Duration::from_millis(50);

/// A command failed, and may or may not have run. The cause has been logged.
#[derive(Debug, thiserror::Error)]
#[error("Redis is unavailable")]
pub struct RedisUnavailable;

pub struct Client {
    url: RedisUrl,
    /// Describes the client's use in log messages, such as `channels`.
    purpose: String,
    logger: Logger,
    resolver: Resolver,
    descriptors: Arc<Account>,
    subscription: Option<Subscription>,
    connection: ArcSwapOption<RedisConnection>,
    connect_lock: tokio::sync::Mutex<()>,
    outage: Mutex<Option<Outage>>,
}

struct Outage {
    cause: String,
    failed_at: Instant,
    retry_at: Instant,
}

impl Client {
    /// Creates a client, which connects at its first use.
    pub fn new(url: &RedisUrl, purpose: String, context: &CapabilityContext) -> Self {
        Self {
            url: url.clone(),
            purpose,
            logger: context.logger.clone(),
            resolver: Resolver::new(context),
            descriptors: Arc::clone(&context.accounts.descriptors),
            subscription: None,
            connection: ArcSwapOption::empty(),
            connect_lock: tokio::sync::Mutex::default(),
            outage: Mutex::default(),
        }
    }

    /// Makes each of the client's connections start with `subscription`.
    pub fn with_subscription(mut self, subscription: Subscription) -> Self {
        self.subscription = Some(subscription);
        self
    }

    /// Returns the open connection, or opens a new one.
    pub async fn get_or_connect(&self) -> Result<Arc<RedisConnection>, RedisUnavailable> {
        match self.get_open_connection() {
            Some(connection) => Ok(connection),
            None => Box::pin(self.connect()).await,
        }
    }

    /// Runs `command`. If it calls a script, `script` must be that script.
    pub async fn execute<T: FromRedisValue>(
        &self,
        command: &Cmd,
        script: Option<&Script>,
    ) -> Result<T, RedisUnavailable> {
        let connection = self.get_or_connect().await?;
        let mut reply = connection.send(command).await;
        if let (Err(error), Some(script)) = (&reply, script)
            && error.kind() == ErrorKind::Server(ServerErrorKind::NoScript)
        {
            reply = Box::pin(load_script_and_retry(&connection, script, command)).await;
        }
        let reply = reply.and_then(|value| Ok(T::from_redis_value(value)?));
        reply.map_err(|error| self.handle_error(&connection, &error))
    }

    pub fn close(&self) {
        self.connection
            .swap(None)
            .inspect(|connection| connection.close());
    }

    fn get_open_connection(&self) -> Option<Arc<RedisConnection>> {
        self.connection
            .load_full()
            .filter(|connection| connection.is_open())
    }

    /// Opens a connection. During an outage, one caller attempts it and the others fail fast.
    async fn connect(&self) -> Result<Arc<RedisConnection>, RedisUnavailable> {
        let started_at = Instant::now();
        match &mut *self.outage.lock() {
            Some(outage) if started_at < outage.retry_at => return Err(RedisUnavailable),
            Some(outage) => outage.retry_at = started_at + TIMEOUT,
            None => {}
        }
        let _connect_guard = self.connect_lock.lock().await;
        if let Some(connection) = self.get_open_connection() {
            return Ok(connection);
        }
        if (self.outage.lock().as_ref()).is_some_and(|outage| outage.failed_at > started_at) {
            return Err(RedisUnavailable);
        }
        let descriptor = self.descriptors.reserve_units(1).await.map_err(|error| {
            error.report(&self.logger, "a connection to Redis");
            RedisUnavailable
        })?;
        let result = match &self.subscription {
            Some(subscription) => {
                subscription
                    .open(&self.url, &self.resolver, descriptor)
                    .await
            }
            None => RedisConnection::open(
                &self.url,
                &self.url.get_connection_info(),
                AsyncConnectionConfig::new(),
                &self.resolver,
                descriptor,
            )
            .await
            .map(Arc::new),
        };
        let connection = result.map_err(|error| self.record_outage(&error))?;
        let mut outage = self.outage.lock();
        self.connection.store(Some(Arc::clone(&connection)));
        if outage.take().is_some() {
            self.log_event(Level::Info, "is available again", None);
        }
        Ok(connection)
    }

    /// Logs `error`, and discards `connection` if the error makes it unusable.
    fn handle_error(
        &self,
        connection: &Arc<RedisConnection>,
        error: &RedisError,
    ) -> RedisUnavailable {
        // After a failover, reconnecting to the same name reaches the new primary.
        let is_demoted = error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly);
        if !(error.is_io_error() || error.is_unrecoverable_error() || is_demoted) {
            self.log_event(Level::Error, "refused a command", Some(error));
            return RedisUnavailable;
        }
        let previous = self.connection.compare_and_swap(connection, None);
        connection.close();
        match previous
            .as_ref()
            .is_some_and(|previous| Arc::ptr_eq(previous, connection))
        {
            true => self.record_outage(error),
            false => RedisUnavailable,
        }
    }

    fn record_outage(&self, error: &RedisError) -> RedisUnavailable {
        let (now, cause) = (Instant::now(), error.to_string());
        let mut outage = self.outage.lock();
        if outage.as_ref().is_none_or(|outage| outage.cause != cause) {
            self.log_event(Level::Error, "is unavailable", Some(error));
        }
        *outage = Some(Outage {
            cause,
            failed_at: now,
            retry_at: now + RECONNECT_DELAY,
        });
        RedisUnavailable
    }

    fn log_event(&self, level: Level, event: &str, error: Option<&RedisError>) {
        let cause = match error {
            Some(error) if error.is_timeout() => format!(": timed out after {TIMEOUT:?}"),
            Some(error) => format!(": {error}"),
            None => String::new(),
        };
        let message = format_args!("Redis for {} {event}{cause}", self.purpose);
        let server = self.url.format_address();
        let logger = self.logger.without_buffer();
        logger.log_rate_limited(LogOrigin::Host, level, &message, &[("server", &server)]);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.close();
    }
}

/// Loads `script` and resends `command`. After a `NOSCRIPT` error, the command has not run.
async fn load_script_and_retry(
    connection: &RedisConnection,
    script: &Script,
    command: &Cmd,
) -> RedisResult<redis::Value> {
    connection
        .send(redis::cmd("SCRIPT").arg("LOAD").arg(script.source))
        .await?;
    connection.send(command).await
}
