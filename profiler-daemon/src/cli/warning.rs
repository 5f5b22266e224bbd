//! Warnings about a command's input, which do not stop it.

use crate::profile::printable;

/// The text may come from an untrusted profile.
pub fn warn(message: &str) {
    eprintln!("profilerd: {}", printable(message));
}
