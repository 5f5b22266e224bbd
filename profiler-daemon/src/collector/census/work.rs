//! The steps that follow from a listing, as they pass through the resolver and the helpers.

use std::rc::Rc;

use super::schedule::Ticket;
use crate::{
    collector::{
        resolver::{Resolver, UserFrame},
        stacks::Resolved,
    },
    process::Shared,
    runtimes::go,
    sampler::{Allocator, Thread},
    symbols::{File, ProcTable, SymbolCache},
};

/// Why a record that is no sample is being resolved.
#[derive(Clone)]
pub enum Listed {
    /// For its labels, and for the files that it maps.
    Process(Ticket),
    Thread(Rc<ThreadRead>, Stage),
}

/// How much of a blocked thread its record holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Nothing is read from a process before its labels show that it is not excluded.
    KernelFrames,
    StackCopy,
    Chains,
}

pub struct ThreadRead {
    pub thread: Thread,
    /// Whether to read it only if its process has an interpreter.
    pub needs_interpreter: bool,
    pub _ticket: Ticket,
}

/// What a helper's answer has brought.
pub enum Finding {
    /// The words of a record.
    Record(Vec<u64>, Listed),
    /// By image key.
    AnonymousBytes(Vec<(u64, u64)>),
    GoHeap {
        image_key: u64,
        file: Rc<File>,
        program: go::Program,
        heap: go::Heap,
    },
    Goroutines {
        file: Rc<File>,
        groups: Vec<go::Goroutines>,
    },
    Allocator(Allocator),
}

/// Each is with the ticket of the listing that it follows from.
pub type Inbox = Shared<Vec<(Finding, Option<Ticket>)>>;

/// A record that has just been resolved, and what resolved it.
pub struct Resolution<'a> {
    pub sample: &'a Resolved<'a>,
    pub table: &'a mut ProcTable,
    pub resolver: &'a Resolver,
    pub symbols: &'a mut SymbolCache,
    pub may_wait: bool,
}

/// The frames of a stack that the reader found in `file`'s process. The addresses are untrusted.
pub fn frames_in(file: &Rc<File>, stack: &go::Stack) -> Vec<UserFrame> {
    let segments = file.elf.as_ref().map_or(&[][..], |elf| &elf.identity.segments);
    let is_code =
        |address: u64| segments.iter().any(|segment| address.wrapping_sub(segment.address) < segment.file_size);
    let frame =
        |address: &u64| if is_code(*address) { UserFrame::File(file.clone(), *address) } else { UserFrame::Unknown };
    stack.addresses.iter().take(profiler_common::record::MAX_USER_FRAMES).map(frame).collect()
}
