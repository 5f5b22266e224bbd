//! What a guest gets from this repository, in `/opt/guest`.

use std::fs::{self, File};
use std::path::{self, Path};
use std::{env, io};

use anyhow::Result;
use tempfile::{NamedTempFile, TempDir};

use super::machine::{Machine, X86_64};
use crate::install;
use crate::package::{Tree, VERSION};
use crate::shell::{Run, announce, command, repository, target};
use crate::tools::Tier;

/// The C programs that the checks profile: the name in the guest, then the source and flags in `tests/programs`.
const PROGRAMS: &[(&str, &str)] = &[
    ("chain", "chain.c -fomit-frame-pointer"),
    ("chain-fp", "chain.c -fno-omit-frame-pointer"),
    ("deadlock", "stuck/deadlock.c -pthread"),
    ("leak", "memory/leak.c"),
    ("jit", "runtimes/jit.c -fno-omit-frame-pointer"),
    ("shapes", "shapes.c -fomit-frame-pointer"),
    ("spans", "requests/spans.c -pthread -rdynamic"),
    ("stripped", "chain.c -g -DHOT=hot_stripped"),
    ("switches", "switches.c -fomit-frame-pointer"),
    ("tall", "tall.c -fomit-frame-pointer -fno-stack-clash-protection"),
];

/// Builds an initramfs: the root's archive followed by the payload's. The kernel unpacks the second over the first.
pub fn initramfs(
    machine: &Machine,
    root: &Path,
    kernel: &Path,
    checks: &[&str],
    with_packages: bool,
    with_runtimes: bool,
) -> Result<NamedTempFile> {
    let overlay = TempDir::new()?;
    let guest = overlay.path().join("opt/guest");
    let sources = repository().join("tests/programs");
    fs::create_dir_all(&guest)?;
    fs::copy(repository().join("tests/guest/init.sh"), overlay.path().join("init"))?;
    fs::write(guest.join("wanted"), checks.join("\n") + "\n")?;
    command("cp --recursive").arg(&sources).arg(guest.join("sources")).run()?;
    command("find").arg(kernel).args("-name *.ko -exec cp {}".split(' ')).arg(&guest).arg(";").run()?;

    announce(&format!("building profilerd and the checks for {}", machine.name));
    machine.install_compilers()?;
    let profilerd = match env::var_os("TEST_PROFILERD") {
        Some(path) => path::absolute(path)?,
        None => machine.build("profilerd")?,
    };
    fs::copy(machine.build("guest")?, guest.join("checks"))?;
    for (name, arguments) in PROGRAMS {
        machine.cc().args(arguments.split(' ')).arg("-o").arg(guest.join(name)).current_dir(&sources).run()?;
    }
    for step in ["--only-keep-debug stripped stripped.debug", "--strip-all --add-gnu-debuglink=stripped.debug stripped"]
    {
        command(&format!("{}-linux-gnu-objcopy {step}", machine.name)).current_dir(&guest).run()?;
    }
    install::go()?;
    for (name, folder) in [("goleak", "memory"), ("goserver", "requests")] {
        let mut go = command("go build -ldflags=-s -o");
        go.arg(guest.join(name)).arg(sources.join(folder).join(name).join("main.go")).env("GOARCH", machine.debian);
        go.env("CGO_ENABLED", "0").env("GOCACHE", target("go-cache")).run()?;
    }
    if with_runtimes {
        add_managed_programs(machine, &guest)?;
    }
    if with_packages {
        let tree = Tree::new(&profilerd)?;
        for (name, version) in [("old.deb", VERSION), ("new.deb", &format!("{VERSION}+1"))] {
            fs::rename(tree.write_deb(&guest, version, "none")?, guest.join(name))?;
        }
    } else {
        fs::copy(profilerd, guest.join("profilerd"))?;
    }

    let mut initramfs = NamedTempFile::new_in(target("vm"))?;
    io::copy(&mut File::open(root)?, &mut initramfs)?;
    let mut pack = command("sh -ec");
    pack.arg("chmod -R a+rX .; find . -mindepth 1 | cpio --quiet -o -H newc -R 0:0").current_dir(overlay.path());
    pack.stdout(initramfs.as_file().try_clone()?).run()?;
    Ok(initramfs)
}

/// Debian has no .NET, so an x86-64 guest gets the runtime of the host's tests.
fn add_managed_programs(machine: &Machine, guest: &Path) -> Result<()> {
    install::test_tools(Tier::Ordinary)?;
    let nif = "-shared -fPIC -I/usr/lib/erlang/usr/include sources/runtimes/nif.c -o nif.so";
    machine.cc().args(nif.split(' ')).current_dir(guest).run()?;
    let mut script = "javac --release 8 -d . sources/runtimes/java/*.java; erlc sources/runtimes/shapes.erl".to_owned();
    if machine.name == X86_64.name {
        script += r#"
            sources/runtimes/dotnet/build.sh "$ROOT" shapes Shapes.cs
            mkdir -p dotnet/shared
            cp --recursive --dereference "$ROOT/dotnet" "$ROOT/host" dotnet
            cp --recursive --dereference "$ROOT/shared/Microsoft.NETCore.App" dotnet/shared"#;
    }
    command("sh -ec").arg(script).env("ROOT", target("tools/dotnet/lib/dotnet")).current_dir(guest).run()
}
