//! A process's executable mappings, both current and recently replaced.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    ffi::OsStr,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

use crate::{
    clock::Time,
    helper::{MAX_MAPPINGS, Usefulness, keep_most_useful},
    memory::headroom,
};

/// The most unresolved addresses to remember. The request that lists them must fit in a socket's buffer.
const MAX_MISSED: usize = 4096;
const MAX_REPLACED: usize = 1024;

/// Where a mapping's code comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    /// The device and inode that the mapping reports. On overlayfs and btrfs, `stat` reports different ones.
    File {
        device: u64,
        inode: u64,
        path: PathBuf,
    },
    Vdso,
    Anonymous,
}

impl Backing {
    pub fn new(device: u64, inode: u64, name: &Path) -> Self {
        let bytes = name.as_os_str().as_bytes();
        // Shared and huge anonymous memory have inodes too. .NET and the BEAM map their generated code from a memfd.
        let is_anonymous =
            [&b"/anon_hugepage"[..], b"/dev/zero", b"/SYSV", b"//anon", b"/memfd:doublemapper", b"/memfd:vmem"]
                .iter()
                .any(|prefix| bytes.starts_with(prefix));
        match bytes {
            b"[vdso]" => Self::Vdso,
            [b'/', ..] if inode != 0 && !is_anonymous => {
                let path = if bytes.starts_with(b"/memfd:") { without_deleted_mark(name) } else { name };
                Self::File { device, inode, path: path.to_owned() }
            }
            _ => Self::Anonymous,
        }
    }
}

/// `path` without the ` (deleted)` that the kernel appends for an unlinked file. A real name may end the same way, so
/// do not use this for a file that is just being mapped: such a file is rarely unlinked.
pub(super) fn without_deleted_mark(path: &Path) -> &Path {
    path.as_os_str().as_bytes().strip_suffix(b" (deleted)").map_or(path, |rest| Path::new(OsStr::from_bytes(rest)))
}

#[derive(Clone, Debug)]
pub struct Mapping {
    /// Identifies one `mmap` call. Forked children share the ID, and so do the remains of a partly replaced mapping.
    pub id: u64,
    pub range: Range<u64>,
    /// What to add to an address to get its offset in the file.
    pub to_offset: u64,
    pub backing: Rc<Backing>,
    /// When it was created. For a mapping found in /proc, this is a time before any sample that may need it.
    pub since: Time,
    /// Whether it replaced a file's code. The kernel may still have the unwind rules of that file.
    pub replaced_code: bool,
    /// Whether it is the program's code, copied to anonymous memory. `to_offset` then gives an offset from the start of
    /// that code, not of the file.
    pub is_moved_text: bool,
    /// When a sampled stack last had an address in it, or 0 if none has.
    pub last_sampled: Cell<Time>,
}

impl Mapping {
    pub fn new(range: Range<u64>, file_offset: u64, backing: Backing, since: Time) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            to_offset: file_offset.wrapping_sub(range.start),
            range,
            backing: Rc::new(backing),
            since,
            replaced_code: false,
            is_moved_text: false,
            last_sampled: Cell::new(0),
        }
    }

    /// Makes it the last to be dropped when there are too many mappings. Used for the program's own code.
    pub(super) fn pin(&self) {
        self.last_sampled.set(Time::MAX);
    }

    fn usefulness(&self) -> Usefulness {
        let inode = match *self.backing {
            Backing::File { inode, .. } => inode,
            Backing::Vdso => u64::MAX,
            Backing::Anonymous => 0,
        };
        Usefulness {
            last_sampled: self.last_sampled.get(),
            inode,
            bytes: self.range.end.wrapping_sub(self.range.start),
        }
    }

    fn part(&self, range: Range<u64>) -> Option<Self> {
        (!range.is_empty()).then(|| Self { range, ..self.clone() })
    }
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted by address, without overlaps. Shared with the parent until either process changes it.
    current: Rc<Vec<Mapping>>,
    /// Each replaced mapping and the time when it was replaced, oldest first.
    replaced: Vec<(Mapping, Time)>,
    /// The memory estimate assumes that every mapping has a path of this length.
    longest_path_bytes: usize,
    /// Whether mappings were dropped because there were too many.
    is_partial: bool,
    /// Sampled addresses that were in no mapping while `is_partial`. The next read of /proc restores their mappings.
    missed: RefCell<BTreeSet<u64>>,
}

impl AddressSpace {
    /// The address space of a forked child.
    pub fn inherit(&self) -> Self {
        Self { current: self.current.clone(), replaced: Vec::new(), missed: RefCell::default(), ..*self }
    }

    pub fn current(&self) -> &[Mapping] {
        &self.current
    }

    /// The mapping that is at `address` now.
    pub fn current_at(&self, address: u64) -> Option<&Mapping> {
        let index = self.current.partition_point(|mapping| mapping.range.end <= address);
        self.current.get(index).filter(|mapping| mapping.range.contains(&address))
    }

    /// The mapping that contained `address` at `time`. Also marks it as sampled, which decides which mappings are kept.
    pub fn find(&self, address: u64, time: Time) -> Option<&Mapping> {
        let holds = |mapping: &&Mapping| mapping.range.contains(&address) && mapping.since <= time;
        let index = self.current.partition_point(|mapping| mapping.range.end <= address);
        let replaced =
            || self.replaced.iter().filter(|(_, until)| time < *until).map(|(mapping, _)| mapping).find(holds);
        let found = self.current.get(index).filter(holds).or_else(replaced);
        match found {
            Some(mapping) => mapping.last_sampled.update(|last| last.max(time)),
            None if self.is_partial && self.missed.borrow().len() < MAX_MISSED => {
                self.missed.borrow_mut().insert(address);
            }
            None => {}
        }
        found
    }

    /// The current mapping at `address`.
    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.overlapping(&(address..address.saturating_add(1))).first()
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// The sampled addresses that were in no mapping, sorted.
    pub fn missed(&self) -> Vec<u64> {
        self.missed.borrow().iter().copied().collect()
    }

    /// Replaces whatever `mapping` overlaps. Returns whether that changes the meaning of an address that was already
    /// mapped.
    pub fn insert(&mut self, mut mapping: Mapping) -> bool {
        let overlap = self.overlap(&mapping.range);
        let is_anonymous = |mapping: &Mapping| *mapping.backing == Backing::Anonymous;
        let old = &self.current[overlap.clone()];
        let (start, end) = (mapping.range.start, mapping.range.end);
        let changes_meaning = old.iter().any(|old| !is_anonymous(old) || !is_anonymous(&mapping));
        // A JIT flips the protection of its pages all the time, and each flip is reported as a mapping.
        if !changes_meaning && old.first().is_some_and(|old| old.range.start <= start && end <= old.range.end) {
            return false;
        }
        mapping.replaced_code = changes_meaning;
        self.longest_path_bytes = self.longest_path_bytes.max(path_bytes(&mapping));
        let before = old.first().and_then(|old| old.part(old.range.start..start));
        let after = old.last().and_then(|old| old.part(end..old.range.end));
        let since = mapping.since;
        let current = Rc::make_mut(&mut self.current);
        self.replaced
            .extend(current.splice(overlap, before.into_iter().chain([mapping]).chain(after)).map(|old| (old, since)));
        self.replaced.drain(..self.replaced.len().saturating_sub(MAX_REPLACED));
        self.keep_within_limit();
        changes_meaning
    }

    /// Adds the parts of `mappings` that overlap no known mapping. What /proc says never replaces what records said.
    pub fn fill_in<'a>(&mut self, mappings: impl IntoIterator<Item = &'a Mapping>, now: Time) {
        let mut parts = Vec::new();
        for mapping in mappings {
            let known = self.overlapping(&mapping.range);
            let gap_starts = [mapping.range.start].into_iter().chain(known.iter().map(|known| known.range.end));
            let gap_ends = known.iter().map(|known| known.range.start).chain([mapping.range.end]);
            parts.extend(gap_starts.zip(gap_ends).filter_map(|(start, end)| mapping.part(start..end)));
        }
        self.longest_path_bytes = parts.iter().map(path_bytes).fold(self.longest_path_bytes, usize::max);
        // /proc is read in pieces, and lists an address twice if its mapping changes in between.
        parts.dedup_by(|next, last| next.range.start < last.range.end);
        if !parts.is_empty() {
            let current = Rc::make_mut(&mut self.current);
            current.append(&mut parts);
            current.sort_by_key(|mapping| mapping.range.start);
        }
        for address in self.missed.take() {
            self.at(address).into_iter().for_each(|mapping| mapping.last_sampled.update(|last| last.max(now)));
        }
        self.keep_within_limit();
    }

    /// Prepares for [`Self::fill_in`] with a list that was cut to the limit. Such a list merges nearby anonymous
    /// mappings, so this drops the known ones that a merged mapping covers.
    pub fn expect_partial(&mut self, mappings: &[Mapping]) {
        let is_joined = |known: &Mapping| {
            let next = mappings.get(mappings.partition_point(|found| found.range.end < known.range.end));
            next.is_some_and(|found| {
                let is_inside = found.range.start <= known.range.start && found.range != known.range;
                is_inside && *found.backing == Backing::Anonymous && found.backing == known.backing
            })
        };
        Rc::make_mut(&mut self.current).retain(|known| known.replaced_code || !is_joined(known));
        self.is_partial = true;
        headroom::count_dropped_detail("mappings");
    }

    /// Drops the least useful mappings. One that still exists is read from /proc again when a sample needs it.
    fn keep_within_limit(&mut self) {
        if self.current.len() > MAX_MAPPINGS {
            let current = Rc::make_mut(&mut self.current);
            keep_most_useful(current, Mapping::usefulness);
            current.shrink_to(MAX_MAPPINGS + 2);
            self.is_partial = true;
            headroom::count_dropped_detail("mappings");
        }
    }

    /// Drops the replaced mappings that no sample at or after `time` can need.
    pub fn forget_before(&mut self, time: Time) {
        self.replaced.retain(|(_, until)| *until >= time);
        self.replaced.shrink_to(self.replaced.len() * 2);
    }

    /// An estimate. The size of a shared list is divided equally among the processes that share it.
    pub fn heap_bytes(&self) -> usize {
        const BACKING_BYTES: usize = 80;
        let each = size_of::<Mapping>() + BACKING_BYTES + self.longest_path_bytes;
        self.current.len() * each / Rc::strong_count(&self.current) + self.replaced.len() * each
    }

    pub fn overlapping(&self, range: &Range<u64>) -> &[Mapping] {
        &self.current[self.overlap(range)]
    }

    fn overlap(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.current.partition_point(|mapping| mapping.range.end <= range.start);
        first..self.current.partition_point(|mapping| mapping.range.start < range.end).max(first)
    }
}

fn path_bytes(mapping: &Mapping) -> usize {
    if let Backing::File { path, .. } = &*mapping.backing { path.as_os_str().len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(inode: u64, range: Range<u64>, since: Time) -> Mapping {
        Mapping::new(range, 0, Backing::new(1, inode, Path::new("/lib.so")), since)
    }

    fn inode_at(space: &AddressSpace, address: u64, time: Time) -> Option<u64> {
        match *space.find(address, time)?.backing {
            Backing::File { inode, .. } => Some(inode),
            _ => None,
        }
    }

    #[test]
    fn a_sample_sees_the_mappings_that_existed_at_its_time() {
        let mut space = AddressSpace::default();
        assert!(!space.insert(file(1, 100..400, 10)));
        assert!(space.insert(file(2, 200..300, 20)));
        let seen = [(250, 9), (250, 19), (250, 20), (199, 20), (300, 20), (400, 20)];
        let inodes = seen.map(|(address, time)| inode_at(&space, address, time));
        assert_eq!(inodes, [None, Some(1), Some(2), Some(1), Some(1), None]);
    }

    #[test]
    fn the_limit_keeps_sampled_mappings_and_other_files_and_proc_restores_a_dropped_one() {
        let page = |inode, index: u64| file(inode, index << 12..(index + 1) << 12, 0);
        let mut space = AddressSpace::default();
        for index in 0..2 * MAX_MAPPINGS as u64 {
            space.insert(page(if index == 0 { 1 } else { 2 }, index));
            space.find(1 << 12, 10);
        }
        assert!(space.current().len() <= MAX_MAPPINGS);
        assert_eq!([0, 1, 2].map(|index| inode_at(&space, index << 12, 20)), [Some(1), Some(2), None]);
        assert!(space.missed().contains(&(2 << 12)));
        space.fill_in(&(1..MAX_MAPPINGS as u64).map(|index| page(2, index)).collect::<Vec<_>>(), 30);
        assert_eq!([0, 1, 2].map(|index| inode_at(&space, index << 12, 20)), [Some(1), Some(2), Some(2)]);
    }

    #[test]
    fn proc_fills_only_gaps() {
        let mut space = AddressSpace::default();
        space.insert(file(1, 200..300, 10));
        space.fill_in([&file(2, 100..400, 0)], 20);
        assert_eq!([150, 250, 350].map(|address| inode_at(&space, address, 15)), [Some(2), Some(1), Some(2)]);
        assert_eq!(inode_at(&space, 250, 5), None);
    }
}
