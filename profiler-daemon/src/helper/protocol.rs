//! The requests that cross between the daemon and its helpers.

use std::{cell::Cell, collections::HashMap, ffi::OsString, fs::File, io, ops::Range, os::unix::fs::MetadataExt};

use profiler_common::walker::WalkerId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    binary::{self, Identity, NameInfo, NameOptions, Root, allocators::ProbePoint, cfi::Page, dotnet::pdb, go, jit},
    profile::{Line, Text},
};

/// How to find a mapped file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Locator {
    /// The process that maps it, then its ancestors: they outlive it, and often see the same mounts.
    pub pids: Vec<u32>,
    pub range: Range<u64>,
    /// As the mapping has them; the vDSO has inode 0, and device 0 unless it is a 32-bit one.
    pub device: u64,
    pub inode: u64,
    pub path: OsString,
}

/// What tells one version of a file from every other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// Nanoseconds since the Unix epoch.
    pub modified: i64,
    pub changed: i64,
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        let file = file.metadata()?;
        let (modified, changed) =
            (Self::nanos(file.mtime(), file.mtime_nsec()), Self::nanos(file.ctime(), file.ctime_nsec()));
        Ok(Self { device: file.dev(), inode: file.ino(), size: file.size(), modified, changed })
    }

    pub fn nanos(seconds: i64, nanos: i64) -> i64 {
        seconds.saturating_mul(1_000_000_000).saturating_add(nanos)
    }

    /// Whether `file` still has the content that it had when it had this stamp.
    ///
    /// Unlinking or renaming moves only the change time, but so does `cp -p` of an equally long build over it. That is
    /// ruled out for a file that has no name, and for one that `is_live` in the process that was sampled.
    pub fn is_content_of(&self, file: &File, is_live: bool) -> io::Result<bool> {
        let now = Self::of(file)?;
        Ok((self.inode, self.size, self.modified) == (now.inode, now.size, now.modified)
            && (self.changed == now.changed || is_live || file.metadata()?.nlink() == 0))
    }
}

/// One version of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub locator: Locator,
    pub stamp: Stamp,
}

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
    pub jitdumps: Vec<Locator>,
    /// One for each ancestor whose code the daemon saw it inherit: when that program started, if known.
    pub ancestor_start_times: Vec<Option<i64>>,
    /// False if the code in question cannot be a parent's.
    pub may_inherit: bool,
}

/// One of the files that may describe a process's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JitSource {
    pub format: jit::Format,
    /// 0 for its own, 1 for its parent's, and so on.
    pub generation: usize,
}

/// Where a .NET assembly's portable PDB would be, in the process's root.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PdbFile {
    pub path: String,
    pub id: pdb::Id,
}

/// A value whose type only one runtime knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encoded(pub Vec<u8>);

impl Encoded {
    pub fn new(value: &impl Serialize) -> Self {
        Self(postcard::to_stdvec(value).unwrap_or_default())
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(&self.0).ok()
    }
}

/// What a runtime found out about a binary that contains it.
#[derive(Debug, Serialize, Deserialize)]
pub struct RuntimeFacts {
    pub walker: WalkerId,
    pub facts: Encoded,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Opens a file and holds it. If it still has the stamp `known`, its identity is not worked out again.
    Open {
        locator: Locator,
        known: Option<Stamp>,
    },
    /// `count` pages of rules from the ELF address `first`.
    Rules {
        file: Version,
        first: u64,
        count: u64,
        debug_files: Vec<std::path::PathBuf>,
    },
    /// Without options, only where each function starts.
    Names {
        file: Version,
        addresses: Vec<u64>,
        options: Option<NameOptions>,
    },
    /// Closes all files but these.
    Release {
        keep: Vec<Stamp>,
    },
    Snapshot {
        pid: u32,
        /// Sorted addresses whose mappings must be listed, however many others there are.
        wanted: Vec<u64>,
    },
    /// Keeps a process's perf map and jitdump open, so that they can be read after it exits.
    HoldJitFiles(JitProcess),
    ReleaseJitFiles {
        process_id: u64,
    },
    /// For sorted run-time addresses.
    JitNames {
        process: JitProcess,
        addresses: Vec<u64>,
    },
    /// Has a runtime answer `question` from a process's memory.
    ReadMemory {
        pid: u32,
        walker: WalkerId,
        question: Encoded,
    },
    /// `pids` are those of a [`Locator`].
    PdbLines {
        pids: Vec<u32>,
        file: PdbFile,
        positions: Vec<pdb::Position>,
    },
    /// Each process's resident anonymous memory.
    AnonymousBytes {
        pids: Vec<u32>,
    },
    /// Where probes would go, if the file holds an allocator.
    ProbePoints(Locator),
    GoVariables(Version),
    /// The name that a process was started by, or that of the script which it interprets.
    ProgramName {
        pid: u32,
    },
    /// Where a process has published OpenTelemetry's process context.
    ProcessContext {
        pid: u32,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Opened(Opened),
    Rules(Vec<Page>),
    Names(NameTable),
    /// `None` if there is more to read first: ask again.
    JitNames(Option<Vec<jit::Listing>>),
    /// For a request that has no result.
    Done,
    Snapshot(Snapshot),
    Memory(Option<Encoded>),
    /// A file and line for each position.
    PdbLines(Vec<(String, u32)>),
    /// `None` for a process that has no memory.
    AnonymousBytes(Vec<Option<u64>>),
    ProbePoints(Stamp, Vec<ProbePoint>),
    /// `None` unless the file is a Go program.
    GoVariables(Option<go::Variables>),
    /// `None` if it was started through a descriptor, whose name says nothing.
    ProgramName(Option<Text>),
    ProcessContext(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub stamp: Stamp,
    /// Whether it was reached through the mapping itself, so that it is what the process runs.
    pub is_live: bool,
    /// `None` if the stamp is the known one.
    pub identity: Option<Identity>,
    /// Empty without `identity`.
    pub runtimes: Vec<RuntimeFacts>,
}

/// What /proc says of a process.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub comm: Vec<u8>,
    pub parent: u32,
    pub is_kernel_thread: bool,
    /// The program's own code.
    pub text: Range<u64>,
    /// The executable ones.
    pub mappings: Vec<MapsLine>,
    /// Whether there were too many, so that some were joined or left out.
    pub is_partial: bool,
    /// Some mapping of the program's file.
    pub exe: Option<MapsLine>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapsLine {
    pub range: Range<u64>,
    pub is_executable: bool,
    pub file_offset: u64,
    pub device: u64,
    pub inode: u64,
    pub path: OsString,
}

/// The daemon holds two copies of a reply before it can count it against the budget. Ordinary batches stay below this.
const MAX_TABLE_BYTES: usize = 4 << 20;

/// The names of a batch of addresses, or of the first of them if they are long, with each text sent once.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NameTable {
    pub info: NameInfo,
    pub texts: Vec<Text>,
    /// For each address, where its function starts, and for each line its function, system name and file as indexes
    /// into `texts`, and its three numbers.
    pub frames: Vec<(Option<u64>, Vec<[u32; 6]>)>,
}

impl NameTable {
    pub fn new(info: NameInfo, frames: impl Iterator<Item = (Option<u64>, Vec<Line>)>) -> Self {
        let (mut texts, mut indexes, bytes) = (Vec::new(), HashMap::new(), Cell::new(0));
        let mut index = |text: Text| {
            bytes.update(|bytes| bytes + size_of::<u32>());
            *indexes.entry(text).or_insert_with_key(|text| {
                bytes.update(|bytes| bytes + text.len());
                texts.push(text.clone());
                texts.len() as u32 - 1
            })
        };
        let mut pack = |Line { function, system_name, file, line, start_line, discriminator }| {
            [index(function), index(system_name), index(file), line, start_line, discriminator]
        };
        let frames = frames.take_while(|_| bytes.get() < MAX_TABLE_BYTES);
        let frames = frames.map(|(start, lines)| (start, lines.into_iter().map(&mut pack).collect())).collect();
        Self { info, texts, frames }
    }

    pub fn lines(&self, packed: &[[u32; 6]]) -> Vec<Line> {
        let text = |index: &u32| self.texts.get(*index as usize).cloned().unwrap_or_default();
        let unpack = |[function, system_name, file, line, start_line, discriminator]: &[u32; 6]| Line {
            function: text(function),
            system_name: text(system_name),
            file: text(file),
            line: *line,
            start_line: *start_line,
            discriminator: *discriminator,
        };
        packed.iter().map(unpack).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// The process or the file is gone.
    Gone,
    Denied,
    /// The file is no longer what it was.
    Changed,
    Binary(binary::Error),
    /// The helper died twice while it had this request.
    Crashed,
    /// The helper hung, most likely on a network or FUSE file system.
    Stalled,
    /// The request was not sent, because an earlier one stalled.
    Skipped,
    /// The opener ended during the request. The daemon sends it again, and reports a second loss as a crash.
    OpenerLost,
}

impl Failure {
    /// The value of a metric's `error` label.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Gone => "gone",
            Self::Denied => "permission_denied",
            Self::Changed => "changed",
            Self::Binary(error) => error.label(),
            Self::Crashed | Self::OpenerLost => "parser_crashed",
            Self::Skipped => "skipped",
            Self::Stalled => "stalled",
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::PermissionDenied { Self::Denied } else { Self::Gone }
    }
}

impl From<binary::Error> for Failure {
    fn from(error: binary::Error) -> Self {
        Self::Binary(error)
    }
}

/// What the daemon has the opener do on the socket that comes with it. `name` is the worker's at the other end.
#[derive(Debug, Serialize, Deserialize)]
pub enum OpenerTask {
    /// Answer [`OpenRequest`]s.
    ServeParser { name: String },
    /// Send one process's memory, opened for reading.
    OpenMemory { name: String, pid: u32 },
}

/// What the parser asks of the opener. The answer is a file and a flag, which says whether the file is live.
#[derive(Debug, Serialize, Deserialize)]
pub enum OpenRequest {
    Mapped(Locator),
    /// A debug file of the binary that `pids` map.
    Path {
        pids: Vec<u32>,
        root: Root,
        path: OsString,
    },
    /// Here the flag says whether a parent's file is as it was at the fork.
    Jit(JitProcess, JitSource),
    /// A portable PDB of an assembly that `pids` have loaded.
    Pdb {
        pids: Vec<u32>,
        path: OsString,
    },
}
