//! traits::main > <[u16; 2] as traits::Job>::run > traits::hot, for a second.

use std::hint::black_box;
use std::time::Instant;

trait Job {
    fn run(&self) -> u64;
}

impl Job for [u16; 2] {
    #[inline(never)]
    fn run(&self) -> u64 {
        black_box(hot(self[0].into()))
    }
}

#[inline(never)]
fn hot(seed: u64) -> u64 {
    (0..2_000_000).fold(seed, |sum, step| black_box(sum ^ step))
}

fn main() {
    let start = Instant::now();
    while start.elapsed().as_secs() < 1 {
        black_box(black_box([1, 2]).run());
    }
}
