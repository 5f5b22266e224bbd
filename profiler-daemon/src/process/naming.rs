//! Names a process's program as people know it: by the name that it was started by, or for an interpreter by its
//! script.
//!
//! `comm` and the executable are enough for most programs. For the rest the opener has to read the process's memory.

use super::Process;
use crate::{clock::Time, helper::is_interpreter, profile::Text};

/// The kernel cuts `comm` here.
const MAX_COMM_BYTES: usize = 15;
/// A read fails in the middle of an exec, so later samples try again.
const MAX_FAILURES: u8 = 3;

impl Process {
    /// `None` until the opener has answered, if that is needed.
    pub fn program_name(&self, comm: &[u8]) -> Option<Text> {
        if self.is_kernel_thread {
            return Some("kernel".into());
        }
        match self.name.answer.get() {
            Some(answer) => answer.clone().or_else(|| self.executable_name()),
            None => self.evident_name(comm).filter(|name| !is_interpreter(name)),
        }
    }

    /// For a process that was gone before its name could be read.
    pub fn guess_program_name(&self, comm: &[u8]) -> Option<Text> {
        self.evident_name(comm).or_else(|| self.executable_name())
    }

    /// The name that it was started by, if `comm` shows that.
    fn evident_name(&self, comm: &[u8]) -> Option<Text> {
        let is_cut_from = |name: &Text| name.as_bytes().iter().take(MAX_COMM_BYTES).eq(comm);
        // These are the names of `/proc/self/exe` and of a descriptor.
        let says_nothing = comm == b"exe" || comm.iter().all(u8::is_ascii_digit);
        let is_whole = self.name.is_in_comm && comm.len() < MAX_COMM_BYTES && !says_nothing;
        self.executable_name().filter(is_cut_from).or_else(|| is_whole.then(|| String::from_utf8_lossy(comm).into()))
    }

    fn executable_name(&self) -> Option<Text> {
        Some(self.exe()?.file_name()?.to_string_lossy().into())
    }

    /// Whether a sample at `time` should wait for the opener's answer.
    pub fn may_ask_for_program_name(&self, time: Time) -> bool {
        let name = &self.name;
        !self.has_ended() && name.answer.get().is_none() && name.failures < MAX_FAILURES && time > name.failed_at
    }

    /// All records up to `now` must have been applied: after an exec, the answer may be about the next program.
    pub fn accept_program_name(&mut self, answer: Option<Option<Text>>, cost_a_helper: bool, now: Time) {
        match answer.filter(|_| !self.has_ended() && !self.has_unverified_mappings(Time::MAX)) {
            Some(answer) => drop(self.name.answer.set(answer)),
            None => {
                self.name.failures = if cost_a_helper { MAX_FAILURES } else { self.name.failures + 1 };
                self.name.failed_at = now;
            }
        }
    }
}
