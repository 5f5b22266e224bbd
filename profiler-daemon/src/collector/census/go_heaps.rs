//! Passes the heaps of Go processes on to the holdings: as the reader finds them, and as the kernel copies them when
//! their processes die.

use std::rc::Rc;

use foldhash::HashMap;

use super::work::frames_in;
use crate::{
    collector::holdings::Holdings,
    runtimes::go,
    sampler::RawSample,
    symbols::{File, SymbolCache},
};

/// A change to the heaps that the kernel watches: an image key, and the address of its list or `None` if it has gone.
pub type WatchChange = (u64, Option<u64>);

#[derive(Default)]
pub struct GoHeaps {
    /// By image key.
    watched: HashMap<u64, Watched>,
    changes: Vec<WatchChange>,
}

struct Watched {
    file: Rc<File>,
    program: go::Program,
    sampling_bytes: u64,
    /// The records that the kernel has sent so far.
    copy: Vec<Vec<u64>>,
    is_dead: bool,
    /// Since the last cleaning.
    was_read: bool,
}

impl GoHeaps {
    /// Returns how many stacks lost their callers.
    pub fn take_read(
        &mut self,
        image_key: u64,
        file: Rc<File>,
        program: go::Program,
        heap: &go::Heap,
        holdings: &mut Holdings,
        symbols: &mut SymbolCache,
    ) -> u64 {
        let Some(list_address) = heap.list_address else { return 0 };
        let watched = self.watched.entry(image_key).or_insert_with(|| {
            self.changes.push((image_key, Some(list_address)));
            Watched { file, program, sampling_bytes: 0, copy: Vec::new(), is_dead: false, was_read: true }
        });
        (watched.sampling_bytes, watched.was_read) = (heap.sampling_bytes, true);
        if watched.is_dead { 0 } else { hand_over(image_key, &watched.file, &heap.stacks, holdings, symbols) }
    }

    /// As [`Self::take_read`].
    pub fn take_copied(&mut self, record: &RawSample, holdings: &mut Holdings, symbols: &mut SymbolCache) -> u64 {
        let image_key = record.header.image_key;
        let Some(watched) = self.watched.get_mut(&image_key) else { return 0 };
        if !record.items.0.is_empty() {
            watched.copy.push(record.items.0.into());
            return 0;
        }
        let (records, was_killed) = (std::mem::take(&mut watched.copy), holdings.was_killed(image_key));
        let stacks = go::stacks_of_copy(&watched.program, &records, watched.sampling_bytes, was_killed);
        watched.is_dead = true;
        stacks.map_or(0, |stacks| hand_over(image_key, &watched.file, &stacks, holdings, symbols))
    }

    pub fn take_changes(&mut self) -> Vec<WatchChange> {
        std::mem::take(&mut self.changes)
    }

    /// Forgets the processes that have not been read since the last call.
    pub fn clean(&mut self) {
        let gone = self.watched.extract_if(|_, watched| !std::mem::take(&mut watched.was_read));
        self.changes.extend(gone.map(|(image_key, _)| (image_key, None)));
    }
}

fn hand_over(
    image_key: u64,
    file: &Rc<File>,
    stacks: &go::HeapStacks,
    holdings: &mut Holdings,
    symbols: &mut SymbolCache,
) -> u64 {
    let records = stacks.iter().map(|(stack, values)| (frames_in(file, stack), stack.is_truncated, *values));
    holdings.set_heap_records(image_key, records, symbols)
}
