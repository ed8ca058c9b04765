//! Adapts the host's TLS to lettre, so that mail shares the roots and verification of databases.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
};

use lettre::transport::smtp::client::AsyncTokioStream;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::client::TlsStream;

#[derive(Debug)]
pub(super) struct TlsTransport {
    /// Bytes that are read before those of `stream`.
    prefix: &'static [u8],
    stream: TlsStream<TcpStream>,
}

impl TlsTransport {
    pub fn new(stream: TlsStream<TcpStream>, follows_starttls: bool) -> Self {
        // lettre begins a session by reading a greeting, which STARTTLS does not repeat.
        let prefix: &[u8] = if follows_starttls {
            b"220 ready\r\n"
        } else {
            b""
        };
        Self { prefix, stream }
    }
}

impl AsyncTokioStream for TlsTransport {
    fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.stream.get_ref().0.peer_addr()
    }
}

impl AsyncRead for TlsTransport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.prefix.is_empty() {
            true => Pin::new(&mut self.stream).poll_read(cx, buffer),
            false => Pin::new(&mut self.prefix).poll_read(cx, buffer),
        }
    }
}

impl AsyncWrite for TlsTransport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
