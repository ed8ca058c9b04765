//! A WebSocket's typed state, from the handshake to the close.

use serde::{Serialize, de::DeserializeOwned};

use super::{Message, Socket};
use crate::{
    Error, IntoResponse, Operation, Order, Request, Response, Result, StatusCode,
    app::endpoint::{ModifierFuture, RouteModifier},
    lossless_json,
    runtime::{
        bindings::exports::sillo::host::socket_handler::Occurrence, executor::block_on_isolated,
        host::sockets,
    },
};

/// The state and callbacks of one WebSocket. A WebSocket route's handler returns it.
///
/// The host stores the value as JSON between callbacks, which run one at a time and in order, but
/// on any instance. An HTTP error closes the socket with its detail and the code 1008, or 1013 for
/// a 503, or 1011 for another 5xx. An unhandled error or a panic closes it with 1011, and discards
/// that callback's changes to `self`.
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[model]
/// struct Chat {
///     room: String,
/// }
///
/// impl Connection for Chat {
///     async fn on_open(&mut self, socket: &Socket) -> Result<()> {
///         socket.join(&self.room)
///     }
///
///     async fn on_message(&mut self, socket: &Socket, message: Message) -> Result<()> {
///         socket.broadcast(&self.room, message)
///     }
/// }
///
/// let app = App::new().websocket("/chat/{room}", async |Path(room): Path<String>| Chat { room });
/// ```
#[diagnostic::on_unimplemented(
    note = "implement `Connection` for the type that the WebSocket's handler returns"
)]
pub trait Connection: Serialize + DeserializeOwned + 'static {
    /// Runs before any other callback. Joins and sends that precede its first wait take effect
    /// before the client's handshake completes.
    ///
    /// # Errors
    /// An error closes the socket.
    fn on_open(&mut self, socket: &Socket) -> impl Future<Output = Result> {
        let _ = socket;
        async { Ok(()) }
    }

    /// Runs for each message from the client.
    ///
    /// # Errors
    /// An error closes the socket.
    fn on_message(&mut self, socket: &Socket, message: Message) -> impl Future<Output = Result>;

    /// Runs after the socket has closed for any reason, and has left its channels.
    ///
    /// # Errors
    /// An unhandled error is logged.
    fn on_close(&mut self, socket: &Socket, close: Close) -> impl Future<Output = Result> {
        let _ = (socket, close);
        async { Ok(()) }
    }
}

/// The code and reason with which a WebSocket closed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Close {
    /// The close code: 1005 if the client sent none, and 1006 if the connection was lost.
    pub code: u16,
    /// The close reason, which may be empty.
    pub reason: String,
}

/// The return type of a WebSocket route's handler: a [`Connection`], or a `Result` of one.
#[diagnostic::on_unimplemented(
    message = "a WebSocket's handler cannot return `{Self}`",
    label = "expected a type that implements `Connection`, or a `Result` of one"
)]
pub trait Handshake {
    /// The type of the socket's state.
    type Connection: Connection;

    /// Returns the socket's initial state.
    ///
    /// # Errors
    /// An error rejects the handshake, and is sent as the HTTP response.
    fn into_connection(self) -> Result<Self::Connection>;
}

#[diagnostic::do_not_recommend]
impl<C: Connection> Handshake for C {
    type Connection = C;

    fn into_connection(self) -> Result<C> {
        Ok(self)
    }
}

impl<C: Connection, E: Into<Error>> Handshake for Result<C, E> {
    type Connection = C;

    fn into_connection(self) -> Result<C> {
        self.map_err(Into::into)
    }
}

/// Handles one event for a socket's JSON state, and returns the new state if it changed.
pub(crate) type Callback = fn(&[u8], Occurrence) -> Result<Option<Vec<u8>>>;

/// The route modifier and response conversion of a WebSocket route.
pub(crate) struct Upgrade;

impl Upgrade {
    pub fn callback<T: Handshake>() -> Callback {
        dispatch::<T::Connection>
    }

    /// Accepts the handshake with the handler's `output` as the state, and returns the 101 response.
    pub fn respond<T: Handshake>(output: T) -> Result<Response> {
        let state = lossless_json::to_vec(&output.into_connection()?)?;
        sockets::accept(&state).map_err(Error::from_wire)?;
        StatusCode::SWITCHING_PROTOCOLS.into_response()
    }
}

/// A non-WebSocket request or a disallowed origin is rejected before dependencies and the handler run.
impl RouteModifier for Upgrade {
    fn order(&self) -> Option<Order> {
        Some(Order::Auth)
    }

    fn run<'a>(&'a self, _: &'a mut Request) -> ModifierFuture<'a> {
        Box::pin(async { sockets::check().map_err(Error::from_wire) })
    }

    /// OpenAPI cannot describe a WebSocket.
    fn is_hidden(&self) -> bool {
        true
    }

    fn describe(&self, _: &mut Operation<'_>) {}
}

fn dispatch<C: Connection>(state: &[u8], occurrence: Occurrence) -> Result<Option<Vec<u8>>> {
    let (mut connection, socket): (C, _) = (serde_json::from_slice(state)?, Socket(()));
    let result = block_on_isolated(async {
        match occurrence {
            Occurrence::Opened => connection.on_open(&socket).await,
            Occurrence::Received(payload) => {
                connection
                    .on_message(&socket, Message::from_wire(payload))
                    .await
            }
            Occurrence::Closed(closing) => {
                let close = Close {
                    code: closing.code,
                    reason: closing.reason,
                };
                connection.on_close(&socket, close).await
            }
        }
    });
    result.or_else(|error| close_with_error(&socket, error))?;
    let changed = lossless_json::to_vec(&connection)?;
    Ok((changed != state).then_some(changed))
}

fn close_with_error(socket: &Socket, error: Error) -> Result {
    let code = match error.status().as_u16() {
        _ if error.is_unhandled() => return Err(error),
        503 => 1013,
        500.. => 1011,
        _ => 1008,
    };
    socket.close(
        code,
        error
            .detail()
            .or(error.status().canonical_reason())
            .unwrap_or(""),
    )
}
