//! What the kernel's walkers do for a running thread, done in the reader for one that is on no CPU.

use bytemuck::Zeroable;
use profiler_common::{
    arch::{Arch, Registers},
    item,
    record::{COPY_PAGE_BYTES, MAX_USER_FRAMES, Record},
    runtimes::{
        interpreter::{self, Chain, InterpreterSteps, MAX_ADVANCES, Placement, Sampled, Workspace},
        memory::Process,
    },
    unwind::Cursor,
    walker::WalkerId,
};
use serde::{Deserialize, Serialize};

use crate::helper::ProcessMemory;

/// The readable ones of the pages that were asked for.
#[derive(Default, Serialize, Deserialize)]
pub struct StackPages {
    pub addresses: Vec<u64>,
    pub bytes: Vec<u8>,
}

pub fn copy_stack(start: u64, pages: u64, memory: &dyn ProcessMemory) -> StackPages {
    let (mut copy, mut page) = (StackPages::default(), [0; COPY_PAGE_BYTES as usize]);
    for address in (0..pages).map(|index| start.wrapping_add(index * COPY_PAGE_BYTES)) {
        if memory.read(&mut page, address) {
            copy.addresses.push(address);
            copy.bytes.extend(page);
        }
    }
    copy
}

/// A thread whose stack has been walked.
#[derive(Serialize, Deserialize)]
pub struct WalkedThread {
    pub registers: Vec<u64>,
    pub thread_pointer: u64,
    /// The address and stack pointer of each machine frame.
    pub frames: Vec<(u64, u64)>,
    pub chains: Vec<ChainStart>,
}

/// What one walker starts from.
#[derive(Serialize, Deserialize)]
pub struct ChainStart {
    pub walker: WalkerId,
    pub settings: Vec<u64>,
    /// The words of [`Workspace::steered`].
    pub steered: [u64; size_of::<Cursor>() / 8],
}

/// Returns the items that the walker would have added to a sample.
pub type FollowChain = fn(&WalkedThread, &ChainStart, &dyn ProcessMemory) -> Option<Vec<u64>>;

pub fn follow_chain<S: InterpreterSteps>(
    thread: &WalkedThread,
    start: &ChainStart,
    memory: &dyn ProcessMemory,
) -> Option<Vec<u64>> {
    let (binary, rest) = bytemuck::cast_slice::<_, u8>(&start.settings).split_at_checked(size_of::<Placement>())?;
    let target = bytemuck::pod_read_unaligned(rest.get(..size_of::<S::Target>())?);
    let registers: &Registers = thread.registers.as_slice().try_into().ok()?;
    let (mut work, mut record) = (bytemuck::zeroed_box::<Workspace>(), bytemuck::zeroed_box::<Record>());
    (work.walker, work.epoch) = (start.walker.into(), 1);
    (work.thread_pointer, work.steered) = (thread.thread_pointer, bytemuck::cast(start.steered));
    for (address, sp) in thread.frames.iter().take(MAX_USER_FRAMES) {
        record.push(item::machine_frame(*address, *sp));
    }
    let (first_item, binary, mut state) = (record.length, &bytemuck::pod_read_unaligned(binary), S::State::zeroed());
    let mut chain = Chain { process: Reading(memory), binary, registers, work: &mut work, record: &mut record };
    (0..MAX_ADVANCES).all(|_| interpreter::advance::<S>(&target, &mut state, &mut chain));
    Some(record.words.get(first_item..record.length)?.to_vec())
}

/// A process's memory, as an interpreter's steps read it.
pub struct Reading<'a>(pub &'a dyn ProcessMemory);

impl Process for Reading<'_> {
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        self.0.read(into, address)
    }
}

impl Sampled for Reading<'_> {
    const ARCH: Arch = Arch::HOST;

    fn read_text(&self, into: &mut [u8], address: u64) -> usize {
        // The page after the text's last may be absent.
        let in_page = into.len().min((COPY_PAGE_BYTES - address % COPY_PAGE_BYTES) as usize);
        let (first, rest) = into.split_at_mut(in_page);
        let is_read = self.read(first, address)
            && (first.contains(&0) || rest.is_empty() || self.read(rest, address.wrapping_add(in_page as u64)));
        let Some(last) = into.last_mut().filter(|_| is_read) else { return 0 };
        *last = 0;
        memchr::memchr(0, into).map_or(0, |end| end + 1)
    }
}
