//! The `[usage]` table of the configuration.

use regex::Regex;
use serde::{Deserialize, Deserializer, de::Error};

/// Stands for the services beyond the bound, and for samples without one.
pub const OTHER: &str = "__other__";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// How many services have series of their own.
    pub max_services: usize,
    #[serde(rename = "watch", deserialize_with = "distinct_watches")]
    pub watches: Vec<Watch>,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_services: 200, watches: Vec::new() }
    }
}

/// Counts the CPU time of the stacks in which `pattern` finds a function's name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    pub name: String,
    #[serde(deserialize_with = "pattern")]
    pub pattern: Regex,
}

impl PartialEq for Watch {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.pattern.as_str() == other.pattern.as_str()
    }
}

fn pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(deserializer)?).map_err(|error| {
        // The lines before the last draw the pattern and a caret.
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        D::Error::custom(format!("the pattern is not a regular expression: {cause}"))
    })
}

fn distinct_watches<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Watch>, D::Error> {
    let watches = Vec::<Watch>::deserialize(deserializer)?;
    for (index, Watch { name, .. }) in watches.iter().enumerate() {
        if name.is_empty() {
            return Err(D::Error::custom("a watch has an empty name; give it one"));
        }
        if watches.iter().take(index).any(|earlier| earlier.name == *name) {
            return Err(D::Error::custom(format!("two watches are named {name:?}; join their patterns with `|`")));
        }
    }
    Ok(watches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_watches_are_explained() {
        for (text, cause) in [
            ("watch = [{name = 'gc', pattern = '(gc'}]", "not a regular expression: unclosed group"),
            ("watch = [{name = '', pattern = 'a'}]", "empty name"),
            ("watch = [{name = 'gc', pattern = 'a'}, {name = 'gc', pattern = 'b'}]", "two watches are named \"gc\""),
            ("watch = [{name = 'gc', patern = 'a'}]", "unknown field `patern`"),
        ] {
            let error = toml::from_str::<Options>(text).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
