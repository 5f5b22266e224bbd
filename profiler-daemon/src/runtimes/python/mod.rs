//! CPython: the daemon's end of the walk in `profiler_common::runtimes::python`.

mod binary;
mod code;
mod layouts;
mod lines;
mod published;
mod reread;
mod trampolines;
mod version;

use std::{ops::Range, os::unix::ffi::OsStrExt};

use profiler_common::{
    item::Items,
    runtimes::{
        interpreter::Placement,
        python::{self, Target, WALKER},
    },
    unwind::{Cursor, Memory},
    walker::{RuntimeFrame, Walker},
};

use self::{binary::Interpreter, code::Codes, reread::Rereads, trampolines::Trampolines};
use super::{
    interface::{Claim, Instance, MappedBinary, Naming, ReadNow, Role, Runtime, Services, Stepping},
    interpreter::{REMEMBER_NANOS, covers, settings_words, step_on_copy},
};
use crate::{
    binary::Image,
    clock::{self, Time},
    helper::{Encoded, ProcessMemory},
    process::{Backing, Shared, shared},
    profile::Text,
    sampler::RawSample,
};

/// A thread's name is a label's value.
const MAX_THREAD_NAME_BYTES: usize = 64;

pub struct CPython;

impl Runtime for CPython {
    fn walker(&self) -> Walker {
        WALKER
    }

    fn is_likely_file(&self, file_name: &[u8]) -> bool {
        file_name.starts_with(b"python") || file_name.starts_with(b"libpython")
    }

    fn inspect(&self, image: &Image) -> Option<Encoded> {
        Some(Encoded::new(&Interpreter::of(image)?))
    }

    fn read(&self, question: &Encoded, memory: &dyn ProcessMemory) -> Option<Encoded> {
        Some(Encoded::new(&reread::describe(question.decode()?, memory)?))
    }

    fn chain_follower(&self) -> Option<super::blocked::FollowChain> {
        Some(super::blocked::follow_chain::<profiler_common::runtimes::python::Python>)
    }

    fn attach(&self, binary: Option<MappedBinary>, services: Services) -> Result<Box<dyn Instance>, String> {
        let decoded = binary.and_then(|binary| Some((binary.facts.decode::<Interpreter>()?, binary.code, binary.bias)));
        let (mut interpreter, mapped, bias) = decoded.ok_or_else(|| hint("an unusual build of Python"))?;
        let (minor, layout) = version::identify(&interpreter).map_err(|name| hint(&name))?;
        interpreter.published = Vec::new();
        let target = Target { runtime: interpreter.runtime_address, layout };
        let (binary, codes) = (Placement::new(bias, &mapped), shared(Codes::new(minor)));
        services.count_as_walked();
        let rereads = Rereads::new(services.clone(), layout, codes.clone());
        Ok(Box::new(Python {
            interpreter,
            binary,
            target,
            codes,
            rereads,
            services,
            trampolines: Trampolines::default(),
        }))
    }

    fn examine(&self, binary: &MappedBinary, _read: &mut ReadNow) -> Result<String, String> {
        let interpreter = binary.facts.decode().ok_or_else(|| hint("an unusual build of Python"))?;
        version::identify(&interpreter).map(|(minor, _)| format!("CPython 3.{minor}")).map_err(|name| hint(&name))
    }
}

fn hint(name: &str) -> String {
    format!(
        "Only native frames are shown for {name}. Python frames need a release of CPython 3.9 to 3.15 that is no debug build."
    )
}

/// The interpreter in one process.
struct Python {
    interpreter: Interpreter,
    binary: Placement,
    target: Target,
    codes: Shared<Codes>,
    rereads: Rereads,
    services: Services,
    trampolines: Trampolines,
}

impl Python {
    fn is_in(&self, parts: &[Range<u64>], address: u64) -> bool {
        covers(parts, address.wrapping_sub(self.binary.bias))
    }

    fn is_in_greenlet(&self, address: u64) -> bool {
        self.services.process().space.current_at(address).is_some_and(|mapping| match &*mapping.backing {
            Backing::File { path, .. } => {
                path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"_greenlet."))
            }
            _ => false,
        })
    }
}

impl Instance for Python {
    fn walker_settings(&self) -> Vec<u64> {
        settings_words(&self.binary, &self.target)
    }

    fn claim(&self) -> Claim {
        Claim { ranges: self.trampolines.mappings.clone(), takes_generated_code: false }
    }

    fn step(&mut self, cursor: &Cursor, sample: &RawSample, stack: &mut dyn Memory) -> Stepping {
        step_on_copy::<python::Python>(&self.target, &self.binary, cursor, sample, stack)
    }

    fn steered_role(&self) -> Role {
        Role::LoopPart
    }

    /// A name that the program has given the kernel's thread wins over one that `threading` has made up.
    fn thread_name(&self, sample: &RawSample) -> Option<Text> {
        let name = self.codes.borrow().thread_name(sample.items)?;
        let (thread, comm) = (sample.header.thread, sample.header.comm);
        let is_made_up =
            name.strip_prefix("Thread-").is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
        let is_overridden = is_made_up && thread != comm && !thread.starts_with(b"Thread-");
        (!is_overridden).then(|| name[..name.floor_char_boundary(MAX_THREAD_NAME_BYTES)].into())
    }

    fn role(&self, address: u64, callee: Option<u64>) -> Role {
        let is_handler = |address| self.is_in(&self.interpreter.opcode_handlers, address);
        if self.is_in(&self.interpreter.evaluation_loop, address) {
            if callee.is_some_and(is_handler) { Role::LoopEntry } else { Role::Loop }
        } else if is_handler(address) {
            Role::Loop
        } else if !self.binary.has_code_at(address) {
            if self.is_in_greenlet(address) { Role::CoroutineRoot } else { Role::Other }
        } else if self.is_in(&self.interpreter.call_helpers, address) {
            Role::CallHelper
        } else {
            Role::Runtime
        }
    }

    fn observe(&mut self, items: Items, time: Time) {
        self.codes.borrow_mut().observe(items, time, |key| self.rereads.want(key));
        let Self { interpreter, binary, trampolines, services, .. } = self;
        let is_loop = |address: u64| covers(&interpreter.evaluation_loop, address.wrapping_sub(binary.bias));
        if trampolines.observe(items, &services.process(), |address| binary.has_code_at(address), is_loop) {
            services.publish_again();
        }
    }

    fn name(&mut self, frame: RuntimeFrame) -> Naming {
        if frame == RuntimeFrame::at(frame.key.address) {
            return Naming::Unknown;
        }
        let name = self.codes.borrow_mut().name(frame);
        name.map_or_else(|| self.rereads.name_later(frame), Naming::Known)
    }

    fn after_sample(&mut self, time: Time) {
        self.rereads.ask(time);
    }

    fn sweep(&mut self, earliest_sample: Time) -> bool {
        self.codes.borrow_mut().recent.forget_before(earliest_sample.saturating_sub(REMEMBER_NANOS));
        self.rereads.ask(clock::now());
        self.rereads.sweep();
        false
    }

    fn shrink_to(&mut self, limit_bytes: usize) {
        let fixed_bytes = self.heap_bytes() - self.codes.borrow().recent.heap_bytes();
        self.codes.borrow_mut().recent.shrink_to(limit_bytes.saturating_sub(fixed_bytes));
    }

    fn heap_bytes(&self) -> usize {
        let Interpreter { evaluation_loop, opcode_handlers, call_helpers, .. } = &self.interpreter;
        let range_count =
            evaluation_loop.len() + opcode_handlers.len() + call_helpers.len() + self.trampolines.mappings.len();
        size_of::<Self>() + range_count * size_of::<Range<u64>>() + self.codes.borrow().recent.heap_bytes()
    }
}
