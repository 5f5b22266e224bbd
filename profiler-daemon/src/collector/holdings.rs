//! The memory that each process holds, by stack. Unlike a round it lasts, and each round takes a snapshot of it.

use std::rc::Rc;

use foldhash::HashMap;
use jiff::Timestamp;
use profiler_common::{
    notice::{self, Notice},
    record::{Header, KIND_HEAP_BLOCK, KIND_HEAP_RECORD, KIND_OOM_KILL, KIND_PAGES},
    scramble,
};

use super::{
    resolver::UserFrame,
    rounds::Values,
    stacks::{Frames, Marker, Resolved, Stack, StackId, StackTable},
};
use crate::{
    clock::{self, Time},
    memory::kernel::page_bytes,
    process::Process,
    profile::{Labels, OOM_KILL_LABEL},
    symbols::SymbolCache,
};

pub struct Holdings {
    stacks: StackTable,
    limit_bytes: usize,
    /// By image key, which stays the same when the tracker has to start a process afresh.
    holders: HashMap<u64, Holder>,
    /// The sampled allocations that have not been freed, by the PID and the time of their samples.
    live: HashMap<(u32, Time), Allocation>,
    /// A recording reports what a process held as it exited.
    keeps_exited: bool,
    /// When the processes were last listed, and the time before that.
    listed: Time,
    listed_before: Time,
}

struct Allocation {
    holder: u64,
    /// `None` while its sample waits for a helper.
    stack: Option<StackId>,
    kind: u8,
    /// The samples or objects, and the bytes, that it stands for.
    amount: [u64; 2],
}

struct Holder {
    process_id: u64,
    header: Header,
    /// `None` until one of its records has been resolved, and for a process that is excluded.
    labels: Option<Rc<Labels>>,
    last_seen: Time,
    /// What its memory stands under if it is from before the samples began.
    origin: Marker,
    sampled_page_bytes: u64,
    /// By how much the kernel's figure exceeded the samples, when it was last read.
    excess_bytes: i64,
    /// The most of that which can be from before the samples began.
    earlier_bytes: u64,
    /// All that the probes have seen it allocate.
    allocated: HashMap<StackId, [u64; 2]>,
    /// As last read from its runtime.
    heap_records: Vec<(StackId, Values)>,
    /// Once it is dying, what it frees still counts.
    is_frozen: bool,
    killed: Option<Time>,
}

impl Holdings {
    /// The stacks may take `limit_bytes`. The kernel's table limits the number of allocations.
    pub fn new(limit_bytes: usize, keeps_exited: bool) -> Self {
        let (stacks, holders, live) = Default::default();
        Self { stacks, limit_bytes, holders, live, keeps_exited, listed: 0, listed_before: 0 }
    }

    /// Takes a record of memory or of a listed process as it arrives. Its stack may be resolved after its release.
    pub fn observe(&mut self, header: &Header, process: &Process) {
        let holder = self.holders.entry(header.image_key).or_insert_with(|| Holder::new(process));
        holder.header = Header { thread: [0; 16], ..*header };
        holder.last_seen = holder.last_seen.max(header.time);
        match header.kind {
            KIND_OOM_KILL => (holder.killed, holder.is_frozen) = (holder.killed.or(Some(header.time)), true),
            KIND_PAGES | KIND_HEAP_BLOCK => {
                let allocation =
                    Allocation { holder: header.image_key, stack: None, kind: header.kind, amount: amount_of(header) };
                holder.sampled_page_bytes += allocation.page_bytes();
                self.live.insert((header.pid, header.time), allocation);
            }
            _ => {}
        }
    }

    /// Takes the same record once it is resolved. Returns whether its stack is whole.
    pub fn place(&mut self, sample: &Resolved, symbols: &mut SymbolCache) -> bool {
        let header = sample.header;
        let Some(holder) = self.holders.get_mut(&header.image_key) else { return true };
        holder.labels = Some(sample.labels.clone());
        let live = self.live.get_mut(&(header.pid, header.time));
        if live.is_none() && header.kind != KIND_HEAP_BLOCK {
            return true;
        }
        let (stack, is_whole) = self.stacks.add(sample.stack, symbols, self.limit_bytes, self.limit_bytes / 8);
        live.into_iter().for_each(|allocation| allocation.stack = Some(stack));
        if header.kind == KIND_HEAP_BLOCK {
            add(holder.allocated.entry(stack).or_default(), amount_of(header));
        }
        is_whole
    }

    pub fn release(&mut self, notice: &Notice) {
        let key = (notice.pid, notice.subject);
        let Some(allocation) = self.live.get(&key) else { return };
        if let Some(holder) = self.holders.get_mut(&allocation.holder) {
            let is_at_exit = notice.kind == notice::RELEASED_AT_EXIT;
            holder.is_frozen |= is_at_exit && self.keeps_exited;
            // What a dying process held stays, unless it was never its own memory or came after the kill.
            let was_before_kill = holder.killed.is_none_or(|killed| notice.subject < killed);
            if holder.is_frozen && was_before_kill && notice.kind != notice::NOT_ANONYMOUS {
                return;
            }
            holder.sampled_page_bytes -= allocation.page_bytes();
        }
        self.live.remove(&key);
    }

    /// A process that this listing lacks has exited.
    pub fn note_listing(&mut self, time: Time) {
        self.listed_before = std::mem::replace(&mut self.listed, time);
    }

    /// Takes the kernel's figure for a process's resident anonymous memory, as of now.
    pub fn set_anonymous_bytes(&mut self, image_key: u64, bytes: u64) {
        let Some(holder) = self.holders.get_mut(&image_key).filter(|holder| !holder.is_frozen) else { return };
        holder.excess_bytes = (bytes as i64).saturating_sub_unsigned(holder.sampled_page_bytes);
        if holder.earlier_bytes == u64::MAX {
            holder.earlier_bytes = holder.excess_bytes.max(0) as u64;
        }
        holder.earlier_bytes = holder.earlier_bytes.min(bytes);
    }

    pub fn was_killed(&self, image_key: u64) -> bool {
        self.holders.get(&image_key).is_some_and(|holder| holder.killed.is_some())
    }

    /// Replaces what was read from a process's runtime: each stack's frames, whether it is truncated, and its values.
    /// Returns how many stacks lost their callers.
    pub fn set_heap_records(
        &mut self,
        image_key: u64,
        records: impl Iterator<Item = (Vec<UserFrame>, bool, Values)>,
        symbols: &mut SymbolCache,
    ) -> u64 {
        let others = self.holders.iter().filter(|(key, _)| **key != image_key).map(|(_, it)| it.heap_records.len());
        let max_records = (self.limit_bytes / 2 / size_of::<(StackId, Values)>()).saturating_sub(others.sum());
        let Some(holder) = self.holders.get_mut(&image_key) else { return 0 };
        let (limit_bytes, mut by_stack, mut cut) = (self.limit_bytes, HashMap::<StackId, Values>::default(), 0);
        for (user, is_truncated, values) in records {
            let (frames, has_space) =
                (Frames { kernel: &[], user: &user, is_truncated, time: 0 }, by_stack.len() < max_records);
            let stack = if has_space { Stack::Frames(frames) } else { Stack::Marker(Marker::Truncated) };
            let (stack, is_whole) = self.stacks.add(stack, symbols, limit_bytes, limit_bytes / 8);
            add(by_stack.entry(stack).or_default(), values);
            cut += u64::from(!(is_whole && has_space));
        }
        holder.heap_records = by_stack.into_iter().collect();
        cut
    }

    /// Hands over what is held, for a profile that ends at `end`.
    pub fn snapshot(&self, end: Time, mut take: impl FnMut(&Resolved, Values)) {
        let mut in_use = HashMap::<u64, HashMap<(u8, Option<StackId>), [u64; 2]>>::default();
        for allocation in self.live.values() {
            let by_stack = in_use.entry(allocation.holder).or_default();
            add(by_stack.entry((allocation.kind, allocation.stack)).or_default(), allocation.amount);
        }
        for (image_key, holder) in self.holders.iter().filter(|(_, holder)| self.is_reported(holder)) {
            let Some(labels) = holder.labels_until(end) else { continue };
            let mut take = |kind, stack, values| {
                let (header, process_id) = (&Header { kind, ..holder.header }, holder.process_id);
                take(
                    &Resolved { header, process_id, labels: &labels, thread_name: None, request: None, stack },
                    values,
                );
            };
            let kept = |stack: StackId| Stack::Kept(&self.stacks, stack);
            let share = holder.share_of_samples();
            for ((kind, stack), [count, bytes]) in in_use.remove(image_key).unwrap_or_default() {
                let stack = stack.map_or(Stack::Marker(Marker::Truncated), kept);
                let of_pages = [count, (bytes as f64 * share) as u64, 0, 0];
                take(kind, stack, if kind == KIND_PAGES { of_pages } else { [0, 0, count, bytes] });
            }
            for (marker, bytes) in holder.unsampled(holder.last_seen < self.listed) {
                take(KIND_PAGES, Stack::Marker(marker), [0, bytes, 0, 0]);
            }
            holder
                .allocated
                .iter()
                .for_each(|(stack, [n, bytes])| take(KIND_HEAP_BLOCK, kept(*stack), [*n, *bytes, 0, 0]));
            holder.heap_records.iter().for_each(|(stack, values)| take(KIND_HEAP_RECORD, kept(*stack), *values));
        }
    }

    fn is_reported(&self, holder: &Holder) -> bool {
        self.keeps_exited || holder.last_seen >= self.listed || holder.killed.is_some()
    }

    /// Forgets the processes that no profile after `end` reports. One that has just gone stays for another listing,
    /// since the record of its kill may be held up in the ring.
    pub fn forget_ended(&mut self, end: Time) {
        let (keeps_exited, listed) = (self.keeps_exited, self.listed_before);
        let is_needed = |holder: &Holder| holder.killed.map_or(holder.last_seen >= listed, |killed| killed >= end);
        self.holders.retain(|_, holder| keeps_exited || is_needed(holder));
        self.live.retain(|_, allocation| self.holders.contains_key(&allocation.holder));
        self.live.shrink_to(2 * self.live.len());
    }

    /// Forgets the stacks that nothing is held under.
    pub fn clean(&mut self, symbols: &mut SymbolCache) {
        let mut allocated: Vec<_> = self.holders.values_mut().map(|it| Vec::from_iter(it.allocated.drain())).collect();
        let of_records = self.holders.values_mut().flat_map(|holder| &mut holder.heap_records).map(|(stack, _)| stack);
        let of_live = self.live.values_mut().filter_map(|allocation| allocation.stack.as_mut());
        let of_allocated = allocated.iter_mut().flatten().map(|(stack, _)| stack);
        self.stacks.retain(of_records.chain(of_live).chain(of_allocated), symbols);
        self.holders.values_mut().zip(allocated).for_each(|(holder, allocated)| holder.allocated.extend(allocated));
    }

    pub fn heap_bytes(&self) -> usize {
        let of_holder = |it: &Holder| size_of::<Holder>() + 40 * (it.allocated.capacity() + it.heap_records.capacity());
        self.stacks.heap_bytes()
            + self.live.capacity() * size_of::<((u32, Time), Allocation)>()
            + self.holders.values().map(of_holder).sum::<usize>()
    }
}

impl Holder {
    fn new(process: &Process) -> Self {
        let origin = match process.lifetime().0 {
            _ if process.started_by_exec => Marker::Unattributed,
            0 => Marker::BeforeProfiling,
            _ => Marker::Inherited,
        };
        let (header, labels, allocated, heap_records) = Default::default();
        Self {
            process_id: process.id,
            header,
            labels,
            last_seen: 0,
            origin,
            sampled_page_bytes: 0,
            excess_bytes: 0,
            earlier_bytes: if origin == Marker::Unattributed { 0 } else { u64::MAX },
            allocated,
            heap_records,
            is_frozen: false,
            killed: None,
        }
    }

    fn labels_until(&self, end: Time) -> Option<Rc<Labels>> {
        let mut labels = self.labels.clone()?;
        if let Some(killed) = self.killed.filter(|killed| *killed < end) {
            let time = Timestamp::from_nanosecond(clock::to_unix(killed).into()).unwrap_or_default();
            Rc::make_mut(&mut labels).push((OOM_KILL_LABEL.into(), format!("{time:.6}").into()));
        }
        Some(labels)
    }

    /// Below 1 if the samples of pages come to more than the kernel's figure, as they may by chance.
    fn share_of_samples(&self) -> f64 {
        let is_current = !self.is_frozen && self.sampled_page_bytes > 0;
        if is_current { (1.0 + self.excess_bytes.min(0) as f64 / self.sampled_page_bytes as f64).max(0.0) } else { 1.0 }
    }

    /// What makes up the kernel's figure besides the samples. That figure is out of date once a process has exited,
    /// but one that was killed has had no time to free anything.
    fn unsampled(&self, has_exited: bool) -> impl Iterator<Item = (Marker, u64)> {
        let excess_bytes = self.excess_bytes.max(0) as u64;
        // What a child inherited was its parent's too, and it may since have run another program.
        let was_shared = has_exited && self.origin == Marker::Inherited && self.killed.is_none();
        let earlier_bytes = if was_shared { 0 } else { excess_bytes.min(self.earlier_bytes) };
        let other_bytes = match self.killed {
            // A kill is found by its profile, so that is never empty.
            Some(_) if self.sampled_page_bytes + excess_bytes == 0 && self.heap_records.is_empty() => page_bytes(),
            None if has_exited || self.is_frozen => 0,
            _ => excess_bytes - earlier_bytes,
        };
        [(self.origin, earlier_bytes), (Marker::Unattributed, other_bytes)].into_iter().filter(|(_, bytes)| *bytes > 0)
    }
}

impl Allocation {
    fn page_bytes(&self) -> u64 {
        if self.kind == KIND_PAGES { self.amount[1] } else { 0 }
    }
}

fn amount_of(header: &Header) -> [u64; 2] {
    if header.kind == KIND_PAGES {
        return [1, header.weight];
    }
    // Rounded at random, which keeps the sum unbiased.
    let block_bytes = header.detail.max(1);
    [header.weight.saturating_add(scramble(header.time) % block_bytes) / block_bytes, header.weight]
}

fn add<const COUNT: usize>(totals: &mut [u64; COUNT], amounts: [u64; COUNT]) {
    totals.iter_mut().zip(amounts).for_each(|(total, amount)| *total = total.saturating_add(amount));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Tracker;

    const KEY: u64 = 7;
    const MIB: u64 = 1 << 20;

    fn observe(holdings: &mut Holdings, kind: u8, time: Time) {
        let header = Header { kind, time, pid: 1, image_key: KEY, weight: MIB, ..Header::default() };
        holdings.observe(&header, &Tracker::default().sampled(1, time, Some(KEY)).borrow());
        holdings.holders.get_mut(&KEY).unwrap().labels = Some(Rc::default());
    }

    fn killed_bytes(holdings: &Holdings, end: Time) -> u64 {
        let mut total = 0;
        holdings.snapshot(end, |sample, [_, bytes, ..]| {
            total += crate::profile::label(sample.labels, OOM_KILL_LABEL).map_or(0, |_| bytes);
        });
        total
    }

    #[test]
    fn a_killed_process_is_in_the_profile_even_without_samples() {
        let mut holdings = Holdings::new(1 << 20, false);
        observe(&mut holdings, KIND_OOM_KILL, 10);
        assert_eq!(killed_bytes(&holdings, 20), page_bytes());
    }

    #[test]
    fn a_kill_that_is_drained_late_has_all_that_the_process_held() {
        let mut holdings = Holdings::new(1 << 20, false);
        observe(&mut holdings, KIND_PAGES, 10);
        holdings.set_anonymous_bytes(KEY, MIB);
        holdings.set_anonymous_bytes(KEY, 5 * MIB);
        holdings.note_listing(30);
        holdings.forget_ended(30);
        observe(&mut holdings, KIND_OOM_KILL, 20);
        assert_eq!(killed_bytes(&holdings, 40), 5 * MIB);
        holdings.forget_ended(40);
        assert_eq!(killed_bytes(&holdings, 50), 0);
    }
}
