//! Stores stacks compactly, with frames that are not yet named.

use std::{cell::RefCell, rc::Rc, sync::LazyLock};

use foldhash::{HashMap, fast::RandomState};
use indexmap::{IndexMap, IndexSet};
use profiler_common::record::Header;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::resolver::UserFrame;
use crate::{
    process::Shared,
    profile::{Labels, TRUNCATED, Text},
    runtimes::{LateName, Name},
    symbols::{Binary, File, KernelName, KernelNames, SymbolCache},
};

/// An index into [`StackTable::stacks`].
pub type StackId = u32;

/// A sample, ready to be counted.
#[derive(Clone)]
pub struct Resolved<'a> {
    pub header: &'a Header,
    pub process_id: u64,
    pub labels: &'a Rc<Labels>,
    /// From a runtime. It takes the place of the kernel's.
    pub thread_name: Option<Text>,
    /// The labels that the program has set for its current request.
    pub request: Option<Rc<Labels>>,
    pub stack: Stack<'a>,
}

#[derive(Clone, Copy)]
pub enum Stack<'a> {
    Frames(Frames<'a>),
    /// One that is counted in round after round.
    Kept(&'a StackTable, StackId),
    /// The kernel's part of `Frames`, in place of that of a kept one.
    Joined(Frames<'a>, &'a StackTable, StackId),
    Marker(Marker),
}

/// Leaf first.
#[derive(Clone, Copy)]
pub struct Frames<'a> {
    pub kernel: &'a [u64],
    pub user: &'a [UserFrame],
    pub is_truncated: bool,
    pub time: u64,
}

/// A [`Resolved`] whose stack is in a table.
pub struct KeptSample {
    pub header: Header,
    pub process_id: u64,
    pub labels: Rc<Labels>,
    pub thread_name: Option<Text>,
    pub stack: StackId,
}

impl KeptSample {
    pub fn resolved<'a>(&'a self, table: &'a StackTable) -> Resolved<'a> {
        let Self { header, process_id, labels, thread_name, stack } = self;
        let (thread_name, stack) = (thread_name.clone(), Stack::Kept(table, *stack));
        Resolved { header, process_id: *process_id, labels, thread_name, request: None, stack }
    }
}

/// A frame that is not code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Marker {
    Truncated,
    /// The other three stand for resident memory that no sample accounts for.
    BeforeProfiling,
    Inherited,
    Unattributed,
}

impl Marker {
    pub fn text(self) -> &'static str {
        match self {
            Self::Truncated => TRUNCATED,
            Self::BeforeProfiling => "[before profiling]",
            Self::Inherited => "[inherited]",
            Self::Unattributed => "[unattributed]",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FrameKey {
    /// `file` is an index into [`StackTable::files`].
    Native {
        file: u32,
        address: u64,
    },
    Kernel {
        address: u64,
        version: u32,
    },
    /// An index into [`StackTable::names`].
    Named(u32),
    /// An index into [`StackTable::late_names`].
    Late(u32),
    Unknown,
    Marker(Marker),
}

pub struct UsedFile {
    pub file: Rc<File>,
    pub binary: Option<Shared<Binary>>,
}

/// The maps that are keyed by the address of an `Rc` also hold it, so that the address is not reused.
#[derive(Default)]
pub struct StackTable {
    pub files: IndexMap<*const File, UsedFile, RandomState>,
    pub names: IndexSet<Name, RandomState>,
    pub late_names: IndexMap<*const RefCell<Option<Name>>, LateName, RandomState>,
    /// A kernel frame is named when it is first seen, if it can be: its module may be gone by the end.
    pub frames: IndexMap<FrameKey, Option<Box<KernelName>>, RandomState>,
    pub stacks: IndexSet<Box<[u32]>, RandomState>,
    /// Finds a native stack with one look-up, in place of one for each frame.
    by_digest: HashMap<[u64; 2], StackId>,
    digested: Vec<[u64; 2]>,
    stack_bytes: usize,
    /// The one that is being added.
    stack: Vec<u32>,
}

impl StackTable {
    /// Returns the stack's ID, and whether it is whole. Once `limit_bytes` are used, a new one keeps only its leaf, and
    /// after `leaves_bytes` more not even that. A kept stack has been held to a limit already.
    pub fn add(
        &mut self,
        stack: Stack,
        symbols: &mut SymbolCache,
        limit_bytes: usize,
        leaves_bytes: usize,
    ) -> (StackId, bool) {
        self.stack.clear();
        match stack {
            Stack::Frames(frames) => {
                let digest = self.digest(frames, symbols);
                if let Some(known) = digest.and_then(|digest| self.by_digest.get(&digest)) {
                    return (*known, true);
                }
                let whole = self.intern(frames, symbols, usize::MAX, self.heap_bytes() < limit_bytes);
                self.by_digest.extend(digest.zip(whole));
                let leaf_frames = usize::from(self.heap_bytes() < limit_bytes.saturating_add(leaves_bytes));
                return (
                    whole.or_else(|| self.intern(frames, symbols, leaf_frames, true)).unwrap_or(0),
                    whole.is_some(),
                );
            }
            Stack::Kept(table, id) => table.stacks[id as usize].iter().for_each(|it| self.import(table, *it, symbols)),
            Stack::Joined(frames, table, id) => {
                self.push_kernel_frames(frames, symbols, usize::MAX, true);
                let is_kernel =
                    |it: &&u32| matches!(table.frames.get_index(**it as usize), Some((FrameKey::Kernel { .. }, _)));
                table.stacks[id as usize].iter().skip_while(is_kernel).for_each(|it| self.import(table, *it, symbols));
            }
            Stack::Marker(marker) => _ = self.push_frame(FrameKey::Marker(marker), symbols, true),
        }
        (self.finish_stack(true).unwrap_or(0), true)
    }

    /// As [`Self::add`], with the rest of the sample.
    pub fn keep(&mut self, sample: &Resolved, symbols: &mut SymbolCache, limit_bytes: usize) -> (KeptSample, bool) {
        let (stack, is_whole) = self.add(sample.stack, symbols, limit_bytes, limit_bytes / 8);
        let Resolved { header, process_id, labels, thread_name, .. } = sample.clone();
        (KeptSample { header: *header, process_id, labels: labels.clone(), thread_name, stack }, is_whole)
    }

    /// Drops all stacks but those of `ids`, which it renumbers.
    pub fn retain<'a>(&mut self, ids: impl Iterator<Item = &'a mut StackId>, symbols: &mut SymbolCache) {
        let (old, mut renumbered) = (std::mem::take(self), HashMap::default());
        for id in ids {
            *id = *renumbered.entry(*id).or_insert_with(|| self.add(Stack::Kept(&old, *id), symbols, usize::MAX, 0).0);
        }
    }

    /// An estimate that includes the finished profile, which is the larger part.
    pub fn heap_bytes(&self) -> usize {
        2 * self.stack_bytes
            + 32 * self.by_digest.len()
            + 200 * (self.frames.len() + self.names.len())
            + 120 * self.late_names.len()
            + 600 * self.files.len()
    }

    /// Names the kernel frames that were seen while the kernel's symbols were being read.
    pub fn name_kernel_frames(&mut self, kernel: &mut KernelNames) {
        for (key, name) in self.frames.iter_mut().filter(|(_, name)| name.is_none()) {
            if let FrameKey::Kernel { address, version } = key {
                *name = Some(Box::new(kernel.name(*address, *version)));
            }
        }
    }

    /// Asks for the names that are still missing.
    pub fn want_names(&self, symbols: &mut SymbolCache) {
        for key in self.frames.keys() {
            if let FrameKey::Native { file, address } = key
                && let Some(binary) = &self.files[*file as usize].binary
            {
                symbols.want_name(binary, *address);
            }
        }
        self.files
            .values()
            .filter_map(|used| used.binary.as_ref())
            .for_each(|binary| symbols.look_for_better_names(binary));
    }

    /// `None` for a stack with a runtime's frames. A file counts by its address, so the table has to hold it.
    fn digest(&mut self, frames: Frames, symbols: &SymbolCache) -> Option<[u64; 2]> {
        // Secret, so that no program can choose two stacks with one digest.
        static SEED: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
        self.digested.clear();
        self.digested.push([frames.kernel.len() as u64, frames.is_truncated.into()]);
        let version_of = |address| symbols.kernel.version_of(address, frames.time);
        self.digested.extend(frames.kernel.iter().map(|&address| [address, version_of(address).into()]));
        for frame in frames.user {
            self.digested.push(match frame {
                UserFrame::File(file, address) => [*address, Rc::as_ptr(file).addr() as u64],
                UserFrame::Unknown => [0, 0],
                UserFrame::Named(_) | UserFrame::Late(_) => return None,
            });
        }
        Some(bytemuck::cast(xxh3_128_with_seed(bytemuck::cast_slice(&self.digested), *SEED)))
    }

    fn intern(&mut self, frames: Frames, symbols: &mut SymbolCache, depth: usize, may_grow: bool) -> Option<StackId> {
        self.stack.clear();
        self.push_kernel_frames(frames, symbols, depth, may_grow)?;
        for frame in frames.user.iter().take(depth - self.stack.len()) {
            let key = self.key_of(frame, symbols, may_grow)?;
            self.push_frame(key, symbols, may_grow)?;
        }
        if frames.is_truncated || self.stack.len() < frames.kernel.len() + frames.user.len() {
            self.push_frame(FrameKey::Marker(Marker::Truncated), symbols, may_grow)?;
        }
        self.finish_stack(may_grow)
    }

    fn push_kernel_frames(
        &mut self,
        frames: Frames,
        symbols: &mut SymbolCache,
        depth: usize,
        may_grow: bool,
    ) -> Option<()> {
        let mut is_return_address = false;
        for address in frames.kernel.iter().take(depth) {
            // A call may be the last instruction of its function.
            let address = address.wrapping_sub(is_return_address.into());
            let version = symbols.kernel.version_of(address, frames.time);
            self.push_frame(FrameKey::Kernel { address, version }, symbols, may_grow)?;
            let name = self.stack.last().and_then(|frame| self.frames[*frame as usize].as_ref());
            is_return_address = !name.is_some_and(|name| name.resumes_next);
        }
        Some(())
    }

    fn import(&mut self, from: &Self, frame: u32, symbols: &mut SymbolCache) {
        let Some((key, kernel_name)) = from.frames.get_index(frame as usize) else { return };
        let user_frame = match *key {
            FrameKey::Native { file, address } => UserFrame::File(from.files[file as usize].file.clone(), address),
            FrameKey::Named(index) => UserFrame::Named(from.names[index as usize].clone()),
            FrameKey::Late(index) => UserFrame::Late(from.late_names[index as usize].clone()),
            FrameKey::Kernel { .. } if kernel_name.is_some() => {
                return self.stack.push(self.frames.insert_full(*key, kernel_name.clone()).0 as u32);
            }
            _ => return self.push_frame(*key, symbols, true).unwrap_or_default(),
        };
        self.key_of(&user_frame, symbols, true).and_then(|key| self.push_frame(key, symbols, true));
    }

    fn key_of(&mut self, frame: &UserFrame, symbols: &mut SymbolCache, may_grow: bool) -> Option<FrameKey> {
        Some(match frame {
            UserFrame::File(file, _) if !may_grow && !self.files.contains_key(&Rc::as_ptr(file)) => return None,
            UserFrame::File(file, address) => {
                let entry = self.files.entry(Rc::as_ptr(file));
                let index = entry.index() as u32;
                entry.or_insert_with(|| UsedFile { file: file.clone(), binary: symbols.binary(file) });
                FrameKey::Native { file: index, address: *address }
            }
            UserFrame::Named(name) => {
                let known = self.names.get_index_of(name);
                FrameKey::Named(known.or_else(|| may_grow.then(|| self.names.insert_full(name.clone()).0))? as u32)
            }
            UserFrame::Late(name) => {
                let (address, names) = (Rc::as_ptr(name), &mut self.late_names);
                let known = names.get_index_of(&address);
                FrameKey::Late(known.or_else(|| may_grow.then(|| names.insert_full(address, name.clone()).0))? as u32)
            }
            UserFrame::Unknown => FrameKey::Unknown,
        })
    }

    fn finish_stack(&mut self, may_grow: bool) -> Option<StackId> {
        let new = || {
            self.stack_bytes += size_of_val(&*self.stack) + 48;
            self.stack.as_slice().into()
        };
        match self.stacks.get_index_of(self.stack.as_slice()) {
            Some(index) => Some(index as u32),
            None => may_grow.then(new).map(|stack| self.stacks.insert_full(stack).0 as u32),
        }
    }

    fn push_frame(&mut self, key: FrameKey, symbols: &mut SymbolCache, may_grow: bool) -> Option<()> {
        let index = match self.frames.get_index_of(&key) {
            Some(index) => index,
            None if !may_grow => return None,
            None => {
                let mut kernel_name = None;
                match key {
                    FrameKey::Kernel { address, version } => {
                        kernel_name = symbols.kernel.name_now(address, version).map(Box::new)
                    }
                    FrameKey::Native { file, address } => {
                        self.files[file as usize].binary.iter().for_each(|binary| symbols.want_name(binary, address));
                    }
                    _ => {}
                }
                self.frames.insert_full(key, kernel_name).0
            }
        };
        self.stack.push(index as u32);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::{KernelQueries, Namer};

    const TEXT: u64 = 0x1000;
    /// Of 0x100 bytes each, with no padding.
    const FUNCTIONS: [&str; 7] =
        ["do_exit", "do_group_exit", "vfs_read", "asm_exc_page_fault", "el1h_64_irq", "srso_return_thunk", "last"];

    struct Kernel;

    impl KernelQueries for Kernel {
        fn describe(&self, address: u64) -> Option<String> {
            Some(format!("{}+{:#x}/0x100", FUNCTIONS[(address - TEXT) as usize >> 8], address & 0xff))
        }

        fn address_of(&self, name: &str) -> Option<u64> {
            [("_stext", TEXT), ("_etext", 2 * TEXT)].into_iter().find(|(it, _)| *it == name).map(|(_, it)| it)
        }
    }

    #[test]
    fn a_functions_first_byte_is_a_return_address_unless_the_kernel_resumes_there() {
        let kernel = KernelNames::start(Some(Box::new(Kernel)));
        let mut symbols = SymbolCache::new(Default::default(), Namer::new(None, None), kernel, &Default::default());
        let mut table = StackTable::default();
        for (leaf, expected) in [(0, "do_group_exit"), (3, "vfs_read"), (4, "vfs_read"), (5, "vfs_read")] {
            let frames =
                Frames { kernel: &[TEXT + (leaf << 8), TEXT + 0x200], user: &[], is_truncated: false, time: 0 };
            let (stack, _) = table.add(Stack::Frames(frames), &mut symbols, usize::MAX, 0);
            let name = |frame: &u32| table.frames[*frame as usize].clone().unwrap().name.unwrap();
            let names: Vec<_> = table.stacks[stack as usize].iter().map(name).collect();
            assert_eq!(names, [FUNCTIONS[leaf as usize], expected]);
        }
    }
}
