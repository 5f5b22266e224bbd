//! Reads the kernel's BTF: its own, or a file that stands in for it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use memmap2::MmapOptions;

const OWN_PATH: &str = "/sys/kernel/btf/vmlinux";
const BTF_MAGIC: [u8; 2] = 0xeb9f_u16.to_ne_bytes();
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";
/// A kernel's has about 5 MiB.
const MAX_MIB: u64 = 64;
/// The dictionary of `xz -9` is 64 MiB.
const MAX_XZ_KIB: u32 = 80 << 10;

pub type Content = Box<dyn AsRef<[u8]>>;

#[allow(unsafe_code)]
pub fn read_own() -> Result<Content> {
    // From Linux 6.16 on it can be mapped, which saves a thousand reads.
    // SAFETY: it is the kernel's read-only data, and never changes.
    if let Ok(mapped) = File::open(OWN_PATH).and_then(|file| unsafe { MmapOptions::new().map_copy_read_only(&file) }) {
        return Ok(Box::new(mapped));
    }
    Ok(Box::new(fs::read(OWN_PATH).map_err(|error| {
        anyhow!(
            "cannot read {OWN_PATH} ({error}): mount /sys, or if the kernel was built without CONFIG_DEBUG_INFO_BTF, \
             give its BTF with --btf FILE"
        )
    })?))
}

/// Takes plain BTF, or BTFHub's `.tar.xz` with that as its only file.
pub fn read(path: &Path) -> Result<Content> {
    Ok(Box::new(unpack(path).with_context(|| format!("cannot read the BTF file {}", path.display()))?))
}

fn unpack(path: &Path) -> Result<Vec<u8>> {
    let mut file = BufReader::new(File::open(path)?);
    if !file.fill_buf()?.starts_with(XZ_MAGIC) {
        return read_plain(file);
    }
    let mut archive =
        tar::Archive::new(lzma_rust2::XzReader::new_mem_limit(file, false, MAX_XZ_KIB).take(MAX_MIB << 21));
    let mut entries = archive.entries()?;
    let is_file = |entry: &tar::Entry<_>| entry.header().entry_type().is_file();
    let first = entries.find(|entry| entry.as_ref().map_or(true, is_file)).context("the archive is empty")?;
    read_plain(first.context("it is compressed, but is no whole tar archive")?)
}

fn read_plain(mut input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.by_ref().take(2).read_to_end(&mut bytes)?;
    ensure!(
        bytes == BTF_MAGIC,
        "it is not BTF: give a .btf or .btf.tar.xz of BTFHub's, or make one from the kernel's debug file with \
         `pahole --btf_encode_detached FILE vmlinux`"
    );
    input.take(MAX_MIB << 20).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_MIB << 20, "it is larger than {MAX_MIB} MiB");
    Ok(bytes)
}
