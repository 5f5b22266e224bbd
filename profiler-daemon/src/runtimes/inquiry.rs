//! The questions for the reader that come from the collector, and not from a runtime's instance.

use serde::{Deserialize, Serialize};

use super::{
    blocked::{self, ChainStart, WalkedThread},
    go,
    interface::Runtime,
    jit::Reader,
};
use crate::helper::{Encoded, ProcessMemory};

#[derive(Serialize, Deserialize)]
pub enum Inquiry {
    /// For [`blocked::StackPages`].
    Stack { start: u64, pages: u64 },
    /// For the words of the items that the walkers would have added.
    Chains(WalkedThread),
    /// For a [`go::Heap`], if it is found.
    GoHeap(go::Program),
    /// For a list of [`go::Goroutines`], if it is found.
    Goroutines(go::Program),
}

impl Inquiry {
    pub(super) fn answer(self, runtimes: &[&dyn Runtime], memory: &dyn ProcessMemory) -> Encoded {
        match self {
            Self::Stack { start, pages } => Encoded::new(&blocked::copy_stack(start, pages, memory)),
            Self::Chains(thread) => {
                let follow = |start: &ChainStart| {
                    runtimes.iter().find(|it| it.walker().id == start.walker)?.chain_follower()?(&thread, start, memory)
                };
                Encoded::new(&thread.chains.iter().filter_map(follow).flatten().collect::<Vec<u64>>())
            }
            Self::GoHeap(program) => Encoded::new(&go::read_heap(&program, &Reader::new(memory))),
            Self::Goroutines(program) => Encoded::new(&go::read_goroutines(&program, &Reader::new(memory))),
        }
    }
}
