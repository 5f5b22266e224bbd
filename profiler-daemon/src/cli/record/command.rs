//! Guesses which interpreters and allocators a recording will meet. It would lack their frames until their walkers are
//! verified or their probes placed. A wrong guess costs only that time.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use profiler_common::walker::Walker;

use crate::runtimes::likely_walkers;

/// As much as the kernel reads of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;
/// How many of a command's words may name programs.
const MAX_WORDS: usize = 16;

/// Looks at the words of the command, which may be a shell's, and of its program's `#!` line.
pub fn walkers_for(command: &[OsString]) -> Vec<Walker> {
    let first_line = command.first().and_then(|program| first_line(&find(Path::new(program))?)).unwrap_or_default();
    let texts = command.iter().map(|argument| argument.as_bytes()).chain(first_line.strip_prefix(b"#!"));
    let words = texts.flat_map(|text| text.split(u8::is_ascii_whitespace));
    words.filter_map(|word| word.rsplit(|byte| *byte == b'/').next()).flat_map(likely_walkers).collect()
}

/// Looks at the programs that processes run. Reading their mappings could block.
pub fn walkers_of(pids: &[u32]) -> Vec<Walker> {
    let programs: Vec<_> = pids.iter().filter_map(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok()).collect();
    programs.iter().filter_map(|path| path.file_name()).flat_map(|name| likely_walkers(name.as_bytes())).collect()
}

/// The programs that the command's words and its `#!` line name, which covers a wrapper such as `env` or `nice`, and the
/// libraries that the first to run will load.
pub fn files_for(command: &[OsString]) -> Vec<PathBuf> {
    let first_line = command.first().and_then(|program| first_line(&find(Path::new(program))?)).unwrap_or_default();
    let of_script = first_line.strip_prefix(b"#!").into_iter().flat_map(|line| line.split(u8::is_ascii_whitespace));
    let words = command.iter().map(OsString::as_os_str).chain(of_script.map(OsStr::from_bytes));
    let mut files: Vec<_> = words.take(MAX_WORDS).filter_map(|word| find(Path::new(word))).collect();
    let interpreter =
        first_line.strip_prefix(b"#!").and_then(|line| line.trim_ascii().split(u8::is_ascii_whitespace).next());
    let program = interpreter.map(|path| PathBuf::from(OsStr::from_bytes(path))).or(files.first().cloned());
    // `ldd` may run a file's loader, so it gets only the program that is about to run anyway.
    files.extend(program.iter().flat_map(|program| libraries_of(program)));
    files
}

fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let listed = Command::new("ldd").arg("--").arg(program).stdin(Stdio::null()).output();
    let arch = env::consts::ARCH;
    let listed = match listed {
        Ok(listed) if listed.status.success() => listed,
        // glibc's `ldd` fails on a program for musl, whose loader is its whole C library.
        Ok(_) => return vec![format!("/lib/ld-musl-{arch}.so.1").into()],
        Err(_) => return vec![format!("/lib/{arch}-linux-gnu/libc.so.6").into(), "/lib64/libc.so.6".into()],
    };
    let text = String::from_utf8_lossy(&listed.stdout);
    let path = |line: &str| Some(line.rsplit(" => ").next()?.rsplit_once(" (0x")?.0.trim_start().into());
    text.lines().filter_map(path).collect()
}

/// As a shell would.
fn find(program: &Path) -> Option<PathBuf> {
    let search_path = env::var_os("PATH").filter(|_| !program.as_os_str().as_bytes().contains(&b'/'));
    let folders = search_path.map_or(vec![PathBuf::new()], |folders| env::split_paths(&folders).collect());
    folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file())
}

fn first_line(path: &Path) -> Option<Vec<u8>> {
    BufReader::new(File::open(path).ok()?.take(FIRST_LINE_BYTES)).split(b'\n').next()?.ok()
}
