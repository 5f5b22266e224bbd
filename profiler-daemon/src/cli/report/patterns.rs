//! The flags that take a pattern. What one means depends on the names in the profiles.

use crate::{
    cli::error::UsageError,
    profile::{Detail, NamePattern, Profile, printable},
};

pub struct Patterns<'a> {
    pub profiles: Vec<&'a Profile>,
    pub detail: Detail,
}

impl Patterns<'_> {
    pub fn of(&self, flag: &str, text: &str) -> Result<NamePattern, UsageError> {
        let refuse = |cause| UsageError(printable(&format!("{flag} {text}: {cause}")));
        NamePattern::new(text, &self.profiles, self.detail).map_err(refuse)
    }
}
