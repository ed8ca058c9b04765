//! Runs HTTP/1.1 or HTTP/2 on a transport, in a background task.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::HeaderValue;
use hyper::{
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    WINDOW_BYTES,
    connector::{BUFFER_BYTES, Transport},
    upload::Upload,
};
use crate::http::MAX_HEAD_BYTES;

/// Without pings, calls would keep using an HTTP/2 connection whose server is unreachable.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// The stream limit until the server's SETTINGS arrive. No SETTINGS frame can set this value.
const UNKNOWN_STREAM_LIMIT: usize = usize::MAX - 1;

type Task = BoxFuture<'static, ()>;
pub(super) type SharedExecutor = Arc<dyn Executor<Task> + Send + Sync>;

pub(super) struct Http1Connection {
    pub sender: http1::SendRequest<Upload>,
    pub host_header: HeaderValue,
    /// Whether the connection goes to the pool after its first call.
    pub is_poolable: bool,
}

impl Http1Connection {
    pub async fn start(transport: Transport, executor: &SharedExecutor) -> hyper::Result<Self> {
        let mut builder = http1::Builder::new();
        builder.max_buf_size(BUFFER_BYTES);
        let (sender, connection) = builder.handshake(TokioIo::new(transport.stream)).await?;
        let reservations = transport.reservations;
        executor.execute(Box::pin(async move {
            let _reservations = reservations;
            // hyper also reports the error to the call that it affects.
            let _ = connection.await;
        }));
        Ok(Self {
            sender,
            host_header: transport.host_header,
            is_poolable: transport.is_poolable,
        })
    }
}

pub(super) struct Http2Connection {
    pub sender: http2::SendRequest<Upload>,
    /// The server's `SETTINGS_MAX_CONCURRENT_STREAMS`, or `UNKNOWN_STREAM_LIMIT`.
    stream_limit: Arc<AtomicUsize>,
    /// Each `StreamPermit` holds one reference.
    stream_counter: Arc<()>,
}

/// Counts one stream against the limit of an HTTP/2 connection, until dropped.
pub(super) struct StreamPermit {
    _counter: Arc<()>,
}

impl Http2Connection {
    /// Drops `settings_guard` once the server's SETTINGS have arrived or the connection has closed.
    pub async fn start(
        transport: Transport,
        executor: &SharedExecutor,
        settings_guard: impl Send + 'static,
    ) -> hyper::Result<Self> {
        let (io_task_sender, io_task_receiver) = oneshot::channel();
        let executor_for_hyper = Http2Executor {
            io_task_sender: Arc::new(Mutex::new(Some(io_task_sender))),
            executor: Arc::clone(executor),
        };
        let handshake = http2::Builder::new(executor_for_hyper)
            .timer(TokioTimer::new())
            .max_send_buf_size(BUFFER_BYTES)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .initial_stream_window_size(WINDOW_BYTES as u32)
            // Large enough for many streams' windows, so that unread ones do not stall the others.
            .initial_connection_window_size(512 * WINDOW_BYTES as u32)
            .initial_max_send_streams(UNKNOWN_STREAM_LIMIT)
            .keep_alive_interval(PING_INTERVAL)
            .handshake(TokioIo::new(transport.stream));
        let (sender, dispatcher) = handshake.await?;
        let stream_limit = Arc::new(AtomicUsize::new(UNKNOWN_STREAM_LIMIT));
        let (published_limit, reservations) = (Arc::clone(&stream_limit), transport.reservations);

        // One task polls both hyper's I/O task and its request dispatcher, so the stream limit is
        // current after each read. It also keeps a GOAWAY from arriving while a request is being
        // dispatched, in which case hyper would report a request that was sent as unprocessed.
        executor.execute(Box::pin(async move {
            let _reservations = reservations;
            let mut io_task = io_task_receiver.await.ok();
            let (mut dispatcher, mut settings_guard) = (Some(dispatcher), Some(settings_guard));
            poll_fn(|cx| {
                io_task.take_if(|task| task.as_mut().poll(cx).is_ready());
                dispatcher.take_if(|dispatcher| {
                    let is_finished = Pin::new(&mut *dispatcher).poll(cx).is_ready();
                    let limit = dispatcher.current_max_send_streams();
                    published_limit.store(limit, Relaxed);
                    settings_guard.take_if(|_| is_finished || limit != UNKNOWN_STREAM_LIMIT);
                    is_finished
                });
                match io_task.is_none() && dispatcher.is_none() {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                }
            })
            .await;
        }));
        Ok(Self {
            sender,
            stream_limit,
            stream_counter: Arc::default(),
        })
    }

    /// Returns the server's limit of concurrent streams, or `None` until its SETTINGS have arrived.
    pub fn get_stream_limit(&self) -> Option<usize> {
        Some(self.stream_limit.load(Relaxed)).filter(|limit| *limit != UNKNOWN_STREAM_LIMIT)
    }

    pub fn count_streams(&self) -> usize {
        Arc::strong_count(&self.stream_counter) - 1
    }

    pub fn reserve_stream(&self) -> StreamPermit {
        StreamPermit {
            _counter: Arc::clone(&self.stream_counter),
        }
    }
}

/// Sends the first task that hyper spawns, which does the connection's I/O, to `io_task_sender`.
/// Runs the later tasks, which serve single streams, on `executor`.
#[derive(Clone)]
struct Http2Executor {
    io_task_sender: Arc<Mutex<Option<oneshot::Sender<Task>>>>,
    executor: SharedExecutor,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Http2Executor {
    fn execute(&self, task: F) {
        let io_task_sender = self.io_task_sender.lock().take();
        match io_task_sender {
            // Without a receiver, the handshake has been cancelled.
            Some(sender) => drop(sender.send(Box::pin(task))),
            None => self.executor.execute(Box::pin(task)),
        }
    }
}
