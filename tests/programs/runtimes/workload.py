"""Parses, prints and compares real source files with the standard library, until it is killed."""

import argparse
import ast
import difflib
import io
import tokenize


def work(source: str) -> None:
    printed = ast.unparse(ast.parse(source))
    list(tokenize.generate_tokens(io.StringIO(source).readline))
    difflib.SequenceMatcher(None, source.split()[:1500], printed.split()[:1500]).ratio()


with open(argparse.__file__, encoding="utf-8") as file:
    text = file.read()
work(text)
print("ready", flush=True)
while True:
    work(text)
