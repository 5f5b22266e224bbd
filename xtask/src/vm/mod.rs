//! `cargo xtask vm`: boots real kernels in QEMU and runs the checks of `tests/guest` inside. These checks would change
//! the developer's machine. The guests use software emulation, so they run anywhere, and have no network device.

mod images;
mod machine;
mod payload;
mod stale_code;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::install;
use crate::shell::{announce, command};
use crate::tools::Tier;
use machine::{ARM64, Machine, X86_64};

const MODULES: [&str; 5] = ["machine::", "memory::", "lockdown::", "systemd::", "runtimes::"];

#[derive(clap::Args)]
pub struct Args {
    /// The guests to boot [default: 6.1]
    guests: Vec<Guest>,
    /// Boot every guest
    #[arg(long, conflicts_with = "guests")]
    full: bool,
    /// Run only the checks whose names contain this
    #[arg(long)]
    only: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Guest {
    /// Debian 11's kernel on x86-64: the oldest that is supported, which gets the legacy programs
    #[value(name = "5.10")]
    Linux5_10,
    /// Debian 12's kernel on x86-64: the oldest that gets the modern programs
    #[value(name = "6.1")]
    Linux6_1,
    /// Debian 13's kernel on x86-64
    #[value(name = "6.12")]
    Linux6_12,
    /// The kernel of Debian 13's backports on x86-64
    Newest,
    /// Linux 6.1 on arm64, with pointer authentication
    Arm64,
    /// Linux 5.10 on arm64
    #[value(name = "arm64-5.10")]
    Arm64Linux5_10,
    /// Linux 6.1 with systemd, for the unit and the package
    Systemd,
    /// Linux 5.10 with systemd
    #[value(name = "systemd-5.10")]
    SystemdLinux5_10,
    /// Linux 5.10 with systemd, and the language runtimes
    Runtimes,
    /// Linux 6.1 on arm64, with those runtimes
    RuntimesArm64,
}

impl Guest {
    fn machine(self) -> &'static Machine {
        match self {
            Self::Linux5_10 | Self::Linux6_1 | Self::Linux6_12 | Self::Newest => &X86_64,
            Self::Arm64 | Self::Arm64Linux5_10 | Self::RuntimesArm64 => &ARM64,
            Self::Systemd | Self::SystemdLinux5_10 | Self::Runtimes => Machine::host(),
        }
    }

    fn kernel_package(self) -> String {
        let series = if self == Self::Linux6_12 { "-6.12" } else { "" };
        format!("linux-image{series}-cloud-{}", self.machine().debian)
    }

    fn kernel_suite(self) -> &'static str {
        match self {
            Self::Linux5_10 | Self::Arm64Linux5_10 | Self::SystemdLinux5_10 | Self::Runtimes => "bullseye",
            Self::Newest => "trixie-backports",
            _ => "bookworm",
        }
    }

    fn has_systemd(self) -> bool {
        matches!(self, Self::Systemd | Self::SystemdLinux5_10 | Self::Runtimes)
    }

    fn has_runtimes(self) -> bool {
        matches!(self, Self::Runtimes | Self::RuntimesArm64)
    }

    /// The modules of `tests/guest` that it runs, in this order. Lockdown cannot be undone, so it comes last.
    fn checks(self) -> &'static [&'static str] {
        match (self.has_runtimes(), self.has_systemd()) {
            (true, _) => &["runtimes::"],
            (false, true) => &["systemd::"],
            (false, false) => &["machine::", "memory::", "lockdown::"],
        }
    }

    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

pub fn run(args: Args) -> Result<()> {
    let guests = match &args.guests[..] {
        [] if args.full => Guest::value_variants(),
        [] => &[Guest::Linux6_1],
        named => named,
    };
    check_all(guests.iter().map(|guest| (*guest, args.only.as_deref())))
}

pub fn test(tier: Tier) -> Result<()> {
    match tier {
        // The systemd guest covers the modern programs on 6.1, except for what these checks do.
        Tier::Ordinary => check_all([
            (Guest::Linux5_10, None),
            (Guest::Linux6_1, Some("doctor_passes kernel_threads probes_on_an_allocator")),
            (Guest::Systemd, Some("systemd::kinds::")),
        ]),
        Tier::Full => check_all(Guest::value_variants().iter().map(|guest| (*guest, None))),
    }
}

/// Checks each guest. One that comes with a filter runs only the checks that match it.
fn check_all<'a>(guests: impl IntoIterator<Item = (Guest, Option<&'a str>)>) -> Result<()> {
    let mut failed = Vec::new();
    for (guest, only) in guests {
        if let Err(error) = check(guest, only) {
            eprintln!("xtask: {error:#}");
            failed.push(guest.name());
        }
    }
    ensure!(failed.is_empty(), "these guests failed: {}", failed.join(", "));
    Ok(())
}

fn check(guest: Guest, only: Option<&str>) -> Result<()> {
    let machine = guest.machine();
    let with_systemd = guest.has_systemd();
    install::apt(&["build-essential", "cpio", "debian-archive-keyring", "mmdebstrap", machine.qemu_package])?;
    let kernel = images::kernel(machine, &guest.kernel_package(), guest.kernel_suite())?;
    let root = images::root(machine, with_systemd, guest.has_runtimes())?;
    let others = MODULES.iter().filter(|module| !guest.checks().contains(module));
    let others = others.map(|module| format!("--skip {module}")).collect::<Vec<_>>().join(" ");
    let only = only.map(|only| format!("{only} {others}"));
    let checks = only.as_deref().map_or_else(|| guest.checks().to_vec(), |only| vec![only]);
    let initramfs = payload::initramfs(machine, &root, &kernel, &checks, with_systemd, guest.has_runtimes())?;

    announce(&format!("booting the guest {}", guest.name()));
    let mut console = boot(guest, &kernel.join("vmlinuz"), initramfs.path())?;
    if stale_code::has_stopped_the_guest(&console) {
        announce("QEMU ran stale code, which stopped the guest; booting it once more");
        console = boot(guest, &kernel.join("vmlinuz"), initramfs.path())?;
    }
    let passed = console.iter().filter(|line| line.contains("test result: ok.") && !line.contains(" 0 passed")).count();
    ensure!(passed == checks.len(), "the guest {} did not report success", guest.name());
    Ok(())
}

/// Shows the guest's console until it powers off, and returns its lines.
fn boot(guest: Guest, kernel: &Path, initramfs: &Path) -> Result<Vec<String>> {
    let machine = guest.machine();
    let mut qemu = command(&format!("timeout --foreground 30m qemu-system-{} {}", machine.name, machine.qemu_options));
    qemu.args("-accel tcg -nodefaults -nic none -display none -serial stdio -no-reboot".split(' '));
    // The root file system is unpacked into half of the memory at most.
    qemu.args(["-m", if guest.has_runtimes() { "4G" } else { "2G" }]);
    qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(initramfs).arg("-append");
    // An emulator stops far more often than a processor does inside a retpoline, where the kernel cannot unwind itself.
    qemu.arg(format!(
        "console={} quiet panic=-1 oops=panic softlockup_panic=1 mitigations=off profilerd.guest",
        machine.console
    ));
    let mut running = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start QEMU")?;
    let mut console = Vec::new();
    for line in BufReader::new(running.stdout.take().context("QEMU has no console")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        console.push(line);
    }
    let status = running.wait()?;
    ensure!(status.success(), "QEMU ended with {status}");
    Ok(console)
}
