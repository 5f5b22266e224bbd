//! What is known of the name that a process's program was started by.

use std::{cell::OnceCell, rc::Rc};

use crate::{clock::Time, profile::Text};

#[derive(Default)]
pub struct ProgramName {
    /// The opener's answer. Forks have the same command line, so one read serves them all, even those that are gone.
    pub answer: Rc<OnceCell<Option<Text>>>,
    /// Whether we saw the exec and no renaming since, so that `comm` is the start of that name.
    pub is_in_comm: bool,
    pub failures: u8,
    pub failed_at: Time,
}

impl ProgramName {
    pub fn after_exec() -> Self {
        Self { is_in_comm: true, ..Self::default() }
    }

    pub fn inherited(&self) -> Self {
        Self { answer: self.answer.clone(), is_in_comm: self.is_in_comm, ..Self::default() }
    }
}
