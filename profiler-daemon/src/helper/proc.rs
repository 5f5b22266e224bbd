//! Reads a process's mappings from /proc. That takes the process's own lock, which may never be released.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::ffi::OsStringExt,
    path::PathBuf,
};

use super::{
    mapping_limit::{MAX_MAPPINGS, Usefulness, keep_most_useful},
    protocol::{Failure, MapsLine, Snapshot},
};

/// Guard pages and data between a JIT's pieces of code take less.
const MAX_JOINED_GAP_BYTES: u64 = 1 << 20;
const PF_KTHREAD: u64 = 0x20_0000;

/// The folders in /proc of a process's threads, the main one first. Once that has exited, its own shows no memory.
pub fn folders(pid: u32) -> impl Iterator<Item = PathBuf> {
    let others = std::iter::once_with(move || fs::read_dir(format!("/proc/{pid}/task"))).flatten().flatten().flatten();
    // /proc/TID has map_files, which /proc/PID/task/TID lacks.
    let others = others.map(|task| task.file_name()).filter(move |tid| *tid != *pid.to_string()).take(4);
    [pid.to_string().into()].into_iter().chain(others).map(|tid: OsString| PathBuf::from("/proc").join(tid))
}

pub fn maps(folder: &std::path::Path) -> std::io::Result<impl Iterator<Item = MapsLine> + use<>> {
    let lines = BufReader::with_capacity(32 << 10, File::open(folder.join("maps"))?).split(b'\n');
    Ok(lines.map_while(Result::ok).filter_map(|line| parse_line(&line)))
}

/// A field of `stat` that follows the name, by its number in proc(5).
pub fn stat_field(stat: &str, number: usize) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}

/// The same as `RssAnon` in `status`, which costs more to read.
pub fn anonymous_bytes(pid: u32) -> Option<u64> {
    folders(pid).find_map(|folder| {
        let statm = fs::read_to_string(folder.join("statm")).ok()?;
        let mut pages = statm.split(' ').map_while(|field| field.parse::<u64>().ok());
        let (_mapped, resident, shared) = (pages.next().filter(|mapped| *mapped > 0)?, pages.next()?, pages.next()?);
        Some(resident.saturating_sub(shared) * rustix::param::page_size() as u64)
    })
}

/// The address of the mapping in which OpenTelemetry's process context starts.
pub fn process_context(pid: u32) -> Result<u64, Failure> {
    const NAMES: [&str; 3] = ["/memfd:OTEL_CTX", "[anon:OTEL_CTX]", "[anon_shmem:OTEL_CTX]"];
    let is_context =
        |line: &MapsLine| NAMES.iter().any(|name| line.path.as_encoded_bytes().starts_with(name.as_bytes()));
    let found = maps(format!("/proc/{pid}").as_ref())?.find(is_context);
    found.map(|line| line.range.start).ok_or(Failure::Gone)
}

/// `wanted` is sorted.
pub fn snapshot(pid: u32, wanted: &[u64]) -> Result<Snapshot, Failure> {
    for folder in folders(pid) {
        let stat = fs::read(folder.join("stat"))?;
        let stat = String::from_utf8_lossy(&stat);
        let field = |number| stat_field(&stat, number);
        let text = field(26).unwrap_or(0)..field(27).unwrap_or(0);
        let (parent, is_kernel_thread) = (field(4).unwrap_or(0) as u32, field(9).unwrap_or(0) & PF_KTHREAD != 0);
        let mut snapshot = Snapshot { parent, is_kernel_thread, text, ..Snapshot::default() };
        let exe = fs::read_link(folder.join("exe")).unwrap_or_default();
        for line in maps(&folder)? {
            if snapshot.exe.is_none() && line.inode != 0 && line.path == exe.as_os_str() {
                snapshot.exe = Some(line.clone());
            }
            if line.is_executable {
                add(&mut snapshot, line, wanted);
            }
        }
        if is_kernel_thread || !snapshot.mappings.is_empty() {
            snapshot.comm = fs::read(format!("/proc/{pid}/comm"))?;
            snapshot.comm.pop();
            return Ok(snapshot);
        }
    }
    Err(Failure::Gone)
}

/// Past the limit, neighbouring anonymous mappings are joined, which loses no name. Then the least useful are
/// dropped.
fn add(snapshot: &mut Snapshot, mut line: MapsLine, wanted: &[u64]) {
    let Snapshot { mappings, is_partial, text, .. } = snapshot;
    let is_text = |line: &MapsLine| line.range.start < text.end && text.start < line.range.end;
    let is_generated = |line: &MapsLine| line.inode == 0 && line.path != "[vdso]" && !is_text(line);
    let join = |next: &mut MapsLine, last: &mut MapsLine| {
        let is_near = next.range.start.checked_sub(last.range.end).is_some_and(|gap| gap <= MAX_JOINED_GAP_BYTES);
        let is_joined = is_near && is_generated(last) && is_generated(next);
        last.range.end = if is_joined { next.range.end } else { last.range.end };
        is_joined
    };
    if mappings.len() == MAX_MAPPINGS && !std::mem::replace(is_partial, true) {
        mappings.dedup_by(join);
    }
    if *is_partial && mappings.last_mut().is_some_and(|last| join(&mut line, last)) {
        return;
    }
    if mappings.len() == MAX_MAPPINGS {
        keep_most_useful(mappings, |line| {
            let next_wanted = wanted.get(wanted.partition_point(|address| *address < line.range.start));
            let is_wanted = is_text(line) || next_wanted.is_some_and(|address| *address < line.range.end);
            Usefulness { last_sampled: is_wanted.into(), inode: line.inode, bytes: line.range.end - line.range.start }
        });
    }
    mappings.push(line);
}

/// Paths are bytes: they may hold spaces and bad UTF-8, and the kernel escapes only newlines.
fn parse_line(line: &[u8]) -> Option<MapsLine> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || std::str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions, offset) = (next()?.split_once('-')?, next()?, next()?);
    let ((major, minor), inode) = (next()?.split_once(':')?, next()?.parse().ok()?);
    let (mut escaped, mut path) = (fields.next().unwrap_or_default().trim_ascii_start(), Vec::new());
    while let Some(at) = memchr::memmem::find(escaped, b"\\012") {
        path.extend([&escaped[..at], b"\n"].concat());
        escaped = &escaped[at + 4..];
    }
    path.extend(escaped);
    Some(MapsLine {
        range: hex(start)?..hex(end)?,
        is_executable: permissions.contains('x'),
        file_offset: hex(offset)?,
        device: rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32),
        inode,
        path: OsString::from_vec(path),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowded(inode_of: impl Fn(u64) -> u64, wanted: &[u64]) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for index in 1..=3 * MAX_MAPPINGS as u64 {
            let (range, inode) = (index << 16..(index << 16) + 4096, inode_of(index));
            let line = MapsLine { range, is_executable: true, file_offset: 0, device: 1, inode, path: "".into() };
            add(&mut snapshot, line, wanted);
        }
        assert!(snapshot.is_partial && snapshot.mappings.len() <= MAX_MAPPINGS);
        snapshot
    }

    #[test]
    fn past_the_limit_anonymous_mappings_are_joined_but_not_across_a_file() {
        let snapshot = crowded(|index| u64::from(index == 20_000), &[]);
        let starts: Vec<_> = snapshot.mappings.iter().map(|line| (line.range.start >> 16, line.inode)).collect();
        assert_eq!(starts, [(1, 0), (20_000, 1), (20_001, 0)]);
    }

    #[test]
    fn past_the_limit_wanted_mappings_and_other_files_stay() {
        let snapshot = crowded(|index| if index % 10_000 == 1 { index + 1 } else { 1 }, &[7 << 16]);
        for index in [1, 7, 10_001, 20_001, 30_001, 40_001] {
            assert!(snapshot.mappings.iter().any(|line| line.range.start == index << 16), "{index}");
        }
    }

    #[test]
    fn a_path_keeps_its_spaces_newlines_and_bytes() {
        let line = parse_line(b"7f00-8f00 r-xp 00001000 fe:01 42     /my app\\012\xff (deleted)").unwrap();
        assert_eq!((line.range, line.file_offset, line.inode), (0x7f00..0x8f00, 0x1000, 42));
        assert_eq!(line.path.into_vec(), b"/my app\n\xff (deleted)");
        assert_eq!(parse_line(b"1000-2000 rwxp 00000000 00:00 0 ").unwrap().path, "");
    }
}
