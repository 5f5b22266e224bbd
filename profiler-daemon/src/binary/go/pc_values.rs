//! Go's encoding of a value for each address of a function: pairs of a change in value and a length, as varints.

use std::ops::Range;

/// Runs of addresses that share a value.
pub struct PcValues<'a> {
    encoded: &'a [u8],
    address: u64,
    value: i32,
    instruction_bytes: u8,
    is_first: bool,
}

impl<'a> PcValues<'a> {
    pub fn new(encoded: &'a [u8], function_start: u64, instruction_bytes: u8) -> Self {
        Self { encoded, address: function_start, value: -1, instruction_bytes, is_first: true }
    }

    pub fn at(mut self, address: u64) -> Option<i32> {
        self.find(|(run, _)| address < run.end).map(|(_, value)| value)
    }

    fn varint(&mut self) -> Option<u32> {
        let mut number = 0;
        for shift in (0..32).step_by(7) {
            let byte = *self.encoded.split_off_first()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

impl Iterator for PcValues<'_> {
    type Item = (Range<u64>, i32);

    fn next(&mut self) -> Option<Self::Item> {
        // No change ends the table, except at the start, where it means that the value is -1.
        let zigzag = self.varint().filter(|&change| change != 0 || self.is_first)?;
        self.is_first = false;
        self.value = self.value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
        let start = self.address;
        self.address = start.checked_add(u64::from(self.varint()?) * u64::from(self.instruction_bytes))?;
        Some((start..self.address, self.value))
    }
}
