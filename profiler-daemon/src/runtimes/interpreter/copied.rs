//! Takes an interpreter's step on a copy of the stack, in the daemon, where no other memory can be read.

use profiler_common::{
    arch::{Arch, Registers},
    runtimes::{
        interpreter::{InterpreterSteps, Placement},
        jit::Thread,
        memory::Process,
    },
    unwind::{Cursor, End, Memory},
};

use crate::{
    runtimes::interface::Stepping,
    sampler::{RawSample, address_mask},
};

pub fn step_on_copy<S: InterpreterSteps>(
    target: &S::Target,
    binary: &Placement,
    cursor: &Cursor,
    sample: &RawSample,
    stack: &mut dyn Memory,
) -> Stepping {
    let step = sample
        .copy
        .map(|copy| S::step(target, binary, &mut Copied { stack, registers: &copy.state.registers }, cursor));
    step.filter(|step| step.caller != Err(End::RulesUnavailable)).map_or(Stepping::Impossible, Stepping::Done)
}

struct Copied<'a> {
    stack: &'a mut dyn Memory,
    registers: &'a Registers,
}

impl Process for Copied<'_> {
    fn read(&self, _into: &mut [u8], _address: u64) -> bool {
        false
    }
}

impl Thread for Copied<'_> {
    const ARCH: Arch = Arch::HOST;
    const IS_IN_KERNEL: bool = false;

    fn stack(&mut self) -> &mut impl Memory {
        &mut self.stack
    }

    fn address_mask(&self) -> u64 {
        address_mask()
    }

    fn registers(&self) -> &Registers {
        self.registers
    }

    fn recall(&self, _key: u64) -> Option<u64> {
        None
    }

    fn remember(&mut self, _key: u64, _value: u64) {}
}
