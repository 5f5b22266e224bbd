//! The opener's part in naming generated code: finding a process's perf map and jitdump, and vouching for them.
//!
//! Both are often written, or deleted, as the process exits, and its /tmp may go with it. So that folder is held from
//! the process's first sample until its code is named.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{FileExt, MetadataExt},
    },
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rustix::{
    fs::{Mode, OFlags, ResolveFlags},
    time::{ClockId, Timespec, clock_gettime},
};
use serde::{Deserialize, Serialize};

use super::{
    opener, proc,
    protocol::{Failure, Locator, Stamp},
};
use crate::binary::{LocalFiles, jit::Format};

/// Three descriptors each. Others are named only while they live.
const MAX_HELD: usize = 64;
/// File times come from a clock that lags by up to a tick.
const TICK_NANOS: i64 = 10_000_000;
/// The daemon's time for the end of a process may be this early.
const EXIT_NANOS: i64 = 1_000_000_000;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

static HELD: Mutex<BTreeMap<u64, Arc<Held>>> = Mutex::new(BTreeMap::new());

/// A process that runs generated code. Times are nanoseconds since the Unix epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JitProcess {
    /// Never reused.
    pub id: u64,
    /// Its own, then its ancestors'.
    pub pids: Vec<u32>,
    /// When its program started, as far as the daemon knows.
    pub since: i64,
    /// Some time when it ran.
    pub sampled: i64,
    pub until: Option<i64>,
    /// A JIT announces its jitdump by mapping it.
    pub jitdump: Option<Locator>,
}

struct Held {
    home: Arc<Home>,
    perf_map: Option<File>,
    jitdump: Option<File>,
}

/// Where a process's perf map has to be, and who may have written it when.
struct Home {
    tmp: OwnedFd,
    /// In its own PID namespace.
    pid: u32,
    user: u32,
    started: i64,
}

fn held() -> MutexGuard<'static, BTreeMap<u64, Arc<Held>>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens what there is now, and keeps what has gone since the last time.
pub fn hold(process: &JitProcess) -> Result<(), Failure> {
    look(process).map(drop)
}

pub fn release(keep: &[u64]) {
    // Closing a file can wait on its server, so it is done outside the lock.
    let closed: Vec<_> = held().extract_if(.., |id, _| !keep.contains(id)).collect();
    drop(closed);
}

pub fn open(process: &JitProcess, format: Format) -> Result<File, Failure> {
    let held = look(process)?;
    let file = match format {
        Format::PerfMap => held.perf_map.as_ref(),
        Format::Jitdump => held.jitdump.as_ref().filter(|file| is_jitdump(file)),
    };
    let file = file.ok_or(Failure::Gone)?;
    // Else it is that of an earlier or a later process with the same PID.
    let lifetime = held.home.started - TICK_NANOS..process.until.map_or(i64::MAX, |end| end.saturating_add(EXIT_NANOS));
    if lifetime.contains(&Stamp::of(file)?.modified) { Ok(file.try_clone()?) } else { Err(Failure::Changed) }
}

fn look(process: &JitProcess) -> Result<Arc<Held>, Failure> {
    let old = held().get(&process.id).cloned();
    let home = old.as_ref().map(|old| old.home.clone()).or_else(|| Home::of(process).map(Arc::new));
    let home = home.ok_or(Failure::Gone)?;
    let kept = |file: fn(&Held) -> &Option<File>| file(old.as_ref()?).as_ref()?.try_clone().ok();
    let perf_map = home.file(&format!("perf-{}.map", home.pid)).or_else(|| kept(|old| &old.perf_map));
    let jitdump = kept(|old| &old.jitdump).or_else(|| Some(opener::open_mapped(process.jitdump.as_ref()?).ok()?.0));
    // .NET does not keep it mapped.
    let jitdump = jitdump.or_else(|| home.file(&format!("jit-{}.dump", home.pid)));
    let new = Arc::new(Held { home, perf_map, jitdump });
    let mut held = held();
    if old.is_some() || held.len() < MAX_HELD {
        held.insert(process.id, new.clone());
    }
    Ok(new)
}

/// The parser may name any file as a jitdump. Files in /proc claim to be empty, and reading some of them has effects.
fn is_jitdump(file: &File) -> bool {
    let mut magic = [0; 4];
    file.metadata().is_ok_and(|it| it.len() > 0) && file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"DTiJ"
}

impl Home {
    fn of(process: &JitProcess) -> Option<Self> {
        let (pid, ancestors) = process.pids.split_first()?;
        let read = |pid: u32| proc::folders(pid).find_map(|folder| Self::read(&folder));
        let own = read(*pid).filter(|home| home.started <= process.sampled);
        // One that has gone already most likely had its parent's /tmp and user. That tells its PID only in our namespace.
        own.or_else(|| {
            let (ancestor, home) = ancestors.iter().find_map(|ancestor| Some((*ancestor, read(*ancestor)?)))?;
            (home.pid == ancestor).then_some(Self { pid: *pid, started: process.since.max(home.started), ..home })
        })
    }

    fn read(folder: &Path) -> Option<Self> {
        let root = rustix::fs::open(folder.join("root"), HANDLE, Mode::empty()).ok()?;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let tmp = rustix::fs::openat2(root, "/tmp", HANDLE, Mode::empty(), resolve).ok()?;
        let (status, stat) = (fs::read(folder.join("status")).ok()?, fs::read(folder.join("stat")).ok()?);
        let (status, stat) = (String::from_utf8_lossy(&status), String::from_utf8_lossy(&stat));
        // The innermost PID, and the user that files are made as.
        let last = |key| status.lines().find_map(|line| line.strip_prefix(key))?.rsplit('\t').next()?.parse().ok();
        let start_ticks: i64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        let nanos = |time: Timespec| Stamp::nanos(time.tv_sec, time.tv_nsec);
        let booted = nanos(clock_gettime(ClockId::Realtime)) - nanos(clock_gettime(ClockId::Boottime));
        let nanos_per_tick = 1_000_000_000 / rustix::param::clock_ticks_per_second() as i64;
        let started = booted + start_ticks * nanos_per_tick;
        Some(Self { tmp, pid: last("NStgid:").or(last("Tgid:"))?, user: last("Uid:")?, started })
    }

    /// Anybody can put anything in /tmp: a link to a secret, a FIFO, or lies about another user's code.
    fn file(&self, name: &str) -> Option<File> {
        let handle = File::from(rustix::fs::openat(&self.tmp, name, HANDLE | OFlags::NOFOLLOW, Mode::empty()).ok()?);
        handle.metadata().ok().filter(|it| it.is_file() && it.nlink() <= 1 && [0, self.user].contains(&it.uid()))?;
        LocalFiles::open_regular(Path::new(&format!("/proc/self/fd/{}", handle.as_raw_fd()))).ok()
    }
}
