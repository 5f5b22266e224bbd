//! The flags that take a pattern. What one means depends on the names in the profiles.

use anyhow::{Result, ensure};
use regex::Regex;

use crate::{
    cli::error::UsageError,
    profile::{Detail, NamePattern, Profile, frame_names, printable},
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

    /// Fails if it matches no function.
    pub fn of_some_function(&self, flag: &str, text: &str) -> Result<Regex> {
        let pattern = self.of(flag, text)?.regex;
        let has_match = |profile: &&Profile| {
            let mut names = profile.frames.iter().flat_map(|frame| frame_names(profile, frame, self.detail));
            names.any(|name| pattern.is_match(&name.text))
        };
        let text = printable(text);
        ensure!(
            self.profiles.iter().any(has_match),
            "no function with samples matches `{text}`; without {flag}, all are shown"
        );
        Ok(pattern)
    }
}
