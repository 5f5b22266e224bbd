"""Leaks 200 MiB in one function, while another allocates and frees ten times as much."""

import os

MIB = 1 << 20
kept: list[bytes] = []


def leak() -> None:
    kept.extend(b"x" * (MIB // 16) for _ in range(16))


def churn() -> int:
    return len(b"y" * (40 * MIB))


for step in range(200):
    leak()
    if step % 4 == 0:
        churn()
# An orderly exit would free everything first.
os._exit(0)
