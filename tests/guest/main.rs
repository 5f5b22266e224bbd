//! The checks that `cargo xtask vm` runs inside a guest, one at a time. They may change the whole machine.
//!
//! To add one, write a `#[test]` in `machine`. A guest has no compiler: list a C program in
//! `xtask/src/vm/payload.rs`, and a package or a kernel module in `xtask/src/vm/images.rs`.

mod lockdown;
mod machine;
mod memory;
mod runtimes;
mod systemd;

use std::fs;

use profiler_tests::Scratch;

/// A scratch folder that links to the guest's programs and modules, and to `tests/programs` as `sources`.
/// Every check calls this first. It panics outside a guest.
fn guest() -> Scratch {
    let command_line = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(command_line.contains("profilerd.guest"), "these checks change the machine; use `cargo xtask vm`");
    let scratch = Scratch::new();
    scratch.sh("ln -s /opt/guest/* .");
    scratch
}
