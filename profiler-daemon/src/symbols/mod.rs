//! The symbol cache: from a process's address to a file and ELF address, and from there to a name.
//!
//! It never waits. When it lacks something it returns a request for the helpers, and the caller passes their answer in.

mod debug;
mod elf;
mod file;
mod kernel;
mod kernel_changes;
mod kernel_list;
mod kernel_lookup;
mod metered_cache;
mod naming;
mod proc_table;

use std::{path::PathBuf, rc::Rc};

use foldhash::HashSet;

pub use self::{
    elf::Binary,
    file::{Code, File, OpenQuery, locator, unreadable},
    kernel::{KERNEL_TEXT_BYTES, KernelName, KernelNames},
    kernel_changes::CodeChange,
    kernel_lookup::KernelQueries,
    metered_cache::CacheMetrics,
    naming::{Batch, Namer},
    proc_table::{ProcTable, ProcessLabels},
};
use self::{file::Files, metered_cache::MeteredCache};
use crate::{
    binary::NameOptions,
    cache::Retention,
    clock::Time,
    helper::{Failure, NameTable, Opened, Request, Stamp},
    process::{Mapping, Process, Shared},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheOptions {
    pub pid: Retention,
    pub build_id: Retention,
    pub same_file: Retention,
}

pub struct SymbolCache {
    /// By the process's ID, which unlike its PID is never reused.
    pids: MeteredCache<ProcTable>,
    /// By build ID and a fingerprint of the code, since two programs can have one ID.
    by_build_id: MeteredCache<Binary>,
    /// By device, inode, size and change times.
    by_file: MeteredCache<Binary>,
    pub files: Files,
    pub namer: Namer,
    pub kernel: KernelNames,
}

impl SymbolCache {
    pub fn new(options: CacheOptions, namer: Namer, kernel: KernelNames, metrics: &CacheMetrics) -> Self {
        Self {
            pids: MeteredCache::new("pid", options.pid, ProcTable::heap_bytes, metrics),
            by_build_id: MeteredCache::new("build_id", options.build_id, Binary::heap_bytes, metrics),
            by_file: MeteredCache::new("same_file", options.same_file, Binary::heap_bytes, metrics),
            files: Files::default(),
            namer,
            kernel,
        }
    }

    pub fn round(&self) -> u64 {
        self.pids.cache.round()
    }

    pub fn proc_table(&mut self, process: &Shared<Process>) -> Shared<ProcTable> {
        let id = process.borrow().id;
        self.pids.get_or_insert(id, || ProcTable::new(process.clone()))
    }

    /// What `mapping` held when the table's process was sampled.
    pub fn code_of(&self, table: &mut ProcTable, mapping: &Mapping, sampled: Time) -> Result<Code, Box<OpenQuery>> {
        let shared = table.process.clone();
        let process = shared.borrow();
        let known = table.code.get(&mapping.id).cloned();
        let is_new = known.is_none();
        let code = known.map_or_else(|| self.files.code_of(&process, mapping, sampled), Ok)?;
        if matches!(&code, Code::File(file) if file.is_appended(mapping)) {
            table.insert(mapping.id, Code::Generated);
            return Ok(Code::Generated);
        }
        if let Code::File(file) = &code
            && (file.used_in_round.replace(self.round()) != self.round() || is_new)
        {
            file.locator.replace(file::locator(&process, mapping));
        }
        if is_new {
            table.insert(mapping.id, code.clone());
        }
        Ok(code)
    }

    /// Takes the answer to a query from [`Self::code_of`], and returns what went wrong.
    pub fn accept_file(
        &mut self,
        table: &mut ProcTable,
        mapping_id: u64,
        question: OpenQuery,
        answer: Result<Opened, Failure>,
    ) -> Option<Failure> {
        let (code, failure) = self.files.accept(question, answer);
        if let Code::File(file) = &code {
            file.held_in_round.set(Some(self.round()));
        }
        table.insert(mapping_id, code);
        failure
    }

    /// The cache entry for a file's code, unless the file is unreadable.
    pub fn binary(&mut self, file: &Rc<File>) -> Option<Shared<Binary>> {
        let elf = file.elf.as_ref()?;
        let cache = if elf.identity.build_id.is_some() { &mut self.by_build_id } else { &mut self.by_file };
        let binary = cache.get_or_insert(elf.key, || Binary::new(file));
        binary.borrow_mut().seen_in(file);
        Some(binary)
    }

    /// The downloaded debug files of `file`.
    pub fn debug_files(&self, file: &File) -> Vec<PathBuf> {
        let binary = file.elf.as_ref().and_then(|elf| self.by_build_id.cache.peek(&elf.key));
        binary.map(|binary| self.namer.downloads(&binary.borrow())).unwrap_or_default()
    }

    pub fn want_name(&mut self, binary: &Shared<Binary>, address: u64) {
        self.namer.want(binary, address, self.pids.cache.round());
    }

    pub fn look_for_better_names(&mut self, binary: &Shared<Binary>) {
        self.namer.look_for_better_names(binary, self.pids.cache.round());
    }

    /// The requests for all names that are wanted, or only for those that cannot wait.
    pub fn name_requests(&mut self, all: bool) -> Vec<(Request, Batch)> {
        self.namer.batches(all, &self.files, self.pids.cache.round())
    }

    /// Stores names, and returns the requests that follow from them.
    pub fn accept_names(&mut self, batch: Batch, answer: Result<NameTable, Failure>) -> Vec<(Request, Batch)> {
        self.namer.accept(batch, answer, &mut self.files, self.pids.cache.round())
    }

    /// The files that the parser has opened for the current round.
    pub fn held_files(&self) -> Vec<Stamp> {
        let held = self.files.iter().filter(|file| file.held_in_round.get() == Some(self.round()));
        held.map(|file| file.stamp).take(crate::helper::MAX_HELD_FILES).collect()
    }

    /// Cleans the caches. Samples and profiles that are still being named keep the entries that they need alive.
    /// Returns the keys of the binaries that are still in use.
    pub fn next_round(&mut self) -> HashSet<u64> {
        self.pids.evict(|cache| {
            let tables = cache.iter().map(|held| held.value.borrow().process.clone());
            let ended: Vec<u64> =
                tables.filter(|process| process.borrow().has_ended()).map(|process| process.borrow().id).collect();
            ended.iter().for_each(|id| drop(cache.remove(id)));
            let round = cache.round();
            cache
                .iter()
                .filter(|held| held.last_used_round == round)
                .for_each(|held| held.value.borrow_mut().refresh());
            cache.next_round()
        });
        self.by_build_id.evict(|cache| cache.next_round());
        self.by_file.evict(|cache| cache.next_round());
        self.files.sweep(|key| self.by_build_id.cache.peek(key).is_some())
    }

    /// Labels are worked out again too, as the options that go into them may have changed.
    pub fn set_options(&mut self, caches: CacheOptions, names: Option<NameOptions>) {
        if self.namer.set_options(names) {
            let binaries = self.by_build_id.cache.iter().chain(self.by_file.cache.iter());
            binaries.for_each(|held| held.value.borrow_mut().forget_names());
        }
        self.pids.cache.iter().for_each(|held| held.value.borrow_mut().labels = None);
        self.pids.evict(|cache| cache.set_retention(caches.pid));
        self.by_build_id.evict(|cache| cache.set_retention(caches.build_id));
        self.by_file.evict(|cache| cache.set_retention(caches.same_file));
    }

    /// Evicts entries, even recently used ones, until the three caches fit `limit_bytes`. Returns how many were
    /// evicted.
    pub fn shrink_to(&mut self, limit_bytes: usize) -> usize {
        // Each may use what the others leave, and is sure of a quarter.
        let share = |others: usize| limit_bytes.saturating_sub(others).max(limit_bytes / 4);
        self.pids.shrink_to(share(self.by_build_id.bytes() + self.by_file.bytes()))
            + self.by_file.shrink_to(share(self.by_build_id.bytes() + self.pids.bytes()))
            + self.by_build_id.shrink_to(share(self.by_file.bytes() + self.pids.bytes()))
    }

    pub fn heap_bytes(&self) -> usize {
        self.pids.bytes() + self.by_build_id.bytes() + self.by_file.bytes() + self.kernel.heap_bytes()
    }
}
