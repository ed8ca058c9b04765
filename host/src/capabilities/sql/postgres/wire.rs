//! The message stream of one connection: framing, pipelining and the memory of its buffers.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BytesMut};
use postgres_protocol::{
    IsNull,
    message::{
        backend::{Header, Message},
        frontend::{self, BindError},
    },
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::poll_read_buf;

use super::{errors, params::Param};
use crate::{
    capabilities::sql::{Error, ErrorKind, Result, connection::ConnectionFactory},
    quota::Reservation,
    telemetry::log::{Level, LogOrigin, Logger},
};

/// The tags of CopyInResponse, CopyOutResponse and CopyBothResponse.
const COPY_RESPONSE_TAGS: [u8; 3] = *b"GHW";
/// The status in ReadyForQuery outside a transaction block.
const STATUS_IDLE: u8 = b'I';
const BINARY_FORMAT: i16 = 1;
/// Bytes reserved for a connection's buffers while no message is larger than half of this.
const BASE_BUFFER_SIZE: usize = 64 << 10;
/// Bytes requested from the socket at a time.
const READ_SIZE: usize = 16 << 10;
/// Number of distinct notifications that are kept until they are taken. Further ones are dropped.
const MAX_NOTIFICATIONS: usize = 1024;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A connection's message stream. The `queue_*` methods only fill the output buffer, which
/// `receive` writes while it waits. A pipeline thus costs one write, and an early response cannot
/// deadlock it.
pub(super) struct Wire {
    stream: Box<dyn Stream>,
    _descriptor: Reservation,
    input: BytesMut,
    output: BytesMut,
    needs_flush: bool,
    buffer_reservation: Reservation,
    max_message_size: usize,
    logger: Logger,
    /// Number of ReadyForQuery messages that the server has yet to send.
    pending_ready_count: usize,
    /// Extended-protocol messages have been queued since the last Sync.
    has_open_batch: bool,
    is_in_transaction: bool,
    /// The last reported value of `default_transaction_read_only`, from PostgreSQL 14 on.
    has_read_only_default: bool,
    /// An error has left the stream at an unknown position, so nothing more is sent or read.
    is_broken: bool,
    /// The payloads of the notifications received, or `None` if they are discarded.
    notifications: Option<BTreeSet<String>>,
}

impl Wire {
    /// Wraps `stream`. `startup_input` is everything received so far, up to the first
    /// ReadyForQuery.
    pub fn new(
        stream: Box<dyn Stream>,
        descriptor: Reservation,
        startup_input: BytesMut,
        factory: &ConnectionFactory,
    ) -> Self {
        Self {
            stream,
            _descriptor: descriptor,
            input: startup_input,
            output: BytesMut::new(),
            needs_flush: false,
            buffer_reservation: factory.context.memory.new_reservation(),
            max_message_size: factory.limits.max_result_size,
            logger: factory.context.logger.clone(),
            pending_ready_count: 1,
            has_open_batch: false,
            is_in_transaction: false,
            has_read_only_default: false,
            is_broken: false,
            notifications: None,
        }
    }

    /// Returns whether a transaction block was open at the last ReadyForQuery.
    pub fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    pub fn has_read_only_default(&self) -> bool {
        self.has_read_only_default
    }

    pub fn has_open_batch(&self) -> bool {
        self.has_open_batch
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Queues SQL in the simple protocol, which takes several statements and returns text.
    pub fn queue_simple_query(&mut self, sql: &str) -> Result<()> {
        self.pending_ready_count += 1;
        Ok(frontend::query(sql, &mut self.output)?)
    }

    /// Queues `sql` as the unnamed statement. Only that one is ever used: the server infers its
    /// parameter types from the current schema, and a pooler cannot confuse it with another's.
    pub fn queue_parse(&mut self, sql: &str) -> Result<()> {
        self.has_open_batch = true;
        Ok(frontend::parse("", sql, [], &mut self.output)?)
    }

    pub fn queue_describe(&mut self) -> Result<()> {
        Ok(frontend::describe(b'S', "", &mut self.output)?)
    }

    /// Queues the execution of the unnamed statement, with results in the binary format.
    pub fn queue_execute(&mut self, params: &[Param<'_>]) -> Result<()> {
        let formats = params.iter().map(|param| i16::from(param.is_binary()));
        let serialize = |param: &Param<'_>, output: &mut BytesMut| -> Result<IsNull, _> {
            Ok(param.write(output)?)
        };
        let output = &mut self.output;
        match frontend::bind("", "", formats, params, serialize, [BINARY_FORMAT], output) {
            Ok(()) => Ok(frontend::execute("", 0, output)?),
            Err(BindError::Serialization(error)) => Err(error.into()),
            Err(BindError::Conversion(error)) => Err(io::Error::other(error).into()),
        }
    }

    /// Queues one statement without parameters in the current batch.
    pub fn queue_command(&mut self, sql: &str) -> Result<()> {
        self.queue_parse(sql)?;
        self.queue_execute(&[])
    }

    /// Queues Flush, so the server responds without ending its transaction or a pooler's
    /// assignment.
    pub fn queue_flush(&mut self) {
        frontend::flush(&mut self.output);
    }

    /// Ends the current batch, if there is one, which commits its implicit transaction.
    pub fn queue_sync(&mut self) {
        if std::mem::take(&mut self.has_open_batch) {
            self.pending_ready_count += 1;
            frontend::sync(&mut self.output);
        }
    }

    /// Returns the next message that is not a notice. An ErrorResponse becomes the error.
    pub async fn receive(&mut self) -> Result<Message> {
        poll_fn(|cx| self.poll_receive(cx)).await
    }

    pub fn keep_notifications(&mut self) {
        self.notifications.get_or_insert_default();
    }

    /// Waits on an idle connection until it has notifications, and takes their payloads.
    pub async fn receive_notifications(&mut self) -> Result<BTreeSet<String>> {
        poll_fn(|cx| {
            while self.poll_receive(cx)?.is_ready() {}
            match &mut self.notifications {
                Some(payloads) if !payloads.is_empty() => Poll::Ready(Ok(std::mem::take(payloads))),
                _ => Poll::Pending,
            }
        })
        .await
    }

    /// Ends the current batch, and discards messages and SQL errors up to the last ReadyForQuery.
    pub async fn drain(&mut self) -> Result<()> {
        self.queue_sync();
        while self.pending_ready_count > 0 {
            match self.receive().await {
                Err(error) if self.is_broken => return Err(error),
                _ => {}
            }
        }
        if self.buffer_reservation.amount() > BASE_BUFFER_SIZE {
            (self.input, self.output) = (self.input[..].into(), BytesMut::new());
            self.buffer_reservation.shrink_to(BASE_BUFFER_SIZE);
        }
        Ok(())
    }

    /// Checks, without waiting, that the server has not closed an idle connection.
    pub fn is_open(&mut self) -> bool {
        loop {
            match self.poll_receive(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(Message::ParameterStatus(_))) => {}
                Poll::Ready(_) => return false,
                Poll::Pending => return true,
            }
        }
    }

    /// Sends Terminate, without which the server logs an unexpected end of the stream.
    pub async fn terminate(mut self) {
        if !self.is_broken {
            frontend::terminate(&mut self.output);
            let _ = poll_fn(|cx| self.poll_send(cx)).await;
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message>> {
        loop {
            let received = match self.is_broken {
                true => Err(Error::new(
                    ErrorKind::Unavailable,
                    "the connection has failed",
                )),
                false => ready!(self.poll_message(cx)),
            };
            match received.inspect_err(|_| self.is_broken = true)? {
                Message::NoticeResponse(notice) => {
                    if let Some(warning) = errors::get_warning(notice.fields()) {
                        let log_message = format_args!("PostgreSQL warning: {warning}");
                        self.logger.log_rate_limited(
                            LogOrigin::Guest,
                            Level::Warn,
                            &log_message,
                            &[],
                        );
                    }
                }
                Message::NotificationResponse(notification) => {
                    if let Some(payloads) = &mut self.notifications
                        && payloads.len() < MAX_NOTIFICATIONS
                    {
                        payloads.extend(notification.message().map(String::from));
                    }
                }
                Message::ErrorResponse(response) => {
                    let error = errors::from_error_response(response.fields());
                    self.is_broken = error.sqlstate.is_none();
                    return Poll::Ready(Err(error));
                }
                message => {
                    self.record_status(&message);
                    return Poll::Ready(Ok(message));
                }
            }
        }
    }

    fn record_status(&mut self, message: &Message) {
        match message {
            Message::ReadyForQuery(ready) => {
                self.is_in_transaction = ready.status() != STATUS_IDLE;
                self.pending_ready_count = self.pending_ready_count.saturating_sub(1);
            }
            Message::ParameterStatus(status)
                if matches!(status.name(), Ok("default_transaction_read_only")) =>
            {
                self.has_read_only_default = matches!(status.value(), Ok("on"));
            }
            _ => {}
        }
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message>> {
        loop {
            if let Some(header) = Header::parse(&self.input)? {
                if COPY_RESPONSE_TAGS.contains(&header.tag()) {
                    return Poll::Ready(Err(errors::copy_unsupported_error()));
                }
                let size = header.len() as usize;
                if size > self.max_message_size.max(BASE_BUFFER_SIZE) {
                    return Poll::Ready(Err(Error::too_large(
                        "a row or other server message",
                        self.max_message_size,
                    )));
                }
                self.reserve_for_message(size)?;
                if let Some(message) = Message::parse(&mut self.input)? {
                    return Poll::Ready(Ok(message));
                }
            }
            let _ = self.poll_send(cx)?;
            if self.input.capacity() - self.input.len() < READ_SIZE / 4 {
                self.input.reserve(READ_SIZE);
            }
            if ready!(poll_read_buf(
                Pin::new(&mut self.stream),
                cx,
                &mut self.input
            ))? == 0
            {
                let error = Error::new(ErrorKind::Unavailable, "the server closed the connection");
                return Poll::Ready(Err(error));
            }
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.reserve_for_message(self.output.len())?;
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output))? {
                0 => return Poll::Ready(Err(io::Error::from(io::ErrorKind::WriteZero).into())),
                byte_count => self.output.advance(byte_count),
            }
            self.needs_flush = true;
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Reserves twice `size`, because a buffer grows by doubling.
    fn reserve_for_message(&mut self, size: usize) -> Result<()> {
        let required_size = (2 * size).max(BASE_BUFFER_SIZE);
        if required_size > self.buffer_reservation.amount() {
            self.buffer_reservation.try_resize(required_size)?;
        }
        Ok(())
    }
}
