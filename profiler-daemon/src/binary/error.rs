//! Why a file could not be read.

use serde::{Deserialize, Serialize};

/// Why a file, or one section of it, was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error("it cannot be mapped into memory")]
    Unreadable,
    #[error("it is not an ELF file")]
    NotElf,
    #[error("it is big-endian or compressed in an unknown way")]
    Unsupported,
    #[error("it is damaged or cut short")]
    Malformed,
    #[error("a table in it is over the size limit")]
    TooLarge,
}

impl Error {
    /// The value of a metric's `error` label.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::NotElf => "not_elf",
            Self::Unsupported => "unsupported",
            Self::Malformed => "malformed",
            Self::TooLarge => "too_large",
        }
    }
}

impl From<object::Error> for Error {
    fn from(_: object::Error) -> Self {
        Self::Malformed
    }
}
