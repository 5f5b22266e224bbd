//! What Go's runtime knows about itself: its heap profile and its goroutines. The reader looks them up.
//!
//! Go's stacks need no walker, so only `go_labels` is in the registry.

mod goroutines;
mod heap;
mod types;

use serde::{Deserialize, Serialize};

pub use self::{
    goroutines::{Goroutines, read as read_goroutines},
    heap::{Heap, Stacks as HeapStacks, is_runtime_function, read as read_heap, stacks_of_copy},
};
use crate::binary::go::Variables;

/// A Go program in one process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub variables: Variables,
    /// What to add to an ELF address to get its run-time address.
    pub bias: u64,
}

/// Leaf first.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    /// ELF addresses, each inside a call.
    pub addresses: Vec<u64>,
    pub is_truncated: bool,
}

impl Program {
    fn address(&self, elf_address: u64) -> u64 {
        elf_address.wrapping_add(self.bias)
    }

    /// The ELF address of the call that returns to `address`.
    fn call_before(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias).wrapping_sub(1)
    }

    fn is_root(&self, elf_address: &u64) -> bool {
        self.variables.exit_function.contains(elf_address)
    }
}
