//! One version of a mapped file, and which version a mapping holds.

use std::{
    cell::{Cell, RefCell},
    hash::BuildHasher,
    path::Path,
    rc::Rc,
};

use foldhash::{HashMap, HashSet, quality::RandomState};
use profiler_common::unwind::PAGE_BYTES;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, StatxTimestamp};

use crate::{
    binary::{self, Identity},
    clock::{self, Time},
    helper::{Failure, Locator, Opened, RuntimeFacts, Stamp, Version},
    process::{Backing, Mapping, Process},
    profile::Text,
};

/// How long a file that crashed or stalled a helper is skipped.
const SKIP_NANOS: u64 = 60_000_000_000;

pub struct File {
    pub path: Text,
    pub stamp: Stamp,
    /// `None` if the file could not be read.
    pub elf: Option<Elf>,
    /// Finds it through the latest process that was seen to map it.
    pub(super) locator: RefCell<Locator>,
    /// When it was last known to be as `stamp` says.
    verified: Cell<Time>,
    pub(super) used_in_round: Cell<u64>,
    pub(super) held_in_round: Cell<Option<u64>>,
}

pub struct Elf {
    pub identity: Identity,
    pub runtimes: Vec<RuntimeFacts>,
    /// Equal for all files with the same code. Also the base of its code addresses, and so a multiple of the page size.
    pub key: u64,
}

/// What a mapping holds.
#[derive(Clone)]
pub enum Code {
    File(Rc<File>),
    /// Anonymous memory, or a file or part of one that is not ELF, such as a .NET assembly.
    Generated,
}

impl File {
    pub fn version(&self) -> Version {
        Version { locator: self.locator.borrow().clone(), stamp: self.stamp }
    }

    /// [`Elf::key`], or 0 for a file that could not be read.
    pub fn binary_key(&self) -> u64 {
        self.elf.as_ref().map_or(0, |elf| elf.key)
    }

    /// The ELF address of `address` in `mapping`, or in an unreadable file its offset.
    pub fn translate(&self, mapping: &Mapping, address: u64) -> Option<u64> {
        let offset = address.wrapping_add(mapping.to_offset);
        match &self.elf {
            Some(elf) if mapping.is_moved_text => Some(elf.identity.segments.first()?.address.wrapping_add(offset)),
            Some(elf) => elf.identity.elf_address(offset),
            None => Some(offset),
        }
    }

    /// What to add to an ELF address of the code in `mapping` to get its run-time address.
    pub fn bias_of(&self, mapping: &Mapping) -> Option<u64> {
        // The record of a program's first mapping has the length of all its segments, so the middle may not be code.
        let segments = self.elf.iter().flat_map(|elf| &elf.identity.segments);
        let starts = segments.map(|segment| segment.file_offset.wrapping_sub(mapping.to_offset));
        let mut addresses = [mapping.range.start.midpoint(mapping.range.end)].into_iter().chain(starts);
        let bias = |address: u64| Some(address.wrapping_sub(self.translate(mapping, address)?));
        addresses.find_map(|address| bias(address).filter(|_| mapping.range.contains(&address)))
    }

    /// Whether `mapping` lies after all the ELF file's own code, as the assemblies in a single-file .NET program do.
    pub(super) fn is_appended(&self, mapping: &Mapping) -> bool {
        let offset = mapping.range.start.wrapping_add(mapping.to_offset);
        let segments = self.elf.iter().flat_map(|elf| &elf.identity.segments);
        let code_end = segments.map(|segment| segment.file_offset.saturating_add(segment.file_size)).max();
        !mapping.is_moved_text && code_end.is_some_and(|end| offset >= end)
    }

    /// Whether a mapping that was made at `mapped` and sampled at `sampled` must have held this version.
    fn was_mapped(&self, mapped: Time, sampled: Time) -> bool {
        mapped <= self.verified.get() && self.stamp.changed <= clock::to_unix(sampled)
    }

    /// Checks a file of our own mounts without the helpers, in a way that cannot wait on any file system.
    fn verify_from_cache(&self) {
        let (now, flags) = (clock::now(), OFlags::PATH | OFlags::CLOEXEC);
        let handle = rustix::fs::openat2(CWD, &self.locator.borrow().path, flags, Mode::empty(), ResolveFlags::CACHED);
        let how = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let Ok(found) = handle.and_then(|handle| rustix::fs::statx(handle, "", how, StatxFlags::BASIC_STATS)) else {
            return;
        };
        let nanos = |time: StatxTimestamp| Stamp::nanos(time.tv_sec, time.tv_nsec.into());
        let (device, inode) = (rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino);
        if self.stamp
            == (Stamp {
                device,
                inode,
                size: found.stx_size,
                modified: nanos(found.stx_mtime),
                changed: nanos(found.stx_ctime),
            })
        {
            self.verified.set(now);
        }
    }
}

/// The latest version of each file, by the device and inode of its mappings.
#[derive(Default)]
pub struct Files {
    latest: HashMap<(u64, u64), Rc<File>>,
    /// Until when each file is skipped. Inode 0 stands for a whole device.
    skipped: HashMap<(u64, u64), Time>,
    /// The fingerprint of the names that each key stands for.
    names_by_key: HashMap<u64, u64>,
    /// Seeded at random, so that nobody can craft a binary with another's key.
    hasher: RandomState,
}

/// What must be asked of the helpers to learn what a mapping holds.
pub struct OpenQuery {
    pub locator: Locator,
    pub known: Option<Rc<File>>,
    sampled: Time,
    asked: Time,
}

pub fn locator(process: &Process, mapping: &Mapping) -> Locator {
    let (device, inode, path) = match &*mapping.backing {
        Backing::File { device, inode, path } => (*device, *inode, path.as_path()),
        _ => (vdso_device(mapping), 0, Path::new("[vdso]")),
    };
    let pids = [process.pid].iter().chain(&process.ancestors).copied().collect();
    Locator { pids, range: mapping.range.clone(), device, inode, path: path.into() }
}

/// 0 for a vDSO that is the same as ours. A 32-bit one has to be read from its process, which could have changed it, so
/// it is shared only with the process's forks.
fn vdso_device(mapping: &Mapping) -> u64 {
    if mapping.range.start > u32::MAX.into() { 0 } else { 1 << 63 | mapping.id }
}

impl Files {
    /// What `mapping` held when it was sampled, if that is known without asking.
    pub fn code_of(&self, process: &Process, mapping: &Mapping, sampled: Time) -> Result<Code, Box<OpenQuery>> {
        let id = match *mapping.backing {
            Backing::File { device, inode, .. } => (device, inode),
            Backing::Vdso => (vdso_device(mapping), 0),
            _ => return Ok(Code::Generated),
        };
        let known = self.latest.get(&id);
        // A mapping that was found in /proc may have been made at any time before the sample.
        let mapped = if mapping.since == 0 { sampled } else { mapping.since };
        // Where `stat` gives another device than the mapping, as among btrfs subvolumes, the inode may be another
        // file's.
        if let Some(file) = known.filter(|file| file.stamp.device == id.0) {
            let is_vdso = id.1 == 0;
            if !is_vdso && !file.was_mapped(mapped, sampled) {
                file.verify_from_cache();
            }
            if is_vdso || file.was_mapped(mapped, sampled) {
                return Ok(Code::File(file.clone()));
            }
        }
        let locator = locator(process, mapping);
        if self.is_skipped(&locator) {
            return Ok(unreadable(locator));
        }
        Err(Box::new(OpenQuery { locator, known: known.cloned(), sampled, asked: clock::now() }))
    }

    /// What the mapping held, and what went wrong, given the helpers' answer.
    pub fn accept(&mut self, question: OpenQuery, answer: Result<Opened, Failure>) -> (Code, Option<Failure>) {
        let OpenQuery { locator, known, sampled, asked } = question;
        // A file that was found by its path may have been rewritten since the process ran it.
        let is_what_ran = |opened: &Opened| opened.is_live || opened.stamp.changed <= clock::to_unix(sampled);
        let opened =
            match answer.and_then(|opened| if is_what_ran(&opened) { Ok(opened) } else { Err(Failure::Changed) }) {
                Ok(opened) => opened,
                Err(Failure::Binary(binary::Error::NotElf)) => return (Code::Generated, None),
                Err(failure) => {
                    self.note_failure(&locator, failure);
                    return (unreadable(locator), Some(failure));
                }
            };
        let id = (locator.device, locator.inode);
        let same = self.latest.get(&id).cloned().into_iter().chain(known).find(|file| file.stamp == opened.stamp);
        let file = same.unwrap_or_else(|| {
            let elf = opened.identity.map(|identity| {
                let key = self.key_of(&identity, opened.stamp);
                Elf { identity, runtimes: opened.runtimes, key }
            });
            Rc::new(new_file(locator.clone(), opened.stamp, elf))
        });
        file.verified.set(file.verified.get().max(asked));
        file.locator.replace(locator);
        self.latest.insert(id, file.clone());
        (Code::File(file), None)
    }

    /// Stripped and full copies of a program share a key. Full copies whose functions have different names do not.
    fn key_of(&mut self, identity: &Identity, stamp: Stamp) -> u64 {
        let aligned = |hash: u64| hash & !(PAGE_BYTES - 1);
        let Some(build_id) = &identity.build_id else { return aligned(self.hasher.hash_one(stamp)) };
        let key = aligned(self.hasher.hash_one((build_id, identity.fingerprint)));
        match identity.names_fingerprint {
            Some(names) if *self.names_by_key.entry(key).or_insert(names) != names => {
                aligned(self.hasher.hash_one((key, names)))
            }
            _ => key,
        }
    }

    /// Skips a file for a while if it crashed or stalled a helper. After a second stall, its whole device is skipped.
    pub fn note_failure(&mut self, locator: &Locator, failure: Failure) {
        if !matches!(failure, Failure::Stalled | Failure::Crashed) {
            return;
        }
        let path = Path::new(&locator.path);
        tracing::warn!("skipping {path:?} for a while: {}", failure.label().replace('_', " "));
        // Network and FUSE file systems have no disk, and so a major number of 0.
        let is_second_stall = failure == Failure::Stalled
            && rustix::fs::major(locator.device) == 0
            && self.skipped.keys().any(|(device, inode)| *device == locator.device && *inode != locator.inode);
        let inode = if is_second_stall { 0 } else { locator.inode };
        self.skipped.insert((locator.device, inode), clock::now() + SKIP_NANOS);
    }

    /// Goes on skipping the files that are skipped. Trying them while a helper is still stuck would get another stuck.
    pub fn prolong_skipping(&mut self) {
        self.skipped.values_mut().for_each(|until| *until = (*until).max(clock::now() + SKIP_NANOS / 10));
    }

    pub fn is_skipped(&self, locator: &Locator) -> bool {
        let is_listed = |inode| self.skipped.get(&(locator.device, inode)).is_some_and(|until| clock::now() < *until);
        is_listed(locator.inode) || is_listed(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<File>> {
        self.latest.values()
    }

    /// Forgets the files that nothing else refers to. Returns the keys of the rest.
    pub fn sweep(&mut self, is_cached: impl Fn(&u64) -> bool) -> HashSet<u64> {
        self.latest.retain(|_, file| Rc::strong_count(file) > 1);
        let in_use: HashSet<u64> = self.latest.values().filter_map(|file| Some(file.elf.as_ref()?.key)).collect();
        self.names_by_key.retain(|key, _| in_use.contains(key) || is_cached(key));
        self.skipped.retain(|_, until| clock::now() < *until);
        in_use
    }
}

fn new_file(locator: Locator, stamp: Stamp, elf: Option<Elf>) -> File {
    let (path, locator) = (locator.path.to_string_lossy().into(), locator.into());
    File { path, stamp, elf, locator, verified: 0.into(), used_in_round: 0.into(), held_in_round: None.into() }
}

pub fn unreadable(locator: Locator) -> Code {
    Code::File(Rc::new(new_file(locator, Stamp::default(), None)))
}
