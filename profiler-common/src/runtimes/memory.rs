//! Reading a runtime's structures.

/// The memory of the sampled process.
pub trait Process {
    /// Fills all of `into`, or fails.
    fn read(&self, into: &mut [u8], address: u64) -> bool;

    /// The word at `offset` from `base`, or 0.
    #[inline(always)]
    fn word(&self, base: u64, offset: u16) -> u64 {
        let mut word = [0u64];
        let is_read = self.read(bytemuck::cast_slice_mut(&mut word), base.wrapping_add(offset.into()));
        if is_read { word[0] } else { 0 }
    }

    /// The 32 bits at `offset` from `base`, or 0.
    #[inline(always)]
    fn half_word(&self, base: u64, offset: u16) -> u32 {
        let mut half = [0u32];
        let is_read = self.read(bytemuck::cast_slice_mut(&mut half), base.wrapping_add(offset.into()));
        if is_read { half[0] } else { 0 }
    }
}

/// A copy of the start of a structure. One read of all its fields costs about as much as a read of one.
#[repr(transparent)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Object<const WORDS: usize = 32>([u64; WORDS]);

impl<const WORDS: usize> Object<WORDS> {
    /// `WORDS` is a power of two, and `bytes` is less than that many words.
    #[inline(always)]
    pub fn load(&mut self, process: &impl Process, address: u64, bytes: u16) -> bool {
        let all: &mut [u8] = bytemuck::cast_slice_mut(&mut self.0);
        address.is_multiple_of(8) && process.read(&mut all[..usize::from(bytes) % (WORDS * 8)], address)
    }

    /// The field at `offset` in the low bits; the caller casts it to its width.
    #[inline(always)]
    pub fn field(&self, offset: u16) -> u64 {
        self.0[usize::from(offset) / 8 % WORDS] >> (offset % 8 * 8)
    }
}
