//! libFuzzer's entry to the target that `FUZZ_TARGET` names. `cargo xtask fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;

use profiler_daemon::internals::fuzzing::{Target, target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    std::env::var("FUZZ_TARGET").ok().and_then(|name| target(&name)).expect("FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
