//! What users type to pick functions: a regular expression, or a name as it is displayed.

use regex::Regex;

use super::{Detail, Frame, Profile, folded, frame_names, regex_error_cause};

/// These stand for themselves even in a profile that lacks them.
const MARKERS: &str = "[unknown] [truncated] [shortened] [kernel] [vdso] [stub] [sleeping] [uninterruptible] [runnable] \
                       [inherited] [unattributed] [before profiling]";

pub struct NamePattern {
    pub regex: Regex,
    /// If the name was given with a mark of folded stacks, such as `_[k]`, only frames with that mark match.
    mark: &'static str,
    detail: Detail,
}

impl NamePattern {
    /// What `text` stands for in `profiles`. It always finds the names that hold it as it stands. It finds nothing else
    /// if it is clearly a name: as expressions, `operator|` and `[unknown]` match almost all.
    pub fn new(text: &str, profiles: &[&Profile], detail: Detail) -> Result<Self, String> {
        let (name, mark) = folded::split_mark(text);
        let names =
            profiles.iter().flat_map(|it| it.frames.iter().flat_map(move |frame| frame_names(it, frame, detail)));
        let holders: Vec<_> = names.map(|it| it.text).filter(|it| it.contains(name)).collect();
        let is_whole_name = holders.iter().any(|it| it == name);
        let is_marker = text.starts_with('[') && text.ends_with(']') && MARKERS.contains(text);

        let literal = regex::escape(text);
        let (source, mark) = match Regex::new(text) {
            _ if is_whole_name && !mark.is_empty() => (format!("^{}$", regex::escape(name)), mark),
            _ if is_whole_name || is_marker => (literal, ""),
            Ok(_) if holders.is_empty() => (text.into(), ""),
            Ok(_) if !text.ends_with('|') => (format!("{literal}|{text}"), ""),
            Err(error) if holders.is_empty() => {
                return Err(format!("{}, and no name holds it as it stands", regex_error_cause(&error)));
            }
            _ => (literal, ""),
        };
        Ok(Self { regex: Regex::new(&source).map_err(|error| regex_error_cause(&error))?, mark, detail })
    }

    /// Whether the frame's function, source file, binary or displayed text matches.
    pub fn matches(&self, profile: &Profile, frame: &Frame) -> bool {
        let is_shown = |detail| {
            let mut names = frame_names(profile, frame, detail).into_iter();
            names.any(|it| self.regex.is_match(&it.text) && ["", folded::mark_of(frame, &it)].contains(&self.mark))
        };
        let texts = frame.lines.iter().flat_map(|line| [&line.function, &line.file]);
        let mut texts = texts.chain(profile.mapping_of(frame).map(|mapping| &mapping.path));
        self.mark.is_empty() && texts.any(|text| !text.is_empty() && self.regex.is_match(text))
            || is_shown(Detail::default())
            || self.detail != Detail::default() && is_shown(self.detail)
    }
}
