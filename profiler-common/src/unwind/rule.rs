//! How to find a frame's caller, in one word.
//!
//! The rules of a page of code are rows in the shared table of rules, each a rule and the offset in the page from which
//! it holds. They are found by code address: the ELF address plus a base that stands for the binary, so that all
//! processes that map a binary share its rules.

use crate::shared_table::{self, Words};

pub const PAGE_BYTES: u64 = 4096;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing says how this code keeps its frame.
    Unknown,
    /// The canonical frame address (CFA) is at a distance from the stack pointer.
    FromSp,
    /// The CFA is at a distance from the frame pointer.
    FromFp,
    /// No rule, but the code keeps a chain of frame records.
    FramePointer,
    /// A frame record that may lie on another stack, as where Go leaves a goroutine's. A null one is a root.
    StackSwitch,
    /// A signal trampoline: the kernel saved the interrupted registers on the stack.
    Signal,
    /// The outermost frame.
    Root,
    /// The outermost frame of a fiber, which nothing ever called.
    FiberRoot,
    /// Does not fit in one word, so only the daemon can follow it.
    Complex,
    /// A frame record in an x86 function that aligned its stack. The CFA is saved at a distance below the record.
    Realigned,
    /// An x86-64 function that aligned its stack and has no frame record, as OpenSSL's assembly does. The stack pointer
    /// of its entry is saved at a distance from the first word of the red zone.
    SavedSp,
}

/// From the low bits up: 12 free for a row's offset, 4 of kind, 21 for the CFA's distance from its register, 21 for the
/// return address's distance below the CFA, and 6, signed, for the frame pointer's distance below the return address.
/// Distances are in words of the code's own size, and 0 means that the value is still in its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(u64);

const OFFSET_MASK: u64 = PAGE_BYTES - 1;
const DISTANCE_MASK: u64 = (1 << 21) - 1;

impl Rule {
    pub const fn of_kind(kind: Kind) -> Self {
        Self((kind as u64) << 12)
    }

    /// A rule with distances, if they fit. They are in bytes, as the call frame information of 64-bit code has them:
    /// `cfa_offset` from the register, and the offsets of saved values from the CFA.
    pub fn with_offsets(kind: Kind, cfa_offset: i64, return_at: Option<i64>, fp_at: Option<i64>) -> Option<Self> {
        let words =
            |bytes: i64| u64::try_from(bytes / 8).ok().filter(|words| bytes % 8 == 0 && *words <= DISTANCE_MASK);
        let below = |at: i64| words(at.checked_neg()?).filter(|words| *words > 0);
        let return_words = return_at.map_or(Some(0), below)?;
        let fp_words = match fp_at {
            None => 0,
            Some(at) => Some(below(at)? as i64 - return_words as i64).filter(|words| (1..32).contains(&words.abs()))?,
        };
        Some(Self(Self::of_kind(kind).0 | words(cfa_offset)? << 16 | return_words << 37 | (fp_words as u64) << 58))
    }

    #[inline(always)]
    pub const fn from_row(row: u64) -> Self {
        Self(row & !OFFSET_MASK)
    }

    /// The row that says that this rule holds from `address` on.
    #[inline(always)]
    pub const fn to_row(self, address: u64) -> u64 {
        self.0 | address & OFFSET_MASK
    }

    #[inline(always)]
    pub const fn kind(self) -> Kind {
        match self.0 >> 12 & 15 {
            1 => Kind::FromSp,
            2 => Kind::FromFp,
            3 => Kind::FramePointer,
            4 => Kind::StackSwitch,
            5 => Kind::Signal,
            6 => Kind::Root,
            7 => Kind::FiberRoot,
            8 => Kind::Complex,
            9 => Kind::Realigned,
            10 => Kind::SavedSp,
            _ => Kind::Unknown,
        }
    }

    #[inline(always)]
    pub(super) const fn cfa_offset_bytes(self) -> u64 {
        (self.0 >> 16 & DISTANCE_MASK) * 8
    }

    #[inline(always)]
    pub(super) const fn return_below_cfa_bytes(self) -> u64 {
        (self.0 >> 37 & DISTANCE_MASK) * 8
    }

    /// In two's complement.
    #[inline(always)]
    pub(super) const fn fp_below_return_bytes(self) -> u64 {
        ((self.0 as i64 >> 58) * 8) as u64
    }
}

/// The key of the page that holds `code_address`.
#[inline(always)]
pub const fn page_key(code_address: u64) -> u64 {
    code_address | OFFSET_MASK
}

/// Which of a page's `count` rows holds at `address`, and its rule.
#[inline(always)]
pub fn rule_in_page(count: u32, address: u64, row: impl Fn(u32) -> u64) -> (u32, Rule) {
    let index = shared_table::last_at_or_before(count, address & OFFSET_MASK, |index| row(index) & OFFSET_MASK);
    (index, Rule::from_row(row(index)))
}

/// The rule at `code_address`, if its page has been published.
#[inline(always)]
pub fn find_rule(rules: &impl Words, code_address: u64) -> Option<Rule> {
    let key = page_key(code_address);
    let page = shared_table::find(rules, key)?;
    let (_, rule) = rule_in_page(page.words, code_address, |index| rules.word(page.start.wrapping_add(index)));
    page.is_intact(rules, key).then_some(rule)
}
