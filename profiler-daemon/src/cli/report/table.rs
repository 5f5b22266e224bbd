//! The flags that choose the rows of the top table.

use anyhow::Result;

use super::patterns::Patterns;
use crate::{
    cli::error::UsageError,
    profile::{Format, Profile, Rows, Sort, printable},
};

#[derive(clap::Args)]
#[group(id = "table", multiple = false, conflicts_with = "list")]
pub struct TableArgs {
    /// The order of the top table [default: self, but what got slower or waits comes first]
    #[arg(long, value_enum, ignore_case = true, value_name = "COLUMN")]
    sort: Option<Sort>,

    /// Show a row for each value of this label, such as comm or service
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,

    /// Show who calls the functions that match
    #[arg(long, value_name = "RE")]
    callers: Option<String>,
}

impl TableArgs {
    pub fn check(&self, format: Format) -> Result<(), UsageError> {
        let flags =
            [("--sort", self.sort.is_some()), ("--by", self.by.is_some()), ("--callers", self.callers.is_some())];
        match flags.into_iter().find(|(_, is_given)| *is_given && format != Format::Top) {
            Some((flag, _)) => {
                Err(UsageError(format!("{flag} is for the top table; add --format top, or leave it out")))
            }
            None => Ok(()),
        }
    }

    pub fn rows(&self, patterns: &Patterns) -> Result<Rows> {
        match (&self.by, &self.callers) {
            (Some(name), _) => Ok(Rows::Label(known_label(name, &patterns.profiles)?)),
            (_, Some(text)) => Ok(Rows::Callers(patterns.of_some_function("--callers", text)?)),
            _ => Ok(Rows::Functions(self.sort)),
        }
    }
}

fn known_label(name: &str, profiles: &[&Profile]) -> Result<String, UsageError> {
    let mut names: Vec<_> = profiles.iter().flat_map(|profile| profile.label_values().into_keys()).collect();
    names.sort_unstable();
    names.dedup();
    if names.is_empty() || names.iter().any(|known| known == name) {
        return Ok(name.into());
    }
    Err(UsageError(printable(&format!("--by {name}: the profile has only the labels {}", names.join(", ")))))
}
