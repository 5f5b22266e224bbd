//! Refuses to embed eBPF objects that are older than their sources.

#[path = "bpf/sources.rs"]
mod sources;

use std::fs;
use std::path::Path;

fn main() -> std::io::Result<()> {
    // Cargo runs this in the package's folder.
    let repository = Path::new("..");
    for path in sources::SOURCES.into_iter().chain([sources::HASH_FILE]) {
        println!("cargo::rerun-if-changed={}", repository.join(path).display());
    }
    let recorded = fs::read_to_string(repository.join(sources::HASH_FILE)).unwrap_or_default();
    if recorded.trim() != sources::hash(repository)?.trim() {
        println!("cargo::error=the eBPF objects are older than their sources; run `cargo xtask build-ebpf`");
    }
    Ok(())
}
