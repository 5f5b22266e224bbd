//! The parser: the only process that reads untrusted binaries. It has no privileges, so a file that crashes it,
//! exhausts its memory or takes it over costs only a restart.

use std::{
    fs::File,
    io,
    num::NonZeroUsize,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use lru::LruCache;

use super::{
    jit_names::JitNames,
    opener_link::OpenerLink,
    protocol::{Failure, Locator, NameTable, OpenRequest, Opened, Reply, Request, RuntimeFacts, Stamp, Version},
    wire,
};
use crate::binary::{self, Files, Identity, Image, NameInfo, NameOptions, Names, Root, cfi::Cfi, dotnet::pdb};

/// Low enough for `ulimit -n 256`.
pub const MAX_HELD_FILES: usize = 128;
const MAX_INDEXED_FILES: NonZeroUsize = NonZeroUsize::MIN.saturating_add(31);

/// Finds the runtimes that a binary contains.
pub type Inspect = fn(&Image) -> Vec<RuntimeFacts>;

/// Files are held from their first sample until they are named, so that it does no harm if they are deleted meanwhile.
pub struct HeldFiles(Mutex<LruCache<Stamp, Arc<Held>>>);

struct Held {
    file: File,
    /// As of when it was opened. For the vDSO's copy, or after an unlink, this differs from the daemon's stamp.
    stamp: Stamp,
    image: Image,
}

impl Default for HeldFiles {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(NonZeroUsize::MIN.saturating_add(MAX_HELD_FILES - 1))))
    }
}

impl HeldFiles {
    fn lock(&self) -> MutexGuard<'_, LruCache<Stamp, Arc<Held>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hold(&self, key: Stamp, file: File) -> Result<Arc<Held>, Failure> {
        let held = Arc::new(Held { stamp: Stamp::of(&file)?, image: Image::map(&file)?, file });
        // Closing a file can wait on its server, so it is done outside the lock.
        let _displaced = self.lock().push(key, held.clone());
        Ok(held)
    }
}

impl Held {
    /// `value`, which was read from the file, unless that was written to meanwhile.
    fn unless_changed<T>(&self, value: T) -> Result<T, Failure> {
        if self.stamp.is_content_of(&self.file, false)? { Ok(value) } else { Err(Failure::Changed) }
    }
}

/// One of the parser's threads.
pub struct Parser<'a> {
    held: &'a HeldFiles,
    opener: OpenerLink,
    inspect: Inspect,
    heap_bytes: usize,
    jits: JitNames,
    cfi: LruCache<Stamp, Cfi>,
    names: LruCache<Stamp, (NameOptions, Names)>,
}

impl<'a> Parser<'a> {
    pub fn new(held: &'a HeldFiles, inspect: Inspect, heap_bytes: usize) -> Self {
        Self {
            held,
            opener: OpenerLink::default(),
            inspect,
            heap_bytes,
            jits: JitNames::default(),
            cfi: LruCache::new(MAX_INDEXED_FILES),
            names: LruCache::new(MAX_INDEXED_FILES),
        }
    }

    pub fn serve(&mut self, daemon: &UnixStream) -> io::Result<()> {
        loop {
            let (request, mut links) = wire::receive(daemon)?;
            if let Some(link) = links.pop() {
                self.opener = OpenerLink::new(link.into());
            }
            let mut reply = self.answer(&request);
            if self.opener.take_failure() {
                self.forget_results_of(&request);
                reply = Err(Failure::OpenerLost);
            }
            wire::send(daemon, &reply, &[])?;
        }
    }

    fn answer(&mut self, request: &Request) -> Result<Reply, Failure> {
        match request {
            Request::Open { locator, known } => self.open(locator.clone(), *known).map(Reply::Opened),
            Request::Rules { file, first, count, debug_files } => self.rules(file, *first, *count, debug_files),
            Request::Names { file, addresses, options } => self.names(file, addresses, options.clone()),
            Request::Release { keep } => Ok(self.release(keep)),
            Request::JitNames { process, addresses } => {
                let open = |source| self.opener.open(&OpenRequest::Jit(process.clone(), source)).ok();
                Ok(Reply::JitNames(self.jits.look_up(process, addresses, open)))
            }
            Request::PdbLines { pids, file, positions } => {
                let (opened, _) =
                    self.opener.open(&OpenRequest::Pdb { pids: pids.clone(), path: file.path.clone().into() })?;
                Ok(Reply::PdbLines(pdb::look_up(&opened, &file.id, positions)?))
            }
            Request::ProbePoints(locator) => {
                let (file, stamp, _) = self.open_mapped(locator.clone())?;
                let held = self.held.hold(stamp, file)?;
                held.unless_changed(Reply::ProbePoints(stamp, binary::allocators::probe_points(&held.image)))
            }
            Request::GoVariables(version) => {
                let held = self.reopen(version)?;
                held.unless_changed(Reply::GoVariables(binary::go::Variables::of(&held.image)))
            }
            _ => Err(Failure::Denied),
        }
    }

    /// Without the opener, files seemed to be missing that may not be.
    fn forget_results_of(&mut self, request: &Request) {
        match request {
            Request::Rules { file, .. } => drop(self.cfi.pop(&file.stamp)),
            Request::Names { file, .. } => drop(self.names.pop(&file.stamp)),
            Request::JitNames { process, .. } => self.jits.forget_inherited(process.id),
            _ => {}
        }
    }

    fn open(&mut self, locator: Locator, known: Option<Stamp>) -> Result<Opened, Failure> {
        let (file, stamp, is_live) = self.open_mapped(locator)?;
        let already = self.held.lock().get(&stamp).cloned();
        let held = already.map_or_else(|| self.held.hold(stamp, file), Ok)?;
        let identity = (known != Some(stamp)).then(|| Identity::of(&held.image)).transpose();
        let runtimes = if known == Some(stamp) { Vec::new() } else { (self.inspect)(&held.image) };
        held.unless_changed(Opened { stamp, is_live, runtimes, identity: held.unless_changed(identity)?? })
    }

    fn open_mapped(&self, locator: Locator) -> Result<(File, Stamp, bool), Failure> {
        let vdso_stamp = (locator.inode == 0).then(|| Stamp { device: locator.device, ..Stamp::default() });
        let (file, is_live) = self.opener.open(&OpenRequest::Mapped(locator))?;
        let stamp = vdso_stamp.map_or_else(|| Stamp::of(&file), Ok)?;
        Ok((file, stamp, is_live))
    }

    fn reopen(&self, version: &Version) -> Result<Arc<Held>, Failure> {
        let already = self.held.lock().get(&version.stamp).cloned();
        if let Some(held) = already.filter(|held| held.unless_changed(()).is_ok()) {
            return Ok(held);
        }
        let (file, stamp, is_live) = self.open_mapped(version.locator.clone())?;
        if stamp == version.stamp || version.stamp.is_content_of(&file, is_live)? {
            self.held.hold(version.stamp, file)
        } else {
            Err(Failure::Changed)
        }
    }

    fn rules(&mut self, version: &Version, first: u64, count: u64, debug_files: &[PathBuf]) -> Result<Reply, Failure> {
        let held = self.reopen(version)?;
        let mut find_debug_file = || {
            let files = &mut DebugFiles { opener: &self.opener, pids: &version.locator.pids };
            Some(binary::find_debug_file(&held.image, Path::new(&version.locator.path), debug_files, files)?.image)
        };
        let cfi = self.cfi.get_or_insert(version.stamp, || Cfi::of(held.image.clone()));
        held.unless_changed(Reply::Rules(cfi.pages(first, count, &mut find_debug_file)))
    }

    fn names(&mut self, version: &Version, addresses: &[u64], options: Option<NameOptions>) -> Result<Reply, Failure> {
        let held = self.reopen(version)?;
        let (info, lines) = match options {
            Some(options) => self.look_up(version, &held, addresses, options)?,
            None => (NameInfo::default(), vec![Vec::new(); addresses.len()]),
        };
        let cfi = self.cfi.get_or_insert(version.stamp, || Cfi::of(held.image.clone()));
        let starts = addresses.iter().map(|address| cfi.function_start(*address));
        held.unless_changed(Reply::Names(NameTable::new(info, starts.zip(lines))))
    }

    fn look_up(
        &mut self,
        version: &Version,
        held: &Held,
        addresses: &[u64],
        options: NameOptions,
    ) -> Result<(NameInfo, Vec<Vec<crate::profile::Line>>), binary::Error> {
        let kept = self.names.pop(&version.stamp).filter(|(kept, _)| *kept == options);
        let mut names = match kept {
            Some((_, names)) => names,
            None => {
                self.keep_names_within(self.heap_bytes / 2);
                let files = &mut DebugFiles { opener: &self.opener, pids: &version.locator.pids };
                Names::open(held.image.clone(), Path::new(&version.locator.path), files, options.clone())?
            }
        };
        // Inflating takes long, so what is kept gives way only to DWARF that may need most of the heap.
        if names.may_load_more_than(self.heap_bytes as u64 / 8) {
            self.keep_names_within(self.heap_bytes / 4);
        }
        let files = &mut DebugFiles { opener: &self.opener, pids: &version.locator.pids };
        let lines = names.lookup(addresses, files);
        let info = names.info();
        self.names.put(version.stamp, (options, names));
        Ok((info, lines))
    }

    fn keep_names_within(&mut self, limit_bytes: usize) {
        while self.names.iter().map(|(_, (_, names))| names.info().heap_bytes).sum::<usize>() > limit_bytes {
            self.names.pop_lru();
        }
    }

    fn release(&mut self, keep: &[Stamp]) -> Reply {
        self.cfi.clear();
        self.jits.release();
        let names: Vec<_> = std::iter::from_fn(|| self.names.pop_lru()).collect();
        for (stamp, (options, names)) in names {
            if let Some(names) = names.detach() {
                self.names.put(stamp, (options, names));
            }
        }
        let mut held = self.held.lock();
        let unwanted: Vec<Stamp> = held.iter().map(|(stamp, _)| *stamp).filter(|stamp| !keep.contains(stamp)).collect();
        let closed: Vec<_> = unwanted.iter().map(|stamp| held.pop(stamp)).collect();
        drop(held);
        drop(closed);
        crate::memory::heap::trim();
        Reply::Done
    }
}

struct DebugFiles<'a> {
    opener: &'a OpenerLink,
    pids: &'a [u32],
}

impl Files for DebugFiles<'_> {
    fn open(&mut self, root: Root, path: &Path) -> Option<File> {
        let request = OpenRequest::Path { pids: self.pids.to_vec(), root, path: path.into() };
        self.opener.open(&request).ok().map(|(file, _)| file)
    }
}
