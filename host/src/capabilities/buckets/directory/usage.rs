//! Tracks the disk space that counts against a directory's quota while an upload is written.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::{
    quota::{Budget, Reservation},
    weak_map::WeakMap,
};

/// Shared by the readers of one blob. It has a size once the blob has left the index.
pub(super) type ReaderReservation = Arc<Mutex<Reservation>>;

pub(super) struct DiskUsage {
    /// The usage in the index, when this process last read or wrote it.
    indexed_bytes: AtomicU64,
    /// The bytes of uploads in progress, and of removed blobs whose files are still open.
    unindexed_bytes: Arc<Budget>,
    /// The blobs that are being read, by id.
    open_blobs: Mutex<WeakMap<String, Mutex<Reservation>>>,
}

impl DiskUsage {
    pub fn new() -> Self {
        Self {
            indexed_bytes: AtomicU64::new(0),
            unindexed_bytes: Budget::unlimited(),
            open_blobs: Mutex::default(),
        }
    }

    pub fn get_indexed_bytes(&self) -> u64 {
        self.indexed_bytes.load(Relaxed)
    }

    pub fn set_indexed_bytes(&self, bytes: u64) {
        self.indexed_bytes.store(bytes, Relaxed);
    }

    pub fn get_unindexed_bytes(&self) -> u64 {
        self.unindexed_bytes.used() as u64
    }

    /// Returns an empty reservation of unindexed bytes.
    pub fn new_reservation(&self) -> Reservation {
        self.unindexed_bytes.new_reservation()
    }

    /// Records that `blob_id` is open until the result is dropped.
    pub fn register_reader(&self, blob_id: &str) -> ReaderReservation {
        let create = || Arc::new(Mutex::new(self.new_reservation()));
        self.open_blobs.lock().get_or_create(blob_id, create)
    }

    /// Counts the `size` of a blob that has left the index until its last reader closes it.
    pub fn record_removal(&self, blob_id: &str, size: u64) {
        let reservation = self.open_blobs.lock().get(blob_id);
        if let Some(reservation) = reservation {
            // The budget has no limit.
            let _ = reservation.lock().try_grow(size as usize);
        }
    }
}
