//! Label selectors in the syntax of Prometheus: `{service="nginx",comm=~"php.*"}`.

use std::{fmt, str::FromStr, sync::OnceLock};

use regex::{Regex, RegexBuilder};

use super::{Labels, ValuesByLabel, label};

// Selectors arrive over HTTP, so the memory that one can take is bounded.
const MAX_MATCHERS: usize = 32;
/// The limit for all the patterns of one selector together.
const MAX_REGEX_BYTES: usize = 1 << 20;

/// How many of a label's values an explanation lists.
const MAX_LISTED: usize = 8;

/// Conditions that must all hold. The default has none, and so matches everything.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Selector {
    source: String,
    matchers: Vec<Matcher>,
}

#[derive(Clone, Debug)]
struct Matcher {
    name: String,
    pattern: Pattern,
    negated: bool,
}

#[derive(Clone, Debug)]
enum Pattern {
    Exact(String),
    /// Checked when it is parsed, but kept only as text until it is used: many requests may wait at once.
    Regex {
        source: String,
        limit_bytes: usize,
        compiled: OnceLock<Option<Regex>>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error(r#"{0}; a selector looks like {{service="nginx",comm=~"php.*"}}"#)]
pub struct SelectorError(String);

impl Selector {
    /// A label that is missing counts as empty.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.matchers.iter().all(|matcher| matcher.accepts(label(labels, &matcher.name).map_or("", |value| value)))
    }

    /// Explains why it matches no sample of a profile with these labels. `None` if that is not its doing.
    pub fn why_nothing_matches(&self, present: &ValuesByLabel) -> Option<String> {
        if self.is_empty() || present.is_empty() {
            return None;
        }
        let list = |items: &mut dyn ExactSizeIterator<Item = &String>, most| {
            let shown = items.take(most).map(String::as_str).collect::<Vec<_>>().join(", ");
            if items.len() > 0 { format!("{shown} and {} more", items.len()) } else { shown }
        };
        let mut demanding = self.matchers.iter().filter(|matcher| !matcher.accepts(""));
        let cause = demanding.find_map(|matcher @ Matcher { name, .. }| match present.get(name) {
            None => Some(format!(": no sample has the label {name}, only {}", list(&mut present.keys(), 32))),
            Some(values) if values.iter().any(|value| matcher.accepts(value)) => None,
            Some(values) => Some(format!(": {name} is {}", list(&mut values.iter(), MAX_LISTED))),
        });
        Some(format!("Nothing matches {self}{}.", cause.unwrap_or_default()))
    }

    /// Whether there is no condition.
    pub fn is_empty(&self) -> bool {
        self.matchers.is_empty()
    }
}

impl Matcher {
    fn accepts(&self, value: &str) -> bool {
        let found = match &self.pattern {
            Pattern::Exact(wanted) => value == wanted,
            Pattern::Regex { source, limit_bytes, compiled } => compiled
                .get_or_init(|| compile(source, *limit_bytes).ok())
                .as_ref()
                .is_some_and(|it| it.is_match(value)),
        };
        found != self.negated
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    /// The braces may be left out.
    fn from_str(source: &str) -> Result<Self, SelectorError> {
        let source = source.trim();
        let mut rest = match source.strip_prefix('{') {
            Some(open) => open.strip_suffix('}').ok_or_else(|| SelectorError("the closing } is missing".into()))?,
            None => source,
        };
        let mut matchers = Vec::new();
        let limit_bytes = MAX_REGEX_BYTES / rest.matches('~').count().clamp(1, MAX_MATCHERS);
        while !rest.trim().is_empty() {
            if matchers.len() == MAX_MATCHERS {
                return Err(SelectorError(format!("more than {MAX_MATCHERS} conditions")));
            }
            matchers.push(matcher(&mut rest, limit_bytes).map_err(SelectorError)?);
            rest = match rest.trim_start() {
                "" => "",
                more => more.strip_prefix(',').ok_or_else(|| SelectorError(format!("no comma before {more:?}")))?,
            };
        }
        Ok(if matchers.is_empty() { Self::default() } else { Self { source: source.into(), matchers } })
    }
}

impl TryFrom<String> for Selector {
    type Error = SelectorError;

    fn try_from(source: String) -> Result<Self, SelectorError> {
        source.parse()
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.is_empty() { "{}" } else { &self.source })
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

/// Takes one `name="value"` off the front of `rest`.
fn matcher(rest: &mut &str, limit_bytes: usize) -> Result<Matcher, String> {
    let text = rest.trim_start();
    let name_end = text.find(|c: char| !c.is_alphanumeric() && !"_.-".contains(c)).unwrap_or(text.len());
    let (name, text) = text.split_at(name_end);
    if name.is_empty() {
        return Err(format!("no label name before {text:?}"));
    }
    let (operator, text) = ["=~", "!~", "!=", "="]
        .into_iter()
        .find_map(|operator| Some((operator, text.trim_start().strip_prefix(operator)?)))
        .ok_or_else(|| format!("no =, !=, =~ or !~ after {name}"))?;
    let (value, text) = quoted(text.trim_start()).ok_or_else(|| format!("the value of {name} is not in quotes"))?;
    *rest = text;
    let pattern = if operator.ends_with('~') {
        compile(&value, limit_bytes)
            .map_err(|error| format!("the pattern of {name} is bad ({})", regex_error_cause(&error)))?;
        Pattern::Regex { source: value, limit_bytes, compiled: OnceLock::new() }
    } else {
        Pattern::Exact(value)
    };
    Ok(Matcher { name: name.into(), pattern, negated: operator.starts_with('!') })
}

fn compile(source: &str, limit_bytes: usize) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&format!("^(?s:{source})$")).size_limit(limit_bytes).dfa_size_limit(limit_bytes).build()
}

/// The value of the string that `text` starts with, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut chars = text.chars();
    let quote = chars.next().filter(|c| "\"'`".contains(*c))?;
    let mut value = String::new();
    loop {
        match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' if quote != '`' => match chars.next()? {
                'n' => value.push('\n'),
                't' => value.push('\t'),
                c @ ('\\' | '"' | '\'') => value.push(c),
                // People write "\d" in patterns where Prometheus asks for "\\d".
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}

/// Extracts the cause from the several lines in which the regex crate explains an error.
pub fn regex_error_cause(error: &regex::Error) -> String {
    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_work_as_in_prometheus() {
        let labels: Labels = vec![("comm".into(), "php-fpm7".into()), ("service".into(), "a\"b,}".into())];
        for (source, expected) in [
            ("", true),
            ("{}", true),
            (r#"{ comm = "php-fpm7" , }"#, true),
            (r#"comm=~"php""#, false),
            (r#"{comm=~"x|php.*\d",service="a\"b,}"}"#, true),
            (r#"{comm=~"php.*",service='other'}"#, false),
            (r"{comm!~`.*\d`}", false),
            (r#"{pod=""}"#, true),
            (r#"{pod!=""}"#, false),
        ] {
            assert_eq!(source.parse::<Selector>().unwrap().matches(&labels), expected, "{source}");
        }
    }

    #[test]
    fn mistakes_are_named_in_one_line() {
        for (source, cause) in [
            (r#"{a="b""#, "closing }"),
            ("{a=b}", "value of a is not in quotes"),
            ("nginx", "after nginx"),
            (r#"{a="b" c="d"}"#, "no comma"),
            (r#"{="b"}"#, "no label name"),
            (r#"{a=~"("}"#, "unclosed group"),
        ] {
            let message = source.parse::<Selector>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains('\n'), "{source}: {message}");
        }
    }
}
