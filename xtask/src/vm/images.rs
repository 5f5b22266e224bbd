//! Kernels and root file systems from the distributions' packages, made once and kept in `target/vm`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::machine::Machine;
use crate::install;
use crate::shell::{Run, announce, as_root, target};

/// The kernel modules that the checks load.
const MODULES: &str = "brd loop";
const SMALL_ROOT: &str = "bash,busybox,coreutils,libgcc-s1,python3-minimal,util-linux";
const SYSTEMD_ROOT: &str = "busybox,python3-minimal,systemd";
const RUNTIMES: &str = "default-jre-headless,erlang-base,lua5.4,luajit,nodejs,perl,php-cli,ruby";

/// Packs the root `$1` as an initramfs. It leaves out files that no check reads, and the `policy-rc.d` with which
/// mmdebstrap stops packages from starting their services.
const PACK_ROOT: &str = r#"cd "$1" && find . -xdev |
    grep -Ev '/(share/(doc|info|locale|man)|gconv|cache/apt|apt/lists)/|/policy-rc.d$' |
    cpio --quiet -o -H newc >"$OUT/root.cpio""#;

/// A folder with the `vmlinuz` of a Debian kernel package, and some of its modules. `suite` may be a release's
/// backports.
pub fn kernel(machine: &Machine, package: &str, suite: &str) -> Result<PathBuf> {
    let hook = format!(
        r#"--extract-hook=cd "$1" && find . -type f -name 'vmlinuz*' -exec cp {{}} "$OUT/vmlinuz" \; &&
            for module in {MODULES}; do find . -name "$module.ko*" -exec xz -dcf {{}} + >"$OUT/$module.ko"; done"#
    );
    let include = format!("--include={package}");
    let release = suite.trim_end_matches("-backports");
    let mut options = vec!["--variant=extract", &include, &hook];
    let backports = [
        format!(
            r#"--setup-hook=echo "deb $(awk '{{ print $(NF - 2); exit }}' "$1/etc/apt/sources.list") {suite} main" >>"$1/etc/apt/sources.list""#
        ),
        format!(r#"--aptopt=APT::Default-Release "{suite}""#),
    ];
    if release != suite {
        options.extend(backports.iter().map(String::as_str));
    }
    // Its security updates have ended, and their index lists packages that have been removed.
    if suite == "bullseye" {
        options.push(r#"--setup-hook=sed -i /security/d "$1/etc/apt/sources.list""#);
    }
    bootstrap(&format!("{package}-{suite}"), machine, release, &options)
}

/// A root with a shell and a few tools, or a minimal installation that boots `with_systemd`. In the first, the packages
/// are only unpacked, so that none of their code runs outside the guest.
pub fn root(machine: &Machine, with_systemd: bool, with_runtimes: bool) -> Result<PathBuf> {
    let (name, variant, packages, stage) = if with_systemd {
        ("systemd", "apt", SYSTEMD_ROOT, "customize")
    } else {
        ("small", "extract", SMALL_ROOT, "extract")
    };
    let (suffix, more) = if with_runtimes { ("-runtimes", format!(",{RUNTIMES}")) } else { Default::default() };
    let options =
        [format!("--variant={variant}"), format!("--include={packages}{more}"), format!("--{stage}-hook={PACK_ROOT}")];
    let name = format!("{name}{suffix}-{}", machine.debian);
    Ok(bootstrap(&name, machine, &host_suite()?, &options.each_ref().map(String::as_str))?.join("root.cpio"))
}

/// The host's release. The guests run binaries that are linked on the host, so they need the same C library.
fn host_suite() -> Result<String> {
    let release = fs::read_to_string("/etc/os-release")?;
    let codename = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    Ok(codename.context("/etc/os-release names no release")?.trim_matches('"').to_owned())
}

/// Runs mmdebstrap to unpack packages into a temporary root, from which a hook copies the wanted files to `$OUT`.
fn bootstrap(name: &str, machine: &Machine, suite: &str, options: &[&str]) -> Result<PathBuf> {
    let folder = target("vm").join(name);
    install::once(&folder.join(".made"), &format!("{suite} {options:?}"), || {
        announce(&format!("downloading {name} ({suite}) into {}", folder.display()));
        fs::create_dir_all(&folder)?;
        let mut mmdebstrap = as_root("env");
        mmdebstrap.arg(format!("OUT={}", folder.display())).args(["mmdebstrap", "--quiet", "--format=null"]);
        mmdebstrap.args(["--architectures", machine.debian]).args(options).arg(suite).run()
    })?;
    Ok(folder)
}
