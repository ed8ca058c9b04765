//! A WebSocket client for the app.

use std::net::TcpStream;

use serde::{Serialize, de::DeserializeOwned};
use tungstenite::{HandshakeError, Message, client::IntoClientRequest, protocol::CloseFrame};

use crate::{Error, Request, Response, Result, error::Context};

/// An open WebSocket. Each operation panics if the client's timeout expires.
///
/// ```no_run
/// let client = sillo_test::TestClient::start()?;
/// let mut socket = client.websocket("/echo");
/// socket.send_text("hello");
/// assert_eq!(socket.receive_text(), "hello");
/// socket.close(1000, "");
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct WebSocket {
    stream: tungstenite::WebSocket<TcpStream>,
    handshake: Response,
}

/// A message or close frame that a [`WebSocket`] has received.
#[derive(Clone, Debug, PartialEq)]
pub enum Received {
    /// A text message.
    Text(String),
    /// A binary message.
    Binary(Vec<u8>),
    /// A close frame, with its code and reason.
    Closed(u16, String),
}

impl Request<'_> {
    /// Opens a WebSocket, with the request's headers and the client's cookies.
    ///
    /// # Panics
    ///
    /// Panics if the handshake fails or is rejected.
    #[track_caller]
    pub fn websocket(self) -> WebSocket {
        match self.try_websocket() {
            Ok(socket) => socket,
            Err(response) => panic!("the WebSocket was refused: {response:#?}"),
        }
    }

    /// Opens a WebSocket, for a test that expects a rejection.
    ///
    /// # Errors
    ///
    /// Returns the HTTP response if the handshake is rejected.
    ///
    /// # Panics
    ///
    /// Panics if the handshake gets no valid HTTP response.
    #[track_caller]
    pub fn try_websocket(self) -> std::result::Result<WebSocket, Box<Response>> {
        self.with_client_headers()
            .perform_handshake()
            .or_panic("the handshake failed")
    }

    fn perform_handshake(&self) -> Result<std::result::Result<WebSocket, Box<Response>>> {
        let head = self.build_head().context("cannot build the request")?;
        let url = head.uri().to_string().replacen("http", "ws", 1);
        let mut request = url
            .into_client_request()
            .context("cannot build the request")?;
        request.headers_mut().extend(head.headers().clone());
        let address = head
            .uri()
            .authority()
            .map_or("", |authority| authority.as_str());
        let socket = TcpStream::connect(address).context("cannot connect")?;
        let timeout = Some(self.client.settings.timeout);
        (socket
            .set_read_timeout(timeout)
            .and(socket.set_write_timeout(timeout)))
        .context("cannot set a timeout")?;
        let convert_response = |response: http::Response<Option<Vec<u8>>>| {
            let (head, body) = response.into_parts();
            self.process_response(head, body.unwrap_or_default())
        };
        match tungstenite::client(request, socket) {
            Ok((stream, response)) => Ok(Ok(WebSocket {
                stream,
                handshake: convert_response(response),
            })),
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Ok(Err(convert_response(*response).into()))
            }
            Err(other) => Err(Error(other.to_string())),
        }
    }
}

impl WebSocket {
    /// Returns the 101 response of the handshake.
    pub fn handshake(&self) -> &Response {
        &self.handshake
    }

    /// Sends a text message.
    ///
    /// # Panics
    ///
    /// Panics if the socket is closed or the write fails.
    #[track_caller]
    pub fn send_text(&mut self, text: &str) {
        self.stream
            .send(Message::text(text))
            .or_panic("cannot send");
    }

    /// Sends a binary message.
    ///
    /// # Panics
    ///
    /// Panics if the socket is closed or the write fails.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: impl Into<Vec<u8>>) {
        self.stream
            .send(Message::binary(bytes.into()))
            .or_panic("cannot send");
    }

    /// Sends `value` as a JSON text message.
    ///
    /// # Panics
    ///
    /// Panics if `value` cannot be serialized, the socket is closed or the write fails.
    #[track_caller]
    pub fn send_json<T: Serialize + ?Sized>(&mut self, value: &T) {
        self.send_text(&serde_json::to_string(value).or_panic("cannot encode the JSON"));
    }

    /// Waits for the next message or close frame.
    ///
    /// # Panics
    ///
    /// Panics if the read fails or times out.
    #[track_caller]
    pub fn receive(&mut self) -> Received {
        loop {
            match self.stream.read().or_panic("cannot receive") {
                Message::Text(text) => return Received::Text(text.as_str().into()),
                Message::Binary(bytes) => return Received::Binary(bytes.into()),
                Message::Close(frame) => {
                    // This sends the close reply, unless the host has already disconnected.
                    let _ = self.stream.flush();
                    let (code, reason) =
                        frame.map_or((1005, "".into()), |frame| (frame.code.into(), frame.reason));
                    return Received::Closed(code, reason.as_str().into());
                }
                Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => {}
            }
        }
    }

    /// Waits for the next message, and returns its text.
    ///
    /// # Panics
    ///
    /// Panics if the read fails or times out, or the message is not text.
    #[track_caller]
    pub fn receive_text(&mut self) -> String {
        match self.receive() {
            Received::Text(text) => text,
            other => panic!("expected text, got {other:?}"),
        }
    }

    /// Waits for the next message, and deserializes it from JSON.
    ///
    /// # Panics
    ///
    /// Panics as [`receive_text`](Self::receive_text) does, or if the text is not the JSON of a `T`.
    #[track_caller]
    pub fn receive_json<T: DeserializeOwned>(&mut self) -> T {
        let text = self.receive_text();
        serde_json::from_str(&text).or_panic(format_args!("cannot decode `{text}`"))
    }

    /// Closes the socket, and waits for the host's close frame. Pending messages are discarded.
    ///
    /// # Panics
    ///
    /// Panics if the closing handshake fails or times out.
    #[track_caller]
    pub fn close(mut self, code: u16, reason: &str) {
        let frame = CloseFrame {
            code: code.into(),
            reason: reason.into(),
        };
        self.stream.close(Some(frame)).or_panic("cannot close");
        while !matches!(self.receive(), Received::Closed(..)) {}
    }
}
