//! LuaJIT: the daemon's end of the walk in `profiler_common::runtimes::luajit`.

mod layouts;

use std::ops::Range;

use object::elf;
use profiler_common::{
    runtimes::luajit::{self, Layout},
    unwind::{Kind, Rule},
};

use super::{
    interface::Role,
    interpreter::{About, Binary, Description, Exports, Interpreter, Roles, layout_of, text_after},
    lua::Lua,
};
use crate::binary::{Image, code};

/// The interpreter is written in assembly, and has one piece of unwind data.
const MIN_INTERPRETER_BYTES: u64 = 8 << 10;

pub struct LuaJit;

impl Interpreter for LuaJit {
    const ABOUT: About = About {
        language: "LuaJIT",
        supported: "LuaJIT 2.1 of 2021 or later, with 64-bit references (GC64)",
        frame_type: "luajit",
        symbol: "luaJIT_setmode",
        file_names: &["luajit", "libluajit"],
        generated_code: Some(Role::Loop),
    };

    type Steps = luajit::LuaJit;

    fn inspect(image: &Image, exports: &Exports) -> Result<Binary<Layout>, String> {
        let constants = image.section(".rodata").unwrap_or_default().bytes;
        let number = text_after(&constants, "LuaJIT ").unwrap_or("of an unknown version");
        let version = format!("LuaJIT {number}");
        let minor = number.rsplit_once('.').map_or(number, |(minor, _)| minor);
        let target = layout_of(minor, layouts::VERSIONS, layouts::fill).ok_or(&version)?;
        if !has_64_bit_references(image, exports, &target) {
            return Err(format!("{version} without GC64"));
        }
        let interpreter =
            interpreter(image, exports, &target).ok_or_else(|| format!("an unusual build of {version}"))?;
        Ok(Binary { version, target, roles: Roles { steered: vec![interpreter], ..Roles::default() } })
    }

    fn name(description: &Description) -> (String, String) {
        Lua::name(description)
    }
}

/// Only x86-64 has a choice. `lua_gettop` subtracts a thread's base, at its offset from `rdi`.
fn has_64_bit_references(image: &Image, exports: &Exports, layout: &Layout) -> bool {
    let is_operand = |bytes: &[u8]| bytes[0] & 0xc7 == 0x47 && u16::from(bytes[1]) == layout.state_base;
    image.machine() != elf::EM_X86_64
        || exports.content("lua_gettop").is_some_and(|code| code.windows(2).any(is_operand))
}

/// Its code, if its C frame has the size and the order that the walker expects.
fn interpreter(image: &Image, exports: &Exports, layout: &Layout) -> Option<Range<u64>> {
    let targets = code::call_targets(image, &exports.find("lua_pcall")?);
    let mut functions = targets.into_iter().filter_map(|target| code::function_at(image, target));
    let interpreter = functions.find(|function| function.end - function.start >= MIN_INTERPRETER_BYTES)?;
    let rule = code::rule_at(image, interpreter.start.midpoint(interpreter.end))?;
    let expected = [(Kind::FromSp, layout.c_frame_bytes.into()), (Kind::FromFp, 16)];
    let is_expected = |(kind, bytes)| Rule::with_offsets(kind, bytes, Some(-8), Some(-16)) == Some(rule);
    expected.into_iter().any(is_expected).then_some(interpreter)
}
