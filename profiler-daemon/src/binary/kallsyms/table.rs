//! The table of the kernel's functions, and look-ups in it.

use std::{collections::BTreeMap, ops::Range};

/// The module that `/proc/kallsyms` lists BPF programs under.
pub const BPF_MODULE: &str = "bpf";
/// These name the padding before a function, which holds its type's hash, and in some kernels code of its own.
pub const PADDING_PREFIXES: [&str; 2] = ["__pfx_", "__cfi_"];
/// The kernel's limit on program IDs is far higher, but hosts run some thousands at most.
pub const MAX_PROGRAMS: usize = 1 << 16;

/// The kernel's functions, by run-time address.
#[derive(Default)]
pub struct KernelSymbols {
    /// Sorted, and disjoint.
    pub(super) blocks: Vec<Block>,
    /// Every name of `blocks`, each ended by a newline.
    pub(super) names: String,
    /// Where the padding before a function starts. Sorted.
    pub(super) paddings: Vec<u64>,
    /// Code that comes and goes, by its start: length and name.
    pub(super) programs: BTreeMap<u64, (u32, Box<str>)>,
    pub(super) text: Range<u64>,
}

/// Neighbouring functions of one module. Each reaches to the next, and the last to `end`.
pub struct Block {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) module: Option<Box<str>>,
    /// Each function's offset from `start`, and that of its name in [`KernelSymbols::names`].
    pub(super) functions: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub name: &'a str,
    /// `None` in the kernel's own text.
    pub module: Option<&'a str>,
    pub start: u64,
}

impl KernelSymbol<'_> {
    pub fn is_bpf_program(&self) -> bool {
        self.module == Some(BPF_MODULE)
    }
}

impl KernelSymbols {
    /// The function that `address` lies in, or in whose padding.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        if let Some((&start, (length, name))) = self.programs.range(..=address).next_back()
            && address - start < u64::from(*length)
        {
            return Some(KernelSymbol { name, module: Some(BPF_MODULE), start });
        }
        let block = self.blocks.get(self.blocks.partition_point(|block| block.end <= address))?;
        let offset = address.checked_sub(block.start)?;
        let index = block.functions.partition_point(|&(start, _)| u64::from(start) <= offset).checked_sub(1)?;
        let before = self.symbol(block, *block.functions.get(index)?)?;
        let padding = self.paddings[..self.paddings.partition_point(|&start| start <= address)].last();
        match padding.is_some_and(|&padding| padding > before.start) {
            true => self.symbol(block, *block.functions.get(index + 1)?),
            false => Some(before),
        }
    }

    fn symbol<'a>(&'a self, block: &'a Block, (offset, name_offset): (u32, u32)) -> Option<KernelSymbol<'a>> {
        let name = self.names.get(name_offset as usize..)?.split('\n').next()?;
        Some(KernelSymbol { name, module: block.module.as_deref(), start: block.start + u64::from(offset) })
    }

    /// The kernel's own text, which is empty when hidden.
    pub fn text(&self) -> Range<u64> {
        self.text.clone()
    }

    /// Whether the kernel gave zero for every address, as `kptr_restrict` or a lack of CAP_SYSLOG makes it do.
    pub fn is_hidden(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Adds the code of a `PERF_RECORD_KSYMBOL`, in place of any that it overlaps.
    pub fn insert(&mut self, address: u64, length: u32, name: &str) {
        let end = address.saturating_add(length.into());
        while let Some((&start, &(old_length, _))) = self.programs.range(..end).next_back()
            && start.saturating_add(old_length.into()) > address
        {
            self.programs.remove(&start);
        }
        if self.programs.len() < MAX_PROGRAMS {
            self.programs.insert(address, (length, name.into()));
        }
    }

    /// Forgets the code that was registered at `address`.
    pub fn remove(&mut self, address: u64) {
        self.programs.remove(&address);
    }

    pub fn forget_programs(&mut self) {
        self.programs.clear();
    }

    /// Every function: those of the kernel and its modules by address, then BPF programs.
    pub fn iter(&self) -> impl Iterator<Item = KernelSymbol<'_>> {
        let fixed =
            self.blocks.iter().flat_map(|block| block.functions.iter().filter_map(|&it| self.symbol(block, it)));
        fixed.chain(self.programs.iter().map(|(&start, (_, name))| KernelSymbol {
            name,
            module: Some(BPF_MODULE),
            start,
        }))
    }

    pub fn heap_bytes(&self) -> usize {
        let blocks = self.blocks.iter().map(|block| size_of::<Block>() + size_of_val(block.functions.as_slice()));
        let programs = self.programs.values().map(|program| 2 * size_of_val(program) + program.1.len());
        self.names.capacity() + size_of_val(self.paddings.as_slice()) + blocks.chain(programs).sum::<usize>()
    }
}
