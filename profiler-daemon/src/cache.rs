//! The round cache: an entry stays while it is among the most recently used, or was used in the last few rounds.

use std::hash::Hash;

use foldhash::fast::RandomState;
use lru::LruCache;

/// What a round cache keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// This many of the most recently used entries stay whatever their age.
    pub size: usize,
    /// Any entry used within this many rounds stays too.
    pub keep_rounds: u32,
}

impl Default for Retention {
    fn default() -> Self {
        Self { size: 256, keep_rounds: 3 }
    }
}

/// Entries are kept in order of use, which is also the order of their rounds: both rules hold a prefix of one list.
pub struct RoundCache<K, V> {
    entries: LruCache<K, Stamped<V>, RandomState>,
    retention: Retention,
    round: u64,
}

struct Stamped<V> {
    value: V,
    round: u64,
}

/// An entry and why it is still there.
pub struct Held<'a, V> {
    pub value: &'a V,
    pub last_used_round: u64,
    pub by_lru: bool,
    pub by_round: bool,
}

impl<K: Hash + Eq, V> RoundCache<K, V> {
    pub fn new(retention: Retention) -> Self {
        Self { entries: LruCache::unbounded_with_hasher(RandomState::default()), retention, round: 0 }
    }

    /// Uses the entry of `key`.
    pub fn get(&mut self, key: &K) -> Option<&V> {
        let entry = self.entries.get_mut(key)?;
        entry.round = self.round;
        Some(&entry.value)
    }

    /// The entry of `key`, which does not count as a use.
    pub fn peek(&self, key: &K) -> Option<&V> {
        self.entries.peek(key).map(|entry| &entry.value)
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.entries.put(key, Stamped { value, round: self.round });
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.pop(key).map(|entry| entry.value)
    }

    /// Removes the least recently used entry, whichever rule holds it.
    pub fn remove_oldest(&mut self) -> Option<V> {
        self.entries.pop_lru().map(|(_, entry)| entry.value)
    }

    /// Starts the next round, and returns the entries that neither rule holds any more.
    pub fn next_round(&mut self) -> Vec<V> {
        self.round += 1;
        self.evict()
    }

    /// Returns the entries that the new rules do not hold.
    pub fn set_retention(&mut self, retention: Retention) -> Vec<V> {
        self.retention = retention;
        self.evict()
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Most recently used first.
    pub fn iter(&self) -> impl Iterator<Item = Held<'_, V>> {
        self.entries.iter().enumerate().map(|(rank, (_, entry))| Held {
            value: &entry.value,
            last_used_round: entry.round,
            by_lru: rank < self.retention.size,
            by_round: self.is_recent(entry.round),
        })
    }

    fn is_recent(&self, round: u64) -> bool {
        self.round - round <= u64::from(self.retention.keep_rounds)
    }

    fn evict(&mut self) -> Vec<V> {
        let mut evicted = Vec::new();
        while self.len() > self.retention.size
            && self.entries.peek_lru().is_some_and(|(_, oldest)| !self.is_recent(oldest.round))
        {
            evicted.extend(self.remove_oldest());
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[derive(Clone, Debug)]
    enum Action {
        Use(u8),
        Remove(u8),
        NextRound,
        Resize(usize, u32),
    }

    /// The two rules, each worked out afresh from when every key was last used.
    #[derive(Default)]
    struct Model {
        /// The step and the round of each key's last use.
        uses: BTreeMap<u8, (usize, u64)>,
        round: u64,
        retention: Retention,
    }

    impl Model {
        fn by_lru(&self) -> BTreeSet<u8> {
            let later_uses = |step| self.uses.values().filter(|(other, _)| *other > step).count();
            self.uses.iter().filter(|(_, (step, _))| later_uses(*step) < self.retention.size).map(|(k, _)| *k).collect()
        }

        fn by_round(&self) -> BTreeSet<u8> {
            let oldest = self.round.saturating_sub(self.retention.keep_rounds.into());
            self.uses.iter().filter(|(_, (_, round))| *round >= oldest).map(|(key, _)| *key).collect()
        }

        fn clean(&mut self) -> BTreeSet<u8> {
            let kept = &self.by_lru() | &self.by_round();
            self.uses.extract_if(.., |key, _| !kept.contains(key)).map(|(key, _)| key).collect()
        }
    }

    fn action() -> impl Strategy<Value = Action> {
        prop_oneof![
            6 => (0..12u8).prop_map(Action::Use),
            1 => (0..12u8).prop_map(Action::Remove),
            3 => Just(Action::NextRound),
            1 => (0..6usize, 0..4u32).prop_map(|(size, rounds)| Action::Resize(size, rounds)),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn agrees_with_the_model(actions in proptest::collection::vec(action(), 0..120)) {
            let retention = Retention { size: 3, keep_rounds: 2 };
            let (mut cache, mut model) = (RoundCache::new(retention), Model { retention, ..Model::default() });
            for (step, action) in actions.into_iter().enumerate() {
                match action {
                    Action::Use(key) => {
                        let was_there = model.uses.insert(key, (step, model.round)).is_some();
                        prop_assert_eq!(cache.get(&key).copied(), was_there.then_some(key));
                        if !was_there {
                            cache.insert(key, key);
                        }
                    }
                    Action::Remove(key) => prop_assert_eq!(cache.remove(&key), model.uses.remove(&key).map(|_| key)),
                    Action::NextRound => {
                        model.round += 1;
                        prop_assert_eq!(BTreeSet::from_iter(cache.next_round()), model.clean());
                    }
                    Action::Resize(size, keep_rounds) => {
                        model.retention = Retention { size, keep_rounds };
                        prop_assert_eq!(BTreeSet::from_iter(cache.set_retention(model.retention)), model.clean());
                    }
                }
                let keys = |rule: fn(&Held<u8>) -> bool| cache.iter().filter(rule).map(|held| *held.value).collect();
                prop_assert_eq!(model.by_lru(), keys(|held| held.by_lru));
                prop_assert_eq!(model.by_round(), keys(|held| held.by_round));
                prop_assert_eq!(cache.len(), model.uses.len());
            }
        }
    }
}
