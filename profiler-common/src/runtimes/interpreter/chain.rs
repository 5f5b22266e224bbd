//! Adds an interpreter's frames to a sample.
//!
//! A frame's *description* is the data items that name it. A function that replaces a freed one often gets its address,
//! and so do its strings. So a frame's key is a digest of the description itself, which comes before the frame unless
//! this CPU sent it a moment ago.

use bytemuck::Zeroable;

use super::Placement;
use crate::{
    arch::{Arch, Registers},
    item, opaque,
    record::{MAX_WORDS, Record},
    runtimes::memory::{Object, Process},
    scramble,
    unwind::{Cursor, End},
    walker::{CodeKey, RuntimeFrame, WalkerId},
};

/// Longer names and paths are cut.
pub const MAX_TEXT_BYTES: usize = 512;
/// Descriptions leave this much space for the frames that are still to come.
const RESERVED_WORDS: usize = 2048;
/// The most that a description takes: three texts and a few numbers.
const DESCRIPTION_WORDS: usize = 3 * (1 + MAX_TEXT_BYTES / 8) + 5;
const SENT_KEYS: usize = 2048;
const HINTS: usize = 256;

/// The process at the moment of the sample.
pub trait Sampled: Process {
    const ARCH: Arch;

    /// Copies the text at `address` with its zero byte, as far as it fits. Returns how many bytes that was, or 0.
    fn read_text(&self, into: &mut [u8], address: u64) -> usize;
}

/// What a CPU keeps from sample to sample, and what is too large for an eBPF stack.
#[repr(C)]
#[derive(Zeroable)]
pub struct Workspace {
    pub walker: u64,
    /// Differs between processes. When it changes, each function is described again, and the hints are forgotten.
    pub epoch: u64,
    /// Differs between threads, and changes with the epoch.
    pub thread_salt: u64,
    pub thread_pointer: u64,
    /// The innermost frame that the walker steered through, or zeros.
    pub steered: Cursor,
    /// Where the description that is being written starts in the record.
    start: usize,
    object: Object,
    /// Direct-mapped: each is a key and a value.
    hints: [[u64; 2]; HINTS],
    /// The descriptions that were sent in this epoch, direct-mapped.
    sent: [u64; SENT_KEYS],
}

pub struct Chain<'a, P> {
    pub process: P,
    pub binary: &'a Placement,
    /// Those of the leaf frame.
    pub registers: &'a Registers,
    pub work: &'a mut Workspace,
    pub record: &'a mut Record,
}

impl<P: Process> Process for Chain<'_, P> {
    #[inline(always)]
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        self.process.read(into, address)
    }
}

/// Reading.
impl<P: Sampled> Chain<'_, P> {
    /// Copies the first `bytes` of a structure, fewer than 256, for [`Self::field`].
    #[inline(always)]
    pub fn load(&mut self, address: u64, bytes: u16) -> bool {
        self.work.object.load(&self.process, address, bytes)
    }

    /// A field of the structure that was loaded last, in the low bits.
    #[inline(always)]
    pub fn field(&self, offset: u16) -> u64 {
        self.work.object.field(offset)
    }

    /// The word at an ELF address of the interpreter's binary.
    #[inline(always)]
    pub fn variable(&self, elf_address: u64) -> u64 {
        self.word(self.binary.address(elf_address), 0)
    }

    /// The length of the text at `address` with its zero byte, or 0. It takes the place of what was loaded.
    #[inline(always)]
    pub fn c_string_bytes(&mut self, address: u64) -> u64 {
        self.process.read_text(bytemuck::bytes_of_mut(&mut self.work.object), address) as u64
    }

    #[inline(always)]
    pub fn leaf_sp(&self) -> u64 {
        self.registers[P::ARCH.pt_regs.sp]
    }

    /// Whether `address` can be in a frame of the sampled thread. Only the main thread's stack is far from all others.
    #[inline(always)]
    pub fn is_above_leaf(&self, address: u64) -> bool {
        address.wrapping_sub(self.leaf_sp()) < 1 << 26
    }

    /// Whether `id` is the sampled thread's `pthread_self()`. Every C library keeps that at the thread pointer or just
    /// below it.
    #[inline(always)]
    pub fn is_own_thread(&self, id: u64) -> bool {
        self.work.thread_pointer.wrapping_sub(id) < 4096
    }

    /// The address and stack pointer of the machine frame at `position`, which starts at 0 and is advanced. Zeros
    /// after the last.
    #[inline(always)]
    pub fn next_machine_frame(&self, position: &mut u64) -> (u64, u64) {
        let index = (*position as usize).wrapping_add(self.record.header.kernel_frames.into());
        if index >= self.record.length {
            return (0, 0);
        }
        let word = |index: usize| self.record.words.get(opaque(index)).copied().unwrap_or(0);
        let Some(sp) = item::machine_frame_sp(word(index)) else { return (0, 0) };
        *position = position.wrapping_add(item::machine_frame_words(word(index.wrapping_add(2)), sp));
        (word(index.wrapping_add(1)), sp)
    }

    /// What [`Self::remember`] stored for this process lately, or 0.
    #[inline(always)]
    pub fn recall(&self, key: u64) -> u64 {
        let key = scramble(key ^ self.work.epoch);
        let [known, value] = self.work.hints[key as usize % HINTS];
        if known == key { value } else { 0 }
    }

    #[inline(always)]
    pub fn remember(&mut self, key: u64, value: u64) {
        let key = scramble(key ^ self.work.epoch);
        self.work.hints[key as usize % HINTS] = [key, value];
    }
}

/// Writing. Each method that adds an item says whether it could.
impl<P: Sampled> Chain<'_, P> {
    #[inline(always)]
    fn walker(&self) -> WalkerId {
        self.work.walker as WalkerId
    }

    #[inline(always)]
    pub fn start_description(&mut self) {
        self.work.start = self.record.length;
    }

    #[inline(always)]
    pub fn drop_description(&mut self) {
        self.record.length = self.work.start;
    }

    #[inline(always)]
    pub fn add_number(&mut self, kind: u8, value: u32) -> bool {
        self.record.push([item::empty_data(self.walker(), kind, value)])
    }

    #[inline(always)]
    pub fn add_text(&mut self, kind: u8, value: u32, address: u64, bytes: usize) -> bool {
        self.add_bytes::<MAX_TEXT_BYTES>(kind, value, address, bytes)
    }

    /// Adds up to `LIMIT` of the `bytes` at `address`.
    #[inline(always)]
    pub fn add_bytes<const LIMIT: usize>(&mut self, kind: u8, value: u32, address: u64, bytes: usize) -> bool {
        let empty_item = item::empty_data(self.walker(), kind, value);
        copy::<LIMIT>(&self.process, self.record, empty_item, address, bytes)
    }

    /// Adds a text that ends in a zero byte.
    #[inline(always)]
    pub fn add_c_string(&mut self, kind: u8, address: u64) -> bool {
        let empty_item = item::empty_data(self.walker(), kind, 0);
        copy_c_string(&self.process, self.record, empty_item, address)
    }

    /// Ends the description, and adds a frame that it names.
    #[inline(always)]
    pub fn add_described_frame(&mut self, position: u32) -> bool {
        let digest = self.digest::<DESCRIPTION_WORDS>(self.work.start, 0);
        if self.should_send(digest) {
            self.mark_sent(digest, true);
        } else {
            self.drop_description();
        }
        self.add_frame(RuntimeFrame { key: CodeKey { address: digest, check: 1 }, position })
    }

    #[inline(always)]
    pub fn add_frame(&mut self, frame: RuntimeFrame) -> bool {
        self.record.push(item::runtime_frame(self.walker(), frame, 0))
    }

    /// See [`item::Item::Entry`].
    #[inline(always)]
    pub fn add_entry(&mut self, sp: u64) -> bool {
        self.record.push(item::entry(self.walker(), sp))
    }

    /// Records why the chain ends. In a sample that is nearly full, a failure is left to mean a lack of space.
    #[inline(always)]
    pub fn end(&mut self, end: End) {
        if end == End::Complete || self.record.has_space_for(DESCRIPTION_WORDS + 8) {
            self.record.push(item::chain_end(self.walker(), end));
        }
    }

    /// Mixes the record's words from `start` on into `seed`. There are at most `LIMIT` of them.
    #[inline(always)]
    pub fn digest<const LIMIT: usize>(&self, start: usize, seed: u64) -> u64 {
        digest::<LIMIT>(self.record, start, seed)
    }

    /// Whether the description that is being written is new to the daemon, and leaves space for the other frames.
    #[inline(always)]
    pub fn should_send(&self, digest: u64) -> bool {
        self.work.sent[digest as usize % SENT_KEYS] != digest ^ self.work.epoch
            && self.work.start.wrapping_add(RESERVED_WORDS) <= MAX_WORDS
    }

    /// Whether `bytes` more of description leave space for the other frames.
    #[inline(always)]
    pub fn can_describe(&self, bytes: usize) -> bool {
        self.record.has_space_for(bytes / 8 + RESERVED_WORDS)
    }

    #[inline(always)]
    pub fn mark_sent(&mut self, digest: u64, is_sent: bool) {
        self.work.sent[digest as usize % SENT_KEYS] = if is_sent { digest ^ self.work.epoch } else { 0 };
    }
}

/// Inlined, it would keep `start` on the stack, where the verifier of 6.1 does not see that it has been checked.
#[inline(never)]
fn copy<const LIMIT: usize>(
    process: &impl Process,
    record: &mut Record,
    empty_item: u64,
    address: u64,
    bytes: usize,
) -> bool {
    let Some(start) = record.start_of(LIMIT / 8 + 2) else { return false };
    let bytes = opaque(bytes).min(LIMIT);
    let space = &mut record.words[start..start + LIMIT / 8 + 2];
    space[0] = item::with_length(empty_item, bytes as u16);
    space[1 + bytes / 8] = 0;
    let data: &mut [u8] = bytemuck::cast_slice_mut(&mut space[1..]);
    let is_read = process.read(&mut data[..bytes], address);
    if is_read {
        record.length = start + 1 + bytes.div_ceil(8);
    }
    is_read
}

#[inline(never)]
fn copy_c_string(process: &impl Sampled, record: &mut Record, empty_item: u64, address: u64) -> bool {
    const WORDS: usize = MAX_TEXT_BYTES / 8 + 2;
    let Some(start) = record.start_of(WORDS) else { return false };
    let space = &mut record.words[start..start + WORDS];
    let data: &mut [u8] = bytemuck::cast_slice_mut(&mut space[1..]);
    let bytes = opaque(process.read_text(&mut data[..=MAX_TEXT_BYTES], address).wrapping_sub(1));
    if bytes > MAX_TEXT_BYTES {
        return false;
    }
    space[0] = item::with_length(empty_item, bytes as u16);
    space[1 + bytes / 8] &= (1 << (bytes % 8 * 8)) - 1;
    record.length = start + 1 + bytes.div_ceil(8);
    true
}

/// It takes several words at a time, since each branch costs the verifier far more than an instruction.
#[inline(never)]
fn digest<const LIMIT: usize>(record: &Record, start: usize, mut digest: u64) -> u64 {
    const BLOCK_WORDS: usize = 4;
    for block in 0..LIMIT.div_ceil(BLOCK_WORDS) {
        // With a fresh index in each iteration, the verifier does not try every pair of start and end. With one for
        // each comparison, the compiler cannot merge them, which the verifier of 6.1 could not follow.
        let first = start.wrapping_add(block * BLOCK_WORDS);
        let index = opaque(first);
        if index > MAX_WORDS - BLOCK_WORDS || opaque(first) >= record.length {
            break;
        }
        let beyond = opaque(first.wrapping_sub(record.length)) as i64;
        for offset in 0..BLOCK_WORDS {
            let mask = opaque((beyond.wrapping_add(offset as i64) >> 63) as usize) as u64;
            digest = (digest ^ record.words[index + offset] & mask).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        }
    }
    scramble(digest)
}
