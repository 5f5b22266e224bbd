//! Takes from the parser all that it does not need, before it sees a stranger's file.

use anyhow::{Context, Result};
use rustix::{
    process::{Gid, Resource, Rlimit, Uid, setrlimit},
    thread::{self, CapabilitySet, CapabilitySets},
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

const NOBODY: u32 = 65534;

/// Memory, and the descriptors that it is handed. No paths, no sockets, no programs.
const SYSTEM_CALLS: [i64; 30] = [
    libc::SYS_read,
    libc::SYS_pread64,
    libc::SYS_lseek,
    libc::SYS_write,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_close,
    libc::SYS_fcntl,
    libc::SYS_fstat,
    libc::SYS_statx,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_futex,
    libc::SYS_sched_yield,
    libc::SYS_clock_gettime,
    libc::SYS_getrandom,
    libc::SYS_gettid,
    libc::SYS_sigaltstack,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_restart_syscall,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Gives up root and caps the heap. Must run before any thread starts, as these calls change only the caller.
pub fn drop_privileges(heap_bytes: u64) -> Result<()> {
    let limit = |bytes| Rlimit { current: Some(bytes), maximum: Some(bytes) };
    setrlimit(Resource::Data, limit(heap_bytes)).context("cannot limit the heap")?;
    setrlimit(Resource::Core, limit(0)).context("cannot turn core dumps off")?;
    // Without CAP_SETUID we keep our user, which the filter leaves nothing to do with.
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    let _ = thread::set_thread_groups(&[]);
    let _ = thread::set_thread_res_gid(group, group, group);
    let _ = thread::set_thread_res_uid(user, user, user);
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .context("cannot drop capabilities")
}

/// Confines all threads.
pub fn filter_system_calls() -> Result<()> {
    let allowed = SYSTEM_CALLS.into_iter().map(|call| (call, Vec::new())).collect();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(allowed, refusal, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?;
    match seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?) {
        // A kernel without seccomp.
        Err(seccompiler::Error::Seccomp(error))
            if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EINVAL)) =>
        {
            Ok(())
        }
        applied => applied.context("cannot install the seccomp filter"),
    }
}

/// A terminal or service manager signals the daemon's helpers too, but the last round still needs them.
#[allow(unsafe_code)]
pub fn ignore_stop_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
