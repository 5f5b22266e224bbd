//! Finds the top of the Erlang process's stack while its scheduler runs C code.
//!
//! Compiled code keeps the pointer in a register across the call, or stores it in the process's structure. The
//! instruction that restores it after the call says which, and where.

use bytemuck::{Pod, Zeroable};

use super::aarch64::is_branch;
use crate::runtimes::{
    interpreter::{Chain, Sampled, Scan},
    memory::Process,
};

/// Where `pt_regs` has the registers for the scheduler's own data, the stack pointer and the process.
pub struct Registers {
    pub scheduler: usize,
    pub stack: usize,
    pub process: usize,
}

pub const fn registers<P: Sampled>() -> Registers {
    if P::ARCH.is_arm() {
        Registers { scheduler: 19, stack: 20, process: 21 }
    } else {
        Registers { scheduler: 5, stack: 19, process: 2 }
    }
}

/// How far after a call its stack pointer is restored.
const RESTORE_BYTES: u64 = 48;
/// What [`restore_after`] gives where the pointer stays in a register.
const IN_REGISTER: u64 = 1;
/// The C code that compiled code called has saved the process's address within so many bytes of its frames.
const MAX_SAVED_BYTES: u64 = 4096;
const PROCESS_WORDS: u16 = 128;
const PID_MASK: u64 = 0xf;
const PID_TAG: u64 = 3;
/// The most that compiled code pushes below the scheduler's data.
const MAX_PUSHED_BYTES: u64 = 256;
const CACHE_LINE_BYTES: u64 = 64;
/// Under it, the offset at which a running process has its scheduler.
const SCHEDULER_HINT: u64 = 1;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Search {
    /// Where the pointer is in the process, or [`IN_REGISTER`]. 0 at first.
    place: u64,
    /// The next word on the C stack, or the position among its frames.
    next: u64,
    /// What may be the process, and its words.
    candidate: u64,
    fields: Scan,
}

impl Search {
    /// Gives the pointer, which is 0 if the scheduler runs no process, or `None` to go on.
    #[inline(always)]
    pub fn advance<P: Sampled>(&mut self, chain: &mut Chain<P>) -> Option<u64> {
        let steered = chain.work.steered;
        if self.place == 0 {
            self.place = restore_after(chain, steered.pc());
            if self.place == IN_REGISTER && P::ARCH.is_arm() {
                let Registers { scheduler, stack, .. } = registers::<P>();
                let is_intact = is_scheduler_data(chain, chain.registers[scheduler]);
                self.candidate = if is_intact { chain.registers[stack] } else { 0 };
                return None;
            }
            self.next = steered.sp;
            self.try_process(chain, chain.registers[registers::<P>().process]);
            return (self.place <= IN_REGISTER).then_some(if self.place == 0 { 0 } else { steered.fp });
        }
        if self.place == IN_REGISTER {
            return self.next_saved_pair(chain);
        }
        if let Some(field) = self.fields.next(chain) {
            // Only while it runs does a process point to a scheduler, whose first word leads to its data.
            if field < 1 << 16 || !is_scheduler_data(chain, chain.word(field, 0)) {
                return None;
            }
            chain.remember(SCHEDULER_HINT, self.fields.last_address().wrapping_sub(self.candidate));
            return Some(chain.word(self.candidate.wrapping_add(self.place), 0));
        }
        self.next = self.next.wrapping_sub(8);
        if self.next < chain.leaf_sp() || steered.sp.wrapping_sub(self.next) > MAX_SAVED_BYTES {
            return Some(0);
        }
        self.try_process(chain, chain.word(self.next, 0));
        None
    }

    #[inline(always)]
    fn try_process(&mut self, chain: &Chain<impl Sampled>, address: u64) {
        if address >= 1 << 16 && address.is_multiple_of(8) && chain.word(address, 0) & PID_MASK == PID_TAG {
            self.candidate = address;
            match chain.recall(SCHEDULER_HINT) {
                0 => self.fields.start(address, PROCESS_WORDS),
                offset => self.fields.start(address.wrapping_add(offset), 1),
            }
        }
    }

    /// On arm64, looks at one C frame. GCC saves the register above the frame record, after that of the scheduler's
    /// data. The outermost such pair is the one that counts.
    #[inline(always)]
    fn next_saved_pair(&mut self, chain: &Chain<impl Sampled>) -> Option<u64> {
        let (_, sp) = chain.next_machine_frame(&mut self.next);
        if sp == 0 || sp >= chain.work.steered.sp {
            return Some(self.candidate);
        }
        if sp.wrapping_add(32) <= chain.work.steered.sp && is_scheduler_data(chain, chain.word(sp, 16)) {
            self.candidate = chain.word(sp, 24);
        }
        None
    }
}

/// A scheduler keeps its data on its C stack, just above the frames of the C code that it calls.
#[inline(always)]
fn is_scheduler_data(chain: &Chain<impl Sampled>, address: u64) -> bool {
    address.wrapping_sub(chain.work.steered.sp) <= MAX_PUSHED_BYTES && address.is_multiple_of(CACHE_LINE_BYTES)
}

/// The offset in the process from which the code at `pc` loads the stack pointer, or [`IN_REGISTER`]. 0 if it does
/// neither, as between two processes.
#[inline(never)]
fn restore_after<P: Sampled>(chain: &Chain<P>, pc: u64) -> u64 {
    if P::ARCH.is_arm() {
        for index in 0..RESTORE_BYTES / 4 {
            let instruction = u64::from(chain.half_word(pc.wrapping_add(index * 4), 0));
            match instruction {
                // ldr x20, [x21, #offset]
                _ if instruction & 0xffc0_03ff == 0xf940_02b4 => return (instruction >> 10 & 0xfff) * 8,
                // ldp x23, x20, [x21, #offset]
                _ if instruction & 0xffc0_7fff == 0xa940_52b7 => return (instruction >> 15 & 0x7f) * 8 + 8,
                // mov x21, x0
                0xaa00_03f5 => return 0,
                _ if is_branch(instruction as u32) => break,
                _ => {}
            }
        }
        return IN_REGISTER;
    }
    for index in 0..RESTORE_BYTES {
        let bytes = u64::from(chain.half_word(pc.wrapping_add(index), 0));
        match bytes & 0xff_ffff {
            // mov rsp, [r13 + offset]
            0x65_8b49 => return bytes >> 24,
            // mov rsp, rbp
            0xec_8948 => return IN_REGISTER,
            // mov r13, rax
            0xc5_8949 => return 0,
            _ => {}
        }
    }
    0
}
