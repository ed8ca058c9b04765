//! A WebSocket client that validates each message it receives.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Message, Utf8Bytes};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::async_client::with_timeout;

/// This many concurrent handshakes fit in the listen backlog of every server.
pub const MAX_CONCURRENT_HANDSHAKES: usize = 16;
const FRAME_HEADER_BYTES: usize = 16;

pub struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    /// Opens one socket per value in `numbers`, substituting the value for `{n}` in `path`.
    pub async fn open_all(
        address: SocketAddr,
        path: &str,
        numbers: Range<u16>,
        message_bytes: usize,
    ) -> Result<Vec<Self>> {
        // tungstenite zeroes the entire read buffer on each read, so it holds only one message.
        let config =
            WebSocketConfig::default().read_buffer_size(message_bytes + FRAME_HEADER_BYTES);
        let open = |number: u16| {
            with_timeout(async move {
                let url = format!("ws://{address}{}", path.replace("{n}", &number.to_string()));
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                let opened = client_async_with_config(url, stream, Some(config)).await;
                Ok(Self(
                    opened
                        .with_context(|| format!("cannot open WebSocket {number}"))?
                        .0,
                ))
            })
        };
        stream::iter(numbers)
            .map(open)
            .buffered(MAX_CONCURRENT_HANDSHAKES)
            .try_collect()
            .await
    }

    pub async fn send(&mut self, text: &Utf8Bytes) -> Result<()> {
        Ok(self.0.send(Message::Text(text.clone())).await?)
    }

    pub async fn expect_message(&mut self, expected: &str) -> Result<()> {
        loop {
            match self.0.next().await.context("a WebSocket ended")?? {
                Message::Text(text) if text == expected => return Ok(()),
                Message::Ping(_) => {}
                other => bail!(
                    "wrong message: expected `{expected:.80}`, found {:.200}",
                    format!("{other:?}")
                ),
            }
        }
    }

    pub async fn echo(&mut self, text: &Utf8Bytes) -> Result<()> {
        self.send(text).await?;
        self.expect_message(text).await
    }
}
