//! SQLite's allocator, which counts each allocation against the connection whose job is running.
//!
//! The few hundred bytes that connections to one file share may be freed by another than the one
//! that allocated them, so the counts saturate at zero.

#![expect(unsafe_code, reason = "SQLite takes its allocator as C functions")]

use std::{
    cell::RefCell,
    ffi::{c_int, c_void},
    ptr,
    sync::Arc,
};

use mimalloc::sys::{mi_collect, mi_free, mi_malloc, mi_usable_size};
use rusqlite::{ErrorCode, ffi};

use crate::{
    capabilities::sql::sqlite::interrupt::is_current_statement_expired,
    quota::{Budget, QuotaExceeded, Reservation},
};

/// The reservation grows in multiples of this many bytes, so most allocations touch no shared
/// counter.
const RESERVATION_INCREMENT: usize = 64 << 10;
/// Maximum number of bytes that stay reserved after they are freed.
const MAX_UNUSED_RESERVATION: usize = 4 * RESERVATION_INCREMENT;
/// Once usage is this many bytes below its peak, free pages are returned to the system. It exceeds
/// the 2 MiB buffer of one sorter, so an ordinary `order by` causes no system call.
const PURGE_THRESHOLD: usize = 4 << 20;
/// An allocation of this many bytes fails after the statement's deadline. SQLite itself checks the
/// deadline only in loops, so this stops a long series of function calls on large values.
const LARGE_ALLOCATION_SIZE: usize = 128 << 10;

thread_local! {
    static THREAD_USAGE: RefCell<Option<MemoryUsage>> = const { RefCell::new(None) };
}

/// The memory that SQLite holds for one connection.
pub(super) struct MemoryUsage {
    reservation: Reservation,
    used_bytes: usize,
    /// The maximum of `used_bytes` since the last purge.
    peak_bytes: usize,
    is_infallible: bool,
    last_refusal: Option<QuotaExceeded>,
}

impl MemoryUsage {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            reservation: budget.new_reservation(),
            used_bytes: 0,
            peak_bytes: 0,
            is_infallible: false,
            last_refusal: None,
        }
    }

    /// Counts the allocations that this thread makes during `job`, which must not panic. Then
    /// returns free pages to the system if `PURGE_THRESHOLD` bytes have been freed.
    pub fn count_during(mut self, job: impl FnOnce()) -> Self {
        (self.is_infallible, self.last_refusal) = (false, None);
        THREAD_USAGE.set(Some(self));
        job();
        let mut usage = THREAD_USAGE.take().expect("only this function takes it");
        if usage.peak_bytes - usage.used_bytes >= PURGE_THRESHOLD {
            usage.peak_bytes = usage.used_bytes;
            // SAFETY: `mi_collect` has no preconditions.
            unsafe { mi_collect(true) };
        }
        usage
    }

    fn try_add(&mut self, size: usize) -> bool {
        if size >= LARGE_ALLOCATION_SIZE && !self.is_infallible && is_current_statement_expired() {
            return false;
        }
        let used_bytes = self.used_bytes + size;
        let shortfall = used_bytes.saturating_sub(self.reservation.amount());
        if shortfall > 0
            && let Err(exceeded) =
                (self.reservation).try_grow(shortfall.next_multiple_of(RESERVATION_INCREMENT))
            && !self.is_infallible
        {
            self.last_refusal = Some(exceeded);
            return false;
        }
        self.used_bytes = used_bytes;
        self.peak_bytes = self.peak_bytes.max(used_bytes);
        true
    }

    fn subtract(&mut self, size: usize) {
        self.used_bytes = self.used_bytes.saturating_sub(size);
        if self.reservation.amount() > self.used_bytes + MAX_UNUSED_RESERVATION {
            self.reservation
                .shrink_to(self.used_bytes + RESERVATION_INCREMENT);
        }
    }
}

/// Returns `None` on a thread that is running no job.
fn with_thread_usage<T>(update: impl FnOnce(&mut MemoryUsage) -> T) -> Option<T> {
    let result = THREAD_USAGE.try_with(|usage| usage.borrow_mut().as_mut().map(update));
    result.ok().flatten()
}

/// Installs the allocator and returns SQLite's result code. It must precede any other use of
/// SQLite.
pub(super) fn install_allocator() -> c_int {
    let methods = ffi::sqlite3_mem_methods {
        xMalloc: Some(allocate),
        xFree: Some(free),
        xRealloc: Some(reallocate),
        xSize: Some(get_size),
        xRoundup: Some(round_size),
        xInit: Some(initialize),
        xShutdown: None,
        pAppData: ptr::null_mut(),
    };
    // SAFETY: each option gets the argument type that SQLite documents, and `methods` is copied.
    unsafe {
        // The process-wide statistics would take a global mutex for each allocation.
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0 as c_int);
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MALLOC, &raw const methods)
    }
}

/// Records the limit that is about to cause `SQLITE_NOMEM` on this thread.
pub fn record_refusal(exceeded: QuotaExceeded) {
    with_thread_usage(|usage| usage.last_refusal = Some(exceeded));
}

/// Returns the memory limit that caused `error`, if one did. It must be called during the job.
pub fn find_refusal(error: &rusqlite::Error) -> Option<QuotaExceeded> {
    let refusal = with_thread_usage(|usage| usage.last_refusal).flatten();
    refusal.filter(|_| error.sqlite_error_code() == Some(ErrorCode::OutOfMemory))
}

/// Runs `read` with allocations allowed past the budget, because rusqlite panics if one fails while
/// it reads a value. `read` must bound the size of what it reads.
pub fn with_infallible_allocation<T>(read: impl FnOnce() -> T) -> T {
    with_thread_usage(|usage| usage.is_infallible = true);
    let result = read();
    with_thread_usage(|usage| usage.is_infallible = false);
    result
}

extern "C" fn allocate(size: c_int) -> *mut c_void {
    // SAFETY: `block` is null or a live mimalloc block, and is not used after `mi_free`.
    unsafe {
        // The block is not written to before it is counted, so a refused block is never resident.
        let block = mi_malloc(size as usize);
        if with_thread_usage(|usage| usage.try_add(mi_usable_size(block))) == Some(false) {
            mi_free(block);
            return ptr::null_mut();
        }
        block
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: SQLite passes a live block from `allocate`.
    unsafe {
        with_thread_usage(|usage| usage.subtract(mi_usable_size(block)));
        mi_free(block);
    }
}

/// Resizes `block`. Unlike `mi_realloc`, this keeps the old block if the budget refuses the new
/// one.
unsafe extern "C" fn reallocate(block: *mut c_void, size: c_int) -> *mut c_void {
    // SAFETY: SQLite passes a live block from `allocate`, and the copy fits both blocks.
    unsafe {
        let (old_size, new_size) = (mi_usable_size(block), size as usize);
        if (old_size / 2..=old_size).contains(&new_size) {
            return block;
        }
        let new_block = allocate(size);
        if !new_block.is_null() {
            ptr::copy_nonoverlapping::<u8>(block.cast(), new_block.cast(), old_size.min(new_size));
            free(block);
        }
        new_block
    }
}

unsafe extern "C" fn get_size(block: *mut c_void) -> c_int {
    // SAFETY: SQLite passes a live block from `allocate`.
    let size = unsafe { mi_usable_size(block) };
    size.try_into().unwrap_or(c_int::MAX)
}

/// Rounds `size` up to a multiple of 8. SQLite requests at most 2^31 - 257, so this cannot
/// overflow.
extern "C" fn round_size(size: c_int) -> c_int {
    (size + 7) & !7
}

extern "C" fn initialize(_: *mut c_void) -> c_int {
    ffi::SQLITE_OK
}
