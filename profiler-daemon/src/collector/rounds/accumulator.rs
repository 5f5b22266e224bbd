//! Counts the samples of one profile, with frames that are not yet named.

use std::{cell::RefCell, rc::Rc};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use profiler_common::record::{Header, KIND_RUNNABLE};

use crate::{
    collector::resolver::UserFrame,
    process::Shared,
    profile::{Labels, Text},
    runtimes::{LateName, Name},
    symbols::{Binary, File, KernelName, KernelNames, SymbolCache},
};

const OTHER: &str = "__other__";

/// A sample, ready to be counted.
pub struct Resolved<'a> {
    pub header: &'a Header,
    pub process_id: u64,
    pub labels: &'a Rc<Labels>,
    /// From a runtime. It takes the place of the kernel's.
    pub thread_name: Option<Text>,
    pub kernel_frames: &'a [u64],
    pub user_frames: &'a [UserFrame],
    pub is_truncated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FrameKey {
    /// `file` is an index into [`Accumulator::files`].
    Native {
        file: u32,
        address: u64,
    },
    Kernel {
        address: u64,
        version: u32,
    },
    /// An index into [`Accumulator::names`].
    Named(u32),
    /// An index into [`Accumulator::late_names`].
    Late(u32),
    Unknown,
    Truncated,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LabelKey {
    /// An index into [`Accumulator::process_labels`].
    pub process: u32,
    pub comm: [u8; 16],
    pub thread: [u8; 16],
    pub thread_name: Option<Text>,
    pub kind: u8,
}

pub struct UsedFile {
    pub file: Rc<File>,
    pub binary: Option<Shared<Binary>>,
}

/// The maps that are keyed by the address of an `Rc` also hold it, so that the address is not reused.
#[derive(Default)]
pub struct Accumulator {
    pub files: IndexMap<*const File, UsedFile, RandomState>,
    pub names: IndexSet<Name, RandomState>,
    pub late_names: IndexMap<*const RefCell<Option<Name>>, LateName, RandomState>,
    pub process_labels: IndexMap<*const Labels, Rc<Labels>, RandomState>,
    /// A kernel frame is named when it is first seen, if it can be: its module may be gone by the end.
    pub frames: IndexMap<FrameKey, Option<Box<KernelName>>, RandomState>,
    pub stacks: IndexSet<Box<[u32]>, RandomState>,
    pub labels: IndexSet<LabelKey, RandomState>,
    /// The number and the weight of the samples of each stack and labels.
    pub samples: IndexMap<(u32, u32), [u64; 2], RandomState>,
    stack_bytes: usize,
    bytes_by_process: foldhash::HashMap<u64, usize>,
    stack: Vec<u32>,
}

impl Accumulator {
    /// Counts `sample`. Once `limit_bytes` are used, a new stack keeps only its leaf, and later a new process or
    /// thread counts under [`OTHER`]. Returns which of the two this sample lost.
    pub fn add(&mut self, sample: &Resolved, symbols: &mut SymbolCache, limit_bytes: usize) -> Option<&'static str> {
        // A process that has used much is limited earlier, which leaves space for the others.
        let (bytes_before, process_id) = (self.heap_bytes(), sample.process_id);
        let is_heavy = bytes_before > limit_bytes / 3 * 2
            && self.bytes_by_process.get(&process_id).is_some_and(|bytes| *bytes > limit_bytes / 32);
        let limit_bytes = if is_heavy { limit_bytes / 3 * 2 } else { limit_bytes };
        let may_grow = bytes_before < limit_bytes;
        let whole = self.intern_stack(sample, symbols, usize::MAX, may_grow);
        let leaf_frames = usize::from(self.heap_bytes() < limit_bytes / 8 * 9);
        let stack = whole.or_else(|| self.intern_stack(sample, symbols, leaf_frames, true)).unwrap_or(0);

        let Header { kind, weight, queued_weight, .. } = *sample.header;
        let own_key = self.label_key(sample, self.heap_bytes() < limit_bytes / 4 * 5);
        let key = own_key.clone().unwrap_or_else(|| self.others_key(kind));
        // After its wake-up, a thread that slept still waits for a CPU. That part counts as runnable.
        let queued = if kind == KIND_RUNNABLE { 0 } else { queued_weight.min(weight) };
        let parts = [(kind, 1, weight - queued), (KIND_RUNNABLE, 0, queued)];
        for (kind, count, weight) in parts.into_iter().filter(|(_, count, weight)| count + weight > 0) {
            let labels = self.labels.insert_full(LabelKey { kind, ..key.clone() }).0 as u32;
            let totals = self.samples.entry((stack, labels)).or_default();
            *totals = [totals[0] + count, totals[1] + weight];
        }
        if own_key.is_some() && self.heap_bytes() > bytes_before {
            *self.bytes_by_process.entry(process_id).or_default() += self.heap_bytes() - bytes_before;
        }
        own_key.map_or(Some("labels"), |_| whole.is_none().then_some("callers"))
    }

    fn label_key(&mut self, sample: &Resolved, may_grow: bool) -> Option<LabelKey> {
        let (Header { kind, comm, thread, .. }, address) = (*sample.header, Rc::as_ptr(sample.labels));
        let process = match self.process_labels.get_index_of(&address) {
            Some(index) => index,
            None => may_grow.then(|| self.process_labels.insert_full(address, sample.labels.clone()).0)?,
        };
        Some(LabelKey { process: process as u32, comm, thread, thread_name: sample.thread_name.clone(), kind })
            .filter(|key| may_grow || self.labels.contains(key))
    }

    fn others_key(&mut self, kind: u8) -> LabelKey {
        let entry = self.process_labels.entry(std::ptr::null());
        let (process, mut name) = (entry.index() as u32, [0; 16]);
        entry.or_insert_with(|| Rc::new(vec![("service".into(), OTHER.into())]));
        name[..OTHER.len()].copy_from_slice(OTHER.as_bytes());
        LabelKey { process, comm: name, thread: name, thread_name: None, kind }
    }

    /// An estimate that includes the finished profile, which is the larger part.
    pub fn heap_bytes(&self) -> usize {
        2 * self.stack_bytes
            + 200 * (self.frames.len() + self.names.len())
            + 120 * self.late_names.len()
            + 100 * self.samples.len()
            + 600 * (self.labels.len() + self.files.len())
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

    fn intern_stack(
        &mut self,
        sample: &Resolved,
        symbols: &mut SymbolCache,
        depth: usize,
        may_grow: bool,
    ) -> Option<u32> {
        self.stack.clear();
        for (index, address) in sample.kernel_frames.iter().enumerate().take(depth) {
            let address = address.wrapping_sub(u64::from(index > 0));
            let key = FrameKey::Kernel { address, version: symbols.kernel.version_of(address, sample.header.time) };
            self.push_frame(key, symbols, may_grow)?;
        }
        for frame in sample.user_frames.iter().take(depth - self.stack.len()) {
            let key = match frame {
                UserFrame::File(file, _) if !may_grow && !self.files.contains_key(&Rc::as_ptr(file)) => return None,
                UserFrame::File(file, address) => {
                    FrameKey::Native { file: self.intern_file(file, symbols), address: *address }
                }
                UserFrame::Named(name) => {
                    let known = self.names.get_index_of(name);
                    FrameKey::Named(known.or_else(|| may_grow.then(|| self.names.insert_full(name.clone()).0))? as u32)
                }
                UserFrame::Late(name) => {
                    let (address, names) = (Rc::as_ptr(name), &mut self.late_names);
                    let known = names.get_index_of(&address);
                    FrameKey::Late(
                        known.or_else(|| may_grow.then(|| names.insert_full(address, name.clone()).0))? as u32
                    )
                }
                UserFrame::Unknown => FrameKey::Unknown,
            };
            self.push_frame(key, symbols, may_grow)?;
        }
        if sample.is_truncated || self.stack.len() < sample.kernel_frames.len() + sample.user_frames.len() {
            self.push_frame(FrameKey::Truncated, symbols, may_grow)?;
        }
        let new = || {
            self.stack_bytes += size_of_val(&*self.stack) + 48;
            self.stack.as_slice().into()
        };
        match self.stacks.get_index_of(self.stack.as_slice()) {
            Some(index) => Some(index as u32),
            None => may_grow.then(new).map(|stack| self.stacks.insert_full(stack).0 as u32),
        }
    }

    fn intern_file(&mut self, file: &Rc<File>, symbols: &mut SymbolCache) -> u32 {
        let entry = self.files.entry(Rc::as_ptr(file));
        let index = entry.index() as u32;
        entry.or_insert_with(|| UsedFile { file: file.clone(), binary: symbols.binary(file) });
        index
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
