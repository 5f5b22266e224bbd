//! Folded stacks, and the share of them that contain a call chain.

use std::cmp::Reverse;
use std::fmt;

use regex::Regex;

/// Consecutive frames from root to leaf, such as `main > ... > hot_.*`. Each step is a regular expression for a
/// whole frame, with or without its `_[k]`, `_[i]` or `_[j]`; `...` skips any frames; `^` as the first step stands
/// for the comm, and `$` as the last for the stack's end.
pub struct Chain(Regex);

impl Chain {
    #[track_caller]
    pub fn new(chain: &str) -> Self {
        let steps = chain.split(" > ").map(|step| match step {
            "^" => r"\A\n.*\n".to_owned(),
            "$" => r"\z".to_owned(),
            "..." => r"(?:.*\n)*?".to_owned(),
            _ => format!(r"(?:{step})(?:_\[[kij]\])?\n"),
        });
        let start = if chain.starts_with("^ > ") { "" } else { r"\n" };
        let pattern = format!("{start}{}", steps.collect::<String>());
        Self(Regex::new(&pattern).unwrap_or_else(|error| panic!("bad chain {chain}: {error}")))
    }

    /// Whether `stack`, as `comm;root;…;leaf`, contains the chain.
    pub fn is_in(&self, stack: &str) -> bool {
        self.0.is_match(&format!("\n{}\n", stack.replace(';', "\n")))
    }
}

/// Whether `stack`, as `comm;root;…;leaf`, has no user frame.
pub fn is_kernel_only(stack: &str) -> bool {
    stack.split(';').skip(1).all(|frame| frame.ends_with("_[k]"))
}

/// A profile in the folded format.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Folded {
    /// Each line's `comm;root;…;leaf` and count.
    pub stacks: Vec<(String, u64)>,
}

impl Folded {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let parse = |line: &str| {
            let (stack, count) = line.rsplit_once(' ')?;
            Some((stack.to_owned(), count.parse().ok()?))
        };
        let lines = text.lines().filter(|line| !line.starts_with("# "));
        let stacks = lines.map(|line| parse(line).unwrap_or_else(|| panic!("not a folded line: {line:?}")));
        Self { stacks: stacks.collect() }
    }

    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|(_, count)| count).sum()
    }

    pub fn filter(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self { stacks: self.stacks.iter().filter(|(stack, _)| keep(stack)).cloned().collect() }
    }

    /// The stacks of the processes named `comm`.
    pub fn of(&self, comm: &str) -> Self {
        self.filter(|stack| stack.split(';').next() == Some(comm))
    }

    /// The stacks that contain a [`Chain`].
    #[track_caller]
    pub fn holding(&self, chain: &str) -> Self {
        let chain = Chain::new(chain);
        self.filter(|stack| chain.is_in(stack))
    }

    /// The samples that contain a [`Chain`].
    #[track_caller]
    pub fn count(&self, chain: &str) -> u64 {
        self.holding(chain).total()
    }

    /// The share of all samples that contain a [`Chain`]; 0 in an empty profile.
    #[track_caller]
    pub fn share(&self, chain: &str) -> f64 {
        self.count(chain) as f64 / self.total().max(1) as f64
    }

    #[track_caller]
    pub fn assert_share(&self, chain: &str, at_least: f64) {
        let (share, pattern) = (self.share(chain), Chain::new(chain));
        let others = self.filter(|stack| !pattern.is_in(stack));
        assert!(
            share >= at_least,
            "{share:.3} of {} contain `{chain}`, expected at least {at_least}; others:\n{others}",
            self.total()
        );
    }

    /// Asserts that no sample contains a [`Chain`].
    #[track_caller]
    pub fn assert_absent(&self, chain: &str) {
        let found = self.holding(chain);
        assert!(found.stacks.is_empty(), "{} of {} contain `{chain}`:\n{found}", found.total(), self.total());
    }
}

/// The heaviest stacks, with the middle of long ones left out.
impl fmt::Display for Folded {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut heaviest: Vec<_> = self.stacks.iter().collect();
        heaviest.sort_by_key(|(_, count)| Reverse(*count));
        for (stack, count) in heaviest.into_iter().take(12) {
            let mut frames: Vec<_> = stack.split(';').collect();
            if frames.len() > 32 {
                frames.splice(12..frames.len() - 16, ["…"]);
            }
            writeln!(out, "{count:8} {}", frames.join(";"))?;
        }
        Ok(())
    }
}
