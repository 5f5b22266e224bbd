//! What the runtimes with a JIT compiler have in common.
//!
//! Each implements [`Jit`], whose functions run only in the parser and the reader. [`Walked`] makes a [`Runtime`] of
//! it, with the instance that caches its names and has samples wait for the reader.

mod instance;
mod interface;
mod memory;
mod messages;
mod names;
mod pdb_lines;
mod phase;
mod reading;
mod walks;

use std::marker::PhantomData;

use profiler_common::{runtimes::jit::JitSteps, walker::Walker};

use self::{
    instance::JitInstance,
    interface::unreadable,
    messages::{BinaryFacts, Discovery, Question},
};
pub use self::{
    interface::{About, Discovered, Jit, NotWalked, Source},
    memory::Reader,
};
use super::{
    blocked::FollowChain,
    interface::{Instance, MappedBinary, ReadNow, Runtime, Services},
};
use crate::{
    binary::Image,
    helper::{Encoded, Failure, ProcessMemory},
};

pub struct Walked<J>(PhantomData<fn() -> J>);

impl<J> Walked<J> {
    pub const RUNTIME: Self = Self(PhantomData);
}

impl<J: Jit> Runtime for Walked<J> {
    fn walker(&self) -> Walker {
        J::Steps::WALKER
    }

    fn is_likely_file(&self, file_name: &[u8]) -> bool {
        J::is_likely_file(file_name)
    }

    fn inspect(&self, image: &Image) -> Option<Encoded> {
        let facts = J::inspect(image)?;
        Some(Encoded::new(&BinaryFacts { code: J::code_in_binary(&facts), own: Encoded::new(&facts) }))
    }

    fn read(&self, question: &Encoded, memory: &dyn ProcessMemory) -> Option<Encoded> {
        reading::answer::<J>(question.decode()?, &Reader::new(memory))
    }

    fn chain_follower(&self) -> Option<FollowChain> {
        J::CHAIN_FOLLOWER
    }

    fn attach(&self, binary: Option<MappedBinary>, services: Services) -> Result<Box<dyn Instance>, String> {
        let instance = binary.and_then(|binary| JitInstance::new(J::ABOUT, &binary, services));
        Ok(Box::new(instance.ok_or_else(|| J::ABOUT.hint("its binary could not be read"))?))
    }

    fn examine(&self, binary: &MappedBinary, read: &mut ReadNow) -> Result<String, String> {
        let facts = binary.facts.decode::<BinaryFacts>().map(|facts| facts.own).unwrap_or_default();
        let answer = read(Encoded::new(&Question::Discover { facts, bias: binary.bias }));
        match answer.and_then(|answer| answer.decode::<Discovery>().ok_or(Failure::Crashed)) {
            Ok(Ok(found)) => Ok(found.version),
            Ok(Err(NotWalked::Unsupported(reason))) => Err(J::ABOUT.hint(&reason)),
            Ok(Err(NotWalked::NotStarted)) => Err(format!("{} is loaded, but has not started.", J::ABOUT.language)),
            Err(failure) => Err(J::ABOUT.hint(&unreadable(failure))),
        }
    }
}
