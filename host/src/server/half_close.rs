//! Distinguishes an HTTP/1 client that has half-closed its connection from one that has disconnected.
//!
//! Both send a FIN. Only a disconnected client answers further data with a reset, so while a
//! response waits on the app, one byte that does not change the response is written as a probe.

use std::{
    io::{self, IoSlice},
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::{
    activity::{Activity, Phase},
    socket::Socket,
};

/// Delay before a probe within a body. The app's next write, if it comes sooner, serves as the probe.
const BODY_PROBE_DELAY: Duration = Duration::from_millis(100);
/// Bounds of the exponential backoff between checks for a reset.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(5);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A body that is not chunked cannot carry a probe. A FIN that arrives later than this after both
/// the response head and the last input then counts as a disconnect, since a half-close directly
/// follows the request.
const HALF_CLOSE_WINDOW: Duration = Duration::from_millis(250);

pub(super) type Transport = Either<Socket, Box<TlsStream<Socket>>>;

/// A client's connection whose `poll_flush` fails once the client has disconnected.
///
/// With half-close allowed, hyper does not read while a response is pending, but it flushes on
/// every poll, and only after it has written everything that it has buffered.
pub(super) struct DisconnectDetector {
    transport: Transport,
    activity: Arc<Activity>,
    input: Input,
    /// Whether the first byte of hyper's next write has already been sent as the probe.
    skips_next_byte: bool,
    /// When the current response was first flushed in `Phase::UnchunkedBody` since the last input.
    body_start: Option<Instant>,
}

enum Input {
    Open,
    /// This byte was read while checking for the FIN, and is still to be passed to hyper.
    Peeked(u8),
    /// The FIN has arrived while a response was pending.
    HalfClosed(Box<ResetCheck>),
    /// hyper has read the end of the input, and handles it itself.
    Ended,
}

struct ResetCheck {
    timer: Pin<Box<Sleep>>,
    interval: Duration,
    /// Whether any data has been written since the FIN.
    has_probed: bool,
    /// Whether the FIN arrived after `HALF_CLOSE_WINDOW`.
    is_late: bool,
}

impl DisconnectDetector {
    pub fn new(transport: Transport, activity: &Arc<Activity>) -> Self {
        Self {
            transport,
            activity: Arc::clone(activity),
            input: Input::Open,
            skips_next_byte: false,
            body_start: None,
        }
    }

    /// Reads one byte to find out whether the FIN has arrived.
    fn peek_input(&mut self, cx: &mut Context<'_>, phase: Phase) -> io::Result<()> {
        let mut byte = [0];
        let mut buffer = ReadBuf::new(&mut byte);
        match Pin::new(&mut self.transport).poll_read(cx, &mut buffer) {
            Poll::Pending => {}
            // rustls reports a FIN without `close_notify` as `UnexpectedEof`.
            Poll::Ready(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(error);
            }
            Poll::Ready(_) if !buffer.filled().is_empty() => self.input = Input::Peeked(byte[0]),
            Poll::Ready(_) => {
                get_socket(&mut self.transport).enable_tcp_keepalive();
                self.input = Input::HalfClosed(Box::new(ResetCheck {
                    timer: Box::pin(sleep(match phase {
                        Phase::ResponsePending => Duration::ZERO,
                        _ => BODY_PROBE_DELAY,
                    })),
                    interval: MIN_CHECK_INTERVAL,
                    has_probed: false,
                    is_late: (self.body_start)
                        .is_some_and(|start| start.elapsed() > HALF_CLOSE_WINDOW),
                }));
            }
        }
        Ok(())
    }

    /// Fails if the client has disconnected. Otherwise arranges a wake-up for the next check.
    fn check_for_disconnect(&mut self, cx: &mut Context<'_>, phase: Phase) -> io::Result<()> {
        if phase == Phase::UnchunkedBody {
            self.body_start.get_or_insert_with(Instant::now);
        }
        if let Input::Open = self.input {
            self.peek_input(cx, phase)?;
        }
        let Input::HalfClosed(check) = &mut self.input else {
            return Ok(());
        };
        while check.timer.as_mut().poll(cx).is_ready() {
            check.timer.as_mut().reset(Instant::now() + check.interval);
            check.interval = (check.interval * 2).min(MAX_CHECK_INTERVAL);
            let probe = match phase {
                _ if check.has_probed => None,
                // Every status line starts with this byte.
                Phase::ResponsePending => Some(b"H"),
                // A chunk size may have leading zeros (RFC 9112, section 7.1).
                Phase::ChunkedBody => Some(b"0"),
                _ if check.is_late => return Err(io::ErrorKind::ConnectionAborted.into()),
                _ => None,
            };
            if let Some(probe) = probe
                && let Poll::Ready(count) = Pin::new(&mut self.transport).poll_write(cx, probe)?
            {
                check.has_probed = count > 0;
                self.skips_next_byte = count > 0 && phase == Phase::ResponsePending;
                // A lenient parser would take the zero, followed by a plain close, for the last chunk.
                get_socket(&mut self.transport).reset_unless_shut_down();
                let _ = Pin::new(&mut self.transport).poll_flush(cx)?;
            }
            get_socket(&mut self.transport).check_error()?;
        }
        Ok(())
    }

    /// Records that a write is starting. Returns whether its first byte must be skipped.
    fn begin_write(&mut self) -> bool {
        if let Input::HalfClosed(check) = &mut self.input {
            check.has_probed = true;
        }
        mem::take(&mut self.skips_next_byte)
    }
}

fn get_socket(transport: &mut Transport) -> &mut Socket {
    match transport {
        Either::Left(socket) => socket,
        Either::Right(tls) => tls.get_mut().0,
    }
}

impl AsyncRead for DisconnectDetector {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if buf.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        let previous_length = buf.filled().len();
        match self.input {
            Input::Open => ready!(Pin::new(&mut self.transport).poll_read(cx, buf))?,
            Input::Peeked(byte) => {
                self.input = Input::Open;
                buf.put_slice(&[byte]);
                // Returning an error would discard `byte`. The next read reports the closed input.
                let _ = Pin::new(&mut self.transport).poll_read(cx, buf);
            }
            Input::HalfClosed(_) | Input::Ended => {}
        }
        if buf.filled().len() == previous_length {
            self.input = Input::Ended;
        } else {
            self.body_start = None;
            self.activity.record_input();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for DisconnectDetector {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.begin_write() {
            return Poll::Ready(Ok(1));
        }
        Pin::new(&mut self.transport).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.begin_write() {
            return Poll::Ready(Ok(1));
        }
        Pin::new(&mut self.transport).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.transport).poll_flush(cx))?;
        match self.activity.get_response_phase() {
            Some(phase) => self.check_for_disconnect(cx, phase)?,
            None => self.body_start = None,
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.input = Input::Ended;
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
