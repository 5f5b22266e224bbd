//! The child processes that handle untrusted input, and the daemon's end of their requests.
//!
//! - The *opener* keeps our privileges. It reads /proc and opens files, but parses no file.
//! - The *parser* has no privileges. It reads the binaries, debug files and perf maps that it asks the opener for.
//! - The *reader* has no privileges. It reads the memory of the processes that the daemon chooses.
//!
//! Threads would not do: one that waits on a stalled mount cannot be killed, and a mapped file that shrinks raises
//! SIGBUS.

mod child;
mod command_line;
mod jit_files;
mod jit_names;
mod mapped_file;
mod mapping_limit;
mod opener;
mod opener_link;
mod parser;
mod proc;
mod program_name;
mod protocol;
mod queues;
mod reader;
mod sandbox;
mod supervisor;
mod wire;
mod worker;

pub use self::{
    child::{RuntimeHooks, main},
    command_line::is_interpreter,
    mapping_limit::{MAX_MAPPINGS, Usefulness, keep_most_useful},
    parser::MAX_HELD_FILES,
    protocol::*,
    queues::{Answer, RequestQueue, RequestQueues},
    reader::ProcessMemory,
    supervisor::Helpers,
};
