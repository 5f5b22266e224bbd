//! Has the kernel name one of its own addresses.

use core::ffi::c_void;

use aya_ebpf::{macros::map, maps::Array};
use profiler_common::inspection::SymbolText;

use crate::{
    kernel::{self, context_word},
    maps::global,
};

#[map]
static SYMBOL_TEXT: Array<SymbolText> = Array::with_max_entries(1, 0);

/// The daemon runs it by itself, with an address. Returns the length of the text, with its zero byte.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn describe_address(context: *mut c_void) -> u32 {
    global(&SYMBOL_TEXT, 0).map_or(0, |text| kernel::describe_address(text, context_word(context, 0)))
}
