//! Increments the engine's epoch, which makes every running guest yield.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::Engine;

use crate::os_threads::spawn_thread;

/// The time slice: the longest that a guest occupies a worker without yielding.
pub(in crate::runtime) const TICK: Duration = Duration::from_millis(1);
/// An idle host still ticks, so that a missed wake-up can only delay a yield.
const IDLE_TICK_INTERVAL: Duration = Duration::from_millis(250);
const TICKS_BEFORE_IDLE: u32 = 50;

pub(in crate::runtime) struct Ticker {
    is_active: Arc<AtomicBool>,
    thread: Thread,
}

impl Ticker {
    pub fn start(engine: &Engine) -> io::Result<Self> {
        let is_active = Arc::new(AtomicBool::new(false));
        let (engine, was_active) = (engine.weak(), Arc::clone(&is_active));
        let tick = move || engine.upgrade().map(|engine| engine.increment_epoch());
        let handle = spawn_thread("epoch-ticker", move || {
            while tick().is_some() {
                if !was_active.swap(false, Relaxed) {
                    thread::park_timeout(IDLE_TICK_INTERVAL);
                    continue;
                }
                for _ in 0..TICKS_BEFORE_IDLE {
                    thread::sleep(TICK);
                    tick();
                }
            }
        })?;
        let thread = handle.thread().clone();
        Ok(Self { is_active, thread })
    }

    /// Switches the ticker to its fast rate. It must be called before a guest runs.
    pub fn mark_active(&self) {
        if !self.is_active.load(Relaxed) {
            self.is_active.store(true, Relaxed);
            self.thread.unpark();
        }
    }
}
