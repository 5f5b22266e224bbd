//! The words that the walk adds to a sample: items, leaf first, each a word and the bytes that it announces.

/// Longer names and paths are cut.
pub const MAX_TEXT_BYTES: usize = 512;
/// Covers several hundred lines. Instructions beyond have no line.
pub const MAX_LINE_TABLE_BYTES: usize = 8 << 10;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// Its bytes are the key of its code, and its value is its instruction. The items that describe the code come
    /// before it, unless this CPU sent them a moment ago.
    Frame = 1,
    /// The frames since the last of these belong to one call of the evaluation loop.
    Entry,
    /// The walk was whole.
    Root,
    /// For these three, the value is the bytes of a character.
    Name,
    File,
    /// The qualified name, where the code has none.
    Qualifier,
    /// The value is the first line.
    LineTable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub tag: Tag,
    pub value: u32,
    pub bytes: &'a [u8],
}

impl<'a> Item<'a> {
    #[inline(always)]
    pub fn header(tag: Tag, bytes: usize, value: u32) -> u64 {
        tag as u64 | (bytes as u64) << 8 | u64::from(value) << 32
    }

    /// The items in `words`, up to the first that makes no sense.
    pub fn all(mut words: &'a [u64]) -> impl Iterator<Item = Self> {
        use Tag::{Entry, File, Frame, LineTable, Name, Qualifier, Root};
        core::iter::from_fn(move || {
            let header = *words.split_off_first()?;
            let tags = [Frame, Entry, Root, Name, File, Qualifier, LineTable];
            let tag = tags.into_iter().find(|tag| *tag as u8 == header as u8)?;
            let length = (header as u32 >> 8) as usize;
            let bytes: &[u8] = bytemuck::cast_slice(words.split_off(..length.div_ceil(8))?);
            Some(Self { tag, value: (header >> 32) as u32, bytes: bytes.get(..length)? })
        })
    }

    /// Of a [`Tag::Frame`].
    pub fn key(&self) -> u64 {
        self.bytes.first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes))
    }
}
