//! The shipped unit and package, under a real systemd. Each check starts from a fresh installation.

use std::path::Path;
use std::thread;
use std::time::Duration;

use profiler_tests::{Child, Folded, Metrics, Scratch, get, wait_for, wait_until};

use crate::guest;

const CONFIG: &str = "/etc/profilerd/profilerd.toml";
const CHAIN: &str = "_start > ... > main > outer > middle > hot";

/// The installed package, purged on drop.
struct Service {
    scratch: Scratch,
}

impl Service {
    fn install() -> Self {
        let service = Self { scratch: guest() };
        service.scratch.sh("dpkg --install old.deb");
        // With Type=notify, a start returns only once the daemon has said that it is ready.
        service.assert_ready();
        // Under emulation the daemon costs far more than its ceiling, and would all but stop sampling.
        service.scratch.sh(&format!("sed -i '1i cpu_ceiling_percent = 0' {CONFIG}; systemctl reload profilerd"));
        service
    }

    #[track_caller]
    fn assert_ready(&self) {
        assert_eq!(self.property("ActiveState"), "active");
        get(&url("/readyz")).ok();
    }

    fn property(&self, name: &str) -> String {
        self.scratch.sh(&format!("systemctl show --value --property={name} profilerd")).trim().to_owned()
    }

    /// Shortens the rounds by editing the config file, as an administrator would.
    fn reload_with_short_rounds(&self) {
        self.scratch.sh(&format!("sed -i '1i interval = \"2s\"' {CONFIG}; systemctl reload profilerd"));
    }

    /// Runs a program as another user, from a file that is deleted and that only this user could read.
    fn spawn_as_stranger(&self) -> Child {
        let setup = "install -o 1234 -m 700 -d home; install -o 1234 -m 700 chain home/stranger";
        let program = self
            .scratch
            .spawn(&format!("{setup}; exec setpriv --reuid=1234 --regid=1234 --clear-groups home/stranger 1000000"));
        wait_until("the program to start", || program.proc_file("comm") == "stranger\n");
        self.scratch.sh("rm home/stranger");
        program
    }

    fn wait_for_restart(&self) {
        wait_until("a restart", || self.property("NRestarts") == "1" && self.property("ActiveState") == "active");
        self.assert_ready();
    }

    fn journal(&self) -> String {
        self.scratch.try_sh("journalctl --sync; journalctl --unit=profilerd --lines=40 --no-pager").stdout
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.journal());
        }
        self.scratch
            .try_sh("dpkg --purge profilerd; rm -rf /run/systemd/system/profilerd.service.d; systemctl reset-failed");
    }
}

fn url(path: &str) -> String {
    format!("http://127.0.0.1:7411{path}")
}

fn history() -> Folded {
    Folded::parse(&get(&url("/api/v1/profile?from=now-1h&to=now")).ok().text())
}

fn wait_for_stranger() -> Folded {
    wait_for("the stranger's samples", || Some(history().of("stranger")).filter(|stacks| stacks.total() >= 200))
}

#[test]
fn the_confined_daemon_names_another_users_process_and_the_kernel() {
    let service = Service::install();
    let _program = service.spawn_as_stranger();
    // After a restart, only /proc/PID/map_files leads to the deleted file.
    service
        .scratch
        .sh("systemctl stop profilerd; rm -r /var/lib/profilerd; systemctl start profilerd; ./shapes kernel");
    wait_for_stranger().assert_share(CHAIN, 0.95);
    wait_until("the kernel's frames", || history().count(r"call_kernel > ... > vfs_read_\[k\]") >= 50);

    let status = service.scratch.sh(&format!("cat /proc/{}/status", service.property("MainPID")));
    assert!(status.contains("NoNewPrivs:\t1") && status.contains("Seccomp:\t2"), "{status}");
    assert_eq!(service.property("NRestarts"), "0");
}

#[test]
fn a_reload_applies_the_config_without_a_restart() {
    let service = Service::install();
    let pid = service.property("MainPID");
    service.scratch.sh(&format!(r#"sed -i '/^\[labels\]/a site = "guest"' {CONFIG}"#));
    service.reload_with_short_rounds();
    let _program = service.spawn_as_stranger();
    wait_until("the new label", || get(&url(r#"/api/v1/profile?match={site="guest"}"#)).text().contains("stranger;"));
    assert_eq!(service.property("MainPID"), pid);
}

#[test]
fn the_watchdog_spares_a_working_daemon_and_replaces_a_stalled_one() {
    let service = Service::install();
    assert_eq!(service.property("WatchdogUSec"), "1min");
    service.reload_with_short_rounds();
    service.scratch.sh(r"mkdir /run/systemd/system/profilerd.service.d; cd $_
        printf '[Service]\nWatchdogSec=15s\nTimeoutAbortSec=2s\n' > short.conf
        systemctl daemon-reload; systemctl restart profilerd");
    thread::sleep(Duration::from_secs(35));
    assert_eq!(service.property("NRestarts"), "0");
    assert!(Metrics { text: get(&url("/metrics")).text() }.sum("profilerd_rounds_total") >= 2.0);

    service.scratch.sh(&format!("kill -STOP {}", service.property("MainPID")));
    service.wait_for_restart();
    assert!(service.journal().contains("Watchdog timeout"));
}

#[test]
fn a_killed_daemon_is_restarted() {
    let service = Service::install();
    service.scratch.sh(&format!("kill -KILL {}", service.property("MainPID")));
    service.wait_for_restart();
}

#[test]
fn an_upgrade_keeps_history_and_config_and_a_purge_leaves_nothing() {
    let service = Service::install();
    assert_eq!(service.property("UnitFileState"), "enabled");
    service.scratch.sh("test -z \"$(dpkg --verify profilerd | grep -v toml)\"; test -s /usr/share/man/man1/profilerd-run.1.gz; source /usr/share/bash-completion/completions/profilerd; complete -p profilerd");
    service.reload_with_short_rounds();
    let program = service.spawn_as_stranger();
    let samples = wait_for_stranger().total();
    drop(program);

    let (config, pid) = (service.scratch.read(CONFIG), service.property("MainPID"));
    service.scratch.sh("dpkg --install new.deb");
    service.assert_ready();
    assert_ne!(service.property("MainPID"), pid);
    assert_eq!(service.scratch.read(CONFIG), config);
    assert!(history().of("stranger").total() >= samples);

    service.scratch.sh("dpkg --purge profilerd");
    assert_eq!((service.property("LoadState"), service.property("MainPID")), ("not-found".into(), "0".into()));
    assert_eq!(service.scratch.sh("find /etc /usr /var -name '*profilerd*'"), "");
    assert!(!Path::new("/run/profilerd").exists());
}
