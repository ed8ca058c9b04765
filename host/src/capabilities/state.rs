//! An in-memory key-value store with expiry and a byte quota.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use parking_lot::RwLock;
use tokio::time::Instant;

use crate::{
    quota::{QuotaExceeded, Reservation},
    telemetry::log::Logger,
};

/// Maximum length of a key, in bytes.
pub const MAX_KEY_BYTES: usize = 1024;
pub const KEYS_PER_PAGE: usize = 1000;
/// Approximate bytes that the two trees and the allocator add to an entry. Counting them makes
/// empty entries count against the quota.
pub(super) const ENTRY_OVERHEAD_BYTES: usize = 128;
/// Expired entries that each write removes. Removing more than a write adds clears them without a
/// long pause.
const EXPIRED_ENTRIES_PER_WRITE: usize = 4;

/// An error of an in-memory store or a named store.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "the store's quota of {quota} bytes is exhausted (--store-limit for a named store, \
         --state-limit for the app's state)"
    )]
    Full { quota: usize },
    #[error(transparent)]
    MemoryLimit(#[from] QuotaExceeded),
    #[error("the value is not an integer, or the sum would overflow")]
    NotACounter,
    #[error("a key has at most {MAX_KEY_BYTES} bytes")]
    KeyTooLong,
    #[error(
        "the encoded value has {size} bytes, and a value in a named store has at most {max_bytes} \
         bytes"
    )]
    ValueTooLarge { size: usize, max_bytes: usize },
    /// The backend failed, so a write may or may not have been applied. A client may see this
    /// message, so the cause is only logged.
    #[error("the store `{store}` is unavailable")]
    Unavailable { store: String },
    #[error("the store `{store}` is closed: its app has stopped")]
    Closed { store: String },
    #[error(
        "the store `{store}` has format {found:.20}, and this sillo-host reads format {supported}; \
         upgrade the host"
    )]
    UnsupportedFormat {
        store: String,
        found: String,
        supported: i64,
    },
    #[error("the request that the store belongs to has ended")]
    RequestEnded,
}

impl Error {
    /// Counts and logs the error if it is a refusal by a limit.
    pub fn report_refusal(&self, logger: &Logger) {
        let limit_name = match self {
            Self::MemoryLimit(exceeded) => return exceeded.report(logger, "a store operation"),
            Self::Full { .. } => "store limit",
            Self::KeyTooLong | Self::ValueTooLarge { .. } => "store entry limit",
            _ => return,
        };
        logger.log_refusal(limit_name, format_args!("a write was refused: {self}"));
    }
}

pub struct Store {
    quota: usize,
    table: RwLock<Table>,
}

struct Table {
    entries: BTreeMap<Arc<str>, Entry>,
    by_expiry: BTreeSet<(Instant, Arc<str>)>,
    used_bytes: usize,
    /// Reserved memory, whose amount equals `used_bytes` between operations.
    reservation: Reservation,
}

struct Entry {
    value: Box<[u8]>,
    expires_at: Option<Instant>,
}

impl Entry {
    fn is_live(&self) -> bool {
        self.expires_at
            .is_none_or(|expires_at| Instant::now() < expires_at)
    }
}

impl Store {
    pub fn new(quota: usize, reservation: Reservation) -> Self {
        let table = RwLock::new(Table {
            entries: BTreeMap::new(),
            by_expiry: BTreeSet::new(),
            used_bytes: 0,
            reservation,
        });
        Self { quota, table }
    }

    pub fn used_bytes(&self) -> usize {
        self.table.read().used_bytes
    }

    /// Runs `update` under the write lock, and then releases any memory that it freed.
    fn update_table<T>(&self, update: impl FnOnce(&mut Table) -> T) -> T {
        let table = &mut *self.table.write();
        let result = update(table);
        table.reservation.shrink_to(table.used_bytes);
        result
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.table
            .read()
            .get_live_entry(key)
            .map(|entry| entry.value.to_vec())
    }

    pub fn set(&self, key: &str, value: Vec<u8>, ttl: Option<Duration>) -> Result<(), Error> {
        self.update_table(|table| table.put(self.quota, key, value, compute_expiry(ttl)))
    }

    pub fn delete(&self, key: &str) -> bool {
        let removed = self.update_table(|table| table.remove(key));
        removed.is_some_and(|entry| entry.is_live())
    }

    pub fn keys(&self, prefix: &str, after: Option<&str>) -> Vec<String> {
        let start = match after {
            Some(after) if after >= prefix => Bound::Excluded(after),
            _ => Bound::Included(prefix),
        };
        // Expired keys are removed rather than skipped, so that no later scan visits them again.
        self.update_table(|table| table.remove_expired(|_| true));
        let table = self.table.read();
        let keys = table.entries.range::<str, _>((start, Bound::Unbounded));
        keys.map(|(key, _)| key.to_string())
            .take_while(|key| key.starts_with(prefix))
            .take(KEYS_PER_PAGE)
            .collect()
    }

    /// Returns a consistent copy of all unexpired entries.
    pub fn copy_entries(&self) -> BTreeMap<String, Vec<u8>> {
        let table = self.table.read();
        let live = table.entries.iter().filter(|(_, entry)| entry.is_live());
        live.map(|(key, entry)| (key.to_string(), entry.value.to_vec()))
            .collect()
    }

    pub fn increment(&self, key: &str, delta: i64, ttl: Option<Duration>) -> Result<i64, Error> {
        self.update_table(|table| {
            let current = table.get_live_entry(key);
            let sum = add_to_counter(current.map(|entry| &*entry.value), delta)?;
            let expires_at = current.map_or_else(|| compute_expiry(ttl), |entry| entry.expires_at);
            table.put(self.quota, key, sum.to_string().into_bytes(), expires_at)?;
            Ok(sum)
        })
    }

    pub fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<&[u8]>,
        value: Option<Vec<u8>>,
        ttl: Option<Duration>,
    ) -> Result<bool, Error> {
        self.update_table(|table| {
            let current = table.get_live_entry(key);
            if current.map(|entry| &*entry.value) != expected {
                return Ok(false);
            }
            let expires_at = current.map_or_else(|| compute_expiry(ttl), |entry| entry.expires_at);
            match value {
                Some(value) => table.put(self.quota, key, value, expires_at)?,
                None => drop(table.remove(key)),
            }
            Ok(true)
        })
    }

    pub fn expire(&self, key: &str, ttl: Option<Duration>) -> bool {
        self.update_table(|table| {
            let Some(entry) = table.remove(key).filter(Entry::is_live) else {
                return false;
            };
            table.insert(key, entry.value, compute_expiry(ttl));
            true
        })
    }
}

impl Table {
    fn get_live_entry(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key).filter(|entry| entry.is_live())
    }

    fn put(
        &mut self,
        quota: usize,
        key: &str,
        value: Vec<u8>,
        expires_at: Option<Instant>,
    ) -> Result<(), Error> {
        if key.len() > MAX_KEY_BYTES {
            return Err(Error::KeyTooLong);
        }
        let compute_total = |table: &Self| {
            let replaced = table
                .entries
                .get(key)
                .map_or(0, |entry| compute_entry_cost(key, &entry.value));
            table.used_bytes - replaced + compute_entry_cost(key, &value)
        };
        let mut removals = 0..EXPIRED_ENTRIES_PER_WRITE;
        self.remove_expired(|table| removals.next().is_some() || compute_total(table) > quota);
        let total = compute_total(self);
        if total > quota {
            return Err(Error::Full { quota });
        }
        if total > self.reservation.amount() {
            self.reservation.try_resize(total)?;
        }
        self.remove(key);
        self.insert(key, value.into(), expires_at);
        Ok(())
    }

    fn insert(&mut self, key: &str, value: Box<[u8]>, expires_at: Option<Instant>) {
        self.used_bytes += compute_entry_cost(key, &value);
        let key = Arc::from(key);
        if let Some(expires_at) = expires_at {
            self.by_expiry.insert((expires_at, Arc::clone(&key)));
        }
        self.entries.insert(key, Entry { value, expires_at });
    }

    fn remove(&mut self, key: &str) -> Option<Entry> {
        let (key, entry) = self.entries.remove_entry(key)?;
        self.used_bytes -= compute_entry_cost(&key, &entry.value);
        if let Some(expires_at) = entry.expires_at {
            self.by_expiry.remove(&(expires_at, key));
        }
        Some(entry)
    }

    fn remove_expired(&mut self, mut should_continue: impl FnMut(&Self) -> bool) {
        while let Some((expires_at, key)) = self.by_expiry.first()
            && *expires_at <= Instant::now()
            && should_continue(self)
        {
            self.remove(&Arc::clone(key));
        }
    }
}

/// Adds `delta` to `counter`. As in Redis, a counter is a decimal with no `+` or leading zero.
pub(super) fn add_to_counter(counter: Option<&[u8]>, delta: i64) -> Result<i64, Error> {
    let count = match counter {
        None | Some(b"0") => Some(0),
        Some(digits @ ([b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..])) => {
            let text = str::from_utf8(digits).ok();
            text.and_then(|text| text.parse::<i64>().ok())
        }
        Some(_) => None,
    };
    let sum = count.and_then(|count| count.checked_add(delta));
    sum.ok_or(Error::NotACounter)
}

/// Returns the bytes that an entry counts for against a quota.
pub(super) fn compute_entry_cost(key: &str, value: &[u8]) -> usize {
    key.len() + value.len() + ENTRY_OVERHEAD_BYTES
}

/// Returns the time at which `ttl` elapses. A time that overflows the clock means no expiry.
fn compute_expiry(ttl: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(ttl?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_store(quota: usize) -> Store {
        Store::new(quota, crate::quota::Budget::unlimited().new_reservation())
    }

    const SHORT_TTL: Option<Duration> = Some(Duration::from_millis(1));

    #[test]
    fn a_write_past_the_quota_changes_nothing() {
        let store = create_store(1000);
        store.set("a", vec![1; 500], None).unwrap();
        let full = Err(Error::Full { quota: 1000 });
        assert_eq!(store.set("a", vec![2; 900], None), full);
        assert_eq!(store.set("b", vec![2; 500], None), full);
        assert_eq!(store.get("a"), Some(vec![1; 500]));
        store.set("a", vec![3; 800], None).unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn expired_entries_free_their_quota() {
        let store = create_store(100 * (ENTRY_OVERHEAD_BYTES + 2));
        for key in 0..100 {
            store.set(&key.to_string(), vec![], SHORT_TTL).unwrap();
        }
        tokio::time::advance(Duration::from_millis(5)).await;
        assert_eq!(store.get("99"), None);
        assert!(!store.expire("99", None));
        store.set("big", vec![0; 12_000], None).unwrap();
        assert_eq!(store.keys("", None), ["big"]);
    }

    #[test]
    fn keys_are_paginated() {
        let store = create_store(1 << 20);
        for key in (0..1500)
            .map(|n| format!("k{n:04}"))
            .chain(["j".into(), "l".into()])
        {
            store.set(&key, vec![], None).unwrap();
        }
        let first = store.keys("k", Some("a"));
        assert_eq!((first.len(), first[0].as_str()), (1000, "k0000"));
        assert_eq!(store.keys("k", Some("k0999")).len(), 500);
        assert!(store.keys("k", Some("k1499")).is_empty());
    }

    #[test]
    fn a_counter_refuses_text_and_overflow() {
        let store = create_store(1000);
        assert_eq!(store.increment("n", i64::MAX, None), Ok(i64::MAX));
        assert_eq!(store.increment("n", 1, None), Err(Error::NotACounter));
        store.set("n", b"\"7\"".to_vec(), None).unwrap();
        assert_eq!(store.increment("n", 1, None), Err(Error::NotACounter));
    }
}
