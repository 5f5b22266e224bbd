//! A child process that does not outlive its test.

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::wait_for;

/// A process in a group of its own. Dropping it kills the group.
pub struct Child {
    /// Public so that tests can use its pipes.
    pub process: process::Child,
}

impl Child {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let process = command.process_group(0).spawn();
        Self { process: process.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")) }
    }

    /// The PID as the test sees it.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The PID in the process's own namespace, which is what a daemon in that namespace reports.
    pub fn inner_pid(&self) -> u32 {
        let status = self.proc_file("status");
        let pids = status.lines().find(|line| line.starts_with("NSpid:")).expect("status has NSpid");
        pids.split_whitespace().last().and_then(|pid| pid.parse().ok()).expect("NSpid ends in a number")
    }

    /// The text of `/proc/PID/name`.
    pub fn proc_file(&self, name: &str) -> String {
        let path = format!("/proc/{}/{name}", self.pid());
        String::from_utf8_lossy(&fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"))).into_owned()
    }

    /// The PIDs of its children, as the test sees them. A thread that exits meanwhile is skipped.
    pub fn children(&self) -> Vec<u32> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("the child has threads").flatten();
        let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
        lists.collect::<String>().split_whitespace().map(|pid| pid.parse().expect("a PID is a number")).collect()
    }

    /// The anonymous memory of the process and its children.
    pub fn heap_mib(&self) -> f64 {
        let heap_kib = |pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.split("RssAnon:").nth(1)?.split_whitespace().next()?.parse::<f64>().ok()
        };
        // Until its exec, a child shares the parent's pages and reports them as its own.
        let command_line = |pid| fs::read(format!("/proc/{pid}/cmdline")).ok();
        let children = self.children().into_iter().filter(|child| command_line(*child) != command_line(self.pid()));
        children.chain([self.pid()]).filter_map(heap_kib).sum::<f64>() / 1024.0
    }

    /// The memory of the process's BPF maps, BPF programs and perf rings, as the kernel reports it. The figure for maps
    /// is exact from Linux 6.4 on.
    pub fn kernel_mib(&self) -> f64 {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.pid())).expect("the child has descriptors");
        let objects = descriptors.flatten().filter_map(|descriptor| {
            let info = fs::read_to_string(descriptor.path()).ok()?;
            let line = |key: &str| info.lines().find(|line| line.starts_with(key));
            let bytes = line("memlock:")?.split_whitespace().last()?.parse::<u64>().ok()?;
            Some((line("map_id:").or(line("prog_id:"))?.to_owned(), bytes))
        });
        let maps = self.proc_file("maps");
        let rings = maps.lines().filter(|line| line.ends_with("[perf_event]")).filter_map(|line| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
        });
        objects.collect::<HashMap<_, _>>().into_values().chain(rings).sum::<u64>() as f64 / f64::from(1 << 20)
    }

    /// The user and system time that the kernel has charged to the process and the children that it waited for.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.proc_file("stat");
        let (_, fields) = stat.rsplit_once(')').expect("stat has the name in brackets");
        let ticks: u64 = fields.split_whitespace().skip(11).take(4).map(|field| field.parse::<u64>().unwrap()).sum();
        ticks as f64 / rustix::param::clock_ticks_per_second() as f64
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).expect("the child can be signalled");
    }

    /// Signals the whole group, as a terminal does on Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.process), signal).expect("the group can be signalled");
    }

    /// The exit status, if the process has ended.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().expect("the child can be waited for")
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a child to exit", || self.status())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Once the leader has been waited for, its PID may be reused.
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}
