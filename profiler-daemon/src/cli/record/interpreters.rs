//! Guesses which interpreters a command will run. A short script could be over before the kernel has verified their
//! walkers. A wrong guess costs only that time.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use profiler_common::walker::Walker;

use crate::runtimes::likely_walkers;

/// As much as the kernel reads of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;

/// Looks at the words of the command, which may be a shell's, and of its program's `#!` line.
pub fn walkers_for(command: &[OsString]) -> Vec<Walker> {
    let first_line = command.first().and_then(|program| first_line(Path::new(program))).unwrap_or_default();
    let texts = command.iter().map(|argument| argument.as_bytes()).chain(first_line.strip_prefix(b"#!"));
    let words = texts.flat_map(|text| text.split(u8::is_ascii_whitespace));
    words.filter_map(|word| word.rsplit(|byte| *byte == b'/').next()).flat_map(likely_walkers).collect()
}

fn first_line(program: &Path) -> Option<Vec<u8>> {
    let search_path = env::var_os("PATH").filter(|_| !program.as_os_str().as_bytes().contains(&b'/'));
    let folders = search_path.map_or(vec![PathBuf::new()], |folders| env::split_paths(&folders).collect());
    let path = folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file())?;
    BufReader::new(File::open(path).ok()?.take(FIRST_LINE_BYTES)).split(b'\n').next()?.ok()
}
