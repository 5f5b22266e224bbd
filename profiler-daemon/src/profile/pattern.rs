//! What users type to pick functions: a regular expression, or a name as it is displayed.

use regex::Regex;

use super::{Detail, Profile, folded, frame_names, regex_error_cause};

/// The expression that `text` stands for in `profiles`. It always finds the names that hold `text` as it stands.
///
/// A whole name and a marker in brackets find nothing else: as expressions, `operator|` and `[unknown]` match almost
/// all.
pub fn name_pattern(text: &str, profiles: &[&Profile], detail: Detail) -> Result<Regex, String> {
    let name = folded::without_mark(text);
    let names = profiles.iter().flat_map(|it| it.frames.iter().flat_map(move |frame| frame_names(it, frame, detail)));
    let holders: Vec<_> = names.map(|it| it.text).filter(|it| it.contains(name)).collect();
    let word = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or_default();
    let is_marker = word.len() > 3 && word.bytes().all(|byte| byte.is_ascii_lowercase() || b" _".contains(&byte));

    let literal = if name == text { regex::escape(name) } else { format!("^{}$", regex::escape(name)) };
    let source = match Regex::new(text) {
        _ if is_marker || holders.iter().any(|it| it == name) => literal,
        Ok(expression) if holders.is_empty() => return Ok(expression),
        Ok(_) => format!("{literal}|{text}"),
        Err(_) if !holders.is_empty() => literal,
        Err(error) => return Err(format!("{}, and no name holds it as it stands", regex_error_cause(&error))),
    };
    Regex::new(&source).map_err(|error| regex_error_cause(&error))
}
