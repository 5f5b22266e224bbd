//! The offsets that Python 3.13 and later publish for debuggers.

/// Where `_PyRuntime` publishes offsets, it starts with this, the version, and whether the build is free-threaded.
pub const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");

/// Where in `_PyRuntime` the interpreter states the offsets in its larger structures, which a patch release may move.
#[derive(Default)]
pub struct Published {
    pub runtime_interpreters: usize,
    pub interpreter_next: usize,
    pub interpreter_threads: usize,
    pub thread_frame: usize,
    pub thread_id: usize,
}
