//! Tracks compilation progress for the status line that a terminal shows below the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The status line is delayed so that it does not flicker for short compilations.
const DISPLAY_DELAY: Duration = Duration::from_millis(300);

static BATCH: Mutex<Option<Batch>> = Mutex::new(None);

/// The compilations that have started since the last time that none was in progress.
struct Batch {
    started_at: Instant,
    total: usize,
    done: usize,
}

/// Counts one compilation as in progress until the guard is dropped.
pub struct CompilationGuard(());

impl CompilationGuard {
    pub fn new() -> Self {
        let mut batch = BATCH.lock();
        let new_batch = || Batch {
            started_at: Instant::now(),
            total: 0,
            done: 0,
        };
        batch.get_or_insert_with(new_batch).total += 1;
        Self(())
    }
}

impl Drop for CompilationGuard {
    fn drop(&mut self) {
        BATCH.lock().take_if(|batch| {
            batch.done += 1;
            batch.done == batch.total
        });
    }
}

pub(super) fn format_status() -> Option<String> {
    let batch = BATCH.lock();
    let Batch {
        started_at,
        total,
        done,
    } = batch.as_ref()?;
    let elapsed = started_at.elapsed();
    (elapsed > DISPLAY_DELAY)
        .then(|| format!("compiling: {done} of {total} components done, {elapsed:.1?}"))
}
