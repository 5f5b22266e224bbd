//! Reading `/proc/kallsyms`, which gives starts but no sizes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::BufRead;
use std::ops::Range;

use indexmap::IndexSet;

use super::table::{BPF_MODULE, Block, KernelSymbols, PADDING_PREFIXES};

/// The assumed length of a function whose end is unknown. After a BPF program there may be a seccomp filter,
/// which has no symbol.
const UNSIZED_BYTES: u32 = 64;
/// Two symbols further apart than this are not in one piece of text.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// A distribution's kernel has about 4 MB of names.
const MAX_TOTAL_NAME_BYTES: usize = 64 << 20;

struct Row {
    address: u64,
    /// `None` for data and for the end of a text section, which only stop the function before them.
    name_offset: Option<u32>,
    /// An index into the list of modules; the kernel is the one with no name.
    module: u32,
}

pub fn parse(mut kallsyms: impl BufRead, modules: &[u8]) -> std::io::Result<KernelSymbols> {
    let mut symbols = KernelSymbols::default();
    let mut module_names = IndexSet::<Box<str>>::from([Box::from("")]);
    let mut rows = Vec::<Row>::new();
    let mut line = Vec::new();
    while symbols.names.len() < MAX_TOTAL_NAME_BYTES {
        line.clear();
        if kallsyms.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let Some((address, is_text, name, module)) = fields(&line) else { continue };
        if PADDING_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            symbols.paddings.push(address);
            continue;
        }
        // arm64's marks between code and data.
        if name.starts_with('$') || name.starts_with(".L") {
            continue;
        }
        if module == BPF_MODULE || module.starts_with("__builtin__") {
            symbols.insert(address, UNSIZED_BYTES, name);
            continue;
        }
        match (name, module) {
            ("_stext", "") => symbols.text.start = address,
            ("_etext", "") => symbols.text.end = address,
            _ => {}
        }
        let is_function = is_text && !matches!(name, "_etext" | "_einittext" | "__inittext_end" | "__init_end");
        // Of the kernel's own data, which is listed in order, only the first after some text is of use.
        if !is_function && module.is_empty() && rows.last().is_none_or(|last| last.name_offset.is_none()) {
            continue;
        }
        let module = match module {
            "" => 0,
            _ => module_names.get_index_of(module).unwrap_or_else(|| module_names.insert_full(module.into()).0),
        };
        let name_offset = is_function.then_some(symbols.names.len() as u32);
        if is_function {
            symbols.names.extend([name, "\n"]);
        }
        rows.push(Row { address, name_offset, module: module as u32 });
    }
    symbols.names.shrink_to_fit();
    symbols.paddings.shrink_to_fit();
    symbols.paddings.sort_unstable();
    rows.sort_by_key(|row| row.address);
    symbols.blocks = blocks(&rows, &symbols.names, &module_names, &module_ranges(modules));
    if symbols.text.start == 0 || symbols.text.is_empty() {
        symbols.text = symbols.blocks.first().map_or(0..0, |block| block.start..block.end);
    }
    Ok(symbols)
}

/// The address, whether it is text, the name and the module, from `ffffffffc0001000 t xfs_end_io\t[xfs]`.
fn fields(line: &[u8]) -> Option<(u64, bool, &str, &str)> {
    let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let address = u64::from_str_radix(fields.next()?, 16).ok().filter(|&address| address != 0)?;
    let is_text = matches!(fields.next()?, "t" | "T" | "w" | "W");
    Some((address, is_text, fields.next()?, fields.next().unwrap_or_default().trim_matches(['[', ']'])))
}

/// From lines such as `xfs 2510848 1 - Live 0xffffffffc0001000`.
fn module_ranges(modules: &[u8]) -> HashMap<&str, Range<u64>> {
    let lines = str::from_utf8(modules).unwrap_or_default().lines();
    let ranges = lines.filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let (name, size) = (fields.next()?, fields.next()?.parse().ok()?);
        let start = u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?;
        Some((name, start..start.checked_add(size)?))
    });
    ranges.collect()
}

fn blocks(rows: &[Row], names: &str, modules: &IndexSet<Box<str>>, ranges: &HashMap<&str, Range<u64>>) -> Vec<Block> {
    let mut blocks = Vec::<Block>::new();
    let mut groups = rows.chunk_by(|a, b| a.address == b.address).peekable();
    while let Some(aliases) = groups.next() {
        let best = match aliases {
            [only] => Some(only),
            _ => aliases.iter().max_by_key(|row| row.name_offset.map(|offset| merit(names, offset))),
        };
        let Some(&Row { address, name_offset: Some(name_offset), module: module_index }) = best else { continue };
        let module = modules.get_index(module_index as usize).filter(|name| !name.is_empty());
        let next = groups.peek().and_then(|next| next.first());
        let end = match next {
            Some(next) if next.module == module_index && next.address - address <= PAGE_BYTES => next.address,
            _ => distant_end(address, next, module_index, module.and_then(|name| ranges.get(&**name))),
        };
        let continued = blocks.last_mut().filter(|block| block.end == address && block.module.as_ref() == module);
        match continued.and_then(|block| Some((u32::try_from(address - block.start).ok()?, block))) {
            Some((offset, block)) => {
                block.functions.push((offset, name_offset));
                block.end = end;
            }
            None => {
                blocks.push(Block { start: address, end, module: module.cloned(), functions: vec![(0, name_offset)] })
            }
        }
    }
    blocks.iter_mut().for_each(|block| block.functions.shrink_to_fit());
    blocks
}

const PAGE_BYTES: u64 = 4096;

/// The end of a function that is long, or that is the last of its module.
fn distant_end(address: u64, next: Option<&Row>, module: u32, module_range: Option<&Range<u64>>) -> u64 {
    let next_address = next.map_or(u64::MAX, |next| next.address);
    let module_end = module_range.filter(|range| range.contains(&address)).map_or(u64::MAX, |range| range.end);
    let next_is_own = next.is_some_and(|next| next.module == module && (module == 0 || next.name_offset.is_some()));
    if next_is_own && next_address - address <= MAX_FUNCTION_BYTES {
        return next_address.min(module_end);
    }
    // A module's size counts its data too, which since Linux 6.4 lies elsewhere. But text takes whole pages.
    let page_end = (address | (PAGE_BYTES - 1)).saturating_add(1);
    page_end.min(next_address).min(module_end)
}

/// Orders aliases: functions above the linker's section marks, then the native system call, then the simplest name.
fn merit(names: &str, offset: u32) -> impl Ord {
    let name = names.get(offset as usize..).and_then(|rest| rest.split('\n').next()).unwrap_or_default();
    let is_mark = matches!(name, "_text" | "_stext" | "_sinittext")
        || (name.starts_with("__") && ["_start", "_end", "_begin"].iter().any(|suffix| name.ends_with(suffix)));
    let is_native_call = name.starts_with("__x64_") || name.starts_with("__arm64_");
    let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
    (!is_mark, is_native_call, Reverse((underscores, name.len(), name)))
}
