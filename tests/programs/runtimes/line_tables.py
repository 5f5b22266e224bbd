"""Prints, for each code object of some modules, a line of JSON: the line table, and the line of each instruction."""

import argparse
import asyncio.base_events
import dis
import json
import sys
from types import CodeType


def show(code: CodeType) -> None:
    if sys.version_info >= (3, 10):
        table = code.co_linetable
        starts = {start: line for start, _, line in code.co_lines()}
    else:
        table = code.co_lnotab
        starts = dict(dis.findlinestarts(code))
    lines = [starts[0]]
    for offset in range(2, len(code.co_code), 2):
        lines.append(starts.get(offset, lines[-1]))
    print(json.dumps([sys.version_info.minor, list(table), code.co_firstlineno, lines]))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            show(constant)


for module in (argparse, asyncio.base_events):
    with open(module.__file__, encoding="utf-8") as source:
        show(compile(source.read(), module.__file__, "exec"))
