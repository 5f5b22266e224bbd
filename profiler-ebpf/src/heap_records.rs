//! Copies a dying process's own records of its heap. The daemon would come too late.

use aya_ebpf::{
    macros::map,
    maps::{HashMap, PerCpuArray},
};
use profiler_common::{
    config::ProgramSlot,
    heap_records::{HEADER_WORDS, RecordHeader, Watch},
    opaque,
    record::{Header, KIND_HEAP_RECORD},
};

use crate::{
    kernel::{self, Loop, Repeat, Task, repeatable},
    maps::{entry, local, view, zero},
    output,
    sample::{self, Trigger},
};

/// Of a record. By default the runtime keeps 128 frames.
const MAX_WORDS: usize = 256;

#[map]
static WATCHED_HEAPS: HashMap<u64, Watch> = HashMap::with_max_entries(1, kernel::HASH_FLAGS);
#[map]
static HEAP_COPY: PerCpuArray<Copying> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
pub struct Copying {
    /// The address of the next record, or 0 after the last.
    next: u64,
    sent: Sent,
}

#[repr(C)]
struct Sent {
    header: Header,
    words: [u64; MAX_WORDS],
}

#[inline(always)]
pub fn want(image_key: u64) {
    if let Some(watch) = entry(&WATCHED_HEAPS, image_key) {
        watch.is_wanted = 1;
    }
}

/// For each thread of a dying process, while it still has its memory. The first one copies the list.
#[inline(always)]
pub fn copy_if_wanted(pid: u32) {
    let Some(copying) = local(&HEAP_COPY, 0) else { return };
    let trigger =
        Trigger { time: kernel::now(), pid, kind: KIND_HEAP_RECORD, weight: zero(), detail: 0, in_kernel: false };
    sample::describe(&mut copying.sent.header, Task::current(), kernel::cgroup_id(), &trigger);
    let image_key = copying.sent.header.image_key;
    let Some(watch) = entry(&WATCHED_HEAPS, image_key).copied() else { return };
    if WATCHED_HEAPS.remove(image_key).is_err()
        || watch.is_wanted == 0
        || !kernel::read_user(core::slice::from_mut(&mut copying.next), watch.list_address)
    {
        return;
    }
    CopyList::repeat(copying, ProgramSlot::MEMORY);
    if crate::maps::reload(&copying.next) == 0 {
        copying.sent.header.item_words = 0;
        output::send_record(&copying.sent.header, ProgramSlot::MEMORY);
    }
}

struct CopyList;
repeatable!("heap_records", CopyList);

impl Loop for CopyList {
    type State<'a> = &'a mut Copying;
    const MAX_ITERATIONS: u32 = 8192;

    #[inline(always)]
    fn find_state(slot: ProgramSlot) -> Option<&'static mut Copying> {
        // If it were unused, callers would leave its register unset, which the verifier refuses.
        core::hint::black_box(slot);
        local(&HEAP_COPY, 0)
    }

    #[inline(always)]
    fn advance(copying: &mut &mut Copying) -> bool {
        let Copying { next, sent } = &mut **copying;
        if *next == 0 || !kernel::read_user(&mut sent.words[..HEADER_WORDS], *next) {
            return false;
        }
        let Some(record) = view::<RecordHeader>(&sent.words).copied() else { return false };
        let words = opaque(record.words());
        if words > MAX_WORDS || !kernel::read_user(&mut sent.words[..words], *next) {
            return false;
        }
        sent.header.item_words = words as u16;
        let is_sent = output::send_if_spare(sent, size_of::<Header>() + 8 * words);
        if is_sent {
            *next = record.next;
        }
        is_sent
    }
}
