//! Wraps a WebSocket's connection to reserve the app's memory for the bytes that are read from it.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, Bytes};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frame_tracker::{Encoding, FrameTracker};
use crate::quota::Reservation;

/// Initial size of each connection's read buffer, which the subscriber's own reservation covers.
pub(super) const READ_BUFFER_BYTES: usize = 4096;

/// Maximum size of one read from the socket into `MeteredIo::staged`.
const MAX_STAGED_BYTES: u64 = 64 * 1024;

pub(super) struct MeteredIo {
    pub socket: TokioIo<Upgraded>,
    /// Whether the client has sent data, or unblocked a write, since this flag was last cleared.
    pub is_client_active: bool,
    frame_tracker: FrameTracker,
    /// The part of a large payload that has been read but not yet passed to tungstenite.
    staged: Bytes,
    /// Number of bytes read since the last complete message.
    unparsed_bytes: usize,
    max_unparsed_bytes: usize,
    /// This reservation follows the peak of `unparsed_bytes`, as tungstenite's buffer never shrinks.
    reservation: Reservation,
}

impl MeteredIo {
    pub fn new(
        socket: Upgraded,
        max_message_bytes: usize,
        frame_tracker: FrameTracker,
        reservation: Reservation,
    ) -> Self {
        Self {
            socket: TokioIo::new(socket),
            is_client_active: false,
            frame_tracker,
            staged: Bytes::new(),
            unparsed_bytes: 0,
            // The margin allows for the headers of reasonably sized fragments, and for one read.
            max_unparsed_bytes: max_message_bytes
                .saturating_mul(2)
                .saturating_add(2 * READ_BUFFER_BYTES),
            reservation,
        }
    }

    /// Records that tungstenite has returned a data message, or a control frame of about `bytes`.
    pub fn record_parsed(&mut self, is_data_message: bool, bytes: usize) {
        self.frame_tracker.record_parsed();
        // A control frame can come in the middle of a message.
        self.unparsed_bytes = if is_data_message {
            0
        } else {
            self.unparsed_bytes.saturating_sub(bytes)
        };
    }

    /// Returns the encoding of the data message that tungstenite has just parsed.
    pub fn take_encoding(&mut self) -> Encoding {
        self.frame_tracker.take_encoding()
    }

    /// Releases the reservation if tungstenite's buffer has grown and is now empty. If this returns
    /// `true`, the caller must replace the buffer.
    pub fn release_buffer(&mut self) -> bool {
        let is_releasable = self.reservation.amount() > 0 && self.frame_tracker.are_all_parsed();
        if is_releasable {
            self.reservation.shrink_to(0);
        }
        is_releasable
    }

    /// Reads large payloads through `staged`. tungstenite requests at most `READ_BUFFER_BYTES` at a
    /// time, which would cost one system call each.
    fn poll_bytes(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.staged.is_empty() {
            let read_size = self
                .frame_tracker
                .remaining_payload_bytes()
                .min(MAX_STAGED_BYTES) as usize;
            if read_size <= buf.remaining() {
                return Pin::new(&mut self.socket).poll_read(cx, buf);
            }
            let mut staged = Vec::with_capacity(read_size).limit(read_size);
            ready!(tokio_util::io::poll_read_buf(
                Pin::new(&mut self.socket),
                cx,
                &mut staged
            ))?;
            self.staged = staged.into_inner().into();
        }
        let length = self.staged.len().min(buf.remaining());
        buf.put_slice(&self.staged.split_to(length));
        if self.staged.is_empty() {
            self.staged = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for MeteredIo {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let previous_length = buf.filled().len();
        ready!(self.poll_bytes(cx, buf))?;
        let read = &mut buf.filled_mut()[previous_length..];
        self.is_client_active = true;
        self.frame_tracker.scan(read);
        self.unparsed_bytes += read.len();
        if self.unparsed_bytes > self.max_unparsed_bytes {
            return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
        }
        let growth = self
            .unparsed_bytes
            .saturating_sub(READ_BUFFER_BYTES + self.reservation.amount());
        if growth > 0 {
            self.reservation
                .try_grow(growth)
                .map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredIo {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
