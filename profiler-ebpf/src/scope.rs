//! Which processes are profiled, and under which PID the daemon knows them.

use aya_ebpf::{bindings::BPF_F_MMAPABLE, helpers::bpf_get_current_pid_tgid, macros::map, maps::Array};
use profiler_common::{
    config::{SCOPE_CGROUP, SCOPE_PROCESSES},
    shared_table::Words,
};

use crate::{
    config::config,
    kernel::{Task, read, set_bit},
    maps::{Shared, reload},
};

/// The kernel's `MAX_PID_NS_LEVEL`.
const MAX_NAMESPACE_DEPTH: u32 = 32;
const MAX_CGROUP_DEPTH: u32 = 32;

/// A bit for each PID.
#[map]
static SCOPE: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The PID of the current process, if it is in scope, else 0.
///
/// It is exported, which makes it a global function: the verifier then checks its callers once, and not again for each
/// way through its loops. But a legacy program that makes a tail call can have no functions.
#[cfg_attr(not(feature = "legacy"), unsafe(no_mangle), inline(never))]
#[cfg_attr(feature = "legacy", inline(always))]
pub extern "C" fn pid_in_scope() -> u32 {
    let pid = match config!(pid_namespace) {
        0 => (bpf_get_current_pid_tgid() >> 32) as u32,
        _ => visible_pid(Task::current().leader()),
    };
    if_in_scope(pid, Task::current)
}

/// The same for any thread.
#[inline(always)]
pub fn pid_of(task: Task) -> u32 {
    if_in_scope(visible_pid(task.leader()), || task)
}

#[inline(always)]
fn if_in_scope(pid: u32, task: impl FnOnce() -> Task) -> u32 {
    let in_scope = match config!(scope) {
        SCOPE_PROCESSES => is_listed(pid),
        SCOPE_CGROUP => is_in_cgroup(task()),
        _ => true,
    };
    if in_scope { pid } else { 0 }
}

/// Puts a new process in scope if its parent is, and otherwise clears the bit that its PID's previous owner left.
#[inline(always)]
pub fn inherit(parent: Task, child: Task) {
    if child.leader().0 == child.0 {
        let pid = visible_pid(child);
        if pid != 0 {
            set_bit(&SCOPE, pid, is_listed(visible_pid(parent.leader())));
        }
    }
}

#[inline(always)]
fn is_listed(pid: u32) -> bool {
    Shared(&SCOPE).word(pid / 64) >> (pid % 64) & 1 == 1
}

/// A thread's ID in the daemon's namespace, or 0. `bpf_get_ns_current_pid_tgid` fails for processes in deeper ones.
#[cfg_attr(not(feature = "legacy"), inline(never))]
#[cfg_attr(feature = "legacy", inline(always))]
pub fn visible_pid(task: Task) -> u32 {
    let namespace = config!(pid_namespace);
    if namespace == 0 {
        return task.kernel_tid();
    }
    let pid: u64 = task.field(config!(offsets.task_thread_pid));
    let deepest: u32 = read(pid, config!(offsets.pid_level));
    let mut number = pid + u64::from(config!(offsets.pid_numbers));
    for level in 0..MAX_NAMESPACE_DEPTH {
        // The compiler would otherwise count down from `deepest`, and the verifier of 5.10 sees no end of that.
        if level >= reload(&deepest) {
            break;
        }
        number += u64::from(config!(offsets.upid_bytes));
        if read::<u32>(read(number, config!(offsets.upid_namespace)), config!(offsets.namespace_inode)) == namespace {
            return read(number, config!(offsets.upid_nr));
        }
    }
    0
}

#[inline(always)]
fn is_in_cgroup(task: Task) -> bool {
    let mut cgroup: u64 = read(task.field(config!(offsets.task_cgroups)), config!(cgroup_slot));
    if config!(cgroup_is_v1) != 0 {
        cgroup = read(cgroup, config!(offsets.css_cgroup));
    }
    for _ in 0..MAX_CGROUP_DEPTH {
        if read::<u64>(read(cgroup, config!(offsets.cgroup_node)), config!(offsets.node_id)) == config!(cgroup_id) {
            return true;
        }
        cgroup = read(cgroup, config!(offsets.css_parent));
        if cgroup == 0 {
            break;
        }
    }
    false
}
