//! Reads the name that a process was started by. For an interpreter it reads the command line too, of which only the
//! script's name leaves the opener.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
    path::Path,
};

use super::{command_line, proc, protocol::Failure};
use crate::profile::{Text, base_name, printable};

/// The field of `stat` with the end of the environment.
const ENV_END: usize = 51;
const MAX_PATH_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 255;
/// A Java class path can be long.
const MAX_COMMAND_BYTES: u64 = 256 << 10;

/// `None` for a program that was started through /proc or a descriptor.
pub fn read(pid: u32) -> Result<Option<Text>, Failure> {
    let (path, folder) =
        proc::folders(pid).find_map(|folder| Some((executed_path(&folder)?, folder))).ok_or(Failure::Gone)?;
    let name = base_name(&path);
    if path.starts_with("/proc/") || path.starts_with("/dev/fd/") || name.is_empty() {
        return Ok(None);
    }
    let mut command = Vec::new();
    if command_line::is_interpreter(name) {
        File::open(folder.join("cmdline"))?.take(MAX_COMMAND_BYTES).read_to_end(&mut command)?;
    }
    let command = String::from_utf8_lossy(&command);
    // A word that the limit has cut has no zero byte.
    let words = command.split_inclusive('\0').filter_map(|word| word.strip_suffix('\0'));
    let script = command_line::script_name(words).filter(|script| script.len() <= MAX_NAME_BYTES);
    Ok(Some(printable(script.unwrap_or(name)).into()))
}

/// The path that was given to `execve`. The kernel puts it right after the environment. Unlike the first argument, it
/// is neither chosen by the caller nor overwritten by a program that sets its title.
fn executed_path(folder: &Path) -> Option<String> {
    let stat = fs::read(folder.join("stat")).ok()?;
    let address = proc::stat_field(&String::from_utf8_lossy(&stat), ENV_END).filter(|address| *address != 0)?;
    let mut bytes = [0; MAX_PATH_BYTES];
    let length = File::open(folder.join("mem")).ok()?.read_at(&mut bytes, address).ok()?;
    let (path, rest) = bytes[..length].split_at(memchr::memchr(0, &bytes[..length])?);
    // Only a null pointer follows it on the stack. Anything else means that the process has moved its environment.
    let is_last = rest.iter().take(9).all(|byte| *byte == 0) && !path.is_empty();
    is_last.then(|| String::from_utf8_lossy(path).into_owned())
}
