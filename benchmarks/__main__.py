"""Runs the benchmarks, or those named, and rewrites their tables in docs/benchmarks.md."""

import importlib
import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADER = "| Case | qdepot | Peers | Target | Met |\n|---|---|---|---|---|\n"
TABLE = re.compile(r"<!-- ([\w.]+) -->\n.*?<!-- /\1 -->", re.DOTALL)
"""The page has one such block for each benchmark module."""


def update_table(name: str, rows: list[str]) -> None:
    table = "".join([f"<!-- {name} -->\n", HEADER, *(f"{row}\n" for row in rows), f"<!-- /{name} -->"])
    PAGE.write_text(TABLE.sub(lambda match: table if match[1] == name else match[0], PAGE.read_text()))


for name in sys.argv[1:] or TABLE.findall(PAGE.read_text()):
    rows = []
    for result in importlib.import_module(f"benchmarks.{name}").measure():
        rows.append(result.format_row())
        print(rows[-1], flush=True)
    update_table(name, rows)
