//! The messages and events that WebSockets, event streams and channels carry.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Model, Result,
    extract::read_json,
    runtime::host::channels::{self, Payload},
};

/// A WebSocket message. Text and bytes convert into it.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// A UTF-8 text message.
    Text(String),
    /// A binary message.
    Binary(Vec<u8>),
}

impl Message {
    /// Serializes `value` as a JSON text message.
    ///
    /// # Errors
    /// Fails if `value` cannot be serialized.
    #[track_caller]
    pub fn json(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(Self::Text(serde_json::to_string(value)?))
    }

    /// Deserializes the message from JSON, and validates the model's rules.
    ///
    /// # Errors
    /// Returns an HTTP error if the message is not a valid `T`. If a [`Connection`](crate::Connection)
    /// propagates it, the socket closes with 1008.
    pub fn parse<T: Model + DeserializeOwned>(&self) -> Result<T> {
        read_json(self.as_bytes())
    }

    /// Returns the text, or `None` for a binary message.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Binary(_) => None,
        }
    }

    /// Returns the payload of a text or binary message.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }

    pub(super) fn from_wire(payload: Payload) -> Self {
        match payload {
            Payload::Text(text) => Self::Text(text),
            Payload::Binary(bytes) => Self::Binary(bytes),
        }
    }

    pub(super) fn into_wire(self) -> Payload {
        match self {
            Self::Text(text) => Payload::Text(text),
            Self::Binary(bytes) => Payload::Binary(bytes),
        }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary(bytes)
    }
}

/// A message with an optional name and id, which only event streams transmit. Any message converts
/// into it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Event(pub(super) channels::Event);

impl Event {
    /// Creates an event with no name or id.
    pub fn new(message: impl Into<Message>) -> Self {
        Self(channels::Event {
            payload: message.into().into_wire(),
            name: None,
            id: None,
        })
    }

    /// Serializes `value` as an event of JSON text.
    ///
    /// # Errors
    /// Fails if `value` cannot be serialized.
    #[track_caller]
    pub fn json(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Message::json(value).map(Self::new)
    }

    /// Sets the event type that an `EventSource` dispatches. The default is `message`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// Sets the id that a reconnecting client sends as `Last-Event-ID`.
    pub fn id(mut self, id: impl ToString) -> Self {
        self.0.id = Some(id.to_string());
        self
    }
}

impl<M: Into<Message>> From<M> for Event {
    fn from(message: M) -> Self {
        Self::new(message)
    }
}
