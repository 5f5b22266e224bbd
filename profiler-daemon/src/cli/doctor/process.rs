//! `profilerd doctor --pid`: what a profile of one process would show. It looks through the helpers, as the daemon
//! does.

use std::{collections::HashSet, path::Path};

use anyhow::{Result, anyhow, bail, ensure};

use super::report::report;
use crate::{
    binary,
    helper::{Failure, Helpers, Locator, MapsLine, Opened, Reply, Request, RequestQueue},
    process::Backing,
    profile::printable,
    runtimes::{RUNTIMES, interface::MappedBinary},
};

/// Fails only if there is no such process. Any process gives some profile.
pub fn check(pid: u32, helpers: &mut Helpers) -> Result<()> {
    let mut snapshot = match helpers.ask_and_wait(RequestQueue::Proc, Request::Snapshot { pid, wanted: Vec::new() }) {
        Ok(Reply::Snapshot(snapshot)) => snapshot,
        Err(Failure::Denied) => bail!("may not read /proc/{pid}: run as root"),
        _ => bail!("there is no process with PID {pid}"),
    };
    report("process", "warn", Ok(format!("{pid} is {}", printable(&String::from_utf8_lossy(&snapshot.comm)))));

    // A file's largest mapping is the one that it was loaded at.
    snapshot.mappings.sort_by_key(|mapping| std::cmp::Reverse(mapping.range.end.wrapping_sub(mapping.range.start)));
    let (mut seen, mut unreadable, mut binaries) = (HashSet::new(), Vec::new(), Vec::new());
    let mut has_generated_code = false;
    for mapping in snapshot.mappings.iter().filter(|mapping| mapping.range.start < 1 << 63) {
        match Backing::new(mapping.device, mapping.inode, Path::new(&mapping.path)) {
            Backing::Anonymous => has_generated_code = true,
            Backing::File { device, inode, path } if seen.insert((device, inode)) => {
                let locator =
                    Locator { pids: vec![pid], range: mapping.range.clone(), device, inode, path: path.into() };
                match helpers.ask_and_wait(RequestQueue::Files, Request::Open { locator, known: None }) {
                    Ok(Reply::Opened(opened)) => binaries.push((mapping, opened)),
                    Err(Failure::Binary(binary::Error::NotElf)) => has_generated_code = true,
                    _ => unreadable.push(printable(&mapping.path.to_string_lossy())),
                }
            }
            _ => {}
        }
    }
    report("its binaries", "warn", all_readable(binaries.len(), &unreadable));
    let runtimes: usize = binaries.iter().map(|(mapping, opened)| report_runtimes(pid, mapping, opened, helpers)).sum();
    if runtimes == 0 {
        let advice = || anyhow!("none is known; its generated code needs frame pointers and a perf map");
        report(
            "its runtime",
            "warn",
            if has_generated_code { Err(advice()) } else { Ok("none: it runs native code".into()) },
        );
    }
    Ok(())
}

fn all_readable(readable: usize, unreadable: &[String]) -> Result<String> {
    ensure!(unreadable.is_empty(), "stacks will end in these, which cannot be read: {}", unreadable.join(", "));
    Ok(format!("all {readable} can be read"))
}

/// Returns how many of those that the binary holds have frames.
fn report_runtimes(pid: u32, mapping: &MapsLine, opened: &Opened, helpers: &mut Helpers) -> usize {
    let half = mapping.range.end.wrapping_sub(mapping.range.start) / 2;
    let elf_address = opened.identity.as_ref().and_then(|it| it.elf_address(mapping.file_offset.wrapping_add(half)));
    let bias = mapping.range.start.wrapping_add(half).wrapping_sub(elf_address.unwrap_or(0));
    for found in &opened.runtimes {
        let Some(runtime) = RUNTIMES.iter().find(|runtime| runtime.walker().id == found.walker) else { continue };
        let mut read = |question| match helpers
            .ask_and_wait(RequestQueue::Memory, Request::ReadMemory { pid, walker: found.walker, question })?
        {
            Reply::Memory(Some(answer)) => Ok(answer),
            _ => Err(Failure::Crashed),
        };
        let outcome =
            runtime.examine(&MappedBinary { facts: &found.facts, code: mapping.range.clone(), bias }, &mut read);
        let path = mapping.path.to_string_lossy();
        let outcome = outcome.map(|name| printable(&format!("{name}, in {path}, is walked")));
        report(
            "its runtime",
            "warn",
            outcome.map_err(|hint| anyhow!(printable(&format!("{path} is not walked. {hint}")))),
        );
    }
    let has_frames = |walker| RUNTIMES.iter().any(|runtime| runtime.walker().id == walker && runtime.has_frames());
    opened.runtimes.iter().filter(|found| has_frames(found.walker)).count()
}
