//! Records facts about each statement's earlier runs on a connection, to save round trips and
//! checks. The server parses a statement again at each run, so a record never pins a type.

use std::{
    collections::HashMap,
    hash::BuildHasher,
    time::{Duration, Instant},
};

use super::params::Encoding;

/// The history is cleared when it reaches this many statements.
const MAX_STATEMENTS: usize = 256;
/// The encodings of a statement with more parameters than this are not cached.
pub(super) const MAX_CACHED_ENCODINGS: usize = 128;
/// How long a conclusive run of the lock guard exempts its statement from it.
const LOCK_GUARD_INTERVAL: Duration = Duration::from_secs(1);

/// Queries and DML that have succeeded, by a keyed hash of their SQL.
#[derive(Default)]
pub(super) struct StatementHistory(HashMap<StatementKey, StatementRecord>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StatementKey(u64);

#[derive(Default)]
pub(super) struct StatementRecord {
    /// The encoding of each parameter, or `None` until a run has needed the encodings.
    pub encodings: Option<Box<[Encoding]>>,
    /// Whether any run outside a transaction has written. `None` until one has been checked.
    pub has_written: Option<bool>,
    /// Whether the host can decode each of the statement's result columns.
    pub is_readable: bool,
    /// When the statement last returned or changed rows without taking an advisory lock.
    pub lock_free_at: Option<Instant>,
}

impl StatementHistory {
    pub fn get_key(&self, sql: &str) -> StatementKey {
        StatementKey(self.0.hasher().hash_one(sql))
    }

    /// Removes a record for the duration of a run, so that a failed run leaves no stale record.
    pub fn remove(&mut self, key: StatementKey) -> Option<StatementRecord> {
        self.0.remove(&key)
    }

    pub fn clear_encodings(&mut self) {
        self.0
            .values_mut()
            .for_each(|record| record.encodings = None);
    }

    pub fn insert(&mut self, key: StatementKey, record: StatementRecord) {
        if self.0.len() >= MAX_STATEMENTS {
            self.0.clear();
        }
        self.0.insert(key, record);
    }
}

impl StatementRecord {
    /// Returns whether this run needs `LOCK_GUARD`. The guard reads the server's entire lock table,
    /// which is too costly for every run of a frequent statement. Locks are released regardless.
    pub fn needs_lock_guard(&self) -> bool {
        (self.lock_free_at).is_none_or(|instant| instant.elapsed() > LOCK_GUARD_INTERVAL)
    }
}
