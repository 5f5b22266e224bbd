//! What a runtime implements. Every method that has a default is needed by only some runtimes.

use std::{cell::RefCell, ops::Range, rc::Rc};

use profiler_common::{
    item::Items,
    unwind::{Cursor, Memory},
    walker::{RuntimeFrame, Step, Walker},
};

pub use super::services::Services;
use super::{blocked::FollowChain, request_labels::RequestLabels};
use crate::{
    binary::Image,
    clock::Time,
    helper::{Encoded, Failure, ProcessMemory},
    process::Mapping,
    profile::{FrameKind, Line, RuntimeName, Text},
    sampler::RawSample,
};

/// One kind of runtime. Its methods run in three processes.
pub trait Runtime: Sync {
    fn walker(&self) -> Walker;

    /// Whether a mapped file of this name is worth opening before a stack leads there, to attach sooner.
    fn is_likely_file(&self, _file_name: &[u8]) -> bool {
        false
    }

    /// Whether a file that no sample has hit is worth opening, once its process is busy.
    fn may_be_in_unsampled(&self, _mapping: &Mapping) -> bool {
        false
    }

    /// False if its walker adds only the labels of a request.
    fn has_frames(&self) -> bool {
        true
    }

    /// Whether it walks and names the generated code that no other runtime claims.
    fn takes_unclaimed_code(&self) -> bool {
        false
    }

    /// In the parser, for every binary: what [`Self::attach`] needs to know, if the binary contains this runtime.
    fn inspect(&self, _image: &Image) -> Option<Encoded> {
        None
    }

    /// In the reader: the answer to a question that was passed to [`Services::read_memory`].
    fn read(&self, _question: &Encoded, _memory: &dyn ProcessMemory) -> Option<Encoded> {
        None
    }

    /// In the reader: its walker's steps along the chain, for a thread that is blocked.
    fn chain_follower(&self) -> Option<FollowChain> {
        None
    }

    /// In the daemon, once for each process that maps such a binary, or that runs unclaimed code. An error is the hint
    /// that tells the user why the process is not supported.
    fn attach(&self, binary: Option<MappedBinary>, services: Services) -> Result<Box<dyn Instance>, String>;

    /// For `doctor`: the runtime's name and version if it would be walked, or else the hint.
    fn examine(&self, _binary: &MappedBinary, _read: &mut ReadNow) -> Result<String, String> {
        Ok(self.walker().name.to_owned())
    }
}

/// Has [`Runtime::read`] answer a question, and waits for that.
pub type ReadNow<'a> = dyn FnMut(Encoded) -> Result<Encoded, Failure> + 'a;

/// A binary for which [`Runtime::inspect`] had an answer, as one process maps it.
pub struct MappedBinary<'a> {
    /// Untrusted, since the parser may have been taken over.
    pub facts: &'a Encoded,
    pub code: Range<u64>,
    /// What to add to an ELF address to get its run-time address.
    pub bias: u64,
}

/// A runtime in one process. Addresses are run-time addresses, and `items` include those of other walkers.
pub trait Instance {
    /// Sees each mapping of its binary, perhaps many times. Returns whether its claim has changed.
    fn add_mapping(&mut self, _binary: &MappedBinary) -> bool {
        false
    }

    /// What the walker finds in the process's table in the kernel.
    fn walker_settings(&self) -> Vec<u64> {
        Vec::new()
    }

    fn claim(&self) -> Claim {
        Claim::default()
    }

    /// The walker's step, for the `stack` that was copied with `sample`.
    fn step(&mut self, _cursor: &Cursor, _sample: &RawSample, _stack: &mut dyn Memory) -> Stepping {
        Stepping::Impossible
    }

    /// What a native frame is to this runtime. `callee` is the address in the frame that it called.
    fn role(&self, _address: u64, _callee: Option<u64>) -> Role {
        Role::Other
    }

    /// What a frame is that its walker steered through and did not identify.
    fn steered_role(&self) -> Role {
        Role::Loop
    }

    /// The name that the runtime has given the sampled thread.
    fn thread_name(&self, _sample: &RawSample) -> Option<Text> {
        None
    }

    /// Adds the labels that the program has set for the request which the sampled thread was serving.
    fn request_labels(&self, _items: Items, _labels: &mut RequestLabels) {}

    /// Sees each sample in which its walker wrote items, in order of arrival. Naming may come later, or never.
    fn observe(&mut self, _items: Items, _time: Time) {}

    fn name(&mut self, frame: RuntimeFrame) -> Naming;

    /// Called soon after a step or a name was pending. It must see to it that a read of memory is under way, since the
    /// samples are tried again at the next answer.
    fn ask_for_pending(&mut self) {}

    /// Called after the frames of a sample have been named: the moment to ask for names while the code still exists.
    fn after_sample(&mut self, _time: Time) {}

    /// Called when a profile has all its samples. It waits for requests that go to the parser, but not to the reader.
    fn before_profile(&mut self) {}

    /// Called every second. No sample before `earliest_sample` will be named any more. Returns whether the instance is
    /// still needed, even if its process has ended.
    fn sweep(&mut self, earliest_sample: Time) -> bool;

    /// Forgets the least useful names until it fits `limit_bytes`, or has none.
    fn shrink_to(&mut self, _limit_bytes: usize) {}

    /// Leaves out the [`LateName`]s, which the profiles count.
    fn heap_bytes(&self) -> usize;
}

/// The code that an instance's walker steers through.
#[derive(Default)]
pub struct Claim {
    pub ranges: Vec<Range<u64>>,
    /// Whether it also gets the code that is in no ELF file and in no other instance's ranges.
    pub takes_generated_code: bool,
}

pub enum Stepping {
    Done(Step),
    /// The sample should wait for the reader.
    Pending,
    Impossible,
}

/// What a machine frame is to an interpreter. The merge places the interpreter's frames by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It runs the runtime's frames, and is replaced by them: the evaluation loop, an opcode's handler in a
    /// tail-calling interpreter, or generated code.
    Loop,
    /// The function that called such a handler. It is often inlined, so it does not count as a call of its own.
    LoopEntry,
    /// It runs frames on behalf of a `Loop` further out, and is left out.
    LoopPart,
    /// It only passes a call on, and is left out between two of the runtime's frames.
    CallHelper,
    /// Any other code of the runtime's binary.
    Runtime,
    /// Code of a library that runs coroutines on copies of the thread's stack. Beyond a chain's end, it is the root.
    CoroutineRoot,
    Other,
}

/// The name of one frame.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub kind: FrameKind,
    pub runtime: RuntimeName,
    pub line: Line,
}

impl Name {
    pub fn new(kind: FrameKind, runtime: Option<&'static str>, line: Line) -> Self {
        Self { kind, runtime: RuntimeName(runtime), line }
    }
}

/// A name that the instance fills in once a helper has answered. Profiles hold it until they are finished, so an
/// instance that keeps only a weak reference can tell whether it is still wanted.
pub type LateName = Rc<RefCell<Option<Name>>>;

pub enum Naming {
    Known(Name),
    /// The functions of a compiled frame, innermost first. Each becomes a frame of the profile, so that a stack is the
    /// same whatever the compiler inlined.
    Inlined(Rc<[Name]>),
    Late(LateName),
    /// The sample should wait for the reader.
    Pending,
    Unknown,
}
