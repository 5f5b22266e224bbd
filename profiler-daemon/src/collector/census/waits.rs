//! The waits in progress whose stacks have been read. Each round counts its own part of them.

use foldhash::HashMap;
use profiler_common::record::Header;

use crate::{
    clock::Time,
    collector::{
        rounds::{Rounds, Wait},
        stacks::{Frames, KeptSample, Resolved, Stack, StackId, StackTable},
    },
    sampler::RawSample,
    symbols::SymbolCache,
};

/// A wait that this many listings lack has ended unseen. One may lack it because its last record is on its way.
const MAX_MISSED_LISTINGS: u8 = 2;

/// By the kernel's ID of the thread.
#[derive(Default)]
pub struct KeptWaits(HashMap<u32, KeptWait>);

struct KeptWait {
    sample: KeptSample,
    counted_until: Time,
    /// The reading of its stack is one, until that has been counted.
    samples: u64,
    missed_listings: u8,
}

impl KeptWaits {
    pub fn add(&mut self, kernel_tid: u32, sample: KeptSample, since: Time) {
        self.0.insert(kernel_tid, KeptWait { sample, counted_until: since, samples: 1, missed_listings: 0 });
    }

    /// Takes the threads that a listing found still waiting.
    pub fn confirm(&mut self, kernel_tids: &[u32]) {
        self.0.values_mut().for_each(|wait| wait.missed_listings += 1);
        for tid in kernel_tids {
            self.0.get_mut(tid).into_iter().for_each(|wait| wait.missed_listings = 0);
        }
        self.0.retain(|_, wait| wait.missed_listings < MAX_MISSED_LISTINGS);
    }

    pub fn count_until(&mut self, end: Time, table: &StackTable, rounds: &mut Rounds, symbols: &mut SymbolCache) {
        for kept in self.0.values_mut().filter(|kept| kept.counted_until < end) {
            let nanos = end - std::mem::replace(&mut kept.counted_until, end);
            let wait = Wait { end, nanos, queued_nanos: 0, samples: std::mem::take(&mut kept.samples) };
            rounds.add_wait(&kept.sample.resolved(table), wait, symbols);
        }
    }

    /// Counts the rest of a wait. The kernel leaves the scheduler's functions out of a blocked thread's stack, and
    /// only `ending` has them.
    pub fn end(&mut self, ending: &RawSample, table: &StackTable, rounds: &mut Rounds, symbols: &mut SymbolCache) {
        let Header { time, weight: kernel_tid, detail: queued_nanos, .. } = *ending.header;
        let Some(kept) = self.0.remove(&(kernel_tid as u32)) else { return };
        let frames = Frames { kernel: ending.kernel_frames, user: &[], is_truncated: false, time };
        let sample = Resolved { stack: Stack::Joined(frames, table, kept.sample.stack), ..kept.sample.resolved(table) };
        let nanos = time.saturating_sub(kept.counted_until);
        rounds.add_wait(&sample, Wait { end: time, nanos, queued_nanos, samples: kept.samples + 1 }, symbols);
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
