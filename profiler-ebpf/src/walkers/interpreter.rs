//! Makes a walker of any interpreter's steps.

use core::marker::PhantomData;

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use profiler_common::{
    arch::Arch,
    config::ProgramSlot,
    runtimes::{
        interpreter::{self, Chain, InterpreterSteps, MAX_ADVANCES, Placement, Sampled},
        memory::Process,
    },
    scramble,
    unwind::{Cursor, End},
    walker::Walker,
};

use super::{inherited, steering};
use crate::{
    config::config,
    kernel::{self, ARCH, Loop, Repeat, Task},
    maps::{view, view_mut, zero},
    scratch::{RuntimeState, Scratch, scratch},
    walk::WalkerSteps,
    walk_cache::WalkCache,
};

/// Functions are described again after about a second, so the daemon may forget whatever it has not seen for a while.
const EPOCH_SHIFT: u32 = 30;
const PLACEMENT_WORDS: usize = size_of::<Placement>() / 8;

pub struct Interpreter<S>(PhantomData<S>);

impl<S: InterpreterSteps> Interpreter<S> {
    const SETTINGS_WORDS: usize = PLACEMENT_WORDS + size_of::<S::Target>().div_ceil(8);

    #[inline(always)]
    fn parts(runtime: &mut RuntimeState) -> Option<(&Placement, &S::Target, &mut S::State)> {
        let (binary, target) = runtime.settings.split_at(PLACEMENT_WORDS);
        Some((view(binary)?, view(target)?, view_mut(&mut runtime.buffers)?))
    }
}

impl<S: InterpreterSteps> WalkerSteps for Interpreter<S>
where
    Frames<S>: Repeat + for<'a> Loop<State<'a> = &'a mut Scratch>,
{
    const WALKER: Walker = S::WALKER;

    #[inline(always)]
    fn begin(scratch: &mut Scratch) {
        scratch.runtime.has_settings = steering::load_settings(scratch, S::WALKER.id, Self::SETTINGS_WORDS);
    }

    #[inline(always)]
    fn step(scratch: &mut Scratch, cache: &mut WalkCache) -> Result<Cursor, End> {
        steering::step(
            scratch,
            cache,
            S::WALKER,
            #[inline(always)]
            |runtime, thread, cursor| {
                let (binary, target, _) = Self::parts(runtime)?;
                Some(S::step(target, binary, thread, cursor))
            },
        )
    }

    #[inline(always)]
    fn follow_chain(scratch: &mut Scratch, slot: ProgramSlot) {
        const { assert!(Self::SETTINGS_WORDS <= inherited::SETTINGS_WORDS) };
        let is_published = steering::load_settings(scratch, S::WALKER.id, Self::SETTINGS_WORDS);
        if !inherited::exchange(&mut scratch.runtime.settings, S::WALKER.id, Self::SETTINGS_WORDS, is_published) {
            return;
        }
        let (header, work) = (&scratch.record.header, &mut scratch.interpreter);
        work.walker = S::WALKER.id.into();
        work.epoch = scramble(
            header.image_key ^ work.walker ^ scramble(header.time >> EPOCH_SHIFT ^ scratch.lost_samples << 40),
        );
        work.thread_salt = scramble(bpf_get_current_pid_tgid());
        work.thread_pointer = Task::current().field(config!(offsets.task_thread_pointer));
        work.steered = scratch.runtime.first_steered;
        if scratch.progress.first_steerer != S::WALKER.id {
            work.steered.sp = 0;
        }
        scratch.runtime.buffers[..size_of::<S::State>().div_ceil(8)].iter_mut().for_each(|word| *word = zero());
        Frames::<S>::repeat(scratch, slot);
    }
}

/// The loop over an interpreter's frames.
pub struct Frames<S>(PhantomData<S>);

impl<S: InterpreterSteps> Loop for Frames<S> {
    type State<'a> = &'a mut Scratch;
    const MAX_ITERATIONS: u32 = MAX_ADVANCES;

    #[inline(always)]
    fn find_state(slot: ProgramSlot) -> Option<Self::State<'static>> {
        scratch(slot)
    }

    #[inline(always)]
    fn advance(scratch: &mut Self::State<'_>) -> bool {
        let Scratch { runtime, interpreter: work, copy, record, .. } = scratch;
        let Some((binary, target, state)) = Interpreter::<S>::parts(runtime) else { return false };
        let mut chain = Chain { process: Current, binary, registers: &copy.registers, work, record };
        interpreter::advance::<S>(target, state, &mut chain)
    }
}

/// Defines the walker `$name` for an implementation of [`InterpreterSteps`].
macro_rules! interpreter_walker {
    ($name:ident, $steps:ty) => {
        pub type $name = super::interpreter::Interpreter<$steps>;
        crate::kernel::repeatable!(concat!(stringify!($name), "_frames"), super::interpreter::Frames<$steps>);
    };
}
pub(super) use interpreter_walker;

struct Current;

impl Process for Current {
    #[inline(always)]
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        kernel::read_user(into, address)
    }
}

impl Sampled for Current {
    const ARCH: Arch = ARCH;

    #[inline(always)]
    fn read_text(&self, into: &mut [u8], address: u64) -> usize {
        kernel::read_user_text(into, address)
    }
}
