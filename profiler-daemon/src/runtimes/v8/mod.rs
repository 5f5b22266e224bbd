//! V8, the JavaScript engine of Node.js.

mod builtins;
mod code;
mod describe;
mod function;
mod heap;
mod inlining;
mod lines;
mod maglev;
mod offsets;
mod positions;
mod symbols;
mod text;

use std::ops::Range;

use profiler_common::{runtimes::v8::Steps, walker::RuntimeFrame};
use serde::{Deserialize, Serialize};

use self::{builtins::Builtins, describe::Layout, heap::Heap, offsets::Offsets, symbols::Symbols};
use super::jit::{About, Discovered, Jit, NotWalked, Reader};
use crate::{
    binary::Image,
    profile::{FrameKind, Line},
};

pub struct V8;

/// In ELF addresses.
#[derive(Debug, Serialize, Deserialize)]
pub struct Binary {
    /// Major and minor.
    version: (u16, u16),
    major_version_address: u64,
    offsets: Offsets,
    builtins: Builtins,
    /// A table of each bytecode's size, for each of three sizes of operands. It is empty if it has no symbol.
    bytecode_sizes: Range<u64>,
}

impl Jit for V8 {
    const ABOUT: About = About {
        language: "Node.js",
        frame_type: "v8js",
        frame_kind: FrameKind::Jit,
        perf_map_advice: "Start node with --perf-basic-prof --interpreted-frames-native-stack.",
    };

    type Steps = Steps;
    /// Or why it is not supported.
    type Facts = Result<Binary, String>;
    type Layout = Layout;

    fn is_likely_file(file_name: &[u8]) -> bool {
        matches!(file_name, b"node" | b"nodejs") || file_name.starts_with(b"libnode.so")
    }

    fn inspect(image: &Image) -> Option<Self::Facts> {
        Symbols::of(image).map(|symbols| Binary::of(image, &symbols))
    }

    fn code_in_binary(facts: &Self::Facts) -> Vec<Range<u64>> {
        facts.iter().map(|binary| binary.builtins.code.clone()).collect()
    }

    fn discover(facts: &Self::Facts, bias: u64, memory: &Reader) -> Result<Discovered<Self>, NotWalked> {
        let binary = facts.as_ref().map_err(|reason| NotWalked::Unsupported(reason.clone()))?;
        let ((major, minor), offsets) = (binary.version, binary.offsets);
        // The bias is wrong while only a second mapping of the built-ins is known.
        if memory.at(binary.major_version_address.wrapping_add(bias), 0u8) != Some(u32::from(major)) {
            return Err(NotWalked::NotStarted);
        }
        // The loader may not have relocated the table of names yet.
        let builtins = binary.builtins.table(bias, memory).ok_or(NotWalked::NotStarted)?;
        let settings = binary.builtins.settings(&builtins, bias, memory).ok_or(NotWalked::NotStarted)?;
        let settings = offsets.add_to(settings);
        let bytecode_sizes =
            binary.bytecode_sizes.start.wrapping_add(bias)..binary.bytecode_sizes.end.wrapping_add(bias);
        let layout = Layout { offsets, settings: bytemuck::cast(settings), builtins, bytecode_sizes };
        Ok(Discovered { version: format!("V8 {major}.{minor}"), layout, settings, generated_code: None })
    }

    fn describe(layout: &Layout, frame: RuntimeFrame, memory: &Reader) -> Option<Vec<Line>> {
        describe::frame(layout, frame, &Heap { memory, offsets: &layout.offsets })
    }
}

impl Binary {
    fn of(image: &Image, symbols: &Symbols) -> Result<Self, String> {
        let (major, minor) = symbols.version;
        let unsupported = |what: &str| format!("this build of V8 {major}.{minor} {what}");
        if !image.is_64_bit() {
            return Err(unsupported("is for 32 bits"));
        }
        Ok(Self {
            version: symbols.version,
            major_version_address: symbols.major_version_address,
            offsets: Offsets::of(symbols)?,
            builtins: Builtins::of(image, symbols).ok_or_else(|| unsupported("has no table of its built-ins"))?,
            bytecode_sizes: symbols.range(symbols::BYTECODE_SIZES).unwrap_or_default(),
        })
    }
}
