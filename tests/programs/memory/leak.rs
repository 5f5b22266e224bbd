//! Leaks 200 MiB in one function, while another allocates and frees ten times as much.

use std::hint::black_box;

const MIB: usize = 1 << 20;

#[inline(never)]
fn leak() {
    for _ in 0..16 {
        black_box(vec![0u8; MIB / 16].leak());
    }
}

#[inline(never)]
fn churn() {
    let mut growing = Vec::<u8>::with_capacity(MIB);
    for size in 2..=4 {
        black_box(&mut growing).reserve_exact(size * MIB);
    }
    black_box(growing);
}

fn main() {
    for _ in 0..200 {
        leak();
        churn();
    }
}
