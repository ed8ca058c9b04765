//! The locks that order the writes and the closes of a process's connections to one SQLite file.
//!
//! A connection that waits for SQLite's own write lock polls it on a pool thread, which the lock's
//! holder may need in order to commit. Writers therefore queue here first, without a thread.
//! SQLite's lock still provides the mutual exclusion, also against other processes.

use std::{
    path::{self, Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use crate::weak_map::WeakMap;

pub(super) struct FileLocks {
    /// This FIFO semaphore has one permit, which is held until the end of a write's transaction.
    pub write_permits: Arc<Semaphore>,
    close_lock: Mutex<()>,
}

impl FileLocks {
    /// Returns the locks that all of the process's connections to `path` share.
    pub fn for_path(path: &Path) -> Arc<Self> {
        static LOCKS: Mutex<WeakMap<PathBuf, FileLocks>> = Mutex::new(WeakMap::new());
        let path = path::absolute(path).unwrap_or_else(|_| path.into());
        LOCKS.lock().get_or_create(&path, || {
            Arc::new(Self {
                write_permits: Arc::new(Semaphore::new(1)),
                close_lock: Mutex::new(()),
            })
        })
    }

    /// Closes `connection`. SQLite checkpoints and removes the write-ahead log only if no other
    /// connection is open, so two concurrent closes would both leave it.
    pub fn close_connection(&self, connection: Connection) {
        let _guard = self.close_lock.lock();
        drop(connection);
    }
}
