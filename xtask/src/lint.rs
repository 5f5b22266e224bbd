//! `cargo xtask lint`: lints every language in the repository, with warnings as errors.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{Run, announce, command, repository, target};
use crate::{ebpf, imports, install};

const RUFF: &str = "ruff==0.14.0";

type Linter = fn() -> Result<()>;

/// Runs all the linters, so that one run shows every problem.
pub fn run() -> Result<()> {
    let linters: [(&str, Linter); 9] = [
        ("imports", imports::check),
        ("rustfmt", rustfmt),
        ("clippy", clippy),
        ("clippy on the eBPF programs", clippy_ebpf),
        ("the web page's checks", web),
        ("gofmt and go vet", go),
        ("shellcheck", shellcheck),
        ("ruff", ruff),
        ("the linters of the interpreters' test programs", scripts),
    ];
    let mut failed = Vec::new();
    for (name, lint) in linters {
        announce(name);
        if let Err(error) = lint() {
            eprintln!("xtask: {error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

/// The files that match a git pathspec and are not ignored.
fn files(pattern: &str) -> Result<Vec<String>> {
    let listing = command("git ls-files --cached --others --exclude-standard --").arg(pattern).read()?;
    Ok(listing.lines().filter(|file| repository().join(file).exists()).map(str::to_owned).collect())
}

fn rustfmt() -> Result<()> {
    install::rustup("component add rustfmt", "bin/rustfmt")?;
    command("cargo fmt --all --check").run()?;
    command("cargo fmt --check --manifest-path profiler-ebpf/Cargo.toml").run()
}

fn clippy() -> Result<()> {
    install::rustup("component add clippy", "bin/cargo-clippy")?;
    install::command_from_apt("cc", "build-essential")?;
    // Uses the tests' build profile, so that the dependencies' C code is compiled once.
    let clippy = "cargo clippy --locked --workspace --profile checked --all-targets";
    // The first run leaves out `internals`, which makes code public and so hides dead-code warnings.
    command(&format!("{clippy} -- -D warnings")).run()?;
    command(&format!("{clippy} --test guest --all-features -- -D warnings")).run()
}

fn clippy_ebpf() -> Result<()> {
    let lint = |object| ebpf::cargo("clippy", object)?.args(["--locked", "--", "-D", "warnings"]).run();
    ebpf::OBJECTS.iter().try_for_each(lint)
}

fn web() -> Result<()> {
    let folder = repository().join("profiler-daemon/web");
    install::npm(&folder)?;
    command("npm run --silent check").current_dir(folder).run()
}

fn go() -> Result<()> {
    install::go()?;
    let sources = files("*.go")?;
    let unformatted = command("gofmt -l").args(&sources).read()?;
    ensure!(unformatted.is_empty(), "run `gofmt -w` on {}", unformatted.replace('\n', " "));
    // Uses the tests' build cache, so that the receiver's dependencies are compiled once.
    let vet = || {
        let mut vet = command("go vet");
        vet.env("GOCACHE", target("go-cache"));
        vet
    };
    let manifests = files("*/go.mod")?;
    let modules: Vec<_> = manifests.iter().filter_map(|manifest| Path::new(manifest).parent()).collect();
    for module in &modules {
        vet().arg("./...").current_dir(repository().join(module)).run()?;
    }
    let mut programs = sources.iter().filter(|file| !modules.iter().any(|module| Path::new(file).starts_with(module)));
    programs.try_for_each(|program| vet().arg(program).run())
}

fn shellcheck() -> Result<()> {
    install::command_from_apt("shellcheck", "shellcheck")?;
    let scripts = command("git grep --untracked -lIE").arg("^#!.*[/ ](ba)?sh$|^# shellcheck shell=").read()?;
    command("shellcheck --external-sources").args(scripts.lines().filter(|file| !file.ends_with(".md"))).run()
}

fn ruff() -> Result<()> {
    let scripts = files("*.py")?;
    if scripts.is_empty() {
        return Ok(());
    }
    let folder = install::pip("ruff", RUFF)?;
    for check in ["check --extend-select ANN", "format --check"] {
        command("env")
            .arg(folder.join("bin/ruff"))
            .args(check.split(' '))
            .args(["--no-cache", "--line-length=120"])
            .args(&scripts)
            .run()?;
    }
    Ok(())
}

fn scripts() -> Result<()> {
    install::apt(&["erlang-base", "libperl-critic-perl", "lua-check", "php-codesniffer", "php-xml", "rubocop"])?;
    let linters = [
        ("*.erl", "erlc -Werror +strong_validation"),
        ("*.lua", "luacheck --quiet --allow-defined-top"),
        // Each program is one file, which both defines functions and runs them.
        ("*.php", "phpcs -q --standard=PSR12 --exclude=PSR1.Files.SideEffects"),
        ("*.pl", "perlcritic --quiet"),
        ("*.rb", "rubocop --lint --cache false --disable-pending-cops --format quiet"),
    ];
    linters.into_iter().try_for_each(|(pattern, linter)| command(linter).args(files(pattern)?).run())
}
