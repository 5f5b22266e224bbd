//! The user-mode part of a sample is a list of items, leaf first, which the walkers append.
//!
//! An item starts with a word that holds, from the low bits up, 4 bits of tag, 4 of walker and a 56-bit operand. User
//! addresses fit the operand. The tag says how many words follow.

use crate::{
    unwind::End,
    walker::{CodeKey, RuntimeFrame, WalkerId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// A frame on the thread's stack, whichever walker steps over it. `address` is inside the frame's current
    /// instruction, so a return address comes minus one.
    Machine { address: u64, sp: u64 },
    /// It names the machine frame before it, and has its `sp`. In a chain `sp` is 0, and the next `Entry` gives it.
    Frame { frame: RuntimeFrame, sp: u64 },
    /// The frames since the previous `Entry` run in one call of the interpreter's loop. `sp` is any address in that
    /// call's machine frame, or 0 if the interpreter keeps none.
    Entry { sp: u64 },
    /// Why a chain ends. It is missing if the sample had no space for more.
    ChainEnd(End),
    /// Whatever else a walker has to tell the daemon, such as a function's name.
    Data(Data<'a>),
}

/// The runtime defines what `kind` and `value` mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data<'a> {
    pub kind: u8,
    pub value: u32,
    pub bytes: &'a [u8],
}

const MACHINE: u64 = 0;
const FRAME: u64 = 1;
const ENTRY: u64 = 2;
const CHAIN_END: u64 = 3;
const DATA: u64 = 4;

#[inline(always)]
fn first_word(tag: u64, walker: WalkerId, operand: u64) -> u64 {
    tag | u64::from(walker & 15) << 4 | operand << 8
}

#[inline(always)]
pub fn machine_frame(address: u64, sp: u64) -> [u64; 2] {
    [first_word(MACHINE, 0, sp), address]
}

/// The stack pointer of the machine frame that starts with `word`, if one does.
#[inline(always)]
pub fn machine_frame_sp(word: u64) -> Option<u64> {
    (word & 15 == MACHINE).then_some(word >> 8)
}

/// The size of a machine frame at `sp` that `next_word` follows, with the frame that names it if there is one.
#[inline(always)]
pub fn machine_frame_words(next_word: u64, sp: u64) -> u64 {
    if next_word & 15 == FRAME && next_word >> 8 == sp { 5 } else { 2 }
}

#[inline(always)]
pub fn runtime_frame(walker: WalkerId, frame: RuntimeFrame, sp: u64) -> [u64; 3] {
    [first_word(FRAME, walker, sp), frame.key.address, u64::from(frame.key.check) << 32 | u64::from(frame.position)]
}

#[inline(always)]
pub fn entry(walker: WalkerId, sp: u64) -> [u64; 1] {
    [first_word(ENTRY, walker, sp)]
}

#[inline(always)]
pub fn chain_end(walker: WalkerId, end: End) -> [u64; 1] {
    [first_word(CHAIN_END, walker, end as u64)]
}

/// A [`Data`] item without bytes.
#[inline(always)]
pub fn empty_data(walker: WalkerId, kind: u8, value: u32) -> u64 {
    first_word(DATA, walker, u64::from(kind) | u64::from(value) << 24)
}

/// Makes [`empty_data`] the first word of an item whose `bytes` follow, padded with zeros to whole words.
#[inline(always)]
pub fn with_length(empty_data: u64, bytes: u16) -> u64 {
    empty_data | u64::from(bytes) << 16
}

/// Reads items, each with the walker that wrote it. It stops at the first one that is malformed.
#[derive(Clone, Copy, Default)]
pub struct Items<'a>(pub &'a [u64]);

impl<'a> Items<'a> {
    pub fn of(self, walker: WalkerId) -> impl Iterator<Item = Item<'a>> + Clone {
        self.filter(move |(writer, _)| *writer == walker).map(|(_, item)| item)
    }

    /// The address and stack pointer of each machine frame.
    pub fn machine_frames(self) -> impl Iterator<Item = (u64, u64)> {
        self.filter_map(|(_, item)| if let Item::Machine { address, sp } = item { Some((address, sp)) } else { None })
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = (WalkerId, Item<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut words = core::mem::take(&mut self.0);
        let first = *words.split_off_first()?;
        let operand = first >> 8;
        let item = match first & 15 {
            MACHINE => Item::Machine { address: *words.split_off_first()?, sp: operand },
            FRAME => {
                let (address, packed) = (*words.split_off_first()?, *words.split_off_first()?);
                let key = CodeKey { address, check: (packed >> 32) as u32 };
                Item::Frame { frame: RuntimeFrame { key, position: packed as u32 }, sp: operand }
            }
            ENTRY => Item::Entry { sp: operand },
            CHAIN_END => Item::ChainEnd(*End::ALL.get(operand as usize)?),
            DATA => {
                let length = usize::from((operand >> 8) as u16);
                let bytes: &[u8] = bytemuck::cast_slice(words.split_off(..length.div_ceil(8))?);
                Item::Data(Data { kind: operand as u8, value: (operand >> 24) as u32, bytes: bytes.get(..length)? })
            }
            _ => return None,
        };
        self.0 = words;
        Some(((first >> 4 & 15) as WalkerId, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_read_back_as_they_were_written() {
        let (sp, key) = (0x00ff_ffff_ffff_fff8, CodeKey { address: u64::MAX, check: 0x8000_0001 });
        let frame = RuntimeFrame { key, position: u32::MAX - 1 };
        let name = [with_length(empty_data(15, 255, u32::MAX), 3), u64::from_le_bytes(*b"abc\0\0\0\0\0")];
        let words = [
            &machine_frame(7, sp)[..],
            &name,
            &runtime_frame(15, frame, sp),
            &entry(2, 8),
            &chain_end(2, End::TooDeep),
        ];
        let expected = [
            (0, Item::Machine { address: 7, sp }),
            (15, Item::Data(Data { kind: 255, value: u32::MAX, bytes: b"abc" })),
            (15, Item::Frame { frame, sp }),
            (2, Item::Entry { sp: 8 }),
            (2, Item::ChainEnd(End::TooDeep)),
        ];
        let words = words.concat();
        assert_eq!(Items(&words).collect::<Vec<_>>(), expected);
        assert_eq!(Items(&words[..6]).collect::<Vec<_>>(), expected[..2]);
    }
}
