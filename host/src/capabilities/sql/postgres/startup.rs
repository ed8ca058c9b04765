//! Runs tokio-postgres's authentication on a borrowed socket, which the host then uses directly.
//!
//! tokio-postgres's `Client` cannot run the queries: it names its prepared statements, and cannot
//! put several statements in one batch.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::{
    Config,
    tls::{ChannelBinding, TlsConnect, TlsStream},
};

use super::{
    connector::Socket,
    errors::format_causes,
    wire::{Stream, Wire},
};
use crate::{
    capabilities::sql::{Error, ErrorKind, Result, connection::ConnectionFactory},
    quota::Reservation,
};

/// Returns a wire whose input starts with the server's startup messages.
pub(super) async fn authenticate(
    socket: Socket,
    descriptor: Reservation,
    config: &Config,
    factory: &ConnectionFactory,
) -> Result<Wire> {
    let (mut stream, mut input) = (socket.stream, BytesMut::new());
    let recording_stream = RecordingStream {
        stream: &mut stream,
        input: &mut input,
        channel_binding: Mutex::new(Some(socket.channel_binding)),
    };
    let result = config
        .connect_raw(recording_stream, NoHandshake)
        .await
        .map(drop);
    result.map_err(|error| match error.as_db_error() {
        Some(response) => Error::new(ErrorKind::Unavailable, response.message()),
        None => Error::new(ErrorKind::Unavailable, format_causes(&error)),
    })?;
    Ok(Wire::new(stream, descriptor, input, factory))
}

/// A stream that copies all input, which includes the cancel key and the session's parameters.
struct RecordingStream<'a> {
    stream: &'a mut Box<dyn Stream>,
    input: &'a mut BytesMut,
    channel_binding: Mutex<Option<ChannelBinding>>,
}

impl AsyncRead for RecordingStream<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.input.extend_from_slice(&buffer.filled()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for RecordingStream<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl TlsStream for RecordingStream<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        let channel_binding = self.channel_binding.lock().take();
        channel_binding.unwrap_or_else(ChannelBinding::none)
    }
}

/// A `TlsConnect` that returns the stream unchanged, because `Connector` has already negotiated
/// TLS.
struct NoHandshake;

impl<'a> TlsConnect<RecordingStream<'a>> for NoHandshake {
    type Stream = RecordingStream<'a>;
    type Error = Infallible;
    type Future = Ready<Result<RecordingStream<'a>, Infallible>>;

    fn connect(self, recording_stream: RecordingStream<'a>) -> Self::Future {
        ready(Ok(recording_stream))
    }
}
