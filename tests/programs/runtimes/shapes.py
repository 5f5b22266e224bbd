"""Known chains of Python calls. `shapes.py SHAPE` takes the name "steady" once it has started up."""

import asyncio
import concurrent.futures
import gc
import importlib
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator

SECONDS = float(os.environ.get("SECONDS_OF_CPU", "0.7"))


def spin(seconds: float = SECONDS) -> int:
    total = 0
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for number in range(20_000):  # the loop
            total += number  # the loop
    return total


def compress() -> None:
    data = os.urandom(1 << 16).translate(b"ACGT" * 64)
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        zlib.compress(data)


class Base:
    def middle(self, leaf: Callable[[], object]) -> None:
        leaf()


class Cart(Base):
    pass


def outer(leaf: Callable[[], object] = spin) -> None:
    Cart().middle(leaf)  # the call


def callback() -> None:
    sorted([SECONDS], key=spin)


def threads() -> None:
    """The two that work are at the far end of a long list, and one of them has released the GIL."""
    done = threading.Event()
    workers = [threading.Thread(target=outer, args=(leaf,)) for leaf in (spin, compress)]
    for thread in workers + [threading.Thread(target=done.wait) for _ in range(40)]:
        thread.start()
    for thread in workers:
        thread.join()
    done.set()


def forks() -> None:
    def fork() -> None:
        if os.fork() == 0:
            outer()
            call_process("leaving")
            os._exit(0)
        os.wait()

    fork()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(fork).result()


def produce() -> Iterator[int]:
    yield spin()


def relay() -> Iterator[int]:
    yield from produce()


def generators() -> None:
    for _ in relay():
        pass


async def fetch() -> None:
    await asyncio.sleep(0)
    spin()


async def serve() -> None:
    await fetch()


def coroutines() -> None:
    asyncio.run(serve())


class Built:
    def __init__(self, seconds: float) -> None:
        spin(seconds)


def constructors() -> None:
    """Often enough for the interpreter to specialize the call, which puts a frame of its own in between."""
    for _ in range(200):
        Built(SECONDS / 200)


def größe() -> None:
    合计()


def 合计() -> None:
    𠀀()


def 𠀀() -> None:
    spin()


def recurse(depth: int = 300) -> None:
    if depth:
        recurse(depth - 1)
    else:
        spin()


def bottomless() -> None:
    sys.setrecursionlimit(10_000)
    recurse(3000)


def even() -> None:
    spin(0.002)


def odd() -> None:
    spin(0.002)


def reuse() -> None:
    """Each function is freed before the next is made, and calls what its number says. Prints how many had an address
    that an earlier one had."""
    addresses = []
    gc.freeze()
    for number in range(1000, 1400):
        scope = {"leaf": odd if number % 2 else even}
        exec(f"def made_{number}(): leaf()", scope)
        addresses.append(id(scope[f"made_{number}"].__code__))
        scope[f"made_{number}"]()
        scope.clear()
        # A free-threaded build frees code only here.
        gc.collect()
    print(len(addresses) - len(set(addresses)))


def named_threads() -> None:
    class Worker(threading.Thread):
        def __init__(self) -> None:
            self.first = "Wrong"
            super().__init__(name="a name of more than fifteen bytes", target=spin, args=(SECONDS / 2,))

    plain = threading.Thread(name="größe", target=outer, args=(lambda: spin(SECONDS / 2),))
    # Asking for it gives the object a real dictionary.
    assert plain.__dict__
    for thread in (Worker(), plain):
        thread.start()
        thread.join()


async def clean_up() -> None:
    try:
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        spin()


async def wait_for_it() -> None:
    await clean_up()


async def cancel() -> None:
    task = asyncio.ensure_future(wait_for_it())
    await asyncio.sleep(0)
    task.cancel()
    await task


def cancelled() -> None:
    asyncio.run(cancel())


def greenlets() -> None:
    gevent = importlib.import_module("gevent")

    def job() -> None:
        for _ in range(35):
            spin(SECONDS / 70)
            gevent.sleep(0)

    gevent.joinall([gevent.spawn(job), gevent.spawn(job)])


def subinterpreter() -> None:
    source = f"""
import time
def inner():
    end = time.thread_time() + {SECONDS}
    while time.thread_time() < end:
        sum(range(10_000))
inner()"""
    interpreters = importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreter = interpreters.create()
    interpreters.run_string(interpreter, source)
    interpreters.destroy(interpreter)


def warm_up() -> None:
    pass


def sleeps() -> None:
    for _ in range(100):
        time.sleep(0.01)


def call_process(name: str) -> None:
    with open("/proc/self/comm", "w", encoding="ascii") as comm:
        comm.write(name)


def steady(shape: str) -> None:
    if shape == "greenlets":
        importlib.import_module("gevent")
    spin(float(os.environ.get("SECONDS_OF_WARM_UP", "0.4")))
    call_process("steady")
    if shape == "native":
        outer(compress)
    else:
        globals()[shape]()
    call_process("leaving")


steady(sys.argv[1])
