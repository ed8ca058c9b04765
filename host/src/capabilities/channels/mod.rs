//! Channels: named groups of WebSockets and event streams, and the fan-out to them.

mod event;
mod event_stream;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod membership;
mod outbox;
mod redis_bridge;
mod subscriber;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use bytesize::ByteSize;
use parking_lot::Mutex;

use self::redis_bridge::RedisBridge;
pub use self::{
    event::{Event, Payload},
    membership::Channels,
    outbox::{Close, Outbox},
    subscriber::Subscriber,
};
use super::{
    CapabilityContext,
    stores::{RedisUnavailable, Replicas},
};
use crate::quota::{Budget, ClientMap, LimitKind, QuotaExceeded, Reservation};

static SUBSCRIBER_LIMIT: LimitKind =
    LimitKind::count("app subscriber limit", Some("--max-subscribers"));
static BACKLOG_LIMIT: LimitKind = LimitKind::bytes("backlog limit", Some("--backlog-limit"));

/// Maximum length in bytes of a channel's name, and of an event's name or id.
const MAX_NAME_BYTES: usize = 512;
/// Maximum number of channels for one subscriber, which bounds the work of leaving them all.
const MAX_MEMBERSHIPS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the socket has closed")]
    Closed,
    #[error(transparent)]
    QuotaExceeded(#[from] QuotaExceeded),
    #[error(transparent)]
    TooManyChannels(QuotaExceeded),
    #[error("channels are unavailable")]
    Unavailable(#[from] RedisUnavailable),
    #[error("a message of {size} bytes exceeds --message-limit ({})", ByteSize(*.max_bytes as u64))]
    MessageTooLarge { size: usize, max_bytes: usize },
    #[error("an event's name or id must be one line of at most {MAX_NAME_BYTES} bytes")]
    InvalidEventMetadata,
    #[error("a channel name of {length} bytes exceeds the limit of {MAX_NAME_BYTES} bytes")]
    ChannelNameTooLong { length: usize },
    #[error("a subscriber cannot join more than {MAX_MEMBERSHIPS} channels")]
    TooManyMemberships,
    #[error("{0} cannot be sent as a close code; use 1000, or 4000 to 4999")]
    InvalidCloseCode(u16),
}

impl Error {
    /// Returns a message that is safe in a 503 response body. It omits the value of a memory or
    /// subscriber limit, which may be the host's.
    pub fn to_public_message(&self) -> String {
        match self {
            Self::QuotaExceeded(QuotaExceeded { kind, .. }) => match kind.setting {
                Some(setting) => format!("{} reached ({setting})", kind.name),
                None => format!("{} reached", kind.name),
            },
            _ => self.to_string(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Maximum size of one payload, in bytes.
    pub max_message_bytes: usize,
    /// Maximum size of the events queued for one subscriber, in bytes.
    pub max_backlog_bytes: usize,
    /// `None` selects the default, a part of which each client must leave to the others.
    pub max_subscribers: Option<usize>,
    pub max_channels: usize,
}

/// Publishes to an app's channels for one version of the app, and tracks its subscribers.
pub struct Hub {
    pub limits: Limits,
    pub channels: Arc<Channels>,
    bridge: Option<RedisBridge>,
    context: CapabilityContext,
    subscriber_budget: Arc<Budget>,
    /// Counts the subscribers of each client.
    client_budgets: ClientMap<Budget>,
    /// The outboxes by subscriber id, or `None` after `close_all_subscribers`.
    outboxes: Mutex<Option<HashMap<u64, Weak<Outbox>>>>,
}

impl Hub {
    pub fn new(
        channels: &Arc<Channels>,
        replicas: Option<&Arc<Replicas>>,
        limits: Limits,
        context: &CapabilityContext,
    ) -> Arc<Self> {
        let max_subscribers =
            (limits.max_subscribers).unwrap_or(subscriber::DEFAULT_MAX_SUBSCRIBERS);
        Arc::new_cyclic(|hub| Self {
            limits,
            // With Redis, each version acts as a replica and delivers only to its own members.
            channels: replicas.map_or_else(|| Arc::clone(channels), |_| Arc::default()),
            bridge: replicas.map(|replicas| RedisBridge::new(replicas, Weak::clone(hub))),
            context: context.clone(),
            subscriber_budget: Budget::new(&SUBSCRIBER_LIMIT, max_subscribers, None, None),
            client_budgets: ClientMap::new(),
            outboxes: Mutex::new(Some(HashMap::new())),
        })
    }

    pub fn count_subscribers(&self) -> usize {
        self.subscriber_budget.used()
    }

    /// Publishes `event` on every replica. Only the round trip to Redis is awaited.
    pub async fn broadcast(
        &self,
        channel: &str,
        event: Event,
        except: Option<u64>,
    ) -> Result<(), Error> {
        let Some(bridge) = &self.bridge else {
            return self.publish_locally(channel, event, except);
        };
        validate_channel_name(channel)?;
        Box::pin(bridge.send(channel, &*self.admit_event(event)?, except)).await
    }

    /// Queues `event` for every member on this host but the subscriber with the id `except`.
    pub fn publish_locally(
        &self,
        channel: &str,
        event: Event,
        except: Option<u64>,
    ) -> Result<(), Error> {
        validate_channel_name(channel)?;
        let overflow_count = self
            .channels
            .deliver(channel, &self.admit_event(event)?, except);
        self.report_overflows(overflow_count);
        Ok(())
    }

    /// Closes every WebSocket with code 1001 and ends every event stream, including later ones.
    pub fn close_all_subscribers(&self) {
        let outboxes = self.outboxes.lock().take().unwrap_or_default();
        for outbox in outboxes.values().filter_map(Weak::upgrade) {
            outbox.close(Close::going_away());
        }
    }

    /// Validates `event` and encodes it as `text/event-stream`.
    pub fn encode(&self, event: &Event) -> Result<Vec<u8>, Error> {
        event.validate(self.limits.max_message_bytes)?;
        Ok(event.encode())
    }

    /// Validates `event`, and reserves app memory for it for as long as any outbox holds it.
    fn admit_event(&self, mut event: Event) -> Result<Arc<Event>, Error> {
        event.validate(self.limits.max_message_bytes)?;
        let mut reservation = self.reserve_memory(event.compute_cost(), "an event")?;
        event.payload.data = reservation.attach(event.payload.data);
        Ok(Arc::new(event))
    }

    /// Reserves `bytes` of the app's memory for `subject`, and reports a refusal.
    fn reserve_memory(&self, bytes: usize, subject: &str) -> Result<Reservation, QuotaExceeded> {
        (self.context.memory.try_reserve(bytes))
            .inspect_err(|error| error.report(&self.context.logger, subject))
    }

    fn report_overflows(&self, subscriber_count: usize) {
        let error = BACKLOG_LIMIT.exceeded(self.limits.max_backlog_bytes);
        for _ in 0..subscriber_count {
            let message = format_args!("disconnected a subscriber that fell behind: {error}");
            self.context.logger.log_refusal(error.kind.name, message);
        }
    }
}

fn validate_channel_name(name: &str) -> Result<(), Error> {
    match name.len() {
        0..=MAX_NAME_BYTES => Ok(()),
        length => Err(Error::ChannelNameTooLong { length }),
    }
}
