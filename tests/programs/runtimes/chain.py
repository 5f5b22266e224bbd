"""outer > Cart.middle > hot in two threads, with only the modules that a guest's minimal Python has."""

import _thread
import time


def hot() -> None:
    end = time.thread_time() + 3
    while time.thread_time() < end:
        sum(range(10_000))


class Cart:
    def middle(self) -> None:
        hot()


def outer() -> None:
    Cart().middle()


# The steady state begins once the profiler has loaded its walker, which takes an emulator seconds.
while time.thread_time() < 2:
    sum(range(10_000))
with open("/proc/self/comm", "wb") as comm:
    comm.write(b"steady")
_thread.start_new_thread(outer, ())
outer()
