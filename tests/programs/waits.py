"""Waits in known ways, and prints how many microseconds each took by its own clock."""

import os
import threading
import time
from collections.abc import Callable

lock = threading.Lock()
reader, writer = os.pipe()


def on_timer() -> None:
    for _ in range(60):
        time.sleep(0.01)


def on_mutex() -> None:
    lock.acquire()


def on_pipe() -> None:
    os.read(reader, 1)


def hold_then_write() -> None:
    with lock:
        os.write(writer, b"x")
        time.sleep(0.4)
    time.sleep(0.8)
    os.write(writer, b"x")


def timed(wait: Callable[[], None]) -> None:
    start = time.monotonic() - time.thread_time()
    wait()
    print(wait.__name__, round((time.monotonic() - time.thread_time() - start) * 1e6))


# On a busy machine the profiler needs a moment to learn of a new interpreter.
time.sleep(0.4)
timed(on_timer)
threading.Thread(target=hold_then_write).start()
os.read(reader, 1)
timed(on_mutex)
timed(on_pipe)
