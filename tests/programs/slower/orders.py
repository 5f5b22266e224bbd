"""slow: format_invoice has libraries do four times the work. contended: threads queue in reserve_stock."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

stock = threading.Semaphore()
ITEMS = [{"name": f"item {number * 7919 % 101}", "price": number * 1.37} for number in range(100)]


def parse_order() -> int:
    return sum(int(word) for word in ("12 " * 1000).split())


def price_order() -> float:
    return sum(item["price"] * 1.2 for item in ITEMS * 20)


def format_invoice(copies: int) -> None:
    for _ in range(copies):
        json.loads(json.dumps(ITEMS, indent=2))


def handle(copies: int) -> None:
    parse_order()
    price_order()
    format_invoice(copies)


def serve(copies: int) -> None:
    for _ in range(500):
        handle(copies)


def write_ledger() -> None:
    time.sleep(0.01)


def reserve_stock(_: int) -> None:
    with stock:
        write_ledger()


if sys.argv[1] == "contended":
    with ThreadPoolExecutor(4) as workers:
        list(workers.map(reserve_stock, range(150)))
else:
    serve(4 if sys.argv[1] == "slow" else 1)
