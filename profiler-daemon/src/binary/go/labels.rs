//! Finds where a Go program keeps its pprof labels, from the code that sets them. That works for any release and any
//! way of linking, stripped or not.

use std::ops::Range;

use iced_x86::{OpKind, Register};
use object::elf;
use profiler_common::runtimes::{go_labels::Target, interpreter::ThreadLocal};

use super::{Table, locate};
use crate::binary::{Bytes, Image, instructions::x86_instructions};

/// The linker leaves it out of a program that sets no labels.
const SETTER: &str = "runtime/pprof.runtime_setProfLabel";
/// `g.labels` is the only field this far into a structure that the setter touches.
const LIKELY_OFFSETS: Range<u64> = 200..1024;
const MAX_CODE_BYTES: u64 = 256;

/// The version follows this header, as its length in one byte and its text.
const BUILD_INFO: &[u8] = b"\xff Go buildinf:";
const BUILD_INFO_HEADER_BYTES: usize = 32;
const FIRST_RELEASE_WITH_SLICE: u32 = 24;

/// `None` unless `image` is a 64-bit Go program that can set labels.
pub fn labels_target(image: &Image) -> Option<Target> {
    let table = Table::of(image).filter(|_| image.is_64_bit())?;
    let code_of = |name| {
        let function = table.find(name)?;
        let length = function.end.saturating_sub(function.start).min(MAX_CODE_BYTES);
        Some((image.loaded_at(function.start)?.slice(0, length)?, function.start))
    };
    let setter = code_of(SETTER)?;
    let (labels_offset, goroutine) = if image.machine() == elf::EM_AARCH64 {
        let saved = code_of("runtime.load_g").and_then(|(code, _)| arm64_thread_local(&code));
        (arm64_field(&setter.0)?, saved.unwrap_or_default())
    } else {
        (x86_field(image, &setter)?, x86_thread_local(image, &code_of("runtime.systemstack")?)?)
    };
    let are_in_map = minor_version(image)? < FIRST_RELEASE_WITH_SLICE;
    Some(Target { goroutine, labels_offset: labels_offset as u32, are_in_map: are_in_map.into() })
}

/// The 24 of `go1.24.3`.
fn minor_version(image: &Image) -> Option<u32> {
    let named = image.section(".go.buildinfo");
    named.into_iter().chain(locate::segments(image, true)).find_map(|section| {
        let start = memchr::memmem::find(&section.bytes, BUILD_INFO)? + BUILD_INFO_HEADER_BYTES;
        let (length, rest) = section.bytes.get(start..)?.split_first()?;
        let version = str::from_utf8(rest.get(..usize::from(*length))?).ok()?.split_once("go1.")?.1;
        version.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
    })
}

fn x86_field(image: &Image, (code, start): &(Bytes, u64)) -> Option<u64> {
    let in_structures = x86_instructions(image, code, *start)
        .filter(|it| ![Register::None, Register::RSP, Register::RIP].contains(&it.memory_base()));
    in_structures.map(|it| it.memory_displacement64()).find(|offset| LIKELY_OFFSETS.contains(offset))
}

/// The first read through the thread pointer has its distance in the instruction, or in a register that was just loaded
/// with a constant or from the GOT.
fn x86_thread_local(image: &Image, (code, start): &(Bytes, u64)) -> Option<ThreadLocal> {
    let instructions: Vec<_> = x86_instructions(image, code, *start).collect();
    let at = instructions.iter().position(|it| it.segment_prefix() == Register::FS)?;
    let fixed = |distance: u64| Some(ThreadLocal { offset: distance as i32, ..ThreadLocal::default() });
    if instructions[at].memory_base() == Register::None {
        return fixed(instructions[at].memory_displacement64());
    }
    let load = instructions.get(at.checked_sub(1)?)?;
    if load.op1_kind() != OpKind::Memory {
        return fixed(load.try_immediate(1).ok()?);
    }
    let slot = load.is_ip_rel_memory_operand().then(|| load.ip_rel_memory_address())?;
    Some(ThreadLocal { slot, model: ThreadLocal::INITIAL_EXEC, ..ThreadLocal::default() })
}

fn arm64_instructions(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
}

/// An LDR or STR of a word, whose base is neither the stack pointer nor the linker's own register.
fn arm64_field(code: &[u8]) -> Option<u64> {
    let in_structures = arm64_instructions(code).filter(|it| it >> 23 == 0x1f2 && ![27, 31].contains(&(it >> 5 & 31)));
    in_structures.map(|it| u64::from(it >> 10 & 0xfff) * 8).find(|offset| LIKELY_OFFSETS.contains(offset))
}

/// A MOVZ puts the distance into the linker's register.
fn arm64_thread_local(code: &[u8]) -> Option<ThreadLocal> {
    let load = arm64_instructions(code).find(|it| it & 0xffe0_001f == 0xd280_001b)?;
    Some(ThreadLocal { offset: (load >> 5 & 0xffff) as i32, ..ThreadLocal::default() })
}
