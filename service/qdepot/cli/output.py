"""Terminal output. Every line is escaped, since state and action labels are untrusted text."""

import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import IO


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that `text` cannot move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_line(line: str) -> None:
    print(escape_control_characters(line))


def print_stderr(line: str) -> None:
    print(escape_control_characters(line), file=sys.stderr)


def print_json(result: object) -> None:
    """Print `result` as JSON. A model includes only the fields that the service sent."""
    print(json.dumps(result, default=lambda model: model.model_dump(mode="json", exclude_unset=True)))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[escape_control_characters(format_cell(value)) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def format_cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case float():
            return f"{value + 0.0:.6g}"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case _:
            return str(value)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def open_standard_output() -> Iterator[IO[bytes]]:
    """Yield a binary stream. For a terminal, its content is decoded and escaped."""
    if sys.stdout.isatty():
        yield (buffer := io.BytesIO())
        for line in buffer.getvalue().decode().removesuffix("\n").split("\n"):
            print_line(line)
    else:
        # Not sys.stdout.buffer, which is raw under PYTHONUNBUFFERED and may then do a partial write.
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            yield stdout
