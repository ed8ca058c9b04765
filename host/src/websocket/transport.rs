//! Reads and writes the frames of one WebSocket.
//!
//! tungstenite reads all frames, and writes pongs and closes. Data messages bypass it, because its
//! write buffer would stay as large as the largest message for every member of a channel. Nothing
//! is read while a write is incomplete, so the two writers never interleave, and pongs cannot
//! accumulate for a client that does not read.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes, buf::Chain};
use futures_util::{FutureExt, Sink, StreamExt};
use hyper::upgrade::Upgraded;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        error::ProtocolError,
        protocol::{
            CloseFrame, Role, WebSocketConfig,
            frame::{
                FrameHeader,
                coding::{Control, Data, OpCode},
            },
        },
    },
};

use super::{
    compression::{Deflater, Inflater, get_max_compressed_size},
    frame_tracker::{Encoding, FrameTracker},
    metered_io::{MeteredIo, READ_BUFFER_BYTES},
};
use crate::{
    capabilities::channels::{Close, Outbox},
    quota::{LimitKind, QuotaExceeded, Reservation},
    runtime::WebSocketEvent,
};

static MESSAGE_LIMIT: LimitKind = LimitKind::bytes("message size limit", Some("--message-limit"));

const STREAM_INVARIANT: &str =
    "`stream` is `None` only during buffer replacement in `poll_receive`";

/// Messages are coalesced into batches of up to this size, to save system calls.
const BATCH_BYTES: usize = 8 * 1024;
/// Header size of a client's control frame, including the masking key.
const CONTROL_HEADER_BYTES: usize = 6;
/// Batches that a socket with compression writes before it yields to other tasks.
const BATCHES_PER_POLL: usize = 4;

pub(super) struct TransportConfig {
    pub outbox: Arc<Outbox>,
    pub reservation: Reservation,
    pub max_message_bytes: usize,
    pub is_compressed: bool,
    pub keep_alive: Duration,
    pub client_timeout: Duration,
}

pub(super) enum CloseCause {
    /// The host is closing the connection, and has not yet sent its close frame.
    Local(Close),
    /// The client has sent a close frame, or the connection has failed.
    Remote(Close),
}

pub(super) struct WebSocketTransport {
    /// This is `None` only while `poll_receive` replaces the stream to shrink its read buffer.
    stream: Option<WebSocketStream<MeteredIo>>,
    outbox: Arc<Outbox>,
    /// Complete frames, optionally followed by a large frame's payload, which is not copied.
    unsent: Chain<Bytes, Bytes>,
    /// This is `Some` if `permessage-deflate` was negotiated.
    compression: Option<Box<(Inflater, Deflater)>>,
    max_message_bytes: usize,
    is_write_blocked: bool,
    is_pong_pending: bool,
    is_ping_pending: bool,
    keep_alive_interval: Interval,
    /// How long a ping has gone unanswered.
    unanswered_ping_time: Duration,
    client_timeout: Duration,
}

impl WebSocketTransport {
    pub fn new(socket: Upgraded, mut config: TransportConfig) -> Box<Self> {
        let compression = config.is_compressed.then(|| {
            let inflater = Inflater::new(config.max_message_bytes, config.reservation.split_off(0));
            Box::new((inflater, Deflater::new(config.reservation.split_off(0))))
        });
        let max_payload_bytes = match config.is_compressed {
            true => get_max_compressed_size(config.max_message_bytes),
            false => config.max_message_bytes,
        };
        let protocol_config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_message_size(Some(max_payload_bytes))
            .max_frame_size(Some(max_payload_bytes.max(125)));
        let frame_tracker = FrameTracker::new(config.is_compressed);
        let metered_io =
            MeteredIo::new(socket, max_payload_bytes, frame_tracker, config.reservation);
        let mut keep_alive_interval =
            interval_at(Instant::now() + config.keep_alive, config.keep_alive);
        keep_alive_interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Box::new(Self {
            stream: open_stream(metered_io, protocol_config),
            outbox: config.outbox,
            unsent: Bytes::new().chain(Bytes::new()),
            compression,
            max_message_bytes: config.max_message_bytes,
            is_write_blocked: false,
            is_pong_pending: false,
            is_ping_pending: false,
            keep_alive_interval,
            unanswered_ping_time: Duration::ZERO,
            client_timeout: config.client_timeout,
        })
    }

    /// Waits for the next data message, while sending queued messages and keep-alive pings.
    pub fn receive(&mut self) -> impl Future<Output = Result<WebSocketEvent, CloseCause>> {
        if let Some((inflater, _)) = self.compression.as_deref_mut() {
            inflater.release();
        }
        poll_fn(|cx| self.poll_receive(cx))
    }

    /// Runs `work` to completion while sending queued messages, even if the connection fails.
    pub fn run_while_sending(
        &mut self,
        mut work: impl Future<Output = ()> + Unpin,
    ) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            let progress = Pin::new(&mut work).poll(cx);
            if progress.is_pending() {
                let _ = self.poll_send(cx);
            }
            progress
        })
    }

    /// Sends the queued messages and then a close frame. The outbox must already be closed.
    pub async fn send_close(&mut self, close: &Close) -> Result<(), Error> {
        poll_fn(|cx| self.poll_send(cx)).await?;
        let frame = CloseFrame {
            code: close.code.into(),
            reason: close.reason.as_str().into(),
        };
        Pin::new(self.stream_mut()).start_send(Message::Close(Some(frame)))?;
        poll_fn(|cx| Pin::new(self.stream_mut()).poll_flush(cx)).await
    }

    /// Returns the next message that precedes the client's close frame, for use after `send_close`.
    pub async fn receive_while_closing(&mut self) -> Option<WebSocketEvent> {
        loop {
            let frame = self.stream_mut().next().await;
            if let Some(message) = self.handle_frame(frame).ok()? {
                return Some(message);
            }
        }
    }

    /// Sends the queued messages, replies to any close frame from the client, and shuts down.
    pub async fn shutdown(&mut self) {
        let _ = poll_fn(|cx| self.poll_send(cx)).await;
        let _ = poll_fn(|cx| Pin::new(self.stream_mut()).poll_flush(cx)).await;
        let _ = self.stream_mut().get_mut().shutdown().await;
    }

    fn stream_mut(&mut self) -> &mut WebSocketStream<MeteredIo> {
        self.stream.as_mut().expect(STREAM_INVARIANT)
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<WebSocketEvent, CloseCause>> {
        loop {
            // Reading takes priority where possible, so that the replies to a burst share a write.
            let must_send =
                self.is_write_blocked || self.is_pong_pending || self.outbox.has_full_batch();
            let may_read = !must_send || matches!(self.poll_send(cx), Poll::Ready(Ok(())));
            if may_read
                && !self.outbox.is_closed()
                && let Poll::Ready(frame) = self.stream_mut().poll_next_unpin(cx)
            {
                match self.handle_frame(frame)? {
                    Some(message) => {
                        self.outbox.clear_reader_waker();
                        return Poll::Ready(Ok(message));
                    }
                    None => continue,
                }
            }
            if may_read && self.stream_mut().get_mut().release_buffer() {
                let old = self.stream.take();
                self.stream = old.and_then(|old| {
                    let config = *old.get_config();
                    open_stream(old.into_inner(), config)
                });
                continue;
            }
            let is_sent = self.poll_send(cx).is_ready();
            if let Poll::Ready(close) = self.outbox.poll_closed(cx) {
                return Poll::Ready(Err(match close.code {
                    Close::ABNORMAL => CloseCause::Remote(close),
                    _ => CloseCause::Local(close),
                }));
            }
            if may_read || !is_sent {
                ready!(self.keep_alive_interval.poll_tick(cx));
                self.check_liveness();
            }
        }
    }

    /// Converts tungstenite's result to an event for the handler. Returns `None` for a ping or pong.
    fn handle_frame(
        &mut self,
        frame: Option<Result<Message, Error>>,
    ) -> Result<Option<WebSocketEvent>, CloseCause> {
        let message = frame
            .unwrap_or(Err(Error::ConnectionClosed))
            .map_err(|error| to_close_cause(error, self.max_message_bytes))?;
        let is_data = message.is_text() || message.is_binary();
        self.stream_mut()
            .get_mut()
            .record_parsed(is_data, CONTROL_HEADER_BYTES + message.len());
        if is_data && let Some(message) = self.inflate(&message).map_err(CloseCause::Local)? {
            return Ok(Some(message));
        }
        match message {
            Message::Text(text) => return Ok(Some(WebSocketEvent::Text(text.as_str().into()))),
            Message::Binary(data) => return Ok(Some(WebSocketEvent::Binary(data.to_vec()))),
            Message::Close(frame) => {
                let close = frame.map(|frame| Close::new(frame.code.into(), &frame.reason));
                return Err(CloseCause::Remote(
                    close.unwrap_or(Close::new(Close::NO_STATUS, "")),
                ));
            }
            Message::Ping(_) => self.is_pong_pending = true,
            Message::Pong(_) | Message::Frame(_) => {}
        }
        Ok(None)
    }

    /// Decompresses a data message, or returns `None` if it was not compressed.
    fn inflate(&mut self, message: &Message) -> Result<Option<WebSocketEvent>, Close> {
        let encoding = self.stream_mut().get_mut().take_encoding();
        let Some((inflater, _)) = self.compression.as_deref_mut() else {
            return Ok(None);
        };
        Ok(Some(match (encoding, message) {
            (Encoding::CompressedText, Message::Binary(payload)) => {
                let text = String::from_utf8(inflater.inflate(payload)?);
                WebSocketEvent::Text(text.map_err(|_| create_invalid_text_close())?)
            }
            (Encoding::CompressedBinary, Message::Binary(payload)) => {
                WebSocketEvent::Binary(inflater.inflate(payload)?)
            }
            _ => return inflater.check_length(message.len()).map(|()| None),
        }))
    }

    /// Schedules a ping if the client was inactive, or closes the outbox after `client_timeout`.
    fn check_liveness(&mut self) {
        if std::mem::take(&mut self.stream_mut().get_mut().is_client_active) {
            self.unanswered_ping_time = Duration::ZERO;
        } else if self.unanswered_ping_time >= self.client_timeout {
            self.outbox.close(Close::new(
                Close::ABNORMAL,
                "the client did not respond to a ping within --client-timeout",
            ));
        } else {
            self.is_ping_pending = true;
            self.unanswered_ping_time += self.keep_alive_interval.period();
        }
    }

    /// Returns `Ready` when all queued messages have been written. An error closes the outbox.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let sent = self.poll_write(cx);
        self.is_write_blocked = sent.is_pending();
        if let Poll::Ready(Err(_)) = sent {
            self.outbox.close(Close::new(Close::ABNORMAL, ""));
        }
        sent
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.is_pong_pending {
            ready!(Pin::new(self.stream_mut()).poll_flush(cx))?;
            self.is_pong_pending = false;
        }
        let mut batch_count = 0;
        while self.unsent.has_remaining() || self.take_batch(cx) {
            batch_count += 1;
            if batch_count > BATCHES_PER_POLL && self.compression.is_some() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let metered_io = self.stream.as_mut().expect(STREAM_INVARIANT).get_mut();
            if ready!(tokio_util::io::poll_write_buf(
                Pin::new(&mut metered_io.socket),
                cx,
                &mut self.unsent
            ))? == 0
            {
                return Poll::Ready(Err(io::Error::from(io::ErrorKind::WriteZero).into()));
            }
            // A client that unblocks a write is responsive, although its pong cannot be read now.
            metered_io.is_client_active |= self.is_write_blocked;
        }
        Pin::new(self.stream_mut().get_mut())
            .poll_flush(cx)
            .map_err(Into::into)
    }

    /// Encodes the next batch of frames into `unsent`, and returns whether it is non-empty.
    fn take_batch(&mut self, cx: &mut Context<'_>) -> bool {
        let (mut frames, mut large_payload) = (Vec::new(), Bytes::new());
        if std::mem::take(&mut self.is_ping_pending) {
            write_header(&mut frames, OpCode::Control(Control::Ping), 0);
        }
        let mut deflater = self
            .compression
            .as_deref_mut()
            .map(|(_, deflater)| deflater);
        let is_within_message =
            (deflater.as_mut()).is_some_and(|deflater| deflater.continue_message(&mut frames));
        // Bytes are counted before compression. A fragmented message exceeds `BATCH_BYTES`, so it
        // ends the batch.
        let mut batch_bytes = 0;
        while !is_within_message
            && batch_bytes < BATCH_BYTES
            && let Poll::Ready(Some(event)) = self.outbox.poll_pop(cx)
        {
            let (data, kind) = (
                &event.payload.data,
                if event.payload.is_text {
                    Data::Text
                } else {
                    Data::Binary
                },
            );
            batch_bytes += 2 + data.len();
            if let Some(deflater) = &mut deflater
                && deflater.begin_message(kind, data, &mut frames)
            {
                continue;
            }
            frames.reserve(10 + data.len().min(BATCH_BYTES));
            write_header(&mut frames, OpCode::Data(kind), data.len());
            if data.len() > BATCH_BYTES {
                large_payload = data.clone();
                break;
            }
            frames.extend_from_slice(data);
        }
        self.unsent = Bytes::from(frames).chain(large_payload);
        self.unsent.has_remaining()
    }
}

/// Wraps `metered_io` in a stream. The future completes immediately, as it performs no handshake.
fn open_stream(
    metered_io: MeteredIo,
    config: WebSocketConfig,
) -> Option<WebSocketStream<MeteredIo>> {
    WebSocketStream::from_raw_socket(metered_io, Role::Server, Some(config)).now_or_never()
}

fn write_header(out: &mut Vec<u8>, opcode: OpCode, length: usize) {
    let header = FrameHeader {
        opcode,
        ..FrameHeader::default()
    };
    header
        .format(length as u64, out)
        .expect("writing to memory cannot fail");
}

fn to_close_cause(error: Error, max_message_bytes: usize) -> CloseCause {
    CloseCause::Local(match error {
        Error::Capacity(_) => create_too_large_close(max_message_bytes),
        Error::Io(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            create_too_large_close(max_message_bytes)
        }
        Error::Utf8(_) => create_invalid_text_close(),
        Error::Io(ref error)
            if let Some(exceeded) = error.get_ref().and_then(|error| error.downcast_ref()) =>
        {
            create_out_of_memory_close(*exceeded)
        }
        Error::Protocol(error) if error != ProtocolError::ResetWithoutClosingHandshake => {
            Close::new(1002, &error.to_string())
        }
        _ => return CloseCause::Remote(Close::new(Close::ABNORMAL, "")),
    })
}

pub(super) fn create_too_large_close(max_message_bytes: usize) -> Close {
    let exceeded = MESSAGE_LIMIT.exceeded(max_message_bytes);
    Close {
        exceeded: Some(exceeded),
        ..Close::new(1009, &exceeded.to_string())
    }
}

/// Returns close code 1013. The client reads the reason, so it does not name the exhausted budget.
pub(super) fn create_out_of_memory_close(exceeded: QuotaExceeded) -> Close {
    let reason = "the server has insufficient memory for this message";
    Close {
        exceeded: Some(exceeded),
        ..Close::new(Close::TRY_AGAIN_LATER, reason)
    }
}

fn create_invalid_text_close() -> Close {
    Close::new(1007, "the text is not UTF-8")
}
