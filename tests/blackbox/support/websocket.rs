//! Provides a blocking WebSocket client.

use std::{io::Write, net::TcpStream};

use http::HeaderMap;
use tungstenite::{HandshakeError, Message, client::IntoClientRequest, protocol::CloseFrame};

use super::Client;

#[derive(Debug)]
pub struct WebSocket {
    pub stream: tungstenite::WebSocket<TcpStream>,
    /// These are the headers of the 101 response.
    pub headers: HeaderMap,
}

impl Client {
    #[track_caller]
    pub fn open_websocket(&self, target: &str) -> WebSocket {
        self.try_open_websocket(target, &[])
            .expect("the handshake is accepted")
    }

    /// Returns the response status as the error if the handshake is rejected.
    pub fn try_open_websocket(
        &self,
        target: &str,
        headers: &[(&'static str, &str)],
    ) -> Result<WebSocket, u16> {
        let mut request = format!("ws://{}{target}", self.authority)
            .into_client_request()
            .unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let socket = self.connect_tcp();
        match tungstenite::client(request, socket) {
            Ok((stream, response)) => Ok(WebSocket {
                stream,
                headers: response.into_parts().0.headers,
            }),
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Err(response.status().as_u16())
            }
            Err(other) => panic!("the handshake failed: {other}"),
        }
    }
}

impl WebSocket {
    #[track_caller]
    pub fn send(&mut self, message: impl Into<Message>) -> &mut Self {
        self.stream.send(message.into()).unwrap();
        self
    }

    /// Writes `bytes` to the TCP stream without framing them.
    pub fn send_raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.stream.get_mut().write_all(bytes).unwrap();
        self
    }

    /// Returns the next message that is not a ping.
    #[track_caller]
    pub fn receive(&mut self) -> Message {
        loop {
            match self.stream.read().unwrap() {
                Message::Ping(_) => {}
                other => return other,
            }
        }
    }

    #[track_caller]
    pub fn receive_text(&mut self) -> String {
        match self.receive() {
            Message::Text(text) => text.as_str().into(),
            other => panic!("expected text, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn round_trip(&mut self, text: &str) -> String {
        self.send(text).receive_text()
    }

    /// Asserts that the next frame is a close with `code`, acknowledges it, and returns its reason.
    #[track_caller]
    pub fn assert_close_code(&mut self, code: u16) -> String {
        let frame = self.receive();
        let _ = self.stream.flush();
        match frame {
            Message::Close(Some(frame)) if u16::from(frame.code) == code => {
                frame.reason.as_str().into()
            }
            other => panic!("expected a close with {code}, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn close(&mut self, code: u16, reason: &str) {
        let frame = CloseFrame {
            code: code.into(),
            reason: reason.into(),
        };
        self.send(Message::Close(Some(frame)))
            .assert_close_code(code);
    }
}
