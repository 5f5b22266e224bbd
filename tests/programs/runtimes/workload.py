"""Parses, prints and compares real source files with the standard library, argv[1] times or until killed."""

import argparse
import ast
import difflib
import io
import itertools
import sys
import tokenize


def work(source: str) -> None:
    printed = ast.unparse(ast.parse(source))
    list(tokenize.generate_tokens(io.StringIO(source).readline))
    difflib.SequenceMatcher(None, source.split()[:1500], printed.split()[:1500]).ratio()


with open(argparse.__file__, encoding="utf-8") as file:
    text = file.read()
work(text)
print("ready", flush=True)
for _ in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
    work(text)
