//! What an ELF file says about the CPython in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashSet;
use memchr::memmem;
use object::elf;
use serde::{Deserialize, Serialize};

use super::Image;
use super::bytes::{string_at, u32_at, word_at};
use super::symbols::{Table, last_unwind_entry};

const EVALUATION_LOOP: &str = "_PyEval_EvalFrameDefault";
const OTHER_SYMBOLS: [&str; 6] =
    [EVALUATION_LOOP, "_PyRuntime", "Py_Version", "Py_NewRef", "PyCMethod_New", "_Py_NegativeRefcount"];

/// What lies between two calls of the loop when one Python function calls another.
const CALL_HELPERS: [&str; 18] = [
    "PyObject_Call",
    "PyObject_Vectorcall",
    "PyVectorcall_Call",
    "_PyEval_EvalCode",
    "_PyEval_EvalCodeWithName",
    "_PyEval_EvalFrame",
    "_PyEval_Vector",
    "_PyFunction_Vectorcall",
    "_PyObject_Call",
    "_PyObject_VectorcallTstate",
    "_PyVectorcall_Call",
    "PyIter_Send",
    "_PyGen_Send",
    "call_function",
    "do_call_core",
    "function_code_fastcall",
    "gen_send_ex",
    "method_vectorcall",
];

/// The loop has under 100 KiB, in two or three parts; a call helper may have a copy in each source file.
const MAX_LOOP_BYTES: u64 = 1 << 20;
const MAX_PARTS: usize = 256;
/// The loop enters its cold part at hundreds of places, and bytes that only look like a jump hit any function rarely.
const MIN_COLD_ENTRIES: usize = 16;
const PUBLISHED_WORDS: usize = 64;

/// In ELF addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interpreter {
    /// As `sys.hexversion`. Before 3.11 the patch level is left 0, and before 3.9 all of it.
    pub version: u32,
    pub is_debug_build: bool,
    /// Of `_PyRuntime`.
    pub runtime_address: u64,
    /// The first words of `_PyRuntime`, where 3.13 and later publish their own offsets.
    pub published: Vec<u64>,
    pub evaluation_loop: Vec<Range<u64>>,
    pub call_helpers: Vec<Range<u64>>,
}

impl Interpreter {
    pub fn of(image: &Image) -> Option<Self> {
        let exported = Table::dynamic(image);
        // This runs for every binary, and a full symbol table may be huge.
        let exports_runtime =
            || exported.as_ref().is_some_and(|table| memmem::find(&table.strings, b"_PyRuntime\0").is_some());
        if image.headers.word_bytes != 8 || image.section_header(".PyRuntime").is_none() && !exports_runtime() {
            return None;
        }
        let symbols: Vec<_> = [exported, Table::full(image)].iter().flatten().flat_map(wanted_symbols).collect();
        let find = |wanted: &str| symbols.iter().find(|it| it.name == wanted && !it.is_part).map(|it| it.range.clone());
        let parts_of = |functions: &[&str]| -> Vec<_> {
            let parts =
                symbols.iter().filter(|it| functions.contains(&it.name)).map(|it| (it.range.start, it.range.end));
            parts.collect::<BTreeSet<_>>().into_iter().map(|(start, end)| start..end).collect()
        };

        let (runtime_address, main_part) = (find("_PyRuntime")?.start, find(EVALUATION_LOOP)?);
        let mut evaluation_loop = parts_of(&[EVALUATION_LOOP]);
        if evaluation_loop.len() == 1 {
            evaluation_loop.extend(cold_parts(image, &main_part));
        }
        let version = match find("Py_Version") {
            Some(symbol) => u32_at(&image.loaded_at(symbol.start)?, 0)?,
            // Each of these is new in its version.
            None if find("Py_NewRef").is_some() => 0x030a_00f0,
            None if find("PyCMethod_New").is_some() => 0x0309_00f0,
            None => 0,
        };
        let runtime = image.loaded_at(runtime_address).unwrap_or_default();
        Some(Self {
            version,
            is_debug_build: find("_Py_NegativeRefcount").is_some(),
            runtime_address,
            published: (0..PUBLISHED_WORDS).map_while(|index| word_at(&runtime, index * 8, 8)).collect(),
            evaluation_loop,
            call_helpers: parts_of(&CALL_HELPERS),
        })
    }
}

struct Symbol {
    name: &'static str,
    /// It has a suffix such as `.cold` or `.lto_priv.0`.
    is_part: bool,
    range: Range<u64>,
}

fn wanted_symbols(table: &Table) -> Vec<Symbol> {
    let wanted: HashSet<&str> = CALL_HELPERS.iter().chain(&OTHER_SYMBOLS).copied().collect();
    let defined = table.iter().filter(|symbol| symbol.section != 0);
    let symbols = defined.filter_map(|symbol| {
        let full_name = str::from_utf8(string_at(&table.strings, symbol.name_offset as usize)?).ok()?;
        let name = *wanted.get(full_name.split('.').next()?)?;
        Some(Symbol {
            name,
            is_part: name != full_name,
            range: symbol.address..symbol.address.checked_add(symbol.size)?,
        })
    });
    symbols.take(MAX_PARTS).collect()
}

/// The parts of `function` that have lost their symbols: code with unwind data of its own, into whose middle it jumps.
fn cold_parts(image: &Image, function: &Range<u64>) -> Vec<Range<u64>> {
    let code = image.loaded_at(function.start).unwrap_or_default();
    let code = code.get(..(function.end - function.start).min(MAX_LOOP_BYTES) as usize).unwrap_or_default();
    let jump = if image.headers.machine == elf::EM_AARCH64 { arm64_jump } else { x86_jump };
    let targets = (0..code.len())
        .filter_map(|offset| Some(function.start.wrapping_add(offset as u64).wrapping_add_signed(jump(code, offset)?)));
    let mut entries: BTreeMap<(u64, u64), usize> = BTreeMap::new();
    for target in targets.filter(|target| !function.contains(target)).collect::<BTreeSet<_>>() {
        if let Some(part) = last_unwind_entry(image, target).filter(|part| part.contains(&target)) {
            *entries.entry((part.start, part.end)).or_default() += 1;
        }
    }
    let parts = entries.into_iter().filter(|(_, count)| *count >= MIN_COLD_ENTRIES);
    parts.map(|((start, end), _)| start..end).take(MAX_PARTS).collect()
}

/// How far a long jump at `offset` would go, were an instruction to start there.
fn x86_jump(code: &[u8], offset: usize) -> Option<i64> {
    let opcode_bytes = match code.get(offset..)? {
        [0xe9, ..] => 1,
        [0x0f, 0x80..=0x8f, ..] => 2,
        _ => return None,
    };
    Some(i64::from(u32_at(code, offset + opcode_bytes)? as i32) + opcode_bytes as i64 + 4)
}

fn arm64_jump(code: &[u8], offset: usize) -> Option<i64> {
    let instruction = u32_at(code, offset).filter(|_| offset.is_multiple_of(4))?;
    (instruction >> 26 == 0b101).then_some(i64::from((instruction << 6) as i32 >> 4))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::path::Path;
    use std::process::Command;

    use super::*;

    fn read(path: &Path) -> Option<Interpreter> {
        Interpreter::of(&Image::map(&File::open(path).expect("run `cargo xtask tools`")).unwrap())
    }

    #[test]
    fn a_stripped_interpreter_has_the_version_and_the_loop_of_the_original() {
        let stripped = tempfile::NamedTempFile::new().unwrap();
        for minor in [9, 10, 14] {
            let path = format!("{}/../target/tools/python-3.{minor}/bin/python", env!("CARGO_MANIFEST_DIR"));
            let full = read(Path::new(&path)).unwrap();
            assert!(Command::new("strip").arg("-o").arg(stripped.path()).arg(&path).status().unwrap().success());
            let mut bare = read(stripped.path()).unwrap();
            bare.evaluation_loop.sort_by_key(|part| part.start);
            assert_eq!((bare.version >> 16, &bare.evaluation_loop), (0x300 + minor, &full.evaluation_loop));
        }
    }

    #[test]
    fn another_program_holds_none() {
        assert_eq!(read(Path::new("/proc/self/exe")), None);
    }
}
