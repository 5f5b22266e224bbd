//! Reads a process's mappings from /proc. That takes the process's own lock, which may be held for good.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::ffi::OsStringExt,
    path::PathBuf,
};

use super::protocol::{Failure, MapsLine, Snapshot};

const MAX_MAPPINGS: usize = 16 << 10;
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

pub fn snapshot(pid: u32) -> Result<Snapshot, Failure> {
    for folder in folders(pid) {
        let stat = fs::read(folder.join("stat"))?;
        let after_name = String::from_utf8_lossy(stat.rsplit(|byte| *byte == b')').next().unwrap_or_default());
        let field = |number: usize| after_name.split_whitespace().nth(number - 3).and_then(|text| text.parse().ok());
        let text = field(26).unwrap_or(0)..field(27).unwrap_or(0);
        let (parent, is_kernel_thread) = (field(4).unwrap_or(0) as u32, field(9).unwrap_or(0) & PF_KTHREAD != 0);
        let mut snapshot = Snapshot { parent, is_kernel_thread, text, ..Snapshot::default() };
        let exe = fs::read_link(folder.join("exe")).unwrap_or_default();
        for line in maps(&folder)? {
            if snapshot.exe.is_none() && line.inode != 0 && line.path == exe.as_os_str() {
                snapshot.exe = Some(line.clone());
            }
            if line.is_executable && snapshot.mappings.len() < MAX_MAPPINGS {
                snapshot.mappings.push(line);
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

    #[test]
    fn a_path_keeps_its_spaces_newlines_and_bytes() {
        let line = parse_line(b"7f00-8f00 r-xp 00001000 fe:01 42     /my app\\012\xff (deleted)").unwrap();
        assert_eq!((line.range, line.file_offset, line.inode), (0x7f00..0x8f00, 0x1000, 42));
        assert_eq!(line.path.into_vec(), b"/my app\n\xff (deleted)");
        assert_eq!(parse_line(b"1000-2000 rwxp 00000000 00:00 0 ").unwrap().path, "");
    }
}
