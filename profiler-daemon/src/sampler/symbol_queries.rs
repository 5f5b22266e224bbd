//! Asks the kernel about one of its symbols at a time.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use anyhow::Result;
use aya::maps::{Array, MapData};
use bytemuck::{Pod, Zeroable};
use profiler_common::inspection::SymbolText;

use super::{
    bpf_calls::{self, Instruction},
    programs::Programs,
};
use crate::symbols::KernelQueries;

const NAME_BYTES: usize = 64;

/// The context of the program that finds a name's address.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct AddressQuery {
    name: [u8; NAME_BYTES],
    address: u64,
}

pub struct SymbolQueries {
    describe_address: OwnedFd,
    text: Array<MapData, SymbolText>,
    find_address: OwnedFd,
}

impl SymbolQueries {
    /// It fails with the legacy programs.
    pub(super) fn load(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            describe_address: programs.descriptor_of("describe_address", "the program that names kernel code")?,
            text: programs.take_map("SYMBOL_TEXT")?,
            find_address: load_address_finder()?,
        })
    }
}

impl KernelQueries for SymbolQueries {
    fn describe(&self, address: u64) -> Option<String> {
        let length = bpf_calls::run(self.describe_address.as_fd(), [address, 0, 0]).ok()?;
        let text = self.text.get(&0, 0).ok()?;
        Some(str::from_utf8(text.get(..length.checked_sub(1)? as usize)?).ok()?.into())
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        let mut query = AddressQuery::zeroed();
        query.name[..NAME_BYTES - 1].get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        bpf_calls::run_with_context(self.find_address.as_fd(), bytemuck::bytes_of_mut(&mut query)).ok()?;
        Some(query.address).filter(|address| *address != 0)
    }
}

/// Only a program of the type `syscall` may call `bpf_kallsyms_lookup_name`, and aya does not load those. It works on a
/// copy of its context on the stack, which any verifier lets a helper use.
fn load_address_finder() -> io::Result<OwnedFd> {
    const KALLSYMS_LOOKUP_NAME: i32 = 179;
    const CONTEXT: u8 = 6;
    const FRAME: u8 = 10;
    const BYTES: i16 = size_of::<AddressQuery>() as i16;
    const ADDRESS: i16 = NAME_BYTES as i16;
    let in_copy =
        |register, offset: i16| [Instruction::copy(register, FRAME), Instruction::add(register, offset - BYTES)];

    let mut code = vec![Instruction::copy(CONTEXT, 1)];
    for offset in (0..BYTES).step_by(8) {
        code.extend([Instruction::load(1, CONTEXT, offset), Instruction::store(FRAME, offset - BYTES, 1)]);
    }
    code.extend(in_copy(1, 0));
    code.extend([Instruction::set(2, NAME_BYTES as i32), Instruction::set(3, 0)]);
    code.extend(in_copy(4, ADDRESS));
    code.push(Instruction::call(KALLSYMS_LOOKUP_NAME));
    code.extend([Instruction::load(1, FRAME, ADDRESS - BYTES), Instruction::store(CONTEXT, ADDRESS, 1)]);
    code.push(Instruction::EXIT);
    bpf_calls::load_syscall_program(&code)
}
