//! The flags that choose the rows of the top table.

use anyhow::{Result, anyhow};

use super::error::UsageError;
use crate::{
    profile::{Detail, Format, Profile, RowChoice, Rows, RowsError, Sort, printable},
    quantity,
};

#[derive(clap::Args)]
#[group(id = "table", multiple = false)]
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
    /// The name and value of the flag that was given, which are also those of the API's parameter.
    pub fn given(&self) -> Option<(&'static str, String)> {
        let flags = [
            ("sort", self.sort.as_ref().map(quantity::choice_name)),
            ("by", self.by.clone()),
            ("callers", self.callers.clone()),
        ];
        flags.into_iter().find_map(|(name, value)| Some((name, value?)))
    }

    pub fn check(&self, format: Format) -> Result<(), UsageError> {
        match self.given().filter(|_| format != Format::Top) {
            Some((name, _)) => {
                Err(UsageError(format!("--{name} is for the top table; add --format top, or leave it out")))
            }
            None => Ok(()),
        }
    }

    pub fn rows(&self, profiles: &[&Profile], detail: Detail) -> Result<Rows> {
        let choice = match (self.by.clone(), self.callers.clone()) {
            (Some(name), _) => RowChoice::Label(name),
            (_, Some(pattern)) => RowChoice::Callers(pattern),
            _ => RowChoice::Functions(self.sort),
        };
        let (name, value) = self.given().unwrap_or_default();
        choice.rows(profiles, detail).map_err(|error| match error {
            RowsError::Invalid(cause) => UsageError(printable(&format!("--{name} {value}: {cause}"))).into(),
            RowsError::NoMatch(_) => anyhow!("{error}; without --{name}, all are shown"),
        })
    }
}
