//! Installing what a task lacks, after saying what that is.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, announce, as_root, command, is_on_path, repository, target};
use crate::tools::{TOOLS, Tier, Tool};

pub fn test_tools(tier: Tier) -> Result<()> {
    let tools = || TOOLS.iter().filter(|(needed_for, _)| *needed_for <= tier).map(|(_, tool)| tool);
    let mut packages = Vec::new();
    for tool in tools() {
        match tool {
            Tool::Apt(names) => packages.extend(*names),
            Tool::Command { name, package } if !is_on_path(name) => packages.push(*package),
            _ => {}
        }
    }
    apt(&packages)?;
    tools().try_for_each(|tool| match tool {
        Tool::Conda { name, packages } => conda(name, packages),
        Tool::Npm(folder) => npm(&repository().join(folder)),
        Tool::Apt(_) | Tool::Command { .. } => Ok(()),
    })
}

pub fn apt(packages: &[&str]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    ensure!(is_on_path("apt-get"), "this needs apt to install {}; use Debian or Ubuntu", packages.join(", "));
    let format = "--showformat=${db:Status-Status} ${Package}\n";
    let listing = command("dpkg-query --show").arg(format).read()?;
    let installed: Vec<_> = listing.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let mut missing: Vec<_> = packages.iter().copied().filter(|package| !installed.contains(package)).collect();
    missing.sort_unstable();
    missing.dedup();
    if missing.is_empty() {
        return Ok(());
    }
    announce(&format!("installing with apt: {}", missing.join(" ")));
    // One unreachable source fails the update, though the packages may well come from another.
    if let Err(error) = as_root("apt-get update -qq").run() {
        eprintln!("xtask: {error:#}; going on with the lists at hand");
    }
    // The tests start the servers that they need. SYSTEMD_OFFLINE keeps the packages from starting theirs.
    let mut install = as_root("env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 apt-get install -qq");
    install.args(["--no-install-recommends", "-o", "DPkg::Lock::Timeout=600"]).args(missing).run()
}

/// Installs `package` unless the command `name` is on the PATH.
pub fn command_from_apt(name: &str, package: &str) -> Result<()> {
    if is_on_path(name) { Ok(()) } else { apt(&[package]) }
}

/// Adds a rustup component or target, such as `component add clippy`, unless `proof` exists in the sysroot.
pub fn rustup(addition: &str, proof: &str) -> Result<()> {
    if Path::new(command("rustc --print sysroot").read()?.trim()).join(proof).exists() {
        return Ok(());
    }
    announce(&format!("installing with rustup: {addition}"));
    command(&format!("rustup {addition}")).run()
}

fn conda(name: &str, packages: &[&str]) -> Result<()> {
    let (folder, wanted) = (target("tools").join(name), packages.join(" "));
    once(&folder.join(".installed"), &wanted, || {
        ensure!(is_on_path("micromamba"), "{wanted} comes from conda-forge; put micromamba on the PATH");
        announce(&format!("installing from conda-forge into {}: {wanted}", folder.display()));
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        let mut create = command("micromamba create --yes --quiet --override-channels --channel conda-forge --prefix");
        create.arg(&folder).args(packages).run()
    })
}

/// Installs the locked dependencies of the npm package in `folder`.
pub fn npm(folder: &Path) -> Result<()> {
    command_from_apt("npm", "npm")?;
    let lock = folder.join("package-lock.json");
    let wanted = fs::read_to_string(&lock).with_context(|| format!("cannot read {}", lock.display()))?;
    once(&folder.join("node_modules/.installed"), &wanted, || {
        announce(&format!("installing with npm into {}/node_modules", folder.display()));
        command("npm ci --no-audit --no-fund").current_dir(folder).run()
    })
}

/// Does `work` unless the file `stamp` says that it was done for the same `inputs`.
pub fn once(stamp: &Path, inputs: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    if fs::read_to_string(stamp).is_ok_and(|done| done == inputs) {
        return Ok(());
    }
    work()?;
    fs::write(stamp, inputs).with_context(|| format!("cannot write {}", stamp.display()))
}
