//! The fuzz targets: each takes arbitrary bytes through a parser and through what uses its result, and may do anything
//! but panic, hang or exhaust memory.

mod process_memory;

use std::{collections::BTreeSet, convert::Infallible, fs::File, io, os::unix::fs::FileExt, path::Path, rc::Rc};

use bytemuck::Zeroable;
use profiler_common::{
    arch::Arch,
    record::{PageRange, StackCopy},
    unwind::{Cursor, Memory, PAGE_BYTES},
    walker::{Step, WalkerId},
};

use crate::{
    binary::{
        Demangle, Files, Identity, Image, NameOptions, Names, Root,
        cfi::{Cfi, Page},
        demangle,
        dotnet::pdb,
        jit::{self, JitFile},
        kallsyms::{KernelSymbols, PADDING_PREFIXES},
    },
    process::Tracker,
    profile::{
        self, Builder, Detail, Format, Frame, Mapping, Merger, Profile, Selector, Style, ValueType, folded, pprof,
        symbols_file::{self, SymbolsFile},
        text,
    },
    runtimes::HELPER_HOOKS,
    sampler::{
        CopiedStack,
        side_band::{self, SideBand},
    },
    symbols::CodeChange,
    unwind::{self, CodeLookup, Rules},
};

pub type Target = fn(&[u8]);

/// `fuzz/seeds.sh` makes a folder of seeds for each of these names.
pub fn target(name: &str) -> Option<Target> {
    Some(match name {
        "elf" => elf,
        "cfi" => unwind_rules,
        "dwarf" => |bytes| drop(names(bytes, true)),
        "pclntab" => |bytes| {
            names(bytes, true);
            unwind_rules(bytes);
        },
        "perf_map" => |bytes| drop(jit_file(bytes, jit::Format::PerfMap)),
        "jitdump" => |bytes| drop(jit_file(bytes, jit::Format::Jitdump)),
        "kallsyms" => kallsyms,
        "side_band" => side_band,
        "folded" => |bytes| drop(text::lines(bytes).and_then(|lines| report(&folded::read(&lines)?))),
        "pprof" => |bytes| drop(pprof_file(bytes)),
        "symbols_file" => |bytes| drop(symbols_file(bytes)),
        "selector" => selector,
        "pdb" => portable_pdb,
        "process_memory" => process_memory::read_damaged,
        _ => return None,
    })
}

struct NoFiles;

impl Files for NoFiles {
    fn open(&mut self, _: Root, _: &Path) -> Option<File> {
        None
    }
}

/// Addresses all over the start of each piece of code.
fn code_addresses(image: &Image) -> Vec<u64> {
    let segments = Identity::of(image).map(|identity| identity.segments).unwrap_or_default();
    let offsets = |size: u64| (0..size.min(1024)).step_by(13);
    let inside = segments.iter().take(3).flat_map(|it| offsets(it.file_size).map(|by| it.address.wrapping_add(by)));
    inside.chain([0, u64::MAX]).collect()
}

fn names(bytes: &[u8], dwarf: bool) -> Option<Names> {
    let image = Image::from_bytes(bytes.to_vec()).ok()?;
    let addresses = code_addresses(&image);
    let options = NameOptions { dwarf, ..NameOptions::default() };
    let mut names = Names::open(image, Path::new("/app"), &mut NoFiles, options).ok()?;
    let frames = names.lookup(&addresses, &mut NoFiles);
    assert_eq!(frames.len(), addresses.len());
    assert!(frames.iter().flatten().all(|line| !line.function.is_empty()), "a frame has an empty name");
    Some(names)
}

fn elf(bytes: &[u8]) {
    if let Ok(image) = Image::from_bytes(bytes.to_vec()) {
        (HELPER_HOOKS.inspect)(&image);
        crate::binary::allocators::probe_points(&image);
        crate::binary::go::Variables::of(&image);
    }
    for symbol in names(bytes, false).iter().flat_map(Names::symbols).take(64) {
        for style in [Demangle::Simplified, Demangle::Full] {
            demangle(&symbol.name, style);
        }
    }
}

/// Compiles rules, and follows them over a stack that is full of addresses in the same code.
fn unwind_rules(bytes: &[u8]) {
    const STACK: u64 = 0x7000_0000;
    let Ok(image) = Image::from_bytes(bytes.to_vec()) else { return };
    let (addresses, cfi) = (code_addresses(&image), Cfi::of(image));
    let first = addresses[0] & !(PAGE_BYTES - 1);
    let mut pages = Pages { first, pages: cfi.pages(first, 2, &mut || None).into_iter().map(Rc::new).collect() };
    let stack = [std::array::from_fn(|index| addresses[index % addresses.len()])];
    for address in addresses {
        cfi.function_start(address);
        let mut state = StackCopy { registers: [STACK + 64; _], ..Zeroable::zeroed() };
        (state.registers[Arch::HOST.pt_regs.pc], state.ranges[0]) = (address, PageRange { start: STACK, pages: 1 });
        let copy = CopiedStack { state: &state, addresses: &[STACK], pages: &stack };
        let Ok(_) = unwind::finish(&mut Vec::new(), copy, u64::MAX, &mut pages);
    }
}

/// Consecutive pages of rules, from the address `first`.
struct Pages {
    first: u64,
    pages: Vec<Rc<Page>>,
}

impl CodeLookup for Pages {
    type Pending = Infallible;

    fn rules_at(&mut self, address: u64) -> Result<Rules, Infallible> {
        let page = self.pages.get((address.wrapping_sub(self.first) / PAGE_BYTES) as usize);
        Ok(page.map_or(Rules::Unmapped, |page| Rules::Page(page.clone(), address)))
    }

    fn steer(&mut self, _: WalkerId, _: &Cursor, _: &mut dyn Memory) -> Result<Option<Step>, Infallible> {
        Ok(None)
    }
}

/// The file arrives in two pieces.
fn jit_file(bytes: &[u8], format: jit::Format) -> io::Result<()> {
    let file = File::from(rustix::fs::memfd_create("jit", rustix::fs::MemfdFlags::CLOEXEC)?);
    let mut followed = JitFile::default();
    for written in [&bytes[..bytes.len() / 2], bytes] {
        file.write_all_at(written, 0)?;
        followed.names(&file, format, &[0, 0x10, 0x17, 0x20, 0x41, u64::MAX])?;
    }
    Ok(())
}

/// `/proc/kallsyms`, a zero byte, and `/proc/modules`.
fn kallsyms(bytes: &[u8]) {
    let mut files = bytes.splitn(2, |byte| *byte == 0);
    let symbols = KernelSymbols::parse(files.next().unwrap_or_default(), files.next().unwrap_or_default());
    symbols.text();
    let paddings: BTreeSet<u64> = String::from_utf8_lossy(bytes)
        .lines()
        .filter(|line| PADDING_PREFIXES.iter().any(|prefix| line.contains(prefix)))
        .filter_map(|line| u64::from_str_radix(line.split_ascii_whitespace().next()?, 16).ok())
        .collect();
    let functions: BTreeSet<u64> = symbols.iter().filter(|it| !it.is_bpf_program()).map(|it| it.start).collect();
    let is_in_padding = |address, function| {
        paddings.range(..=address).next_back().is_some_and(|start| functions.range(start..).next() == Some(&function))
    };
    for symbol in symbols.iter() {
        for address in [symbol.start.wrapping_sub(1), symbol.start, symbol.start.wrapping_add(4096)] {
            let start = symbols.lookup(address).map_or(address, |found| found.start);
            assert!(start <= address || is_in_padding(address, start));
        }
    }
}

fn side_band(bytes: &[u8]) {
    let (mut records, mut tracker, mut kernel) = (Vec::new(), Tracker::default(), KernelSymbols::default());
    side_band::decode(bytes, &mut records);
    records.sort_by_key(|(time, _)| *time);
    for (time, record) in records {
        match record {
            SideBand::Process { pid, change } => {
                tracker.apply(pid, time, change);
                let process = tracker.sampled(pid, time, None);
                let process = process.borrow();
                assert!(process.space.current().is_sorted_by(|a, b| a.range.end <= b.range.start));
            }
            SideBand::KernelCode(CodeChange { range, name, is_load: true }) => {
                kernel.insert(range.start, (range.end - range.start) as u32, &name);
            }
            SideBand::KernelCode(unload) => kernel.remove(unload.range.start),
            SideBand::Lost => tracker.handle_lost_records(time),
        }
    }
}

/// What `profilerd report` does with a profile. What it writes, it must read.
fn report(read: &Profile) -> anyhow::Result<()> {
    let mut merger = Merger::default();
    [read, read].into_iter().try_for_each(|profile| merger.add(profile))?;
    let (merged, style) = (merger.finish(), Style::default());
    assert!(pprof::decode(&pprof::encode(&merged)).is_ok(), "our own pprof is refused");
    for format in [Format::Folded, Format::Top, Format::Json, Format::Svg] {
        profile::write(&merged, format, &style, &mut io::sink())?;
    }
    profile::write_diff(read, &merged, Format::Top, &style, &mut io::sink())
}

fn pprof_file(bytes: &[u8]) -> anyhow::Result<()> {
    let pprof::Decoded { mut profile, pruning } =
        profile::gperftools::decode(bytes).unwrap_or_else(|| pprof::decode(bytes))?;
    pruning.iter().for_each(|pruning| pruning.apply(&mut profile));
    report(&profile)
}

fn symbols_file(bytes: &[u8]) -> anyhow::Result<()> {
    let mut builder = Builder::default();
    let app = builder.mapping(Mapping { path: "/app".into(), build_id: "ab".into(), limit: 99, ..Mapping::default() });
    let raw = [(Some(app), 0x10), (Some(app), 0x20), (None, 0x30)];
    let frames = raw.map(|(mapping, address)| builder.frame(Frame { mapping, address, ..Frame::default() }));
    let (stack, labels) = (builder.stack(&frames), builder.labels(Vec::new()));
    builder.add(stack, labels, &[1]);
    let mut profile = builder.finish(Profile { value_types: vec![ValueType::new("n", "count")], ..Profile::default() });
    SymbolsFile::read(&text::lines(bytes)?)?.name(&mut profile);
    let mut written = Vec::new();
    symbols_file::write(&profile, &mut written)?;
    assert!(SymbolsFile::read(&text::lines(&written)?).is_ok(), "our own symbols file is refused");
    folded::write(&profile, Detail::default(), &mut io::sink())
}

fn portable_pdb(bytes: &[u8]) {
    let positions: Vec<_> = (0..12).map(|method| pdb::Position { method, offset: method.checked_sub(1) }).collect();
    // The ID is in one of the first streams.
    for id in bytes.windows(size_of::<pdb::Id>()).step_by(4).take(64).filter_map(|id| id.try_into().ok()) {
        pdb::lines_in(bytes, id, &positions);
    }
}

fn selector(bytes: &[u8]) {
    let Ok(selector) = String::from_utf8_lossy(bytes).parse::<Selector>() else { return };
    selector.matches(&vec![("comm".into(), "php-fpm".into()), ("service".into(), "nginx".into())]);
    assert!(selector.to_string().parse::<Selector>().is_ok_and(|again| again == selector));
}

#[cfg(test)]
mod tests {
    use std::{fs, path::PathBuf, process::Command};

    use super::*;

    const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz");

    /// The files in each folder below `root`, with the target that the folder is named for.
    fn inputs(root: &Path) -> Vec<(Target, PathBuf)> {
        let entries = |folder: &Path| {
            let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
            paths.sort();
            paths
        };
        let of_folder = |folder: PathBuf| {
            let target = target(folder.file_name().unwrap().to_str().unwrap()).unwrap();
            entries(&folder).into_iter().map(move |file| (target, file))
        };
        let inputs: Vec<_> = entries(root).into_iter().flat_map(of_folder).collect();
        assert!(!inputs.is_empty());
        inputs
    }

    #[test]
    fn what_fuzzing_has_found_stays_mended() {
        for (target, file) in inputs(&Path::new(FOLDER).join("found")) {
            println!("{}", file.display());
            target(&fs::read(file).unwrap());
        }
    }

    #[test]
    fn damaged_seeds_do_no_harm() {
        let seeds = tempfile::tempdir().unwrap();
        assert!(Command::new(format!("{FOLDER}/seeds.sh")).current_dir(&seeds).status().unwrap().success());
        let go = fs::read(seeds.path().join("pclntab/go")).unwrap();
        assert!(names(&go, true).unwrap().symbols().any(|symbol| symbol.name == "main.outer"));
        let mut random = fastrand::Rng::with_seed(1);
        for (target, file) in inputs(seeds.path()) {
            println!("{}", file.display());
            let seed = fs::read(file).unwrap();
            for _ in 0..300 {
                let mut copy = seed.clone();
                for _ in 0..random.usize(0..8) {
                    let values = [0, 0xff, random.u8(..), seed[random.usize(..seed.len())]];
                    copy[random.usize(..seed.len())] = values[random.usize(..4)];
                }
                target(&copy);
            }
        }
    }
}
