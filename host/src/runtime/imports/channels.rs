//! Implements the `channels` interface: publishing, and event streams that the host writes.

use std::net::Ipv4Addr;

use wasmtime::{Result, component::Resource};

use super::Context;
use crate::{
    capabilities::channels::{Error, Event, Payload, Subscriber},
    runtime::bindings::sillo::host::channels as wit,
};

pub(super) type Reply<T = ()> = Result<Result<T, wit::Error>>;

/// Converts `result` into the return value of a host function.
pub(super) fn convert_result<T>(result: Result<T, Error>) -> Reply<T> {
    Ok(result.map_err(|error| match error {
        Error::Closed => wit::Error::Closed,
        // The SDK sends this message to the client, in a 503 response.
        Error::QuotaExceeded(_) | Error::TooManyChannels(_) | Error::Unavailable(_) => {
            wit::Error::Busy(error.to_public_message())
        }
        Error::MessageTooLarge { .. }
        | Error::InvalidEventMetadata
        | Error::ChannelNameTooLong { .. }
        | Error::TooManyMemberships
        | Error::InvalidCloseCode(_) => wit::Error::Invalid(error.to_string()),
    }))
}

impl wit::Host for Context {
    async fn publish(&mut self, channel: String, event: wit::Event) -> Reply {
        let hub = &self.guest.app.capabilities.hub;
        convert_result(hub.broadcast(&channel, event.into(), None).await)
    }

    fn members(&mut self, channel: String) -> Result<u32> {
        Ok(self
            .guest
            .app
            .capabilities
            .hub
            .channels
            .count_members(&channel) as u32)
    }

    async fn subscribe(&mut self, channels: Vec<String>) -> Reply<Resource<wit::Reader>> {
        self.bodies.check_open_limit()?;
        // Hooks and tasks count as one client.
        let client_address = (self.request_context())
            .map_or(Ipv4Addr::UNSPECIFIED.into(), |request| {
                request.head().lock().client.address
            });
        let subscribing = async {
            let subscriber = Subscriber::new(&self.guest.app.capabilities.hub, client_address)?;
            for channel in &channels {
                subscriber.join(channel).await?;
            }
            Ok(self.bodies.add_reader(subscriber.into_event_stream()))
        };
        convert_result(subscribing.await)
    }

    fn encode(&mut self, event: wit::Event) -> Reply<Vec<u8>> {
        convert_result(self.guest.app.capabilities.hub.encode(&event.into()))
    }
}

impl From<wit::Event> for Event {
    fn from(wit::Event { payload, name, id }: wit::Event) -> Self {
        Self::new(payload.into(), name, id)
    }
}

impl From<wit::Payload> for Payload {
    fn from(payload: wit::Payload) -> Self {
        match payload {
            wit::Payload::Text(text) => Self {
                data: text.into(),
                is_text: true,
            },
            wit::Payload::Binary(data) => Self {
                data: data.into(),
                is_text: false,
            },
        }
    }
}
