//! `cargo xtask layouts`: asks the C compiler where one version of an interpreter keeps what its walker reads.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::install;
use crate::shell::{Run, command, repository};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = ["lua", "luajit", "perl", "php", "python", "ruby"])]
    runtime: String,
    /// The column to add or replace, such as 3.4
    version: String,
    /// The folders with that version's headers, internal ones included
    #[arg(required = true)]
    headers: Vec<PathBuf>,
}

/// For each field, its value in each version.
type Table = BTreeMap<String, BTreeMap<String, String>>;

pub fn generate(args: Args) -> Result<()> {
    let path = repository().join(format!("profiler-daemon/src/runtimes/{}/layouts.rs", args.runtime));
    let source = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let (head, signature, mut table) = parse(&source).with_context(|| format!("{} is no table", path.display()))?;
    table.values_mut().for_each(|values| drop(values.remove(&args.version)));
    let (x86_64, aarch64) = (probe(&args, "x86_64")?, probe(&args, "aarch64")?);
    ensure!(x86_64.len() == aarch64.len(), "the probe yields other fields on arm64");
    for ((field, value), (_, on_arm)) in x86_64.into_iter().zip(aarch64) {
        let by_architecture = format!(r#"if cfg!(target_arch = "aarch64") {{ {on_arm} }} else {{ {value} }}"#);
        let value = if value == on_arm { value } else { by_architecture };
        table.entry(field).or_default().insert(args.version.clone(), value);
    }
    fs::write(&path, render(head, signature, &table))?;
    command("rustfmt --edition 2024").arg(path).run()
}

/// Splits a table's file into the text before `VERSIONS`, the signature of the function after that, and its body.
fn parse(source: &str) -> Option<(&str, &str, Table)> {
    fn list(assignment: &str) -> Option<(&str, impl Iterator<Item = String>)> {
        let (name, values) = assignment.split_once('=')?;
        let values = values.split_once('[')?.1.split_once(']')?.0.split(',').map(str::trim);
        Some((name.trim(), values.filter(|value| !value.is_empty()).map(|value| value.trim_matches('"').to_owned())))
    }
    let (head, rest) = source.split_once("pub const VERSIONS")?;
    let (versions, function) = rest.split_once(';')?;
    let (versions, (signature, body)): (Vec<_>, _) = (list(versions)?.1.collect(), function.split_once('{')?);
    let rows = body.split(';').filter_map(list);
    Some((
        head,
        signature,
        rows.map(|(field, values)| (field.into(), versions.iter().cloned().zip(values).collect())).collect(),
    ))
}

fn render(head: &str, signature: &str, table: &Table) -> String {
    let mut versions: Vec<_> = table.values().flat_map(BTreeMap::keys).collect();
    versions.sort_by_key(|version| {
        (version.split(['.', 't']).map(|it| it.parse::<u8>().ok()).collect::<Vec<_>>(), *version)
    });
    versions.dedup();
    let row = |(field, values): (&String, &BTreeMap<String, String>)| {
        let values: Vec<_> = versions.iter().map(|version| values.get(*version).map_or("0", String::as_str)).collect();
        format!("{field} = [{}][column];", values.join(", "))
    };
    let body: String = table.iter().map(row).collect();
    format!("{head}pub const VERSIONS: &[&str] = &{versions:?};{signature}{{ {body} }}")
}

/// The names and values that the runtime's probe yields.
fn probe(args: &Args, architecture: &str) -> Result<Vec<(String, String)>> {
    let compiler = format!("{architecture}-linux-gnu-gcc");
    install::command_from_apt(&compiler, &format!("gcc-{}-linux-gnu", architecture.replace('_', "-")))?;
    let mut compile = command(&format!("{compiler} -S -O1 -w -o - xtask/src/layouts/{}.c", args.runtime));
    for folder in &args.headers {
        compile.arg("-I").arg(std::path::absolute(folder)?);
    }
    let assembly = compile.read()?;
    let fields = assembly.lines().filter_map(|line| line.strip_prefix("@ ")?.split_once(' '));
    Ok(fields.map(|(name, value)| (name.to_owned(), value.trim().to_owned())).collect())
}
