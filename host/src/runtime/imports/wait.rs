//! Exposes host futures to a guest as WASI pollables.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use wasmtime::{
    Result,
    component::{Resource, ResourceTable},
};
use wasmtime_wasi::{
    async_trait,
    p2::{DynPollable, Pollable, subscribe},
};

pub(super) trait Waitable: Send + Sync + 'static {
    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()>;
}

/// A host future that a guest waits for. It progresses only while the guest polls it, and dropping
/// it cancels it.
pub(super) struct Operation<T>(Mutex<MaybeDone<BoxFuture<'static, T>>>);

impl<T: Send + 'static> Operation<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static) -> Arc<Self> {
        Arc::new(Self(Mutex::new(maybe_done(Box::pin(work)))))
    }

    /// Polls the future and takes its output. Returns `Ready(None)` if that was already taken.
    pub fn take(&self) -> Poll<Option<T>> {
        self.poll_ready(&mut noop_context())
            .map(|()| Pin::new(&mut *self.0.lock()).take_output())
    }
}

impl<T: Send + 'static> Waitable for Operation<T> {
    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut *self.0.lock() {
            MaybeDone::Gone => Poll::Ready(()),
            work => Pin::new(work).poll(cx),
        }
    }
}

/// A pollable with a weak reference, so that a retained pollable does not retain a request's data.
struct Waiter(Weak<dyn Waitable>);

#[async_trait]
impl Pollable for Waiter {
    async fn ready(&mut self) {
        poll_fn(|cx| {
            self.0
                .upgrade()
                .map_or(Poll::Ready(()), |work| work.poll_ready(cx))
        })
        .await;
    }
}

pub(super) fn new_pollable(
    table: &mut ResourceTable,
    work: &Arc<impl Waitable>,
) -> Result<Resource<DynPollable>> {
    let waiter = table.push(Waiter(Arc::downgrade(work) as _))?;
    subscribe(table, waiter)
}

struct Cancellation(CancellationToken);

#[async_trait]
impl Pollable for Cancellation {
    async fn ready(&mut self) {
        self.0.cancelled().await;
    }
}

pub(super) fn new_cancellation_pollable(
    table: &mut ResourceTable,
    token: &CancellationToken,
) -> Result<Resource<DynPollable>> {
    let cancellation = table.push(Cancellation(token.clone()))?;
    subscribe(table, cancellation)
}

/// Returns a context for a one-off readiness check. A pollable later polls with a real waker.
pub(super) fn noop_context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}
