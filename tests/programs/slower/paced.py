"""Serves twenty requests a second until it is killed. format_invoice takes the microseconds of its argument."""

import sys
import time


def parse_order() -> None:
    end = time.thread_time() + 0.0015
    while time.thread_time() < end:
        sorted(range(500))


def price_order() -> None:
    end = time.thread_time() + 0.0015
    while time.thread_time() < end:
        sum(range(500))


def format_invoice() -> None:
    end = time.thread_time() + int(sys.argv[1]) / 1e6
    while time.thread_time() < end:
        repr(list(range(100)))


def handle() -> None:
    parse_order()
    price_order()
    format_invoice()


while True:
    handle()
    time.sleep(0.045)
