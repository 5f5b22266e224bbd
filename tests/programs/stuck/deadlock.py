"""Two threads each wait for the other's lock. It prints a line once they do, and exits after argv[1] seconds."""

import sys
import threading
import time

left, right, both = threading.Lock(), threading.Lock(), threading.Barrier(3)


def take_left() -> None:
    left.acquire()


def take_right() -> None:
    right.acquire()


def first() -> None:
    take_left()
    both.wait()
    take_right()


def second() -> None:
    take_right()
    both.wait()
    take_left()


for target in first, second:
    threading.Thread(target=target, name=target.__name__, daemon=True).start()
both.wait()
time.sleep(0.1)
print("stuck", flush=True)
time.sleep(float(sys.argv[1]))
