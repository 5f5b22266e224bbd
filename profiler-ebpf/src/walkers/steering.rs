//! What the walkers of JITs and of interpreters share: their settings, and the thread that their steps see.

use profiler_common::{
    arch::{Arch, Registers},
    item,
    process_table::find_settings,
    record::Header,
    runtimes::{jit::Thread, memory::Process},
    shared_table::Words,
    unwind::{Cursor, End, Memory},
    walker::{RuntimeFrame, Step, Walker, WalkerId},
};

use crate::{
    config::config,
    kernel::{self, ARCH},
    maps::Shared,
    scratch::{RuntimeState, Scratch, StackWindow},
    tables::PROCESSES,
    walk_cache::WalkCache,
};

/// Keeps a runtime's keys in the cache apart from those of unwind rules, which are user addresses.
const KEY_MARK: u64 = 1 << 63;

/// Copies the first `words` of a walker's settings from the process's table. Returns whether it has any.
#[inline(always)]
pub fn load_settings(scratch: &mut Scratch, walker: WalkerId, words: usize) -> bool {
    let (processes, table) = (Shared(&PROCESSES), scratch.table);
    find_settings(&processes, table, walker).is_some_and(|start| {
        for (index, word) in scratch.runtime.settings[..words].iter_mut().enumerate() {
            *word = processes.word(start.wrapping_add(index as u32));
        }
        table.is_intact(&processes, scratch.record.header.image_key)
    })
}

/// Takes a runtime's step from the cursor, and adds the frame that it has identified.
#[inline(always)]
pub fn step(
    scratch: &mut Scratch,
    cache: &mut WalkCache,
    walker: Walker,
    take: impl FnOnce(&mut RuntimeState, &mut Current, &Cursor) -> Option<Step>,
) -> Result<Cursor, End> {
    let Scratch { runtime, progress, stack, copy, record, .. } = scratch;
    if !runtime.has_settings {
        return Err(End::RulesUnavailable);
    }
    let mut thread = Current { stack, cache, registers: &copy.registers, header: &record.header };
    let Some(Step { frame, caller }) = take(runtime, &mut thread, &copy.cursor) else {
        return Err(End::RulesUnavailable);
    };
    // The result is taken apart at once. A failure leaves a cursor's registers unset, and the verifier refuses code
    // that so much as moves them.
    let failure = core::hint::black_box(caller.map(|caller| runtime.caller = caller).err());
    if frame != RuntimeFrame::at(copy.cursor.address) {
        if !record.push(item::runtime_frame(walker.id, frame, copy.cursor.sp)) {
            return Err(End::TooDeep);
        }
    } else if walker.has_chain && progress.first_steerer == Walker::NATIVE.id {
        (progress.first_steerer, runtime.first_steered) = (walker.id, copy.cursor);
    }
    failure.map_or(Ok(runtime.caller), Err)
}

pub struct Current<'a> {
    stack: &'a mut StackWindow,
    cache: &'a mut WalkCache,
    registers: &'a Registers,
    header: &'a Header,
}

impl Process for Current<'_> {
    #[inline(always)]
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        kernel::read_user(into, address)
    }
}

impl Thread for Current<'_> {
    const ARCH: Arch = ARCH;
    const IS_IN_KERNEL: bool = true;

    #[inline(always)]
    fn stack(&mut self) -> &mut impl Memory {
        self.stack
    }

    #[inline(always)]
    fn address_mask(&self) -> u64 {
        config!(address_mask)
    }

    #[inline(always)]
    fn registers(&self) -> &Registers {
        self.registers
    }

    #[inline(always)]
    fn recall(&self, key: u64) -> Option<u64> {
        self.cache.get(WalkCache::key(self.header, key ^ KEY_MARK))
    }

    #[inline(always)]
    fn remember(&mut self, key: u64, value: u64) {
        self.cache.put(WalkCache::key(self.header, key ^ KEY_MARK), value);
    }
}
