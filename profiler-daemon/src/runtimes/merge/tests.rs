use profiler_common::item;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const WALKER: WalkerId = 3;

/// Both lists are leaf first. In `native`, `L`, `e`, `p`, `h`, `i`, `g` and `x` are frames with the roles, and a final
/// `!` marks a stack that was cut. In `chain`, a digit is a frame, `.` the root, `|` an entry without a stack pointer, and
/// the letters from `A` are entries that lie in the first, second, … machine frame.
fn merged(native: &str, chain: &str) -> String {
    let role = |letter| match letter {
        'L' => Role::Loop,
        'e' => Role::LoopEntry,
        'p' => Role::LoopPart,
        'g' => Role::CoroutineRoot,
        'h' => Role::CallHelper,
        'i' => Role::Runtime,
        _ => Role::Other,
    };
    let roles: Vec<_> = native.trim_end_matches('!').chars().map(role).collect();
    let sp_of = |index: u64| 0x1000 + 0x100 * index;
    let item = |letter: char| match letter {
        '|' => item::entry(WALKER, 0).to_vec(),
        'A'..='Z' => item::entry(WALKER, sp_of(letter as u64 - 'A' as u64) + 0x18).to_vec(),
        '.' => item::chain_end(WALKER, End::Complete).to_vec(),
        _ => item::runtime_frame(WALKER, RuntimeFrame::at(letter.into()), 0).to_vec(),
    };
    let words: Vec<_> = chain.chars().flat_map(item).collect();
    let machine_frame = |index| MergedFrame {
        sp: sp_of(index as u64),
        machine_index: Some(index),
        generated_code: None,
        runtime: None,
    };
    let mut stack: Vec<_> = (0..roles.len()).map(machine_frame).collect();
    let end = if native.ends_with('!') { End::BadFrame } else { End::Complete };
    let end = Merger::default().merge(WALKER, Items(&words), &roles, end, &mut stack);
    let letters = stack.iter().map(|frame| match frame.runtime {
        Some((_, own)) => char::from(own.key.address as u8),
        None => char::from(native.as_bytes()[frame.machine_index.unwrap()]),
    });
    letters.chain((end != End::Complete).then_some('!')).collect()
}

#[test]
fn each_call_of_the_loop_is_replaced_by_its_frames() {
    assert_eq!(merged("xiLhiLhix", "12|34|."), "xi12hi34hix");
    assert_eq!(merged("xiLhiLhix", "12C34F."), "xi12hi34hix");
}

#[test]
fn call_helpers_are_left_out_only_between_interpreted_frames() {
    assert_eq!(merged("hLhhLhx", "1|2|."), "h12hx");
    assert_eq!(merged("hLhhLhx", "1B2E."), "h12hx");
}

#[test]
fn a_call_that_has_no_frame_yet_stays_native() {
    assert_eq!(merged("LhiLx", "1|."), "Lhi1x");
    assert_eq!(merged("iLhiLx", "|1|."), "iLhi1x");
    assert_eq!(merged("iLhiLx", "B1E."), "iLhi1x");
}

#[test]
fn stack_pointers_find_the_right_loop_where_counting_cannot() {
    assert_eq!(merged("xLxLxLx", "1D2F."), "xLx1x2x");
    assert_eq!(merged("LiLx!", "1C."), "Li1x!");
}

#[test]
fn a_loop_that_is_not_recognised_stays_below_its_frames() {
    assert_eq!(merged("xiiix", "1B2D."), "x1ii2ix");
}

#[test]
fn stack_pointers_that_fit_no_frame_of_a_whole_stack_are_ignored() {
    assert_eq!(merged("xLiLxx", "1B2Z."), "x1i2xx");
}

#[test]
fn a_handler_and_its_caller_are_one_call() {
    assert_eq!(merged("iLehLiLex", "1|2|3|."), "i12i3x");
    assert_eq!(merged("iLehLiLex", "1C2F3H."), "i12i3x");
    assert_eq!(merged("LeiLex", "1|."), "Lei1x");
}

#[test]
fn a_greenlet_is_matched_from_its_leaf_and_ends_at_its_entry() {
    assert_eq!(merged("LhgggiLx", "12|."), "12hg");
    assert_eq!(merged("LhgLi!", "12A."), "12hg");
    assert_eq!(merged("gLx", "1|."), "g1x");
}

#[test]
fn the_parts_of_a_loop_are_left_out_unless_another_library_called_them() {
    assert_eq!(merged("hppLhpLx", "1|2|."), "h12x");
    assert_eq!(merged("pxpLx", "1|."), "px1x");
    assert_eq!(merged("pLhpLx", "1|."), "Lh1x");
}

#[test]
fn the_outermost_frames_are_in_the_outermost_loop() {
    assert_eq!(merged("hLhLhLx", "1|2|."), "h12x");
    assert_eq!(merged("xLhLxLx", "1|2|."), "x1hLx2x");
}

#[test]
fn frames_without_a_call_join_their_callee() {
    assert_eq!(merged("iLiLx", "1|2|3|."), "i12i3x");
    assert_eq!(merged("LiLiLx", "1A2C3|4E."), "1i23i4x");
    assert_eq!(merged("iiLx", "1|2C."), "ii12x");
}

#[test]
fn a_walk_that_was_cut_is_marked() {
    assert_eq!(merged("xLi!", "1|23|."), "x1i23!");
    assert_eq!(merged("xLii!", "1B23M."), "x1ii23!");
    assert_eq!(merged("LiLiLx", "1|23"), "1i23!");
    assert_eq!(merged("LiLiLx", "1A23"), "1i23!");
    assert_eq!(merged("xLx", ""), "xLx");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_interpreted_frame_is_kept_in_order(native in "[Lephigx]{0,9}!?", chain in "[1-9A-K|]{0,12}[.]?") {
        let digits = |text: &str| text.chars().filter(char::is_ascii_digit).collect::<String>();
        prop_assert_eq!(digits(&merged(&native, &chain)), digits(&chain));
    }
}
