//! What a runtime with a JIT compiler implements.

use std::ops::Range;

use profiler_common::{runtimes::jit::JitSteps, walker::RuntimeFrame};
use serde::{Serialize, de::DeserializeOwned};

use super::memory::Reader;
use crate::{
    binary::{Image, dotnet::pdb},
    helper::{Failure, PdbFile},
    profile::{FrameKind, Line},
};

/// All that its functions read is a stranger's input, and may change while they read it.
pub trait Jit: 'static {
    const ABOUT: About;
    /// See `Runtime::chain_follower`.
    const CHAIN_FOLLOWER: Option<crate::runtimes::blocked::FollowChain> = None;

    type Steps: JitSteps;
    /// What the binary says, in ELF addresses.
    type Facts: Serialize + DeserializeOwned;
    /// What [`Self::describe`] needs to know of one process. It goes with each request, so it must be small.
    type Layout: Serialize + DeserializeOwned;

    /// See `Runtime::is_likely_file`.
    fn is_likely_file(file_name: &[u8]) -> bool;

    /// In the parser, for every binary. It has an answer also for a version that is not supported.
    fn inspect(image: &Image) -> Option<Self::Facts>;

    /// In the parser: the ELF addresses of the binary's own code that the walker steers through.
    fn code_in_binary(_facts: &Self::Facts) -> Vec<Range<u64>> {
        Vec::new()
    }

    /// In the reader. `bias` turns an ELF address into a run-time address.
    fn discover(facts: &Self::Facts, bias: u64, memory: &Reader) -> Result<Discovered<Self>, NotWalked>;

    /// In the reader: the functions that `frame` stands for, innermost first. `None` unless its key is still valid.
    ///
    /// The name is cached under `frame`. The steps may not have seen a frame that is [`RuntimeFrame::at`] an address.
    fn describe(layout: &Self::Layout, frame: RuntimeFrame, memory: &Reader) -> Option<Vec<Line>>;

    /// In the reader, for a frame that [`Self::describe`] has just named.
    fn source(_layout: &Self::Layout, _frame: RuntimeFrame, _memory: &Reader) -> Source {
        Source::Described
    }
}

/// Where a frame's file and line are.
#[derive(Serialize, serde::Deserialize)]
pub enum Source {
    /// In its description, if anywhere.
    Described,
    /// Its code has none, and is one function throughout.
    Nowhere,
    /// In that file if it exists, and else nowhere.
    Pdb(PdbFile, pdb::Position),
}

#[derive(Clone, Copy)]
pub struct About {
    /// For the user, such as `Java`.
    pub language: &'static str,
    /// As OpenTelemetry's `profile.frame.type` spells it.
    pub frame_type: &'static str,
    /// How its frames are written.
    pub frame_kind: FrameKind,
    /// A sentence that says how to get a perf map instead.
    pub perf_map_advice: &'static str,
}

pub struct Discovered<J: Jit + ?Sized> {
    /// For the user, such as `HotSpot 21`.
    pub version: String,
    pub layout: J::Layout,
    pub settings: <J::Steps as JitSteps>::Settings,
    /// Where it generates code. `None` claims all the process's code that is in no ELF file.
    pub generated_code: Option<Vec<Range<u64>>>,
}

#[derive(Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub enum NotWalked {
    /// It is asked again when the process runs generated code.
    NotStarted,
    /// The reason, as a clause, such as `V8 9.4 is too old`.
    Unsupported(String),
}

impl About {
    pub(super) fn hint(&self, reason: &str) -> String {
        format!("{} frames need a perf map here, since {reason}. {}", self.language, self.perf_map_advice)
    }
}

pub(super) fn unreadable(failure: Failure) -> String {
    format!("the process's memory could not be read ({})", failure.label().replace('_', " "))
}
