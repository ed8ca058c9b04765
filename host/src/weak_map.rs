//! A map whose entries last as long as their values are in use elsewhere.

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    sync::{Arc, Weak},
};

pub struct WeakMap<K, V> {
    entries: BTreeMap<K, Weak<V>>,
    /// Dead entries are removed once the map has this many, so an insertion's cost is amortized.
    purge_threshold: usize,
}

impl<K: Ord, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord, V> WeakMap<K, V> {
    pub const fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            purge_threshold: 0,
        }
    }

    pub fn get<Q>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
        Q: Ord + ?Sized,
    {
        self.entries.get(key)?.upgrade()
    }

    /// Returns the entries whose values are still held.
    pub fn iter(&self) -> impl Iterator<Item = (&K, Arc<V>)> {
        (self.entries.iter()).filter_map(|(key, value)| Some((key, value.upgrade()?)))
    }

    /// Returns the value of `key`. If nothing holds one, it is the result of `create`.
    pub fn get_or_create<Q>(&mut self, key: &Q, create: impl FnOnce() -> Arc<V>) -> Arc<V>
    where
        K: Borrow<Q>,
        Q: Ord + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.get(key) {
            return value;
        }
        if self.entries.len() >= self.purge_threshold {
            self.entries.retain(|_, value| value.strong_count() > 0);
            self.purge_threshold = 2 * (self.entries.len() + 1);
        }
        let value = create();
        self.entries.insert(key.to_owned(), Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_held_and_dead_entries_do_not_accumulate() {
        let mut map = WeakMap::new();
        let held = map.get_or_create(&0, || Arc::new("held"));
        for key in 1..1000 {
            map.get_or_create(&key, || Arc::new("dropped"));
        }
        assert!(map.entries.len() <= 4);
        assert_eq!(map.get_or_create(&0, || Arc::new("new")), held);
        assert_eq!(*map.get_or_create(&999, || Arc::new("new")), "new");
    }
}
