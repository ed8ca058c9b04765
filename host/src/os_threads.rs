//! Starts the host's own threads. `std::thread::spawn` and tokio's `spawn_blocking` panic if the
//! operating system refuses a thread; these functions return an error that names its limits.

use std::{
    fmt::Display,
    io,
    panic::{self, AssertUnwindSafe},
    thread::{self, JoinHandle},
    time::Duration,
};

use tokio::runtime::{self, Runtime};

pub fn spawn_thread<T: Send + 'static>(
    name: &str,
    main: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let result = thread::Builder::new().name(name.into()).spawn(main);
    result.map_err(|error| describe_spawn_error(name, error))
}

/// Builds a runtime whose `spawn_blocking` cannot panic. tokio queues a blocking task for which it
/// cannot start a thread only if the pool already has one, so this starts one that never exits.
pub fn build_runtime(builder: &mut runtime::Builder) -> io::Result<Runtime> {
    let builder = builder.thread_keep_alive(Duration::MAX).enable_all();
    let runtime =
        builder
            .build()
            .map_err(|error| match error.kind() == io::ErrorKind::WouldBlock {
                true => describe_spawn_error("worker", error),
                false => error,
            })?;
    // tokio reports this failure only by a panic, whose message the default hook would print.
    static PANIC_HOOK_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _guard = PANIC_HOOK_LOCK.lock();
    let panic_hook = panic::take_hook();
    panic::set_hook(Box::new(|_| ()));
    let result = panic::catch_unwind(AssertUnwindSafe(|| drop(runtime.spawn_blocking(|| ()))));
    panic::set_hook(panic_hook);
    if result.is_err() {
        runtime.shutdown_background();
        return Err(describe_spawn_error("blocking", "the system refused it"));
    }
    Ok(runtime)
}

pub fn describe_spawn_error(name: &str, cause: impl Display) -> io::Error {
    io::Error::other(format!(
        "cannot start the {name} thread: {cause}; raise RLIMIT_NPROC (`ulimit -u`) or the \
         cgroup's pids.max"
    ))
}
