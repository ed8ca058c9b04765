//! The operations that a connection's callbacks can perform on their WebSocket.

use super::{Event, Message, convert_error};
use crate::{
    Result, State,
    runtime::{executor, host::sockets},
};

/// The WebSocket whose event is being handled. See [`Connection`](crate::Connection) for an example.
#[derive(Debug)]
pub struct Socket(pub(super) ());

impl Socket {
    /// Sends `message`, and waits while the client applies backpressure.
    ///
    /// # Errors
    /// Returns a 410 if the socket has closed, a 503 if a memory limit is reached, and an
    /// unhandled error if `message` exceeds the message size limit.
    pub async fn send(&self, message: impl Into<Message>) -> Result {
        if let Some(writable) = convert_error(sockets::send(&message.into().into_wire()))? {
            executor::wait_until_ready(writable).await;
        }
        Ok(())
    }

    /// Subscribes the socket to later events on the [channel](super::Channel).
    ///
    /// # Errors
    /// Returns a 410 if the socket has closed, and an error if `channel` is not a valid name or a
    /// subscription limit is reached.
    #[track_caller]
    pub fn join(&self, channel: &str) -> Result {
        convert_error(sockets::join(channel))
    }

    /// Leaves a channel. A socket that closes leaves all of its channels.
    pub fn leave(&self, channel: &str) {
        sockets::leave(channel);
    }

    /// Publishes `event` to every member of `channel` except this socket.
    ///
    /// # Errors
    /// Returns the errors of [`Channel::publish`](super::Channel::publish).
    #[track_caller]
    pub fn broadcast(&self, channel: &str, event: impl Into<Event>) -> Result {
        convert_error(sockets::broadcast(channel, &event.into().0))
    }

    /// Closes the socket after its queued messages. Codes from 4000 to 4999 are reserved for apps,
    /// and `reason` is truncated to 123 bytes.
    ///
    /// # Errors
    /// Fails unless `code` is 1000 to 1003, 1007 to 1014, or 3000 to 4999.
    #[track_caller]
    pub fn close(&self, code: u16, reason: &str) -> Result {
        convert_error(sockets::close(code, reason))
    }

    /// Returns the negotiated subprotocol, one of the route's [protocols](crate::Route::protocols).
    pub fn protocol(&self) -> Option<String> {
        sockets::protocol()
    }

    /// Returns `app.state`.
    pub fn app_state(&self) -> State {
        State::app()
    }
}
