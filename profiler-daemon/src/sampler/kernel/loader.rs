//! Makes aya's loader without its copy of the kernel's BTF.
//!
//! `EbpfLoader::new` parses all of it, which takes 30 ms and 20 MiB, for relocations that our programs do not have. aya
//! 0.15 does that only on demand, but needs Rust 1.98. So the loader is made on a thread that cannot open files.

use std::thread;

use anyhow::Result;
use aya::EbpfLoader;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

pub fn loader<'a>() -> EbpfLoader<'a> {
    let made = thread::Builder::new().spawn(|| {
        // Without the filter this only takes longer.
        let _ = refuse_to_open_files();
        EbpfLoader::new()
    });
    let mut loader = made.ok().and_then(|thread| thread.join().ok()).unwrap_or_default();
    loader.btf(None);
    loader
}

/// Applies to this thread alone.
fn refuse_to_open_files() -> Result<()> {
    let (calls, refusal) = ([(libc::SYS_openat, Vec::new())].into(), SeccompAction::Errno(libc::ENOENT as u32));
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
