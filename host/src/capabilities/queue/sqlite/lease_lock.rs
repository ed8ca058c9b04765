//! Keeps leases valid while another transaction holds SQLite's write lock and blocks their renewal.
//!
//! A consumer whose renewal is late takes a shared lock on a file beside the database, before its
//! leases expire. No consumer reclaims an expired lease of the namespace while that lock is held.
//! The kernel releases it if the process dies.

use std::{
    fs::{File, OpenOptions, TryLockError},
    path::PathBuf,
    sync::Arc,
};

use super::SqliteFile;
use crate::quota::{Budget, Reservation};

/// Separates the names of the database and the namespace. No namespace contains `@`.
const LEASE_LOCK_INFIX: &str = "-leases@";

pub struct LeaseLock {
    _file: File,
    _descriptor: Reservation,
}

impl SqliteFile {
    /// Returns `None` if the lock is unavailable, or if only the host writes the file.
    pub fn lock_leases(&self, namespace: &str, descriptors: &Arc<Budget>) -> Option<LeaseLock> {
        if self.is_default {
            return None;
        }
        let descriptor = descriptors.try_reserve(1).ok()?;
        let path = self.get_lease_lock_path(namespace)?;
        let file = (OpenOptions::new().append(true).create(true).open(path)).ok()?;
        file.try_lock_shared().ok()?;
        Some(LeaseLock {
            _file: file,
            _descriptor: descriptor,
        })
    }

    /// Returns whether a `LeaseLock` may be held. Call it after a lease was found to have expired.
    pub fn are_leases_locked(&self, namespace: &str) -> bool {
        let path = self.get_lease_lock_path(namespace);
        path.filter(|path| path.exists()).is_some_and(|path| {
            File::open(path).map_or(true, |file| {
                matches!(file.try_lock(), Err(TryLockError::WouldBlock))
            })
        })
    }

    /// Symbolic links are resolved, so that every process finds the same file.
    fn get_lease_lock_path(&self, namespace: &str) -> Option<PathBuf> {
        let mut path = self.path.canonicalize().ok()?.into_os_string();
        path.push([LEASE_LOCK_INFIX, namespace].concat());
        Some(path.into())
    }
}
