//! The records of the ring buffer, as the eBPF programs sent them.

use profiler_common::{
    item::Items,
    notice::Notice,
    record::{COPY_PAGE_BYTES, Header, StackCopy},
    unwind::End,
};

pub enum Record<'a> {
    Sample(RawSample<'a>),
    Notice(Notice),
}

impl<'a> Record<'a> {
    pub(super) fn parse(words: &'a [u64]) -> Option<Self> {
        let notice = || bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(words)).ok().map(Self::Notice);
        RawSample::parse(words).map(Self::Sample).or_else(notice)
    }

    pub(super) fn time(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.header.time,
            Self::Notice(notice) => notice.time,
        }
    }
}

/// A view of one sample.
#[derive(Clone, Copy)]
pub struct RawSample<'a> {
    pub header: &'a Header,
    pub kernel_frames: &'a [u64],
    pub items: Items<'a>,
    pub copy: Option<CopiedStack<'a>>,
}

/// What is needed to finish a walk. The pages hold the process's private data: never store, log or serve them.
#[derive(Clone, Copy)]
pub struct CopiedStack<'a> {
    pub state: &'a StackCopy,
    /// Of each page.
    pub addresses: &'a [u64],
    pub pages: &'a [[u64; COPY_PAGE_BYTES as usize / 8]],
}

/// A process's or thread's name as the kernel keeps it: bytes, up to the first zero.
pub fn comm_bytes(comm: &[u8; 16]) -> &[u8] {
    comm.split(|byte| *byte == 0).next().unwrap_or_default()
}

impl<'a> RawSample<'a> {
    pub fn parse(words: &'a [u64]) -> Option<Self> {
        let mut rest = words;
        let mut take = |count: usize| rest.split_off(..count);
        let header: &Header = bytemuck::cast_slice(take(size_of::<Header>() / 8)?).first()?;
        let kernel_frames = take(header.kernel_frames.into())?;
        let items = Items(take(header.item_words.into())?);
        let copy = match usize::from(header.copy_pages) {
            0 => None,
            count => {
                let state = bytemuck::cast_slice(take(size_of::<StackCopy>() / 8)?).first()?;
                let addresses = take(count)?;
                let pages = rest.as_rchunks().1;
                Some(CopiedStack { state, addresses, pages: pages.get(pages.len().checked_sub(count)?..)? })
            }
        };
        Some(Self { header, kernel_frames, items, copy })
    }

    /// The parts of the record, without its unused words.
    pub fn parts(&self) -> [&'a [u64]; 6] {
        let [state, addresses, pages] = self.copy.map_or([&[][..]; 3], |copy| {
            [bytemuck::cast_slice(std::slice::from_ref(copy.state)), copy.addresses, copy.pages.as_flattened()]
        });
        let header = bytemuck::cast_slice(std::slice::from_ref(self.header));
        [header, self.kernel_frames, self.items.0, state, addresses, pages]
    }

    /// Whether the kernel could not finish the walk.
    pub fn is_unfinished(&self) -> bool {
        self.copy.is_some() || self.header.end == End::NoSpaceForCopy as u8
    }

    /// The record as it would have been sent without a copy of the stack.
    pub fn without_copy(&self) -> Vec<u64> {
        let end = if self.copy.is_some() { End::NoSpaceForCopy as u8 } else { self.header.end };
        let header = Header { copy_pages: 0, end, ..*self.header };
        let header: &[u64] = bytemuck::cast_slice(std::slice::from_ref(&header));
        [header, self.kernel_frames, self.items.0].concat()
    }
}
