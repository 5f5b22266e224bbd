//! `perf_event_open`, for what aya does not offer: side-band records, a period that changes, and probes that
//! are placed from another thread.

use std::{
    ffi::CStr,
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd},
};

use profiler_common::shared_table::Words;

use super::{mapped::Mapped, target::Event};

/// The first 96 bytes of `struct perf_event_attr`.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    period_or_frequency: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_watermark: u32,
    breakpoint_type: u32,
    probe_path: u64,
    probe_offset: u64,
    unused: [u32; 5],
    clock: i32,
}

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const SOFTWARE_DUMMY: u64 = 9;
const SAMPLE_TIME: u64 = 1 << 2;
const FORMAT_TIME_ENABLED: u64 = 1;
const CLOSE_ON_EXEC: u64 = 1 << 3;

const DISABLED: u64 = 1;
const MMAP: u64 = 1 << 8;
const COMM: u64 = 1 << 9;
const FREQUENCY: u64 = 1 << 10;
const TASK: u64 = 1 << 13;
const WATERMARK: u64 = 1 << 14;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const MMAP2: u64 = 1 << 23;
const COMM_EXEC: u64 = 1 << 24;
const USE_CLOCKID: u64 = 1 << 25;
const KSYMBOL: u64 = 1 << 29;

const IOCTL_ENABLE: u32 = 0x2400;
const IOCTL_SET_BPF: u32 = 0x4004_2408;

/// The words of the ring's first page that hold the kernel's and our positions.
const DATA_HEAD: u32 = 128;
const DATA_TAIL: u32 = 129;

fn open(attributes: Attributes, cpu: u32) -> io::Result<File> {
    open_for(attributes, -1, cpu as i32)
}

/// -1 stands for any process or any CPU.
#[allow(unsafe_code)]
fn open_for(mut attributes: Attributes, pid: i32, cpu: i32) -> io::Result<File> {
    attributes.size = size_of::<Attributes>() as u32;
    // SAFETY: `attributes` and the path in it outlive the call, and it states its own size.
    let fd = unsafe { libc::syscall(libc::SYS_perf_event_open, &raw const attributes, pid, cpu, -1, CLOSE_ON_EXEC) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as i32) })
}

#[allow(unsafe_code)]
fn control(event: &File, request: u32, argument: i32) -> io::Result<()> {
    // SAFETY: both requests take their argument by value.
    match unsafe { libc::ioctl(event.as_raw_fd(), request as _, argument) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Runs `program` on `cpu` at each sample of `event`, until the file is closed.
///
/// One event for each CPU, not for each task: a task's timer starts again in every child, and misses short ones.
pub fn attach(program: BorrowedFd, event: Event, frequency_hz: u32, cpu: u32) -> io::Result<File> {
    let frequency = u64::from(frequency_hz.max(1));
    let (kind, config, period_or_frequency, mode) = match event {
        Event::CpuClock => (SOFTWARE, 0, 1_000_000_000 / frequency, 0),
        Event::PageFaults => (SOFTWARE, 2, 1, 0),
        Event::ContextSwitches => (SOFTWARE, 3, 1, 0),
        Event::Cycles => (HARDWARE, 0, frequency, FREQUENCY),
        Event::Instructions => (HARDWARE, 1, frequency, FREQUENCY),
        Event::CacheMisses => (HARDWARE, 3, frequency, FREQUENCY),
        Event::BranchMisses => (HARDWARE, 5, frequency, FREQUENCY),
    };
    let attributes = Attributes { kind, config, period_or_frequency, flags: DISABLED | mode, ..Default::default() };
    start(open(attributes, cpu)?, program)
}

/// Runs `program` whenever a thread of `pid` reaches `offset` in the file at `path`, until the event is closed.
///
/// Children do not inherit it: the kernel would look for `path` in their memory, and fail the fork.
pub fn attach_uprobe(program: BorrowedFd, kind: u32, path: &CStr, offset: u64, pid: u32) -> io::Result<File> {
    let probe_path = path.as_ptr().expose_provenance() as u64;
    let attributes = Attributes { kind, probe_path, probe_offset: offset, flags: DISABLED, ..Default::default() };
    start(open_for(attributes, pid as i32, -1)?, program)
}

fn start(file: File, program: BorrowedFd) -> io::Result<File> {
    control(&file, IOCTL_SET_BPF, program.as_raw_fd())?;
    control(&file, IOCTL_ENABLE, 0)?;
    Ok(file)
}

/// One CPU's records of forks, execs, mappings, exits and kernel symbols.
pub struct SideBandRing {
    memory: Mapped,
    event: File,
    data_start: u32,
    data_words: u64,
}

impl SideBandRing {
    /// `bytes` is a power of two.
    pub fn open(cpu: u32, bytes: usize) -> io::Result<Self> {
        // The kernel only counts listeners by MMAP, and only adds the inode for MMAP2.
        let records = MMAP | MMAP2 | COMM | COMM_EXEC | TASK | KSYMBOL;
        Self::with_records(records, cpu, bytes, |bytes| bytes / 4)
    }

    /// A ring of one page, which is readable as soon as code has been mapped.
    pub fn open_alert(cpu: u32) -> io::Result<Self> {
        Self::with_records(MMAP, cpu, 0, |_| 1)
    }

    fn with_records(records: u64, cpu: u32, bytes: usize, watermark: fn(u32) -> u32) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let bytes = bytes.max(page);
        let attributes = Attributes {
            kind: SOFTWARE,
            config: SOFTWARE_DUMMY,
            sample_type: SAMPLE_TIME,
            read_format: FORMAT_TIME_ENABLED,
            flags: records | SAMPLE_ID_ALL | USE_CLOCKID | WATERMARK,
            wakeup_watermark: watermark(bytes as u32),
            clock: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        let event = open(attributes, cpu)?;
        let memory = Mapped::new(event.as_fd(), page + bytes)?;
        Ok(Self { memory, event, data_start: page as u32 / 8, data_words: bytes as u64 / 8 })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }

    /// Moves all waiting records to `into`. Returns whether the ring was so full that some may be missing, which the
    /// kernel itself only says once it writes the next one.
    pub fn drain(&self, into: &mut Vec<u64>) -> bool {
        const LONGEST_RECORD_WORDS: u64 = 4352 / 8;
        let (tail, head) = (self.memory.word(DATA_TAIL) / 8, self.memory.word(DATA_HEAD) / 8);
        if tail != head {
            into.extend((tail..head).map(|at| self.memory.word(self.data_start + (at & (self.data_words - 1)) as u32)));
            self.memory.set(DATA_TAIL, head * 8);
        }
        head - tail + LONGEST_RECORD_WORDS > self.data_words
    }

    /// Drops the waiting records, and returns whether there were any.
    pub fn discard(&self) -> bool {
        let head = self.memory.word(DATA_HEAD);
        let had_records = self.memory.word(DATA_TAIL) != head;
        self.memory.set(DATA_TAIL, head);
        had_records
    }

    /// Never advances again once the CPU has been offline.
    pub fn nanos_enabled(&self) -> Option<u64> {
        let mut count_and_time = [0u64; 2];
        (&self.event).read_exact(bytemuck::bytes_of_mut(&mut count_and_time)).ok().map(|()| count_and_time[1])
    }
}
