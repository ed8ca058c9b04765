//! The WebSocket types that are passed to a guest's socket handler.

use super::bindings::{exports::sillo::host::socket_handler as wit, sillo::host::channels};
use crate::capabilities::channels::{Close, Subscriber};

pub struct WebSocketHandle {
    /// The id of the socket handler in the manifest.
    pub handler: u32,
    pub protocol: Option<String>,
    pub subscriber: Subscriber,
}

/// An event for which a socket handler is called.
pub enum WebSocketEvent {
    Opened,
    Text(String),
    Binary(Vec<u8>),
    Closed(Close),
}

impl From<WebSocketEvent> for wit::Occurrence {
    fn from(event: WebSocketEvent) -> Self {
        match event {
            WebSocketEvent::Opened => Self::Opened,
            WebSocketEvent::Text(text) => Self::Received(channels::Payload::Text(text)),
            WebSocketEvent::Binary(data) => Self::Received(channels::Payload::Binary(data)),
            WebSocketEvent::Closed(Close { code, reason, .. }) => {
                Self::Closed(wit::Closing { code, reason })
            }
        }
    }
}
