//! The loop that walks the current thread's user stack.
//!
//! Every steering walker has its own copy of the loop, which takes native steps too. So a stack that alternates between
//! a runtime's code and native code needs no tail call for each change, of which the kernel allows only 33.

use profiler_common::{
    config::ProgramSlot,
    item,
    process_table::{Code, find_mapping},
    record::MAX_USER_FRAMES,
    shared_table::Entry,
    unwind::{Cursor, End, Kind, Rule, UsualFrame, find_rule, step},
    walker::{MAX_WALKERS, Walker, WalkerId},
};

use crate::{
    config::config,
    kernel::{ARCH, Loop, Repeat, USUAL_FRAMES},
    maps::{Shared, reload},
    scratch::{Scratch, scratch},
    tables::{PROCESSES, RULES},
    walk_cache::WalkCache,
};

/// The kernel's side of a runtime. It implements the methods for which [`Self::WALKER`] has the flag.
pub trait WalkerSteps {
    const WALKER: Walker;

    /// Prepares for the steps, each time that the walker gets its turn.
    #[inline(always)]
    fn begin(_scratch: &mut Scratch) {}

    /// The caller of the frame at `scratch.copy.cursor`, whose mapping names this walker. The machine frame is already
    /// in the record. The walker may add a runtime frame with the same `sp`, which names it.
    #[inline(always)]
    fn step(_scratch: &mut Scratch, _cache: &mut WalkCache) -> Result<Cursor, End> {
        Err(End::NoUnwindInfo)
    }

    /// Adds the frames of the interpreter's own chain to the record, after the stack has been walked.
    #[inline(always)]
    fn follow_chain(_scratch: &mut Scratch, _slot: ProgramSlot) {}
}

pub struct Walk<'a> {
    scratch: &'a mut Scratch,
    cache: &'a mut WalkCache,
}

/// A walker's loop adds frames until the stack ends, or until it reaches code that names another walker.
impl<W: WalkerSteps> Loop for W {
    type State<'a> = Walk<'a>;
    const MAX_ITERATIONS: u32 = MAX_USER_FRAMES as u32;

    #[inline(always)]
    fn find_state(slot: ProgramSlot) -> Option<Walk<'static>> {
        Some(Walk { scratch: scratch(slot)?, cache: WalkCache::of_this_cpu()? })
    }

    #[inline(always)]
    fn advance(walk: &mut Walk) -> bool {
        let is_native = W::WALKER.id == Walker::NATIVE.id;
        let usual = if is_native { add_usual_frames(walk.scratch, walk.cache) } else { None };
        usual.unwrap_or_else(|| add_next_frame::<W>(walk.scratch, walk.cache))
    }
}

/// What a [`WalkerSteps`] becomes once its loop is repeatable.
pub trait Runnable: WalkerSteps + Repeat + for<'a> Loop<State<'a> = Walk<'a>> {}

impl<W: WalkerSteps + Repeat + for<'a> Loop<State<'a> = Walk<'a>>> Runnable for W {}

/// Gives a walker its turn: it takes steps while the stack walk is under way, and follows its chain after that.
#[inline(always)]
pub fn run<W: Runnable>(scratch: &mut Scratch, slot: ProgramSlot) {
    let length = reload(&scratch.record.length);
    if scratch.progress.is_walking {
        // A table that is being rewritten can name any walker.
        if W::WALKER.steers
            && let Some(cache) = WalkCache::of_this_cpu()
        {
            W::begin(scratch);
            W::repeat(Walk { scratch, cache }, slot);
        }
    } else if W::WALKER.has_chain {
        W::follow_chain(scratch, slot);
    }
    if W::WALKER.id != Walker::NATIVE.id && reload(&scratch.record.length) != length {
        scratch.record.header.walkers.insert(W::WALKER.id);
    }
}

/// Ends the walk in the frame at the cursor, without a step from it.
#[inline(always)]
pub fn stop_in_frame(scratch: &mut Scratch, end: End) {
    let address = scratch.copy.cursor.address;
    let end = add_frame(scratch, address).err().unwrap_or(end);
    stop(scratch, end);
}

#[inline(always)]
fn stop(scratch: &mut Scratch, end: End) {
    (scratch.progress.is_walking, scratch.record.header.end) = (false, end as u8);
}

/// Takes up to [`USUAL_FRAMES`] native steps in a loop that keeps little state, and returns whether the walk goes on.
/// `None` if [`add_next_frame`] has to take the next: it fails, or needs a look-up or another kind of rule.
#[inline(always)]
fn add_usual_frames(scratch: &mut Scratch, cache: &WalkCache) -> Option<bool> {
    let Scratch { record, copy, stack, progress, .. } = scratch;
    if USUAL_FRAMES == 0 || usize::from(record.header.user_frames) + USUAL_FRAMES >= MAX_USER_FRAMES {
        return None;
    }
    let (mut frame, salt, mut count) = (UsualFrame::of(&copy.cursor)?, WalkCache::salt(&record.header), 0);
    while count != USUAL_FRAMES
        && let Some(row) = cache.get(frame.address ^ salt).filter(|row| row & MARK_MASK == 0)
    {
        let rule = Rule::from_row(row);
        let caller = frame.caller(rule, config!(address_mask), stack);
        if caller.is_none() && rule.kind() != Kind::Root || !record.push(item::machine_frame(frame.address, frame.sp)) {
            break;
        }
        count += 1;
        let Some(caller) = caller else {
            (progress.is_walking, record.header.end) = (false, End::Complete as u8);
            break;
        };
        frame = caller;
    }
    if count == 0 {
        return None;
    }
    copy.cursor = frame.to_cursor();
    record.header.user_frames += count as u16;
    Some(reload(&progress.is_walking))
}

/// Returns whether `W` can go on.
#[inline(always)]
fn add_next_frame<W: WalkerSteps>(scratch: &mut Scratch, cache: &mut WalkCache) -> bool {
    let row = cached_row(scratch, cache);
    let caller = match row & MARK_MASK {
        0 => native_step(scratch, Rule::from_row(row)),
        NO_MAPPING | NO_PAGE => {
            stop_in_frame(scratch, if row == NO_MAPPING { End::UnknownCode } else { End::RulesUnavailable });
            return false;
        }
        walker if W::WALKER.id != Walker::NATIVE.id && walker == W::WALKER.id.into() => {
            add_frame(scratch, scratch.copy.cursor.address).and_then(|()| W::step(scratch, cache))
        }
        walker => {
            scratch.progress.next_walker = walker as WalkerId;
            return false;
        }
    };
    match caller {
        Ok(_) if usize::from(scratch.record.header.user_frames) >= MAX_USER_FRAMES => stop(scratch, End::TooDeep),
        Ok(caller) => {
            scratch.copy.cursor = caller;
            return true;
        }
        Err(end) => stop(scratch, end),
    }
    false
}

#[inline(always)]
fn native_step(scratch: &mut Scratch, rule: Rule) -> Result<Cursor, End> {
    add_frame(scratch, scratch.copy.cursor.name_address(rule))?;
    step(&ARCH, &scratch.copy.cursor, rule, config!(address_mask), &mut scratch.stack)
}

#[inline(always)]
fn add_frame(scratch: &mut Scratch, address: u64) -> Result<(), End> {
    if !scratch.record.push(item::machine_frame(address, scratch.copy.cursor.sp)) {
        return Err(End::TooDeep);
    }
    scratch.record.header.user_frames += 1;
    Ok(())
}

#[inline(always)]
fn cached_row(scratch: &Scratch, cache: &mut WalkCache) -> u64 {
    let address = scratch.copy.cursor.address;
    let key = WalkCache::key(&scratch.record.header, address);
    if let Some(row) = cache.get(key) {
        return row;
    }
    let row = published_row(&scratch.table, address);
    if row != NO_MAPPING && row != NO_PAGE {
        cache.put(key, row);
    }
    row
}

/// A BPF function returns one word. So a row that is not a rule has one of these, or the ID of the walker that the
/// mapping names, in the bits that a rule leaves free.
const NO_MAPPING: u64 = MAX_WALKERS as u64;
const NO_PAGE: u64 = NO_MAPPING + 1;
const MARK_MASK: u64 = 0xff;

#[inline(never)]
fn published_row(table: &Entry, address: u64) -> u64 {
    match find_mapping(&Shared(&PROCESSES), *table, address) {
        None => NO_MAPPING,
        Some(Code::Steered(walker)) => walker.into(),
        Some(Code::Native { bias }) => {
            find_rule(&Shared(&RULES), address.wrapping_add(bias)).map_or(NO_PAGE, |rule| rule.to_row(0))
        }
    }
}
