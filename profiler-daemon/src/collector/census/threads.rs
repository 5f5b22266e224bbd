//! Gets the stack of a thread that is on no CPU, without stopping it.
//!
//! The reader copies the stack, and follows the interpreters' chains once the copy has been walked. Each time the result
//! is made into a record like the kernel's. It counts only if the thread has not run by the end.

use std::{
    collections::{VecDeque, hash_map::Entry},
    rc::{Rc, Weak},
};

use bytemuck::Zeroable;
use foldhash::HashMap;
use profiler_common::{
    arch::Arch,
    item,
    listing::ListedThread,
    record::{COPY_PAGE_BYTES, Header, MAX_WORDS, PageRange, StackCopy},
    unwind::{Cursor, End},
    walker::WalkerSet,
};

use super::work::{Finding, Inbox, Listed, Resolution, Stage, ThreadRead};
use crate::{
    runtimes::{
        Inquiry,
        blocked::{ChainStart, StackPages, WalkedThread},
    },
    sampler::{RawSample, Thread},
};

/// Their copies wait in memory.
const MAX_UNDER_WAY: usize = 16;
const MAX_PAGES: u64 = 128;
/// How much to copy of a stack whose top is unknown: a fiber's or a goroutine's.
const UNKNOWN_STACK_BYTES: u64 = 64 << 10;
/// Further below a known top than this, a stack pointer is on some other stack.
const MAX_STACK_BYTES: u64 = 16 << 20;
const RED_ZONE_BYTES: u64 = 128;

#[derive(Default)]
pub struct Threads {
    queue: VecDeque<ThreadRead>,
    /// By the kernel's ID of the thread.
    under_way: HashMap<u32, Weak<ThreadRead>>,
    /// How many more stacks may be read for the latest listing.
    reads_left: usize,
}

impl Threads {
    /// Takes the place of what has not been started.
    pub fn enqueue(&mut self, threads: impl Iterator<Item = ThreadRead>, max_reads: usize) {
        (self.queue, self.reads_left) = (threads.collect(), max_reads);
        self.queue.make_contiguous().sort_by_key(|read| read.thread.listed.since);
    }

    /// The first record of the next thread, if there is space for one.
    pub fn start_next(&mut self) -> Option<(Vec<u64>, Listed)> {
        self.under_way.retain(|_, read| read.strong_count() > 0);
        if self.reads_left == 0 {
            self.queue.clear();
        }
        while self.under_way.len() < MAX_UNDER_WAY {
            let read = Rc::new(self.queue.pop_front()?);
            if let Entry::Vacant(place) = self.under_way.entry(read.thread.listed.kernel_tid) {
                place.insert(Rc::downgrade(&read));
                return Some((
                    record(&read.thread, End::Complete, &[], &[]),
                    Listed::Thread(read, Stage::KernelFrames),
                ));
            }
        }
        None
    }

    /// Takes the next step after `record` was resolved. Returns whether that gave the whole stack.
    pub fn advance(
        &mut self,
        it: &Resolution,
        record: &RawSample,
        read: &Rc<ThreadRead>,
        stage: Stage,
        inbox: &Inbox,
    ) -> bool {
        let chain_walkers = it.resolver.runtimes().chain_walkers(&it.table.process.borrow());
        match stage {
            Stage::KernelFrames if read.needs_interpreter && chain_walkers.is_empty() => {}
            Stage::KernelFrames if has_user_stack(&read.thread.listed) => {
                self.reads_left = self.reads_left.saturating_sub(1);
                copy_stack(it, read.clone(), inbox.clone());
            }
            Stage::StackCopy if !chain_walkers.is_empty() => follow_chains(it, record, read.clone(), inbox.clone()),
            _ => return true,
        }
        false
    }
}

/// The kernel clears the registers of the workers that it runs on behalf of a process.
fn has_user_stack(thread: &ListedThread) -> bool {
    thread.code_end != 0 && thread.registers[Arch::HOST.pt_regs.pc] != 0
}

fn copy_stack(it: &Resolution, read: Rc<ThreadRead>, inbox: Inbox) {
    let ListedThread { registers, main_stack_top, thread_pointer, .. } = read.thread.listed;
    let cursor = Cursor::new(&Arch::HOST, &registers);
    // C libraries put a thread's control block at the top of its stack.
    let distance = main_stack_top.wrapping_sub(cursor.sp).min(thread_pointer.wrapping_sub(cursor.sp));
    let top = cursor.sp.wrapping_add(if distance < MAX_STACK_BYTES { distance + 8 } else { UNKNOWN_STACK_BYTES });
    let start = cursor.sp.wrapping_sub(RED_ZONE_BYTES) & !(COPY_PAGE_BYTES - 1);
    let pages = top.wrapping_sub(start).div_ceil(COPY_PAGE_BYTES).min(MAX_PAGES);
    let services = it.resolver.runtimes().services(&it.table.process);
    services.read_memory(&Inquiry::Stack { start, pages }, move |copy: Result<StackPages, _>| {
        let StackPages { addresses, bytes } = copy.unwrap_or_default();
        let is_whole = addresses.len() as u64 <= pages && bytes.len() == addresses.len() * COPY_PAGE_BYTES as usize;
        let state = StackCopy { registers, cursor, ranges: [PageRange { start, pages }, PageRange::zeroed()] };
        let pages: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes);
        let copy = [bytemuck::cast_slice(std::slice::from_ref(&state)), &addresses[..], &pages];
        let words = match is_whole && !addresses.is_empty() {
            true => record(&read.thread, End::RulesUnavailable, &[], &copy),
            false => record(&read.thread, End::UnreadableStack, &[], &[]),
        };
        inbox.borrow_mut().push((Finding::Record(words, Listed::Thread(read, Stage::StackCopy)), None));
    });
}

fn follow_chains(it: &Resolution, copied: &RawSample, read: Rc<ThreadRead>, inbox: Inbox) {
    let (runtimes, listed) = (it.resolver.runtimes(), &read.thread.listed);
    let with_chain = runtimes.walker_settings(&it.table.process.borrow()).filter(|(walker, _)| walker.has_chain);
    let start = |(walker, settings): (profiler_common::walker::Walker, _)| {
        let steered = bytemuck::cast(it.resolver.first_steered(walker.id).unwrap_or_default());
        ChainStart { walker: walker.id, settings, steered }
    };
    let thread = WalkedThread {
        registers: listed.registers.into(),
        thread_pointer: listed.thread_pointer,
        frames: it.resolver.machine_frames().collect(),
        chains: with_chain.map(start).collect(),
    };
    let [.., state, addresses, pages] = copied.parts().map(<[u64]>::to_vec);
    let end = End::ALL.get(usize::from(copied.header.end)).copied().unwrap_or(End::BadFrame);
    runtimes.services(&it.table.process).read_memory(&Inquiry::Chains(thread), move |items: Result<Vec<u64>, _>| {
        let items = items.ok().filter(|items| items.len() <= 2 * MAX_WORDS).unwrap_or_default();
        let words = record(&read.thread, end, &items, &[&state, &addresses, &pages]);
        inbox.borrow_mut().push((Finding::Record(words, Listed::Thread(read, Stage::Chains)), None));
    });
}

/// A record whose walk came to `end` in its first frame, unless that is `Complete`. `copy` is the copy's state, its
/// addresses and its pages.
fn record(thread: &Thread, end: End, chain_items: &[u64], copy: &[&[u64]]) -> Vec<u64> {
    let Cursor { address, sp, .. } = Cursor::new(&Arch::HOST, &thread.listed.registers);
    let leaf = item::machine_frame(address, sp);
    let leaf = if end == End::Complete { &[][..] } else { &leaf };
    let header = Header {
        end: end as u8,
        copy_pages: copy.get(1).map_or(0, |addresses| addresses.len() as u16),
        user_frames: has_user_stack(&thread.listed).into(),
        item_words: (leaf.len() + chain_items.len()) as u16,
        walkers: WalkerSet(item::Items(chain_items).fold(0, |set, (walker, _)| set | 1 << walker)),
        ..thread.listed.header
    };
    let header = bytemuck::cast_slice(std::slice::from_ref(&header));
    [header, &thread.kernel_frames, leaf, chain_items].iter().chain(copy).copied().flatten().copied().collect()
}
