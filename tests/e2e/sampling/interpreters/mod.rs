//! The frames of Ruby, PHP, Perl, Erlang and Lua. Each has a program `shapes` with the same kinds of stack. The tests
//! run on Debian's version, and with the feature `full` on conda-forge's too.

mod erlang;
mod lua;
mod perl;
mod php;
#[cfg(feature = "full")]
mod real_programs;
mod ruby;

use std::fs;

use profiler_tests::{Folded, Scratch, conda_environment, repository};

const SHARE: f64 = 0.95;

/// One interpreter with its `shapes`.
struct Shapes {
    scratch: Scratch,
    /// It takes the shape as its last argument.
    command: String,
    /// In `tests/programs/runtimes`.
    file: &'static str,
}

impl Shapes {
    fn new(interpreter: &str, file: &'static str) -> Self {
        Self { scratch: Scratch::new(), command: format!("{interpreter} $PROGRAMS/runtimes/{file}"), file }
    }

    /// A chain in which `name()` is a function of the program, and `name(# mark)` one at the line that ends so.
    fn chain(&self, short: &str) -> String {
        let source = fs::read_to_string(repository().join("tests/programs/runtimes").join(self.file)).unwrap();
        let marks = regex::Regex::new(r"\(# ([a-z ]+)\)").unwrap();
        let with_lines = marks.replace_all(short, |mark: &regex::Captures| {
            let line = source.lines().position(|line| line.ends_with(&mark[1])).unwrap() + 1;
            format!(r" \(.*{}:{line}\)", self.file)
        });
        with_lines.replace("()", &format!(r" \(.*{}(:\d+)?\)", self.file))
    }

    /// The samples of a shape, without the interpreter's start-up.
    fn record(&self, args: &[&str], shape: &str) -> Folded {
        println!("{} {shape}", self.command);
        let recording = self.scratch.record(args, &format!("SECONDS_OF_WARM_UP=0.8 {} {shape}", self.command));
        // The time that the BEAM takes between processes depends on the machine's clock.
        recording
            .of("steady")
            .filter(|stack| !stack.starts_with("steady;[emulator]") || stack.contains(";beam_jit_call"))
    }

    #[track_caller]
    fn assert_shape(&self, shape: &str, short: &str) {
        self.assert_chain(&self.record(&[], shape), short);
    }

    /// For a shape whose time the machine divides between `leaf` and other code.
    #[track_caller]
    fn assert_callers(&self, shape: &str, callers: &str, leaf: &str) {
        let profile = self.record(&[], shape);
        profile.assert_share(leaf, 0.1);
        self.assert_chain(&profile.holding(leaf), &format!("{callers} > {leaf}"));
    }

    #[track_caller]
    fn assert_chain(&self, profile: &Folded, short: &str) {
        println!("{:.3} of {} in {}: {short}", profile.share(&self.chain(short)), profile.total(), self.file);
        profile.assert_share(&self.chain(short), SHARE);
    }

    #[track_caller]
    fn assert_lines(&self, shape: &str, short: &str) {
        self.assert_chain(&self.record(&["--show-line"], shape), short);
    }

    #[track_caller]
    fn assert_waits(&self, short: &str) {
        self.record(&["--off-cpu"], "sleeps").assert_share(&self.chain(short), 0.9);
    }

    /// The interpreter runs from a copy that only its own mount namespace has.
    #[track_caller]
    fn assert_in_a_container(&self, shape: &str, short: &str) {
        let (program, arguments) = self.command.split_once(' ').unwrap();
        let script = format!(
            "mount -t tmpfs none /mnt; cp -L $(command -v {program}) /mnt/app
            SECONDS_OF_WARM_UP=0.8 /mnt/app {arguments} {shape}"
        );
        let recording = self.scratch.record(&[], &format!("unshare --pid --fork --mount-proc sh -ec '{script}'"));
        self.assert_chain(&recording.of("steady"), short);
    }

    /// The stacks have `depth` frames that start with `name`, and their root.
    #[track_caller]
    fn assert_deep(&self, name: &str, depth: usize) {
        let profile = self.record(&["--frequency", "199"], "deep");
        let whole = profile.filter(|stack| stack.matches(name).count() == depth && !stack.contains("[truncated]"));
        let named = whole.filter(|stack| !stack.contains("[unknown]"));
        assert!(named.total() as f64 >= 0.85 * profile.total() as f64, "{profile}");
    }
}

/// Each `made_N` calls `odd` or `even`, as N says, and is freed before long.
#[track_caller]
fn assert_no_stale_names(profile: &Folded) {
    let call = regex::Regex::new(r"made_(\d+)[^;]*;(?:[^;]*;)*?[^;]*\b(odd|even)\b").unwrap();
    let (mut numbers, mut samples) = (std::collections::BTreeSet::new(), 0);
    for (stack, count) in &profile.stacks {
        let Some(found) = call.captures(stack) else { continue };
        let number: u32 = found[1].parse().unwrap();
        assert_eq!(&found[2], ["even", "odd"][number as usize % 2], "{stack}");
        numbers.insert(number);
        samples += count;
    }
    assert!(numbers.len() >= 4, "{profile}");
    assert!(samples as f64 >= 0.9 * profile.count(r"(.*\W)?(odd|even)\b.*") as f64, "{profile}");
}

/// The command `program` of a conda-forge environment.
#[cfg_attr(not(feature = "full"), expect(dead_code))]
fn conda(environment: &str, program: &str) -> String {
    format!("{}/bin/{program}", conda_environment(environment).display())
}

/// Makes a test of each of a module's checks for each interpreter. All but the first need the feature `full`.
macro_rules! on_each {
    ($checks:tt, $first:ident = $shapes:expr $(, $module:ident = $others:expr)* $(,)?) => {
        on_each!(@module $first, $shapes, $checks);
        $(#[cfg(feature = "full")] on_each!(@module $module, $others, $checks);)*
    };
    (@module $module:ident, $shapes:expr, [$($check:ident)*]) => {
        mod $module {
            use super::*;
            $(#[test]
            fn $check() {
                super::$check(&$shapes);
            })*
        }
    };
}
use on_each;
