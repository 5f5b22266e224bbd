//! `profilerd symbolize`.

mod addresses;
mod elf;
mod kernel;
mod process;
mod source;

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use regex::Regex;

use self::source::Source;
use super::{error::UsageError, logging};
use crate::binary::Demangle;
use crate::profile::symbols_file::write_address;
use crate::profile::{Line, UNKNOWN, regex_error_cause};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true), after_help = "\
Each line of the output is `0xADDRESS FILE LINE NAME`, with <?> for what is unknown. An address in inlined code has \
one line for each frame, innermost first. Debug files are fetched from the servers in DEBUGINFOD_URLS, if it is set.")]
pub struct Args {
    /// Name run-time addresses of this process
    #[arg(short, long, group = "source", value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Name addresses of this file, as nm and objdump show them
    #[arg(long, group = "source", value_name = "FILE")]
    elf: Option<PathBuf>,
    /// Name addresses of the running kernel, its modules and its BPF programs
    #[arg(long, group = "source")]
    kernel: bool,
    /// List the functions whose names match this regular expression instead
    #[arg(long = "match", value_name = "RE", conflicts_with = "addresses")]
    pattern: Option<String>,
    /// How much of C++ and Rust names to spell out
    #[arg(long, value_enum, ignore_case = true, default_value_t, value_name = "STYLE")]
    demangle: Demangle,
    /// In hexadecimal, with or without 0x; read from stdin if there are none
    #[arg(value_name = "ADDRESS", value_parser = addresses::parse)]
    addresses: Vec<u64>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    logging::init(tracing::Level::WARN);
    let pattern = args.pattern.as_deref().map(Regex::new).transpose();
    let pattern = pattern.map_err(|error| UsageError(format!("--match: {}", regex_error_cause(&error))))?;
    let mut source: Box<dyn Source> = match (args.pid, &args.elf) {
        (Some(pid), _) => Box::new(process::Process::open(pid, args.demangle)?),
        (_, Some(path)) => Box::new(elf::ElfFile::open(path, args.demangle)?),
        _ => Box::new(kernel::Kernel::open(args.demangle)?),
    };
    let mut out = BufWriter::with_capacity(64 << 10, std::io::stdout().lock());

    if let Some(pattern) = pattern {
        let mut found = source.list(&pattern);
        anyhow::ensure!(!found.is_empty(), "no function matches `{pattern}`");
        found.sort_unstable_by(|a, b| (a.0, &a.1.function).cmp(&(b.0, &b.1.function)));
        found.dedup_by(|a, b| (a.0, &a.1.function) == (b.0, &b.1.function));
        found.into_iter().try_for_each(|(address, line)| write_address(address, &[line], &mut out))?;
        out.flush()?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut answer = |addresses: &[u64]| {
        for (&address, mut lines) in addresses.iter().zip(source.name(addresses)) {
            if lines.is_empty() {
                lines.push(Line::named(UNKNOWN));
            }
            write_address(address, &lines, &mut out)?;
        }
        Ok(out.flush()?)
    };
    match &*args.addresses {
        [] => addresses::read(std::io::stdin().lock(), answer),
        given => answer(given),
    }?;
    Ok(ExitCode::SUCCESS)
}
