//! Wraps a client's TCP stream to record write progress and to perform a lingering close.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};

use super::{
    activity::{Activity, InFlight},
    drain::Drain,
};

/// How long a closing socket waits for further input from the client.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
const DRAIN_LINGER_TIMEOUT: Duration = Duration::from_millis(200);

/// Delay before, and between, TCP keepalive probes to a client that has half-closed.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// Up to this size, copying the slices into one buffer and calling `send` is cheaper than `writev`.
const MAX_COALESCED_WRITE_BYTES: usize = 1024;

/// The value of `TCP_NOTSENT_LOWAT`. Without it, the kernel buffers megabytes and then reports the
/// socket as unwritable for minutes, so a slow but steady reader would appear stalled.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 * 1024;

pub(super) struct Socket {
    stream: TcpStream,
    activity: Arc<Activity>,
    drain: Drain,
    closing: Option<LingeringClose>,
    /// Whether `SO_LINGER` is zero, so that closing the socket sends a reset instead of a FIN.
    resets_on_close: bool,
}

struct LingeringClose {
    linger_timer: Pin<Box<Sleep>>,
    /// This guard keeps a drain from dropping the socket while the client is still sending a body.
    _upload: Option<InFlight>,
}

impl Socket {
    pub fn new(stream: TcpStream, activity: &Arc<Activity>, drain: &Drain) -> Self {
        // This fails only on a disconnected socket, which the first read reports.
        let _ = stream.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
        Self {
            stream,
            activity: Arc::clone(activity),
            drain: drain.clone(),
            closing: None,
            resets_on_close: false,
        }
    }

    /// Makes closing the socket send a reset unless `poll_shutdown` ran, even if the process is killed.
    pub fn reset_unless_shut_down(&mut self) {
        if !std::mem::replace(&mut self.resets_on_close, true) {
            let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }

    /// Makes the kernel report a peer that disconnects while nothing is being written.
    pub fn enable_tcp_keepalive(&self) {
        let keepalive = TcpKeepalive::new()
            .with_time(KEEPALIVE_INTERVAL)
            .with_interval(KEEPALIVE_INTERVAL);
        let _ = SockRef::from(&self.stream).set_tcp_keepalive(&keepalive);
    }

    /// Fails if the peer has reset the connection. A read does not report that after a FIN.
    pub fn check_error(&self) -> io::Result<()> {
        self.stream.take_error()?.map_or(Ok(()), Err)
    }

    fn record_write(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if self.activity.is_close_delimited.load(Relaxed) {
            self.reset_unless_shut_down();
        }
        self.activity
            .is_write_blocked
            .store(written.is_pending(), Relaxed);
        if let Poll::Ready(Ok(bytes)) = written {
            self.activity.add_progress(bytes);
        }
        written
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.record_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total: usize = bufs.iter().map(|buf| buf.len()).sum();
        if total <= MAX_COALESCED_WRITE_BYTES {
            let mut joined = [0; MAX_COALESCED_WRITE_BYTES];
            io::Write::write_vectored(&mut &mut joined[..], bufs)?;
            return self.poll_write(cx, &joined[..total]);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.record_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Shuts down the write side, and discards input until the client closes or a timeout expires.
    /// Closing a socket with unread input would reset it, and the client would lose the response.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = &mut *self;
        let linger = if this.drain.has_begun() {
            DRAIN_LINGER_TIMEOUT
        } else {
            LINGER_TIMEOUT
        };
        let closing = match &mut this.closing {
            Some(closing) => closing,
            none => {
                // hyper shuts down only after it has flushed a complete response.
                if this.resets_on_close {
                    let _ = SockRef::from(&this.stream).set_linger(None);
                }
                ready!(Pin::new(&mut this.stream).poll_shutdown(cx))?;
                let has_unread_body = this.activity.has_unread_body.load(Relaxed);
                none.insert(LingeringClose {
                    linger_timer: Box::pin(sleep(linger)),
                    _upload: has_unread_body.then(|| InFlight::new(&this.activity, false)),
                })
            }
        };
        let mut scratch = [std::mem::MaybeUninit::uninit(); 16 * 1024];
        loop {
            let mut discarded = ReadBuf::uninit(&mut scratch);
            match Pin::new(&mut this.stream).poll_read(cx, &mut discarded) {
                Poll::Ready(Ok(())) if !discarded.filled().is_empty() => {
                    closing.linger_timer.as_mut().reset(Instant::now() + linger);
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
                Poll::Pending => return closing.linger_timer.as_mut().poll(cx).map(Ok),
            }
        }
    }
}
