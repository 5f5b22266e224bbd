//! What an ELF file says about the CPython in it.

mod handlers;

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::published::COOKIE;
use crate::{
    binary::{Image, SymbolTable, code, string_at, u32_at, word_at},
    runtimes::interpreter::text_after,
};

const EVALUATION_LOOP: &str = "_PyEval_EvalFrameDefault";
const OTHER_SYMBOLS: [&str; 6] =
    [EVALUATION_LOOP, "_PyRuntime", "Py_Version", "Py_NewRef", "PyCMethod_New", "_Py_NegativeRefcount"];

/// What lies between two calls of the loop when one Python function calls another.
const CALL_HELPERS: [&str; 21] = [
    "PyObject_Call",
    "PyObject_Vectorcall",
    "PyVectorcall_Call",
    "_PyEval_EvalCode",
    "_PyEval_EvalCodeWithName",
    "_PyEval_EvalFrame",
    "_PyEval_Vector",
    "_PyFunction_Vectorcall",
    "_PyObject_Call",
    "_PyObject_VectorcallPrepend",
    "_PyObject_VectorcallTstate",
    "_PyVectorcall_Call",
    "_Py_VectorCallInstrumentation_StackRefSteal",
    "_Py_VectorCall_StackRefSteal",
    "PyIter_Send",
    "_PyGen_Send",
    "call_function",
    "do_call_core",
    "function_code_fastcall",
    "gen_send_ex",
    "method_vectorcall",
];

/// A loop that holds the opcodes' code has over 40 KiB. One that only calls the first handler has under 1 KiB.
const MIN_LOOP_BYTES: u64 = 8 << 10;
/// The loop has two or three parts; a call helper may have a copy in each source file.
const MAX_PARTS: usize = 256;
/// Every version has over 120, but a compiler may give some a cold part of their own.
const MIN_OPCODES: usize = 64;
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
    /// These three are in order of address.
    pub evaluation_loop: Vec<Range<u64>>,
    /// Empty unless the interpreter is tail-calling.
    pub opcode_handlers: Vec<Range<u64>>,
    pub call_helpers: Vec<Range<u64>>,
}

impl Interpreter {
    pub fn of(image: &Image) -> Option<Self> {
        let exported = SymbolTable::dynamic(image);
        // This runs for every binary, and a full symbol table may be huge.
        let exports_runtime = || exported.as_ref().is_some_and(|table| table.mentions("_PyRuntime"));
        if !image.is_64_bit() || !image.has_section(".PyRuntime") && !exports_runtime() {
            return None;
        }
        let full = SymbolTable::full(image);
        let symbols: Vec<_> = exported.iter().chain(&full).flat_map(wanted_symbols).collect();
        let find = |wanted: &str| symbols.iter().find(|it| it.name == wanted && !it.is_part).map(|it| it.range.clone());
        let parts_of = |functions: &[&str]| -> Vec<_> {
            let parts =
                symbols.iter().filter(|it| functions.contains(&it.name)).map(|it| (it.range.start, it.range.end));
            parts.collect::<BTreeSet<_>>().into_iter().map(|(start, end)| start..end).collect()
        };

        let runtime_address =
            find("_PyRuntime").map(|it| it.start).or_else(|| Some(image.section(".PyRuntime")?.address))?;
        let runtime = image.loaded_at(runtime_address).unwrap_or_default();
        let published: Vec<_> = (0..PUBLISHED_WORDS).map_while(|index| word_at(&runtime, index * 8, 8)).collect();
        let named_loop = find(EVALUATION_LOOP);
        let main_part = named_loop.clone().or_else(|| code::dispatch_loops(image, MIN_OPCODES).into_iter().next());
        let mut evaluation_loop = parts_of(&[EVALUATION_LOOP]);
        if let (Some(main_part), ..=1) = (&main_part, evaluation_loop.len()) {
            evaluation_loop = code::with_cold_parts(image, main_part);
        }
        let is_tail_calling = main_part.is_none_or(|part| part.end - part.start < MIN_LOOP_BYTES);
        let constants = image.section(".rodata").filter(|_| named_loop.is_none()).unwrap_or_default().bytes;
        let version = match find("Py_Version") {
            Some(symbol) => u32_at(&image.loaded_at(symbol.start)?, 0)?,
            None if named_loop.is_none() => version_without_symbols(&published, &constants)?,
            // Each of these is new in its version.
            None if find("Py_NewRef").is_some() => 0x030a_00f0,
            None if find("PyCMethod_New").is_some() => 0x0309_00f0,
            None => 0,
        };
        let counts_references = memchr::memmem::find(&constants, b"gettotalrefcount\0").is_some();
        Some(Self {
            version,
            is_debug_build: find("_Py_NegativeRefcount").is_some() || counts_references,
            runtime_address,
            published,
            evaluation_loop,
            opcode_handlers: if is_tail_calling { handlers::find(image, full.as_ref()) } else { Vec::new() },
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

fn wanted_symbols(table: &SymbolTable) -> Vec<Symbol> {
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

/// The version of an interpreter that has no symbols at all, from what it publishes or from the tag of its cache files.
fn version_without_symbols(published: &[u64], constants: &[u8]) -> Option<u32> {
    if let [COOKIE, version, ..] = *published {
        return Some(version as u32);
    }
    let minor: u8 = text_after(constants, "cpython-3")?.parse().ok()?;
    Some(u32::from_be_bytes([3, minor, 0, 0xf0]))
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
            let bare = read(stripped.path()).unwrap();
            assert_eq!((bare.version >> 16, &bare.evaluation_loop), (0x300 + minor, &full.evaluation_loop));
        }
    }

    #[test]
    fn a_stripped_tail_calling_interpreter_has_the_handlers_of_the_original() {
        let folder = tempfile::tempdir().unwrap();
        let source = format!("{}/../tests/programs/runtimes/dispatch.c", env!("CARGO_MANIFEST_DIR"));
        for flags in ["-fpie -pie -fuse-ld=lld", "-fno-pie -no-pie"] {
            let script =
                format!("cc -O1 -foptimize-sibling-calls -rdynamic {flags} {source} -o full && strip -o bare full");
            assert!(Command::new("sh").args(["-c", &script]).current_dir(&folder).status().unwrap().success());
            let [full, bare] = ["full", "bare"].map(|name| read(&folder.path().join(name)).unwrap().opcode_handlers);
            assert_eq!(full.len(), 227 + 3);
            assert_eq!(bare, full);
        }
    }

    #[test]
    fn another_program_holds_none() {
        assert_eq!(read(Path::new("/proc/self/exe")), None);
    }
}
