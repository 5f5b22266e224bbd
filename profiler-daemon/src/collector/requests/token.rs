//! What a request to a helper was made for.

use std::rc::Rc;

use super::waiting::Awaited;
use crate::{
    clock::Time,
    helper::Locator,
    process::{Process, Shared},
    runtimes::OnReply,
    symbols::{Batch, File, OpenQuery, ProcTable},
};

pub enum Token {
    /// `comm` is the name under which the process was sampled.
    Snapshot {
        process: Shared<Process>,
        comm: Option<[u8; 16]>,
        asked: Time,
    },
    ProgramName(Shared<Process>),
    File {
        table: Shared<ProcTable>,
        mapping_id: u64,
        question: Box<OpenQuery>,
    },
    Rules {
        file: Rc<File>,
        first: u64,
    },
    Hold(Rc<File>),
    Names(Batch),
    /// `reads` is the ID of the process whose memory is read, if any.
    Runtime {
        on_reply: OnReply,
        reads: Option<u64>,
    },
    NoReplyNeeded,
}

impl Token {
    /// The file that the request reads.
    pub fn locator(&self) -> Option<Locator> {
        match self {
            Self::File { question, .. } => Some(question.locator.clone()),
            Self::Rules { file, .. } | Self::Hold(file) | Self::Names(Batch { file, .. }) => {
                Some(file.version().locator)
            }
            Self::Snapshot { .. } | Self::ProgramName(_) | Self::Runtime { .. } | Self::NoReplyNeeded => None,
        }
    }

    /// The key under which samples wait for the answer.
    pub fn awaited(&self) -> Option<Awaited> {
        Some(match self {
            Self::Snapshot { process, .. } => Awaited::Snapshot { process_id: process.borrow().id },
            Self::ProgramName(process) => Awaited::ProgramName { process_id: process.borrow().id },
            Self::File { table, mapping_id, .. } => {
                Awaited::File { process_id: table.borrow().process.borrow().id, mapping_id: *mapping_id }
            }
            Self::Rules { file, first } => Awaited::Rules { code_address: file.binary_key().wrapping_add(*first) },
            Self::Runtime { reads, .. } => Awaited::Memory { process_id: (*reads)? },
            Self::Hold(_) | Self::Names(_) | Self::NoReplyNeeded => return None,
        })
    }
}
