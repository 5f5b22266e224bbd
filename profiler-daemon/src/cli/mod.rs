//! The command line. Each command has its own module.

mod changes;
mod child;
mod doctor;
mod error;
mod logging;
mod manual;
mod output;
mod query;
mod record;
mod remote;
mod report;
mod run;
mod settings;
mod stacks;
mod symbolize;
mod table;
mod times;
mod top;
mod warning;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::error::{UsageError, is_broken_pipe};

/// A system-wide eBPF sampling profiler
#[derive(Parser)]
#[command(name = "profilerd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profile continuously, and serve stacks and metrics over HTTP
    Run(run::Args),
    /// Record one profile of a command, some processes or the whole machine
    Record(record::Args),
    /// Merge, compare, filter and convert profiles
    Report(Box<report::Args>),
    /// Watch services, their functions and their callers, live in the terminal
    Top(top::Args),
    /// Ask a daemon for a profile, a comparison, its labels or its timeline
    Query(Box<query::Args>),
    /// Ask a daemon what got slower, or keeps growing in memory
    Changes(changes::Args),
    /// Print the stack and state of every thread of a process, without stopping it
    Stacks(stacks::Args),
    /// Resolve addresses to function names in a process, an ELF file or the kernel
    Symbolize(symbolize::Args),
    /// Check that this machine can be profiled, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Write the man page and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
    /// Open or parse files for a running profilerd
    #[command(hide = true)]
    Helper,
}

/// Parses the process's arguments and runs the command.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Record(args) => record::run(args),
        Command::Report(args) => report::run(*args),
        Command::Top(args) => top::run(&args),
        Command::Query(args) => query::run(&args),
        Command::Changes(args) => changes::run(&args),
        Command::Stacks(args) => stacks::run(&args),
        Command::Symbolize(args) => symbolize::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Manual(args) => manual::run(args, &Cli::command()),
        Command::Helper => crate::helper::main(crate::runtimes::HELPER_HOOKS),
    };
    outcome.unwrap_or_else(|error| {
        if is_broken_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("profilerd: {error:#}");
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}
