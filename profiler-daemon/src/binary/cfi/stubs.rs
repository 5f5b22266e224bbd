//! Rules for the few well-known pieces of code whose call frame information is missing or of no use.

use std::ops::Range;

use profiler_common::unwind::{Kind, Rule};

use super::{code::code_in, machine::Machine, page::RuleMap};
use crate::binary::Image;

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const PLT_ENTRY_BYTES: u64 = 16;

/// Code that is returned to but never made a call.
struct Trampoline {
    first_instructions: &'static [u8],
    /// How many of those come before it, and only help to recognise it.
    lead_bytes: u64,
    kind: Kind,
    /// In 32-bit code, how far above the stack pointer a signal's context is.
    context_offset: i64,
    /// How many of its bytes the rule covers.
    rule_bytes: u64,
}

fn trampolines(machine: Machine) -> Vec<Trampoline> {
    let signal = |first_instructions: &'static [u8], context_offset| {
        let rule_bytes = first_instructions.len() as u64;
        Trampoline { first_instructions, lead_bytes: 0, kind: Kind::Signal, context_offset, rule_bytes }
    };
    let fiber_root = |first_instructions| Trampoline {
        first_instructions,
        lead_bytes: 0,
        kind: Kind::FiberRoot,
        context_offset: 0,
        rule_bytes: 0,
    };
    match machine {
        Machine::X86 => vec![
            // pop %eax; mov $SYS_sigreturn, %eax; int $0x80. The pop moves the context, so the rule ends with it.
            Trampoline { rule_bytes: 1, ..signal(&[0x58, 0xb8, 0x77, 0, 0, 0, 0xcd, 0x80], 4) },
            // mov $SYS_rt_sigreturn, %eax; int $0x80
            signal(&[0xb8, 0xad, 0, 0, 0, 0xcd, 0x80], 160),
        ],
        Machine::X86_64 => vec![
            // mov $SYS_rt_sigreturn, %rax; syscall
            signal(&[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05], 0),
            // glibc's __start_context: mov %rbx, %rsp; mov (%rsp), %rdi
            fiber_root(&[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24]),
            // The end of Boost.Context's make_fcontext, which PHP has too: jmp *%rbx; then xor %rdi, %rdi; call _exit
            Trampoline { lead_bytes: 2, ..fiber_root(&[0xff, 0xe3, 0x48, 0x31, 0xff, 0xe8]) },
            // The same with endbr64
            Trampoline { lead_bytes: 2, ..fiber_root(&[0xff, 0xe3, 0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x31, 0xff, 0xe8]) },
        ],
        Machine::Aarch64 => vec![
            // mov x8, #SYS_rt_sigreturn; svc #0
            signal(&[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4], 0),
            // The end of make_fcontext: str x1, [x0, #0x98]; ret; then mov x0, #0
            Trampoline {
                lead_bytes: 8,
                ..fiber_root(&[0x01, 0x4c, 0, 0xf9, 0xc0, 0x03, 0x5f, 0xd6, 0, 0, 0x80, 0xd2])
            },
        ],
    }
}

/// Each rule starts one byte before its trampoline, because the unwinder subtracts one from a return address.
pub fn add_trampoline_rules(rules: &mut RuleMap, image: &Image, machine: Machine) {
    const MARGIN: u64 = 16;
    let wanted = rules.range.start.saturating_sub(MARGIN)..rules.range.end.saturating_add(MARGIN);
    for (start, code) in code_in(image, wanted) {
        for Trampoline { first_instructions, lead_bytes, kind, context_offset, rule_bytes } in trampolines(machine) {
            let rule = machine.rule(kind, context_offset, None, None).unwrap_or(Rule::of_kind(kind));
            for at in memchr::memmem::find_iter(&code, first_instructions) {
                let address = start + at as u64 + lead_bytes;
                rules.set(address.saturating_sub(1)..address + rule_bytes, rule);
            }
        }
    }
}

/// glibc's `__startcontext` on arm64, which until 2.41 a fiber's function returns to: `mov x0, x19; cbnz x0,
/// setcontext; b exit`. Ordinary code can have the same instructions, so they count only as a whole function.
pub fn add_start_context_rule(rules: &mut RuleMap, image: &Image, function_before: impl Fn(u64) -> Option<Range<u64>>) {
    const MOVE: [u8; 4] = [0xe0, 0x03, 0x13, 0xaa];
    for (start, code) in code_in(image, rules.range.start.saturating_sub(16)..rules.range.end.saturating_add(16)) {
        for at in memchr::memmem::find_iter(&code, &MOVE) {
            let Some([_, _, _, _, first, _, _, 0xb5, _, _, _, 0x14..0x18]) = code[at..].first_chunk() else { continue };
            let end = start + at as u64 + 12;
            // It may start with a landing pad.
            let is_whole = |function: &Range<u64>| function.end == end && end.wrapping_sub(function.start) <= 16;
            if let Some(function) = function_before(end - 1).filter(|it| first & 0x1f == 0 && is_whole(it)) {
                rules.set(function.start.saturating_sub(1)..function.start, Kind::FiberRoot);
                rules.set(function, Kind::Root);
            }
        }
    }
}

/// Adds rules for x86 PLT entries. From the offset `pushed_at` on, an entry has pushed its index onto the stack.
pub fn add_lazy_plt_rules(rules: &mut RuleMap, range: Range<u64>, pushed_at: u64, machine: Machine) {
    for entry in (range.start & !(PLT_ENTRY_BYTES - 1)..range.end).step_by(PLT_ENTRY_BYTES as usize) {
        for (part, pushed_bytes) in
            [(entry..entry + pushed_at, 0), (entry + pushed_at..entry + PLT_ENTRY_BYTES, machine.word_bytes())]
        {
            rules.set(part.start.max(range.start)..part.end.min(range.end), machine.frameless(pushed_bytes));
        }
    }
}

/// lld and mold write no unwind data for the PLT, and on arm64 no linker does.
pub fn add_plt_rules(rules: &mut RuleMap, image: &Image, machine: Machine) {
    for section in PLT_SECTIONS.into_iter().filter_map(|name| image.section(name)) {
        let (start, end) = (section.address, section.address.saturating_add(section.bytes.len() as u64));
        rules.set(start..end, machine.frameless(0));
        match (machine, &section.bytes[..]) {
            // push GOT+8; jmp *GOT+16, and then entries of jmp *SLOT; push $N; jmp back.
            (Machine::X86_64, [0xff, 0x35, rest @ ..]) if end - start >= PLT_ENTRY_BYTES => {
                let pushed_at = if rest.get(14) == Some(&0xf3) { 9 } else { 11 };
                rules.set(start..start + 6, machine.frameless(8));
                rules.set(start + 6..start + PLT_ENTRY_BYTES, machine.frameless(16));
                let entries = (start + PLT_ENTRY_BYTES).max(rules.range.start)..end.min(rules.range.end);
                add_lazy_plt_rules(rules, entries, pushed_at, machine);
            }
            // mold's: endbr64; push %r11; push GOT+8; jmp *GOT+16.
            (Machine::X86_64, [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x53, ..]) if end - start >= 32 => {
                rules.set(start + 6..start + 12, machine.frameless(8));
                rules.set(start + 12..start + 32, machine.frameless(16));
            }
            // The first entry and the later ones push words, and only GNU ld tells when.
            (Machine::X86, [0xff, 0x35 | 0xb3, ..]) => rules.set(start..end, Kind::Unknown),
            // stp x16, x30, [sp, #-16]!
            (Machine::Aarch64, [0xf0, 0x7b, 0xbf, 0xa9, ..]) if end - start >= 32 => {
                rules.set(start + 4..start + 32, machine.frameless(16));
            }
            _ => {}
        }
    }
}
