//! The functions of one process that its walker has described lately.

use std::cmp::Reverse;

use hashbrown::HashMap;
use profiler_common::walker::CodeKey;

use crate::clock::Time;

/// A walker describes the functions that are still in use again about every second.
pub const REMEMBER_NANOS: u64 = 3_000_000_000;

pub trait HeapBytes {
    fn heap_bytes(&self) -> usize;
}

pub struct Recent<V> {
    /// Each with the time at which it was last described or on a stack.
    by_key: HashMap<CodeKey, (V, Time)>,
    bytes: usize,
    /// The time of the latest sample.
    now: Time,
}

impl<V> Default for Recent<V> {
    fn default() -> Self {
        Self { by_key: HashMap::new(), bytes: 0, now: 0 }
    }
}

impl<V: HeapBytes> Recent<V> {
    fn bytes_of(value: &V) -> usize {
        2 * size_of::<(CodeKey, V, Time)>() + value.heap_bytes()
    }

    pub fn advance_to(&mut self, time: Time) {
        self.now = self.now.max(time);
    }

    /// Marks the entry of `key` as used, after making it with `new` if there is none, and lets `change` resize it.
    pub fn update(&mut self, key: CodeKey, new: impl FnOnce() -> V, change: impl FnOnce(&mut V)) -> &V {
        self.bytes -= self.get(key).map_or(0, Self::bytes_of);
        let (value, last_used) = self.by_key.entry(key).or_insert_with(|| (new(), 0));
        *last_used = self.now;
        change(value);
        self.bytes += Self::bytes_of(value);
        value
    }

    pub fn get(&self, key: CodeKey) -> Option<&V> {
        Some(&self.by_key.get(&key)?.0)
    }

    /// Marks it as used. The caller must not resize it.
    pub fn touch(&mut self, key: CodeKey) -> Option<&mut V> {
        let (value, last_used) = self.by_key.get_mut(&key)?;
        *last_used = self.now;
        Some(value)
    }

    pub fn forget_before(&mut self, time: Time) {
        self.by_key.retain(|_, (_, last_used)| *last_used >= time);
        self.by_key.shrink_to(self.by_key.len() * 2);
        self.bytes = self.by_key.values().map(|(value, _)| Self::bytes_of(value)).sum();
    }

    /// Forgets the least recently used until `limit_bytes` holds the rest.
    pub fn shrink_to(&mut self, limit_bytes: usize) {
        let mut by_use: Vec<_> = self.by_key.values().map(|(it, used)| (Reverse(*used), Self::bytes_of(it))).collect();
        by_use.sort_unstable();
        let mut total_bytes = 0;
        let first_dropped = by_use.into_iter().find(|(_, bytes)| {
            total_bytes += bytes;
            total_bytes > limit_bytes
        });
        if let Some((Reverse(used), _)) = first_dropped {
            self.forget_before(used.saturating_add(1));
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes
    }
}
