//! A single-threaded executor over WASI pollables.

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::{Pin, pin},
    rc::{Rc, Weak},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
};

use wasip2::io::poll::{Pollable, poll};

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T>>>;

static WOKEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    static WAKER: Waker = Arc::new(SetWoken).into();
    /// The registered waits. The references are weak, so that dropping a future cancels its wait.
    static WAITS: RefCell<Vec<Weak<Wait>>> = const { RefCell::new(Vec::new()) };
    static TASKS: RefCell<Vec<BoxFuture<()>>> = const { RefCell::new(Vec::new()) };
}

struct SetWoken;

impl Wake for SetWoken {
    fn wake(self: Arc<Self>) {
        WOKEN.store(true, Relaxed);
    }
}

struct Wait {
    pollable: Pollable,
    /// The waker of the waiting future, or `None` once `pollable` is ready.
    waker: RefCell<Option<Waker>>,
}

/// Waits for a host operation, whose resource has the methods `subscribe` and `get`.
pub(crate) async fn wait_for_output<O, T>(
    operation: O,
    subscribe: fn(&O) -> Pollable,
    get: fn(&O) -> Option<T>,
) -> T {
    loop {
        wait_until_ready(subscribe(&operation)).await;
        if let Some(output) = get(&operation) {
            return output;
        }
    }
}

/// Completes when `pollable` is ready.
pub(crate) async fn wait_until_ready(pollable: Pollable) {
    let waker = RefCell::new(Some(Waker::noop().clone()));
    let wait = Rc::new(Wait { pollable, waker });
    WAITS.with_borrow_mut(|waits| {
        // Without this pruning, an instance that never blocks would accumulate cancelled waits.
        if waits.len() == waits.capacity() {
            waits.retain(|wait| wait.strong_count() > 0);
        }
        waits.push(Rc::downgrade(&wait));
    });
    poll_fn(|cx| match &mut *wait.waker.borrow_mut() {
        Some(waker) => {
            waker.clone_from(cx.waker());
            Poll::Pending
        }
        None => Poll::Ready(()),
    })
    .await;
}

/// Runs `task` concurrently with the current call, at most until its request ends.
pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    TASKS.with_borrow_mut(|tasks| tasks.push(Box::pin(task)));
    WOKEN.store(true, Relaxed);
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    drive(|cx| {
        let progress = future.as_mut().poll(cx);
        if progress.is_pending() {
            poll_tasks(cx);
        }
        progress
    })
}

/// Runs `future`, then drops the tasks that it spawned. It is for exports that no `pump` call
/// follows, whose tasks would otherwise run in the instance's next call.
pub(crate) fn block_on_isolated<T>(future: impl Future<Output = T>) -> T {
    let output = block_on(future);
    drop(TASKS.take());
    output
}

/// Blocks until every spawned task has completed.
pub(crate) fn finish_tasks() {
    drive(|cx| {
        poll_tasks(cx);
        match TASKS.with_borrow(Vec::is_empty) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    });
}

fn drive<T>(mut step: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    WAKER.with(|waker| {
        loop {
            WOKEN.store(false, Relaxed);
            if let Poll::Ready(value) = step(&mut Context::from_waker(waker)) {
                return value;
            }
            wake_ready_waits();
        }
    })
}

fn poll_tasks(cx: &mut Context<'_>) {
    // The list is moved out of `TASKS`, because a polled task may spawn another.
    let mut tasks = TASKS.take();
    tasks.retain_mut(|task| task.as_mut().poll(cx).is_pending());
    TASKS.with_borrow_mut(|spawned| spawned.append(&mut tasks));
}

/// Wakes the futures whose pollables are ready. It blocks for one unless a future is already woken.
fn wake_ready_waits() {
    let waits: Vec<Rc<Wait>> = WAITS.with_borrow_mut(|waits| {
        waits.retain(|wait| {
            wait.upgrade()
                .is_some_and(|wait| wait.waker.borrow().is_some())
        });
        waits.iter().filter_map(Weak::upgrade).collect()
    });
    let wake = |wait: &Rc<Wait>| wait.waker.take().into_iter().for_each(Waker::wake);
    if WOKEN.load(Relaxed) {
        waits
            .iter()
            .filter(|wait| wait.pollable.ready())
            .for_each(wake);
    } else {
        assert!(
            !waits.is_empty(),
            "deadlock: awaiting a future that nothing will wake"
        );
        // Unlike `block`, `poll` lets the host measure this memory, and reserve only what is written.
        let pollables: Vec<_> = waits.iter().map(|wait| &wait.pollable).collect();
        for index in poll(&pollables) {
            wake(&waits[index as usize]);
        }
    }
}
