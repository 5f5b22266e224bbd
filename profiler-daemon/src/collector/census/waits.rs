//! The waits in progress whose stacks have been read. Each round counts its own part of them.

use foldhash::HashMap;
use profiler_common::notice::Notice;

use crate::{
    clock::Time,
    collector::{
        rounds::{Rounds, Wait},
        stacks::{KeptSample, StackId, StackTable},
    },
    symbols::SymbolCache,
};

/// A wait that this many listings lack has ended without a notice. One may lack it because the notice is on its way.
const MAX_MISSED_LISTINGS: u8 = 2;

/// By the kernel's ID of the thread.
#[derive(Default)]
pub struct KeptWaits(HashMap<u32, KeptWait>);

struct KeptWait {
    sample: KeptSample,
    counted_until: Time,
    /// Whether it has yet to be counted as a sample.
    is_new: bool,
    missed_listings: u8,
}

impl KeptWaits {
    pub fn add(&mut self, kernel_tid: u32, sample: KeptSample, since: Time) {
        self.0.insert(kernel_tid, KeptWait { sample, counted_until: since, is_new: true, missed_listings: 0 });
    }

    /// Takes the threads that a listing found still waiting.
    pub fn confirm(&mut self, kernel_tids: &[u32]) {
        self.0.values_mut().for_each(|wait| wait.missed_listings += 1);
        for tid in kernel_tids {
            self.0.get_mut(tid).into_iter().for_each(|wait| wait.missed_listings = 0);
        }
        self.0.retain(|_, wait| wait.missed_listings < MAX_MISSED_LISTINGS);
    }

    pub fn count_until(&mut self, time: Time, table: &StackTable, rounds: &mut Rounds, symbols: &mut SymbolCache) {
        self.0.values_mut().for_each(|wait| wait.count_until(time, 0, table, rounds, symbols));
    }

    /// Counts the rest of a wait.
    pub fn end(&mut self, notice: &Notice, table: &StackTable, rounds: &mut Rounds, symbols: &mut SymbolCache) {
        if let Some(mut wait) = self.0.remove(&(notice.subject as u32)) {
            wait.count_until(notice.time, notice.queued_nanos, table, rounds, symbols);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn stack_ids(&mut self) -> impl Iterator<Item = &mut StackId> {
        self.0.values_mut().map(|wait| &mut wait.sample.stack)
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<(u32, KeptWait)>()
    }
}

impl KeptWait {
    fn count_until(
        &mut self,
        end: Time,
        queued_nanos: u64,
        table: &StackTable,
        rounds: &mut Rounds,
        symbols: &mut SymbolCache,
    ) {
        if let Some(nanos @ 1..) = end.checked_sub(self.counted_until) {
            let wait = Wait { end, nanos, queued_nanos, is_new: std::mem::take(&mut self.is_new) };
            rounds.add_wait(&self.sample.resolved(table), wait, symbols);
            self.counted_until = end;
        }
    }
}
