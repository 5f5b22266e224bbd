//! `cargo xtask build-ebpf`. The same sources and compiler give the same bytes in any folder on any machine, so that
//! anyone can check the committed objects by rebuilding them.

#[path = "../../profiler-daemon/bpf/sources.rs"]
mod sources;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::install;
use crate::shell::{Run, announce, build_executable, command, repository, target};

/// An object in `profiler-daemon/bpf`.
pub struct Object {
    name: &'static str,
    architecture: &'static str,
    executable: &'static str,
    features: &'static str,
}

pub const OBJECTS: [Object; 5] = [
    Object { name: "x86_64", architecture: "x86_64", executable: "profiler-ebpf", features: "" },
    Object { name: "x86_64-legacy", architecture: "x86_64", executable: "profiler-ebpf", features: "legacy" },
    Object { name: "aarch64", architecture: "aarch64", executable: "profiler-ebpf", features: "" },
    Object { name: "aarch64-legacy", architecture: "aarch64", executable: "profiler-ebpf", features: "legacy" },
    // It is the same for any architecture.
    Object { name: "inspector", architecture: "x86_64", executable: "inspector", features: "" },
];
const BPF_TARGET: &str = "bpfel-unknown-none";
const LINKER_VERSION: &str = "0.13.0";
/// The linker reads rustc's bitcode, so its LLVM must be no older than rustc's.
const LLVM: &str = "22";
const WRAPPER_MARK: &str = "XTASK_WRAPS_RUSTC";

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing, and fail if the committed objects differ from a rebuild
    #[arg(long)]
    check: bool,
    /// Keep the source lines, which a verifier's log then shows. Do not commit these objects
    #[arg(long, conflicts_with = "check")]
    lines: bool,
}

pub fn build(args: Args) -> Result<()> {
    install_linker()?;
    let mut files = vec![(sources::HASH_FILE.to_owned(), sources::hash(repository())?.into_bytes())];
    for object in &OBJECTS {
        announce(&format!("building the eBPF object {}", object.name));
        let built = build_executable(&mut cargo("build", object)?, object.executable)?;
        // The linker derives BTF from DWARF, which is of no use after that.
        let stripped = built.with_extension("o");
        command(&format!("llvm-objcopy-{LLVM} --strip-debug")).arg(built).arg(&stripped).run()?;
        if !args.lines {
            remove_lines(&stripped)?;
        }
        files.push((format!("profiler-daemon/bpf/{}.o", object.name), fs::read(stripped)?));
    }
    // A file that is written again, even with the same bytes, makes cargo build the daemon again.
    files.retain(|(path, bytes)| fs::read(repository().join(path)).ok().as_ref() != Some(bytes));
    if args.check && !files.is_empty() {
        let paths: Vec<_> = files.into_iter().map(|(path, _)| path).collect();
        bail!(
            "a rebuild changes {} (with {} and LLVM {LLVM}): run `cargo xtask build-ebpf`, and commit the result",
            paths.join(", "),
            command("rustc --version").read()?.trim()
        );
    }
    files.into_iter().try_for_each(|(path, bytes)| Ok(fs::write(repository().join(path), bytes)?))
}

/// The table of source lines is two fifths of an object, and aya copies it for each function that it loads.
fn remove_lines(object: &Path) -> Result<()> {
    // Words of `struct btf_ext_header`. The table of relocations comes after the lines, and is empty.
    const HEADER_BYTES: usize = 1;
    const LINES_OFFSET: usize = 4;
    const LINES_BYTES: usize = 5;
    const RELOCATIONS_OFFSET: usize = 6;
    let path = object.with_extension("ext");
    let objcopy = |flags: &str| {
        let section = format!(".BTF.ext={}", path.display());
        command(&format!("llvm-objcopy-{LLVM} {flags}")).arg(section).arg(object).run()
    };
    objcopy("--dump-section")?;
    let mut section = fs::read(&path)?;
    let words: &mut [[u8; 4]; 8] = section.as_chunks_mut().0.first_chunk_mut().context(".BTF.ext has no header")?;
    let [header_bytes, offset, bytes] =
        [HEADER_BYTES, LINES_OFFSET, LINES_BYTES].map(|index| u32::from_le_bytes(words[index]) as usize);
    (words[LINES_BYTES], words[RELOCATIONS_OFFSET]) = ([0; 4], words[LINES_OFFSET]);
    ensure!(header_bytes + offset + bytes == section.len(), "the lines are not the last table in .BTF.ext");
    fs::write(&path, &section[..header_bytes + offset])?;
    objcopy("--remove-section=.rel.BTF.ext --update-section")
}

/// A cargo `subcommand` on the sources of `object`.
pub fn cargo(subcommand: &str, object: &Object) -> Result<Command> {
    let Object { architecture, executable, features, .. } = object;
    install::rustup("component add rust-src", "lib/rustlib/src/rust/library/core")?;
    let flags = format!("--cfg=bpf_target_arch=\"{architecture}\" -Ctarget-cpu=v3 -Cdebuginfo=2 -Clink-arg=--btf");
    let mut cargo = command(&format!("cargo {subcommand} --release --target {BPF_TARGET} -Zbuild-std=core"));
    cargo.args(["--bin", executable, "--features", features]);
    cargo.current_dir(repository().join("profiler-ebpf")).envs([
        // The BPF target ships no `core`, and building it is unstable.
        ("RUSTC_BOOTSTRAP", "1"),
        ("CARGO_ENCODED_RUSTFLAGS", &flags.replace(' ', "\x1f")),
        ("CARGO_INCREMENTAL", "0"),
        (WRAPPER_MARK, "1"),
    ]);
    cargo.env("CARGO_TARGET_DIR", target("ebpf").join(architecture)).env("RUSTC_WRAPPER", env::current_exe()?);
    Ok(cargo)
}

fn install_linker() -> Result<()> {
    let advice = || format!("where the distribution has no LLVM {LLVM}, add LLVM's own apt repository");
    install::apt(&[&format!("llvm-{LLVM}")]).with_context(advice)?;
    if command("bpf-linker --version").read().is_ok_and(|version| version.contains(LINKER_VERSION)) {
        return Ok(());
    }
    install::apt(&["build-essential", &format!("llvm-{LLVM}-dev")]).with_context(advice)?;
    announce(&format!("installing with cargo: bpf-linker {LINKER_VERSION}"));
    command(&format!("cargo install bpf-linker@{LINKER_VERSION} --locked --no-default-features --features llvm-{LLVM}"))
        .env("LLVM_PREFIX", format!("/usr/lib/llvm-{LLVM}"))
        .run()
}

/// Whether cargo started this process in place of rustc.
pub fn is_rustc_wrapper() -> bool {
    env::var_os(WRAPPER_MARK).is_some()
}

/// Runs rustc without the two things that differ between machines: a crate's folder, which lands in the line
/// information, and cargo's `-C metadata`, a hash of that folder which lands in symbol names and orders the code.
pub fn wrap_rustc() -> Result<()> {
    let mut arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let metadata = arguments.iter().position(|argument| argument.as_encoded_bytes().starts_with(b"metadata="));
    if let Some(index) = metadata.filter(|_| arguments.iter().any(|argument| argument == BPF_TARGET)) {
        let name = env::var("CARGO_PKG_NAME")?;
        let package = format!("{name}-{}", env::var("CARGO_PKG_VERSION")?);
        // The linker finds our own sources by these paths, and their text then shows in the verifier's log.
        let folder = if name.starts_with("profiler-") { format!("../{name}") } else { package.clone() };
        arguments[index] = format!("metadata={package}").into();
        arguments.push(format!("--remap-path-prefix={}={folder}", env::var("CARGO_MANIFEST_DIR")?).into());
    }
    let (rustc, arguments) = arguments.split_first().context("cargo named no compiler")?;
    Err(Command::new(rustc).args(arguments).exec().into())
}
