//! Chooses the page that stands for a block of pages, when the block is allocated and again when it is freed.
//!
//! Only one page of each *group* of neighbours can be chosen. So most small blocks have none, and neither their
//! allocation nor their release needs a look at any table.

use crate::scramble;

/// A group has 32 KiB.
const GROUP_SHIFT: u32 = 15;
/// The `struct page`s of the largest block take this many bits of address.
const LARGEST_BLOCK_SHIFT: u32 = 16;

/// Pages are named by the addresses of their `struct page`s, which form an array.
#[derive(Clone, Copy)]
pub struct PageArray {
    pub struct_bytes: u64,
    pub page_shift: u32,
}

impl PageArray {
    /// The page that stands for a block, if any does. A huge page may be split and freed piece by piece, so the page is
    /// chosen at random, and in such a way that it also stands for whichever piece it ends up in.
    #[inline(always)]
    pub fn chosen_page(self, first_page: u64, order: u32) -> Option<u64> {
        let index = scramble(first_page >> LARGEST_BLOCK_SHIFT) & ((1 << (order & 31)) - 1);
        let mut page = first_page.wrapping_add(index.wrapping_mul(self.struct_bytes));
        if self.group_order() > 0 {
            let group = page & !((self.struct_bytes << self.group_order()) - 1);
            page = group | ((scramble(group) & ((1 << self.group_order()) - 1)) * self.struct_bytes);
        }
        (page.wrapping_sub(first_page) < self.struct_bytes << (order & 31)).then_some(page)
    }

    /// What a block with a chosen page stands for: its own bytes, divided by its chance of having one.
    #[inline(always)]
    pub fn weight_bytes(self, order: u32) -> u64 {
        1 << ((order.max(self.group_order()) + self.page_shift) & 63)
    }

    /// Groups are found by their alignment, which needs a size that is a power of two. It is 64 in all but debug kernels.
    #[inline(always)]
    fn group_order(self) -> u32 {
        if self.struct_bytes.is_power_of_two() { GROUP_SHIFT.saturating_sub(self.page_shift) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0xffff_ea00_0000_0000;
    const PAGES: u64 = 1 << 18;

    fn arrays() -> [PageArray; 3] {
        [(64, 12), (64, 14), (64, 16)].map(|(struct_bytes, page_shift)| PageArray { struct_bytes, page_shift })
    }

    fn blocks(array: PageArray, order: u32) -> impl Iterator<Item = u64> {
        (0..PAGES).step_by(1 << order).map(move |index| START + index * array.struct_bytes)
    }

    #[test]
    fn blocks_that_are_allocated_in_turns_each_get_their_bytes() {
        for array in arrays().into_iter().chain([PageArray { struct_bytes: 80, page_shift: 12 }]) {
            for (order, turns) in [(0, 1), (0, 2), (0, 3), (0, 8), (1, 2), (2, 4), (3, 2), (9, 2)] {
                let own = || blocks(array, order).step_by(turns);
                let chosen = own().filter_map(|block| array.chosen_page(block, order)).count() as u64;
                let bytes = (own().count() as u64) << (order + array.page_shift);
                let ratio = (chosen * array.weight_bytes(order)) as f64 / bytes as f64;
                assert!((0.95..1.05).contains(&ratio), "order {order} in {turns} turns: {ratio}");
            }
        }
    }

    #[test]
    fn a_huge_page_that_is_freed_in_pieces_gives_up_its_chosen_page() {
        for array in arrays() {
            for huge in blocks(array, 9) {
                let chosen = array.chosen_page(huge, 9).unwrap();
                for order in 0..9 {
                    let piece = chosen & !((array.struct_bytes << order) - 1);
                    assert_eq!(array.chosen_page(piece, order), Some(chosen));
                }
            }
        }
    }
}
