//! The hash that ties the committed eBPF objects to their sources. `cargo xtask build-ebpf` writes it, and the
//! daemon's build script checks it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use xxhash_rust::xxh3::Xxh3;

/// What the objects are built from, relative to the repository.
pub const SOURCES: [&str; 4] =
    ["profiler-common/src", "profiler-ebpf/Cargo.lock", "profiler-ebpf/Cargo.toml", "profiler-ebpf/src"];

pub const HASH_FILE: &str = "profiler-daemon/bpf/sources.hash";

/// What [`HASH_FILE`] holds when the objects are up to date.
pub fn hash(repository: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for source in SOURCES {
        list(repository, source.into(), &mut files)?;
    }
    files.sort();
    let mut hasher = Xxh3::new();
    for file in files {
        // By lines, since git may check files out with either line ending.
        let text = fs::read_to_string(repository.join(&file))?;
        for line in [&*file.to_string_lossy()].into_iter().chain(text.lines()) {
            hasher.update(line.as_bytes());
            hasher.update(b"\n");
        }
    }
    Ok(format!("{:032x}\n", hasher.digest128()))
}

fn list(repository: &Path, path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if repository.join(&path).is_dir() {
        for entry in fs::read_dir(repository.join(&path))? {
            list(repository, path.join(entry?.file_name()), files)?;
        }
    } else if path.extension().is_some_and(|extension| ["rs", "toml", "lock"].iter().any(|known| extension == *known)) {
        files.push(path);
    }
    Ok(())
}
