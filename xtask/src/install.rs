//! Installs the tools that a task needs, and announces each installation first.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, announce, as_root, command, is_on_path, repository, target};
use crate::tools::{TOOLS, Tier, Tool};

const OLDEST_GO: u32 = 26;
/// The release to install if the machine's Go is older than `OLDEST_GO`, as Debian 12's is.
const GO_RELEASE: &str = "go1.26.8";
const OLDEST_NODE: u32 = 20;
const RATTLER: &str = "py-rattler==0.30.0";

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
        Tool::Gcc32 if cfg!(target_arch = "x86_64") => {
            apt(&["libc6-dev-i386", &format!("lib32gcc-{}-dev", command("gcc -dumpversion").read()?.trim())])
        }
        Tool::Go => go(),
        Tool::Npm(folder) => npm(&repository().join(folder)),
        Tool::Apt(_) | Tool::Command { .. } | Tool::Gcc32 => Ok(()),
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
    // One unreachable source makes the update fail, but the packages may be available from another.
    if let Err(error) = as_root("apt-get update -qq").run() {
        eprintln!("xtask: {error:#}; continuing with the existing package lists");
    }
    // The tests start the servers that they need. SYSTEMD_OFFLINE keeps the packages from starting theirs.
    let mut install = as_root("env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 apt-get install -qq");
    install.args(["--no-install-recommends", "-o", "DPkg::Lock::Timeout=600"]).args(missing).run()
}

/// Installs `package` unless the command `name` is on the PATH.
pub fn command_from_apt(name: &str, package: &str) -> Result<()> {
    if is_on_path(name) { Ok(()) } else { apt(&[package]) }
}

/// Adds a rustup component or target, such as `component add clippy`, unless `installed_file` exists in the sysroot.
pub fn rustup(addition: &str, installed_file: &str) -> Result<()> {
    if Path::new(command("rustc --print sysroot").read()?.trim()).join(installed_file).exists() {
        return Ok(());
    }
    announce(&format!("installing with rustup: {addition}"));
    command(&format!("rustup {addition}")).run()
}

pub fn conda(name: &str, packages: &[&str]) -> Result<()> {
    let (folder, wanted) = (target("tools").join(name), packages.join(" "));
    once(&folder.join(".installed"), &wanted, || {
        let library = pip("rattler", RATTLER)?;
        announce(&format!("installing from conda-forge into {}: {wanted}", folder.display()));
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        command("python3 xtask/src/conda.py").env("PYTHONPATH", library).arg(&folder).args(packages).run()
    })
}

/// Installs a Python package into a folder of its own, and returns that folder.
pub fn pip(name: &str, requirement: &str) -> Result<PathBuf> {
    let folder = target("tools").join(name);
    once(&folder.join(".installed"), requirement, || {
        command_from_apt("pip3", "python3-pip")?;
        announce(&format!("installing with pip into {}: {requirement}", folder.display()));
        command("pip3 install --quiet --upgrade --target").arg(&folder).arg(requirement).run()
    })?;
    Ok(folder)
}

/// The number that follows `prefix` in what a command prints, such as 26 for the prefix `go1.` in `go1.26.8`.
fn version(line: &str, prefix: &str) -> Result<u32> {
    let text = command(line).read()?;
    let number =
        text.strip_prefix(prefix).and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    number.with_context(|| format!("`{line}` printed no version"))
}

pub fn go() -> Result<()> {
    command_from_apt("go", "golang-go")?;
    if version("go env GOVERSION", "go1.")? >= OLDEST_GO {
        return Ok(());
    }
    // Go publishes its toolchains as modules, which any older Go can fetch and verify.
    let folder = target("tools/go");
    announce(&format!("installing with go into {}: {GO_RELEASE}", folder.display()));
    apt(&["ca-certificates"])?;
    let module = format!("golang.org/toolchain@v0.0.1-{GO_RELEASE}.linux-{}", command("go env GOARCH").read()?.trim());
    let download: serde_json::Value = serde_json::from_str(&command("go mod download -json").arg(module).read()?)?;
    let source = download["Dir"].as_str().context("`go mod download` printed no folder")?;
    fs::create_dir_all(&folder)?;
    command("cp --recursive --no-preserve=mode --no-target-directory").arg(source).arg(&folder).run()?;
    // A module cannot contain executable files or a nested go.mod, so both have to be restored.
    let restore = r#"chmod -R +x bin pkg/tool; find . -name _go.mod | while read -r file; do mv "$file" "${file%_go.mod}go.mod"; done"#;
    command("sh -ec").arg(restore).current_dir(folder).run()
}

/// Installs the locked dependencies of the npm package in `folder`.
pub fn npm(folder: &Path) -> Result<()> {
    command_from_apt("npm", "npm")?;
    if version("node --version", "v")? < OLDEST_NODE {
        conda("node", &[&format!("nodejs={OLDEST_NODE}")])
            .with_context(|| format!("Node.js is older than {OLDEST_NODE}"))?;
    }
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
