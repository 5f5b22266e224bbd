use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::arch::Arch;

const BASE: u64 = 0x7000;

/// An array that stands in for a stack.
struct Stack<'a>(&'a [u64]);

impl Memory for Stack<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(BASE).filter(|offset| offset % 8 == 0)?;
        self.0.get((offset / 8) as usize).copied()
    }
}

fn rule(kind: Kind, cfa_offset: i64, return_at: Option<i64>, fp_at: Option<i64>) -> Rule {
    Rule::with_offsets(kind, cfa_offset, return_at, fp_at).unwrap()
}

#[test]
fn an_x86_64_frame_gives_back_its_callers_registers() {
    let cursor = Cursor::interrupted(0x100, BASE, 0xdead, 0);
    let pushed = rule(Kind::FromSp, 24, Some(-8), Some(-16));
    let caller = step(&Arch::X86_64, &cursor, pushed, u64::MAX, &mut Stack(&[0, 0x7777, 0x201]));
    assert_eq!(caller, Ok(Cursor::returned_to(0x201, BASE + 24, 0x7777)));
}

#[test]
fn an_aligned_x86_64_frame_is_left_through_the_stack_pointer_that_it_saved() {
    let caller = |sp, fp, rule, words| {
        step(&Arch::X86_64, &Cursor::interrupted(0x100, sp, fp, 0), rule, u64::MAX, &mut Stack(words))
    };
    let expected = Ok(Cursor::returned_to(0x201, BASE + 40, 0x7777));
    let (saved_sp, saved_cfa) = ([BASE + 32, 0, 0x7777, 0, 0x201], [BASE + 40, 0x7777, 0, 0, 0x201]);
    assert_eq!(caller(BASE, 1, rule(Kind::SavedSp, 8, Some(-8), Some(-24)), &saved_sp), expected);
    let in_red_zone = rule(Kind::SavedSp, 0, Some(-8), None);
    assert_eq!(caller(BASE + 8, 0x7777, in_red_zone, &saved_sp), expected);
    assert_eq!(caller(BASE, BASE + 8, rule(Kind::Realigned, 8, None, None), &saved_cfa), expected);
    assert_eq!(caller(BASE + 8, 0x7777, in_red_zone, &[BASE - 64]), Err(End::ComplexRule));
}

#[test]
fn an_arm64_leaf_returns_through_its_signed_link_register_but_no_caller_can() {
    let (leaf, mask) = (rule(Kind::FromSp, 0, None, None), u64::MAX >> 16);
    let cursor = Cursor::interrupted(0x100, BASE, 0x7777, 0x002a_0000_0000_0204);
    let caller = step(&Arch::AARCH64, &cursor, leaf, mask, &mut Stack(&[])).unwrap();
    assert_eq!(caller, Cursor::returned_to(0x204, BASE, 0x7777));
    assert_eq!(step(&Arch::AARCH64, &caller, leaf, mask, &mut Stack(&[])), Err(End::BadFrame));
}

#[test]
fn on_arm64_rules_resume_above_a_frame_record_that_is_not_at_the_top_of_its_frame() {
    let stack = &mut Stack(&[BASE + 32, 0x204, 0, 0, 0x9999, 0x304, 0, 0]);
    let generated = Cursor::interrupted(0x100, BASE, BASE, 0);
    let native = step(&Arch::AARCH64, &generated, Rule::of_kind(Kind::FramePointer), u64::MAX, stack).unwrap();
    let caller = step(&Arch::AARCH64, &native, rule(Kind::FromSp, 32, Some(-24), Some(-32)), u64::MAX, stack);
    assert_eq!(caller, Ok(Cursor::returned_to(0x304, BASE + 64, 0x9999)));
}

#[test]
fn offsets_that_do_not_fit_a_word_are_refused() {
    for (cfa_offset, return_at, fp_at) in
        [(-8, -8, -16), (12, -8, -16), (16 << 20, -8, -16), (16, 8, -16), (16, -8, -400)]
    {
        assert_eq!(Rule::with_offsets(Kind::FromSp, cfa_offset, Some(return_at), Some(fp_at)), None);
    }
}

/// Any number, but often one that points into the stack, so that walks get somewhere.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![1 => any::<u64>(), 1 => (0..16u64).prop_map(u64::wrapping_neg), 6 => (0..64u64).prop_map(|at| BASE + at * 8)]
}

fn any_rule() -> impl Strategy<Value = Rule> {
    let small = (0..11u64, 0..8u64, 0..4u64, 0..64u64)
        .prop_map(|(kind, cfa, ra, fp)| kind << 12 | cfa << 16 | ra << 37 | fp << 58);
    prop_oneof![1 => any::<u64>(), 4 => small].prop_map(Rule::from_row)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4096, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    /// Overflow checks are on, and the stack refuses any address outside it. Only a signal frame or a switch of stacks
    /// may lead anywhere, and for those the walkers' limit on frames is what ends a loop.
    #[test]
    fn on_any_stack_and_rules_a_step_fails_or_moves_up(
        words in proptest::collection::vec(word(), 0..80),
        rules in proptest::collection::vec(any_rule(), 1..40),
        (sp, fp, lr) in (word(), word(), word()),
        is_arm64: bool,
    ) {
        let arch = if is_arm64 { Arch::AARCH64 } else { Arch::X86_64 };
        let mut cursor = Cursor::interrupted(0x100, sp, fp, lr);
        for rule in rules {
            let Ok(caller) = step(&arch, &cursor, rule, u64::MAX, &mut Stack(&words)) else { continue };
            let has_left_a_leaf = caller.sp == cursor.sp && cursor.was_interrupted() && !caller.was_interrupted();
            prop_assert!(caller.sp > cursor.sp || has_left_a_leaf || matches!(rule.kind(), Kind::Signal | Kind::StackSwitch));
            cursor = caller;
        }
    }

    #[test]
    fn a_usual_step_finds_what_any_step_does(
        words in proptest::collection::vec(word(), 0..80),
        rule in any_rule(),
        (sp, fp, lr) in (word(), word(), word()),
        is_arm64: bool,
        origin in 0..3usize,
    ) {
        let arch = if is_arm64 { Arch::AARCH64 } else { Arch::X86_64 };
        let cursor =
            [Cursor::interrupted(1, sp, fp, lr), Cursor::returned_to(1, sp, fp), Cursor::chained_to(1, sp, fp)][origin];
        let usual = UsualFrame::of(&cursor).and_then(|frame| frame.caller(rule, u64::MAX, &mut Stack(&words)));
        let general = step(&arch, &cursor, rule, u64::MAX, &mut Stack(&words));
        let is_usual =
            origin < 2 && matches!(rule.kind(), Kind::FromSp | Kind::FromFp) && rule.return_below_cfa_bytes() > 0;
        prop_assert_eq!(usual.map(UsualFrame::to_cursor), general.ok().filter(|_| is_usual));
    }

    #[test]
    fn the_row_at_an_address_is_the_last_that_starts_by_it(
        starts in proptest::collection::btree_set(1..PAGE_BYTES, 0..40),
        address in 0..PAGE_BYTES,
    ) {
        let starts: Vec<u64> = [0].into_iter().chain(starts).collect();
        let (index, _) = rule_in_page(starts.len() as u32, address, |index| Rule::of_kind(Kind::Root).to_row(starts[index as usize]));
        prop_assert_eq!(Some(index as usize), starts.iter().rposition(|start| *start <= address));
    }
}
