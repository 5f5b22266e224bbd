//! What interpreters have in common whose walkers send each frame's name with the sample.
//!
//! Each implements [`Interpreter`]. [`Interpreted`] makes a [`Runtime`] of it, with the instance that keeps its names.

mod copied;
mod exports;
mod instance;
mod interface;
mod recent;
mod roles;

use std::marker::PhantomData;

use profiler_common::{runtimes::interpreter::InterpreterSteps, walker::Walker};

use self::instance::{Facts, InterpreterInstance};
pub use self::{
    copied::step_on_copy,
    exports::{Exports, text_after},
    interface::{About, Binary, Description, Interpreter, Target, layout_of, settings_words},
    recent::{HeapBytes, REMEMBER_NANOS, Recent},
    roles::{Roles, covers},
};
use super::{
    blocked::{FollowChain, follow_chain},
    interface::{Instance, MappedBinary, ReadNow, Runtime, Services},
};
use crate::{binary::Image, helper::Encoded};

pub struct Interpreted<I>(PhantomData<fn() -> I>);

impl<I> Interpreted<I> {
    pub const RUNTIME: Self = Self(PhantomData);
}

impl<I: Interpreter> Runtime for Interpreted<I> {
    fn walker(&self) -> Walker {
        I::Steps::WALKER
    }

    fn is_likely_file(&self, file_name: &[u8]) -> bool {
        I::ABOUT.file_names.iter().any(|start| file_name.starts_with(start.as_bytes()))
    }

    fn inspect(&self, image: &Image) -> Option<Encoded> {
        let exports = Exports::of(image, I::ABOUT.symbol)?;
        Some(Encoded::new(&I::inspect(image, &exports).map(Facts::new)))
    }

    fn chain_follower(&self) -> Option<FollowChain> {
        Some(follow_chain::<I::Steps>)
    }

    fn attach(&self, binary: Option<MappedBinary>, services: Services) -> Result<Box<dyn Instance>, String> {
        let binary = binary.ok_or_else(|| I::ABOUT.unusual_build_hint())?;
        let facts = Facts::decode::<I>(&binary)?;
        services.count_as_walked();
        Ok(Box::new(InterpreterInstance::<I>::new(facts, &binary)))
    }

    fn examine(&self, binary: &MappedBinary, _read: &mut ReadNow) -> Result<String, String> {
        Facts::decode::<I>(binary).map(|facts| facts.version)
    }
}
