//! Publishes events to named channels.

use super::{Event, convert_error};
use crate::{Result, runtime::host::channels};

/// A named publish/subscribe group of the app's WebSockets and event streams.
///
/// A channel needs no declaration. [`Socket::join`](crate::Socket::join) and
/// [`Sse::channel`](crate::Sse::channel) subscribe to it.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn announce(text: String) -> Result<()> {
///     Channel::new("news").publish(Event::new(text).name("announcement"))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Channel(String);

impl Channel {
    /// Creates a handle to the channel `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// Sends `event` to every member, without waiting for delivery. An empty channel discards it.
    ///
    /// # Errors
    /// Returns a 503 if a memory limit is reached or the replicas' Redis is unavailable. Returns an
    /// unhandled error if `event` exceeds the message size limit or has a line break in its name.
    #[track_caller]
    pub fn publish(&self, event: impl Into<Event>) -> Result {
        convert_error(channels::publish(&self.0, &event.into().0))
    }

    /// Returns the number of members that are connected to this host.
    pub fn members(&self) -> usize {
        channels::members(&self.0) as usize
    }
}
