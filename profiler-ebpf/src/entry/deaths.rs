//! What has to be known of a dying process before its memory is freed.
//!
//! A kill for lack of memory is reported by `mark_victim`. That also fires for a process that was exiting anyway, and
//! before Linux 6.9 gives only a number. But a kill sends its signal just before, on the same CPU.

use aya_ebpf::{
    EbpfContext,
    macros::{map, raw_tracepoint},
    maps::PerCpuArray,
    programs::RawTracePointContext,
};
use profiler_common::{
    config::ProgramSlot,
    record::{Header, KIND_OOM_KILL},
};

use crate::{
    heap_records,
    kernel::{self, Task, context_word},
    maps::{local, zero},
    output,
    sample::{self, Trigger},
    scope,
};

const SIGKILL: u32 = 9;
/// Stands in for the details of a signal that the kernel itself sends.
const SEND_SIG_PRIV: u64 = 1;

#[map]
static LAST_KILL: PerCpuArray<Kill> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Kill {
    task: u64,
    header: Header,
}

/// For `signal_generate`.
#[raw_tracepoint]
pub fn on_signal(context: RawTracePointContext) -> u32 {
    let argument = |index| context_word(context.as_ptr(), index);
    if argument(0) as u32 == SIGKILL
        && argument(1) == SEND_SIG_PRIV
        && let Some(kill) = local(&LAST_KILL, 0)
    {
        kill.task = argument(2);
    }
    0
}

/// For `mark_victim`.
#[raw_tracepoint]
pub fn on_victim(context: RawTracePointContext) -> u32 {
    let Some(kill) = local(&LAST_KILL, 0) else { return 0 };
    let (task, victim) = (Task(core::mem::take(&mut kill.task)), context_word(context.as_ptr(), 0));
    if victim != task.0 && victim != task.kernel_tid().into() {
        return 0;
    }
    let (time, pid) = (kernel::now(), scope::pid_of(task));
    if pid != 0 {
        let trigger = Trigger { time, pid, kind: KIND_OOM_KILL, weight: zero(), detail: 0, in_kernel: false };
        sample::describe(&mut kill.header, task, task.cgroup_id(), &trigger);
        heap_records::want(kill.header.image_key);
        output::send_record(&kill.header, ProgramSlot::MEMORY);
    }
    0
}

/// For `signal_deliver`. When one thread ends the process, all the others get this signal too.
#[raw_tracepoint]
pub fn on_delivery(context: RawTracePointContext) -> u32 {
    if context_word(context.as_ptr(), 0) as u32 == SIGKILL
        && let pid @ 1.. = scope::pid_in_scope()
    {
        heap_records::copy_if_wanted(pid);
    }
    0
}
