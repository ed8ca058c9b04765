//! WebSockets, server-sent events, and the channels that publish to both.

mod channel;
mod connection;
mod message;
mod socket;
mod sse;

pub(crate) use self::connection::{Callback, Upgrade};
pub use self::{
    channel::Channel,
    connection::{Close, Connection, Handshake},
    message::{Event, Message},
    socket::Socket,
    sse::{EventSender, Sse},
};
use crate::{Error, Result, runtime::host::channels};

#[track_caller]
fn convert_error<T>(result: Result<T, channels::Error>) -> Result<T> {
    match result {
        Ok(value) => Ok(value),
        // This is an HTTP error, so that a client's disconnect is not logged as a handler failure.
        Err(channels::Error::Closed) => Err(Error::new(410, "the socket has closed")),
        Err(channels::Error::Busy(reason)) => Err(Error::busy(reason)),
        Err(channels::Error::Invalid(reason)) => Err(Error::internal(reason)),
    }
}
