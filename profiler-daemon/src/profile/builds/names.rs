//! The parts of a function's name that a compiler chooses anew in each build.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use foldhash::HashMap;
use regex::{Regex, RegexBuilder};

use super::lines::{SURELY_SEEN_SAMPLES, function_and_file, rename};
use crate::profile::{Profile, Text};

/// Each is followed by a number. They mark a copy or a piece of a function.
const SUFFIXES: [&str; 8] = ["llvm", "isra", "constprop", "part", "cold", "lto_priv", "specialized", "clone"];

/// What follows the first group is a number of the compiler's: in C++, Rust, Java, Go, C#, Erlang, PHP, JavaScript and
/// Lua.
static NUMBERED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let source = r"( \{(?:lambda|closure|impl|async_block|unnamed\ type)[^{}]*\# | \$_? | \.(?:func|gowrap|deferwrap)
                   | >[bd]__ | DisplayClass | >g__[0-9A-Za-z_]+\| | -fun- | \{closure:[^{}]*: | \(anonymous\ [^()]*:
                   | <function: ) [0-9]+(?:[._][0-9]+)*";
    RegexBuilder::new(source).ignore_whitespace(true).build().ok()
});

/// The hashes of Rust and of clang's unique names, and the clones of C++, as full demangling writes them.
static HASHED: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"::h[0-9a-f]{16}$|\.__uniq\.[0-9]+|\[[0-9a-f]{12,16}\]| \[clone [^ ]*\]").ok());

/// `work.isra.0` and `work.cold` as `work`.
pub fn without_suffix(mut name: &str) -> &str {
    loop {
        let Some((rest, last)) = name.rsplit_once('.') else { return name };
        let is_number = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit());
        name = match rest.rsplit_once('.') {
            Some((function, suffix)) if is_number && SUFFIXES.contains(&suffix) => function,
            // In other languages than C, a name has dots and may end in any word.
            _ if last == "cold" && !without_suffix(rest).contains('.') => rest,
            _ => return name,
        };
    }
}

/// The name without its suffix, and with `*` for a lambda's number.
pub fn stable_name(function: &str) -> Cow<'_, str> {
    let mut name = Cow::Borrowed(without_suffix(function));
    for (pattern, replacement) in [(&HASHED, ""), (&NUMBERED, "$1*")] {
        if let Some(Cow::Owned(replaced)) = pattern.as_ref().map(|pattern| pattern.replace_all(&name, replacement)) {
            name = Cow::Owned(replaced);
        }
    }
    name
}

/// The functions that have one stable name, on one side.
#[derive(Default)]
struct Members {
    weights: BTreeMap<String, f64>,
    build_ids: BTreeSet<Text>,
}

impl Members {
    /// Whether `other` lacks all of these, or one that chance would not miss.
    fn are_missed_in(&self, other: &Self) -> bool {
        let mut missed = self.weights.iter().filter(|(name, _)| !other.weights.contains_key(*name));
        missed.clone().count() == self.weights.len() || missed.any(|(_, weight)| *weight >= SURELY_SEEN_SAMPLES)
    }
}

/// Gives one name to the functions that differ only in what [`stable_name`] drops, if the sides do not have the same
/// ones.
pub(super) fn merge_renumbered(mut sides: [&mut Profile; 2]) -> Option<String> {
    let mut groups = BTreeMap::<String, [Members; 2]>::new();
    for (side, profile) in sides.iter().enumerate() {
        let mut weights = HashMap::<(&str, Text), f64>::default();
        for (frame, weight) in profile.frames.iter().zip(profile.frame_weights()) {
            let build_id = profile.mapping_of(frame).map(|mapping| mapping.build_id.clone()).unwrap_or_default();
            for line in &frame.lines {
                *weights.entry((function_and_file(line).0, build_id.clone())).or_default() += weight;
            }
        }
        for ((name, build_id), weight) in weights {
            let members = &mut groups.entry(stable_name(name).into()).or_default()[side];
            *members.weights.entry(name.into()).or_default() += weight;
            members.build_ids.insert(build_id);
        }
    }

    let (mut new_names, mut merged) = (HashMap::default(), Vec::new());
    for (stable, [base, new]) in groups.into_iter().filter(|(_, sides)| sides.iter().all(|it| !it.weights.is_empty())) {
        let is_one_build = base.build_ids == new.build_ids && !base.build_ids.contains("");
        if is_one_build || !base.are_missed_in(&new) && !new.are_missed_in(&base) {
            continue;
        }
        let only = new.weights.keys().next().filter(|_| base.weights.len() == 1 && new.weights.len() == 1);
        let name = only.cloned().unwrap_or(stable);
        new_names.extend(base.weights.into_keys().chain(new.weights.into_keys()).map(|old| (old, name.clone())));
        merged.push(name);
    }
    let first = merged.first()?;
    for line in sides.iter_mut().flat_map(|profile| &mut profile.frames).flat_map(|frame| &mut frame.lines) {
        let (function, file) = function_and_file(line);
        if let Some(name) = new_names.get(function) {
            rename(line, name, &String::from(file));
        }
    }
    let others = if merged.len() > 1 { format!(" and {} more", merged.len() - 1) } else { String::new() };
    Some(format!("Names that differ only in a compiler's number or suffix are compared as one: {first}{others}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_compiler_chose_is_dropped() {
        for (name, stable) in [
            ("parse.llvm.123456789", "parse"),
            ("parse.constprop.0.isra.0.cold", "parse"),
            ("parse.cold.1", "parse"),
            ("shop::run()::{lambda(int)#2}::operator()", "shop::run()::{lambda(int)#*}::operator()"),
            ("run(int) [clone .isra.0]", "run(int)"),
            ("main::$_12::operator()", "main::$_*::operator()"),
            ("shop::run::{closure#0}", "shop::run::{closure#*}"),
            ("shop::run::h0123456789abcdef", "shop::run"),
            ("shop.Cart.lambda$total$3", "shop.Cart.lambda$total$*"),
            ("shop.Cart$1.run", "shop.Cart$*.run"),
            ("(anonymous cart.js:41)", "(anonymous cart.js:*)"),
            ("main.serve.func2.1", "main.serve.func*"),
            ("Shop.Cart+<>c__DisplayClass4_0.<Total>b__1", "Shop.Cart+<>c__DisplayClass*.<Total>b__*"),
            ("shop:'-total/1-fun-0-'/2", "shop:'-total/1-fun-*-'/2"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
        for name in [
            "shop.Cart.clone",
            "shop.Cart.cold",
            "main.part",
            "sha256",
            "func1",
            "libc.so.6+0x1a20",
            "std::array<int, 3>::at",
        ] {
            assert_eq!(stable_name(name), name);
        }
    }
}
