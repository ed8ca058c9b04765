//! The process's threads for apps' blocking work, such as SQLite statements and DNS lookups.
//!
//! A task counts against its tenant's `threads` account only while it runs. A thread starts only
//! if none is idle, so the resource's limit bounds the idle threads too. A task that the sharing
//! rule refuses is queued, and each thread that becomes free takes the oldest task that the rule
//! then allows. Nothing else may reserve from that resource, since its release would start no task.

use std::{
    collections::VecDeque,
    io,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread::{self, ThreadId},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, setpriority_process};

use super::{Budget, LimitKind, QuotaExceeded, Reservation};
use crate::os_threads::describe_spawn_error;

const THREAD_NAME: &str = "app-blocking";
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Stack size in bytes, for SQLite's recursive compiler. Only touched pages use memory.
const STACK_SIZE: usize = 16 << 20;
/// The nice value of the pool's threads, which gives requests priority over them.
const NICE_VALUE: i32 = 10;
const DEMOTED_NICE_VALUE: i32 = 19;

/// The operating system refused a thread below the host's limit, because other processes count
/// against the same `RLIMIT_NPROC` or `pids.max`.
static SYSTEM_THREADS: LimitKind = LimitKind::count(
    "system thread limit",
    Some("what other processes leave of RLIMIT_NPROC and pids.max"),
);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle_threads: Vec::new(),
    running_count: 0,
    queue: VecDeque::new(),
});

struct Pool {
    /// The most recently used thread is last, so that surplus threads reach `IDLE_TIMEOUT`.
    idle_threads: Vec<(ThreadId, mpsc::Sender<Task>)>,
    running_count: usize,
    queue: VecDeque<Task>,
}

type Step = dyn FnMut(&Arc<PoolThread>) -> ControlFlow<()> + Send;

struct Task {
    step: Box<Step>,
    /// The amount is 1 while the task has a thread, and otherwise 0.
    reservation: Reservation,
}

/// A handle to one of the pool's threads.
pub struct PoolThread {
    /// The kernel's thread id. Only Linux has a priority for each thread, so elsewhere it is `None`.
    id: Option<Pid>,
    is_demoted: AtomicBool,
}

/// Runs `task` on a thread that is reserved from `budget`. If the task has to wait for one, returns
/// the limit that delays it. Fails if no thread is running and the system refuses to start one.
pub fn spawn(
    budget: &Arc<Budget>,
    task: impl FnOnce(&Arc<PoolThread>) + Send + 'static,
) -> io::Result<Option<QuotaExceeded>> {
    let mut task = Some(task);
    spawn_steps(budget, move |thread| {
        if let Some(task) = task.take() {
            task(thread);
        }
        ControlFlow::Break(())
    })
}

/// Like `spawn`, but calls `step` until it returns `Break`. Queued tasks run between the calls.
pub fn spawn_steps(
    budget: &Arc<Budget>,
    step: impl FnMut(&Arc<PoolThread>) -> ControlFlow<()> + Send + 'static,
) -> io::Result<Option<QuotaExceeded>> {
    let mut task = Task {
        step: Box::new(step),
        reservation: budget.new_reservation(),
    };
    let mut pool = POOL.lock();
    let mut new_thread: Option<io::Result<mpsc::Sender<Task>>> = None;
    let exceeded = loop {
        if let Err(exceeded) = task.reservation.try_grow(1) {
            break exceeded;
        }
        let idle_thread = pool.idle_threads.pop().map(|(_, sender)| Ok(sender));
        let thread = idle_thread.or(new_thread.take());
        if let Some(Ok(sender)) = thread {
            pool.running_count += 1;
            drop(pool);
            // The thread is not in `idle_threads`, so it does not exit before it has a task.
            let _ = sender.send(task);
            return Ok(None);
        }
        // A task that was queued because of this reservation would never run if the start failed.
        task.reservation.shrink_to(0);
        match thread {
            Some(Err(error)) if pool.running_count == 0 => return Err(error),
            Some(_) => break SYSTEM_THREADS.exceeded(pool.running_count),
            None => new_thread = Some(MutexGuard::unlocked(&mut pool, start_thread)),
        }
    };
    pool.queue.push_back(task);
    Ok(Some(exceeded))
}

/// Starts a thread, and returns the sender of its first task. The thread exits if that is dropped.
fn start_thread() -> io::Result<mpsc::Sender<Task>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .name(THREAD_NAME.into())
        .stack_size(STACK_SIZE)
        .spawn(move || run_thread(receiver.recv().ok()))
        .map_err(|error| describe_spawn_error(THREAD_NAME, error))?;
    Ok(sender)
}

impl Pool {
    /// Removes the oldest queued task for which a thread can be reserved.
    fn take_allowed_task(&mut self) -> Option<Task> {
        let index = (self.queue.iter_mut()).position(|task| task.reservation.try_grow(1).is_ok());
        self.queue.remove(index?)
    }
}

fn run_thread(mut next_task: Option<Task>) {
    let thread = Arc::new(PoolThread {
        id: get_kernel_thread_id(),
        is_demoted: AtomicBool::new(false),
    });
    thread.set_nice_value(NICE_VALUE);
    #[cfg(target_os = "linux")]
    disable_wakeup_preemption();
    let thread_id = thread::current().id();
    let (sender, receiver) = mpsc::channel();
    while let Some(Task {
        mut step,
        mut reservation,
    }) = next_task
    {
        let result = catch_unwind(AssertUnwindSafe(|| step(&thread)));
        // A finished task is dropped before the lock is taken, since that can spawn another.
        let step = matches!(result, Ok(ControlFlow::Continue(()))).then_some(step);
        let mut pool = POOL.lock();
        reservation.shrink_to(0);
        pool.queue
            .extend(step.map(|step| Task { step, reservation }));
        let is_demoted = thread.is_demoted.load(Relaxed);
        next_task = pool.take_allowed_task();
        if next_task.is_none() {
            pool.running_count -= 1;
            if !is_demoted {
                pool.idle_threads.push((thread_id, sender.clone()));
                drop(pool);
                next_task = wait_for_task(thread_id, &receiver);
            }
        } else if is_demoted
            && let Some((_, successor)) = pool.idle_threads.pop()
            && let Some(task) = next_task.take()
        {
            let _ = successor.send(task);
        }
    }
}

/// Returns `None` once the thread has been idle for `IDLE_TIMEOUT` and has left the pool.
fn wait_for_task(thread_id: ThreadId, receiver: &mpsc::Receiver<Task>) -> Option<Task> {
    receiver.recv_timeout(IDLE_TIMEOUT).ok().or_else(|| {
        let mut pool = POOL.lock();
        match (pool.idle_threads.iter()).position(|(id, _)| *id == thread_id) {
            Some(index) => {
                pool.idle_threads.remove(index);
                None
            }
            None => {
                drop(pool);
                receiver.recv().ok()
            }
        }
    })
}

impl PoolThread {
    /// Gives the thread the lowest priority, for a task that cannot be stopped. The caller must
    /// know that the task is still running. A priority cannot be raised, so the thread then exits.
    pub fn demote(&self) {
        self.is_demoted.store(true, Relaxed);
        self.set_nice_value(DEMOTED_NICE_VALUE);
    }

    fn set_nice_value(&self, value: i32) {
        if self.id.is_some() {
            // This fails if the host's own priority is already lower.
            let _ = setpriority_process(self.id, value);
        }
    }
}

/// Keeps the calling thread from preempting the worker that wakes it. On a busy core, that worker can
/// then submit several tasks for one context switch.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "std does not expose the scheduling policy")]
fn disable_wakeup_preemption() {
    // SAFETY: zero is valid for each field of `sched_param`, which outlives the call. A failure leaves
    // the default policy.
    unsafe {
        let parameters: libc::sched_param = std::mem::zeroed();
        libc::pthread_setschedparam(
            libc::pthread_self(),
            libc::SCHED_BATCH,
            &raw const parameters,
        );
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "std does not expose the kernel's thread id")]
fn get_kernel_thread_id() -> Option<Pid> {
    // SAFETY: `gettid` has no preconditions.
    Pid::from_raw(unsafe { libc::gettid() })
}

#[cfg(not(target_os = "linux"))]
fn get_kernel_thread_id() -> Option<Pid> {
    None
}
