//! What differs between processor architectures, as one row of facts for each.

/// The words of the largest `pt_regs` prefix that we read.
pub const REGISTER_WORDS: usize = 34;

/// A thread's user-mode registers in the order of the kernel's `pt_regs`.
pub type Registers = [u64; REGISTER_WORDS];

/// Where the registers that the unwinder follows lie in some block of words.
#[derive(Clone, Copy)]
pub struct RegisterSlots {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
    /// Only where calls leave the return address in a register.
    pub lr: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Arch {
    pub register_words: usize,
    pub pt_regs: RegisterSlots,
    /// Counted from the stack pointer with which a signal trampoline is entered.
    pub signal_frame: RegisterSlots,
    /// Where in `pt_regs` a C function has its first arguments, and leaves its result.
    pub arguments: [usize; 3],
    pub result: usize,
    /// The word of `pt_regs`, the bits in it and their value that mark a 32-bit process.
    compat: (usize, u64, u64),
}

impl Arch {
    pub const X86_64: Self = Self {
        register_words: 21,
        pt_regs: RegisterSlots { pc: 16, sp: 19, fp: 4, lr: None },
        signal_frame: RegisterSlots { pc: 21, sp: 20, fp: 15, lr: None },
        arguments: [14, 13, 12],
        result: 10,
        compat: (17, 0xffff, 0x23),
    };

    pub const AARCH64: Self = Self {
        register_words: 34,
        pt_regs: RegisterSlots { pc: 32, sp: 31, fp: 29, lr: Some(30) },
        signal_frame: RegisterSlots { pc: 71, sp: 70, fp: 68, lr: Some(69) },
        arguments: [0, 1, 2],
        result: 0,
        compat: (33, 0x10, 0x10),
    };

    #[cfg(target_arch = "x86_64")]
    pub const HOST: Self = Self::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const HOST: Self = Self::AARCH64;

    #[inline(always)]
    pub const fn is_arm(&self) -> bool {
        self.pt_regs.lr.is_some()
    }

    #[inline(always)]
    pub fn is_32_bit(&self, registers: &Registers) -> bool {
        let (word, bits, value) = self.compat;
        registers[word] & bits == value
    }
}
