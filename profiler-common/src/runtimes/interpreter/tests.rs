use bytemuck::Zeroable;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    arch::{Arch, REGISTER_WORDS},
    item::{self, Items},
    record::{MAX_WORDS, Record},
    runtimes::{
        beam::Beam, lua::Lua, luajit::LuaJit, memory::Process, perl::Perl, php::Php, python::Python, ruby::Ruby,
    },
};

/// Every address leads into the words, so that a walk goes far in them.
struct Wrapping<'a, const IS_ARM: bool>(&'a [u64]);

impl<const IS_ARM: bool> Process for Wrapping<'_, IS_ARM> {
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        let bytes: &[u8] = bytemuck::cast_slice(self.0);
        let start = address as usize % bytes.len();
        into.iter_mut().enumerate().for_each(|(index, byte)| *byte = bytes[(start + index) % bytes.len()]);
        address != 0
    }
}

impl<const IS_ARM: bool> Sampled for Wrapping<'_, IS_ARM> {
    const ARCH: Arch = if IS_ARM { Arch::AARCH64 } else { Arch::X86_64 };

    fn read_text(&self, into: &mut [u8], address: u64) -> usize {
        self.read(into, address);
        into.iter().position(|byte| *byte == 0).map_or(into.len(), |end| end + 1)
    }
}

/// Walks `memory` with `offsets` as the target, and returns whether the items are well formed.
fn gives_whole_items<S: InterpreterSteps>(process: impl Sampled, offsets: &[u16], start: usize) -> bool {
    let (mut work, mut record) = (bytemuck::zeroed_box::<Workspace>(), bytemuck::zeroed_box::<Record>());
    let target = bytemuck::pod_read_unaligned(&bytemuck::cast_slice(offsets)[..size_of::<S::Target>()]);
    for frame in 1..5 {
        record.push(item::machine_frame(64, 0x1_0000 + frame * 256));
    }
    record.length += start;
    (work.thread_pointer, work.steered) = (256, Cursor::returned_to(64, 0x1_0100, 128));
    let (start, mut state) = (record.length, S::State::zeroed());
    let (binary, registers) = (&Placement::new(0, &(0..1024)), &[0x1_0000; REGISTER_WORDS]);
    let mut chain = Chain { process, binary, registers, work: &mut work, record: &mut record };
    (0..256).take_while(|_| advance::<S>(&target, &mut state, &mut chain)).count();
    let mut items = Items(&record.words[start..record.length]);
    while items.clone().next().is_some() {
        items.next();
    }
    items.0.is_empty()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    /// Small multiples of eight are valid pointers, and the other small numbers are types and flags.
    #[test]
    fn any_memory_gives_whole_items(
        memory in vec(prop_oneof![8 => (0..48u64).prop_map(|n| n * 8), 4 => 0..0x80u64, 1 => any::<u64>()], 128),
        offsets in vec((0..8u16).prop_map(|offset| offset * 8), 128),
        start in prop_oneof![0..MAX_WORDS - 8, Just(0)],
    ) {
        macro_rules! check {
            ($($steps:ty),*) => {$(
                prop_assert!(gives_whole_items::<$steps>(Wrapping::<false>(&memory), &offsets, start));
                prop_assert!(gives_whole_items::<$steps>(Wrapping::<true>(&memory), &offsets, start));
            )*};
        }
        check!(Beam, Lua, LuaJit, Perl, Php, Python, Ruby);
    }
}
