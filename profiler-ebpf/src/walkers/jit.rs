//! Makes a walker of any JIT's steps.

use core::marker::PhantomData;

use profiler_common::{
    runtimes::jit::{BUFFER_WORDS, JitSteps, SETTINGS_WORDS},
    unwind::{Cursor, End},
    walker::Walker,
};

use super::steering;
use crate::{
    maps::{view, view_mut},
    scratch::Scratch,
    walk::WalkerSteps,
    walk_cache::WalkCache,
};

pub struct Jit<J>(PhantomData<J>);

impl<J: JitSteps> WalkerSteps for Jit<J> {
    const WALKER: Walker = J::WALKER;

    #[inline(always)]
    fn begin(scratch: &mut Scratch) {
        const { assert!(size_of::<J::Settings>() <= SETTINGS_WORDS * 8 && size_of::<J::Buffers>() <= BUFFER_WORDS * 8) };
        scratch.runtime.has_settings = steering::load_settings(scratch, J::WALKER.id, size_of::<J::Settings>() / 8);
    }

    #[inline(always)]
    fn step(scratch: &mut Scratch, cache: &mut WalkCache) -> Result<Cursor, End> {
        steering::step(
            scratch,
            cache,
            J::WALKER,
            #[inline(always)]
            |runtime, thread, cursor| {
                Some(J::step(view(&runtime.settings)?, view_mut(&mut runtime.buffers)?, thread, cursor))
            },
        )
    }
}
