//! The BEAM, which runs Erlang and Elixir: the daemon's end of the walk in `profiler_common::runtimes::beam`.
//!
//! Its walker follows a chain, as an interpreter's does. But its frames are addresses in compiled code, which the reader
//! names as it does a JIT's.

mod discovery;
mod names;
mod terms;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use profiler_common::{
    runtimes::{
        beam::{Target, WALKER},
        interpreter::{Placement, unnamed_step},
        jit::{JitSteps, Thread},
    },
    unwind::{Cursor, End},
    walker::{RuntimeFrame, Step, Walker},
};
use serde::{Deserialize, Serialize};

use super::{
    interpreter::{Exports, text_after},
    jit::{About, Discovered, Jit, NotWalked, Reader},
};
use crate::{
    binary::Image,
    profile::{FrameKind, Line},
};

const RELEASES: std::ops::RangeInclusive<u32> = 25..=29;

pub struct Beam;

/// In ELF addresses.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    release: u32,
    has_compiler: bool,
    variables: Range<u64>,
    active_table: Option<u64>,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    binary: Placement,
    target: Target,
}

impl Jit for Beam {
    const ABOUT: About = About {
        language: "Erlang",
        frame_type: "beam",
        frame_kind: FrameKind::Interpreted,
        perf_map_advice: "With the JIT compiler, start erl with +JPperf true.",
    };
    const CHAIN_FOLLOWER: Option<super::blocked::FollowChain> =
        Some(super::blocked::follow_chain::<profiler_common::runtimes::beam::Beam>);

    type Steps = Self;
    type Facts = Facts;
    type Layout = names::Layout;

    fn is_likely_file(file_name: &[u8]) -> bool {
        ["beam", "erl", "elixir"].iter().any(|start| file_name.starts_with(start.as_bytes()))
    }

    fn inspect(image: &Image) -> Option<Facts> {
        let exports = Exports::of(image, "erts_alc_test")?;
        let constants = image.section(".rodata").unwrap_or_default().bytes;
        Some(Facts {
            release: text_after(&constants, "Erlang/OTP ").and_then(|release| release.parse().ok()).unwrap_or(0),
            has_compiler: memchr::memmem::find(&constants, b"erts_beamasm").is_some(),
            variables: image.variables(),
            active_table: exports.address("the_active_code_index"),
        })
    }

    fn discover(facts: &Facts, bias: u64, memory: &Reader) -> Result<Discovered<Self>, NotWalked> {
        let version = format!("Erlang/OTP {}", facts.release);
        if !RELEASES.contains(&facts.release) {
            return Err(NotWalked::Unsupported(format!("{version} is not one of the releases from 25 to 29")));
        }
        if !facts.has_compiler {
            return Err(NotWalked::Unsupported(format!("this build of {version} has no JIT compiler")));
        }
        let variables = facts.variables.start.wrapping_add(bias)..facts.variables.end.wrapping_add(bias);
        let (mut target, layout) = discovery::discover(variables, memory).ok_or(NotWalked::NotStarted)?;
        (target.tables, target.stack_start) = (target.tables.wrapping_sub(bias), target.stack_start.wrapping_sub(bias));
        target.active_table = facts.active_table.unwrap_or(0);
        let settings = Settings { binary: Placement { bias, ..Placement::default() }, target };
        Ok(Discovered { version, layout, settings, generated_code: None })
    }

    fn describe(layout: &names::Layout, frame: RuntimeFrame, memory: &Reader) -> Option<Vec<Line>> {
        Some(vec![names::describe(layout, frame, memory)?])
    }
}

/// For a stack that the kernel did not walk as far as compiled code.
impl JitSteps for Beam {
    const WALKER: Walker = WALKER;

    type Settings = Settings;
    type Buffers = ();

    /// The Erlang process's frames are missing then, so its stack is not whole.
    fn step(_settings: &Settings, _buffers: &mut (), _thread: &mut impl Thread, cursor: &Cursor) -> Step {
        unnamed_step(cursor, Err(End::RulesUnavailable))
    }
}
