//! Carries events between replicas through Redis. Events reach this host's members through Redis
//! too, so that all members see the same order.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Close, Error, Event, Hub, Payload};
use crate::{
    capabilities::stores::{Inbox, Listener, Replicas},
    telemetry::log::{Level, LogOrigin},
};

pub(super) struct RedisBridge {
    replicas: Arc<Replicas>,
    inbox: Inbox,
    /// A random id, which distinguishes this hub's subscriber ids from those of other hubs.
    id: u64,
}

/// The first line of a Redis message, encoded as JSON. The event's payload follows it.
#[derive(Serialize, Deserialize)]
struct Envelope {
    channel: String,
    name: Option<String>,
    id: Option<String>,
    is_text: bool,
    #[serde(rename = "relay")]
    bridge_id: u64,
    except: Option<u64>,
}

impl RedisBridge {
    pub fn new(replicas: &Arc<Replicas>, hub: Weak<Hub>) -> Self {
        let id = rand::random();
        Self {
            replicas: Arc::clone(replicas),
            inbox: replicas.create_inbox(Arc::new(HubListener { hub, bridge_id: id })),
            id,
        }
    }

    pub async fn send(
        &self,
        channel: &str,
        event: &Event,
        except: Option<u64>,
    ) -> Result<(), Error> {
        let envelope = Envelope {
            channel: channel.into(),
            name: event.name.clone(),
            id: event.id.clone(),
            is_text: event.payload.is_text,
            bridge_id: self.id,
            except,
        };
        let line = serde_json::to_vec(&envelope).expect("an `Envelope` always serializes");
        let message = [&line[..], b"\n", &event.payload.data].concat();
        Ok(self.replicas.publish(&message).await?)
    }

    /// Subscribes to Redis. After success, each member receives every event or is disconnected.
    pub async fn subscribe(&self) -> Result<(), Error> {
        Ok(self.inbox.subscribe().await?)
    }
}

struct HubListener {
    hub: Weak<Hub>,
    bridge_id: u64,
}

impl Listener for HubListener {
    fn on_message(&self, message: Bytes) {
        let Some(hub) = self.hub.upgrade() else {
            return;
        };
        let Some((envelope, data)) = decode_message(&message) else {
            return disconnect_members(&hub, None, &"a message from Redis is not a valid event");
        };
        let Envelope {
            channel,
            name,
            id,
            is_text,
            bridge_id,
            except,
        } = envelope;
        if hub.channels.count_members(&channel) == 0 {
            return;
        }
        let payload = Payload { data, is_text };
        let except = except.filter(|_| bridge_id == self.bridge_id);
        if let Err(error) = hub.publish_locally(&channel, Event::new(payload, name, id), except) {
            disconnect_members(&hub, Some(&channel), &error);
        }
    }

    fn on_disconnect(&self) {
        if let Some(hub) = self.hub.upgrade() {
            disconnect_members(&hub, None, &"the connection to Redis has closed");
        }
    }
}

fn decode_message(message: &Bytes) -> Option<(Envelope, Bytes)> {
    let end = message.iter().position(|byte| *byte == b'\n')?;
    let envelope: Envelope = serde_json::from_slice(&message[..end]).ok()?;
    let data = message.slice(end + 1..);
    (!envelope.is_text || str::from_utf8(&data).is_ok()).then_some((envelope, data))
}

/// Closes the members of `channel`, or of all channels for `None`, and logs `cause`.
fn disconnect_members(hub: &Hub, channel: Option<&str>, cause: &dyn std::fmt::Display) {
    let close = Close::new(Close::TRY_AGAIN_LATER, "events may have been missed");
    let closed_count = hub.channels.close(channel, &close);
    if closed_count > 0 {
        let message = format_args!("disconnected subscribers that could miss events: {cause}");
        let fields = [("subscribers", &closed_count as _)];
        (hub.context.logger).log_rate_limited(LogOrigin::Host, Level::Warn, &message, &fields);
    }
}
