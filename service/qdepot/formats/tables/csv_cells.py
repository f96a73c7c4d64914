"""Encoding and decoding of a state or an action as a cell of a Q-table's CSV."""

import re
from collections.abc import Iterable

import orjson

from qdepot.spaces.encoder import Value
from qdepot.spaces.labels import Label

METADATA_COLUMN = "#qdepot"
STEPS_LEFT_COLUMN = "steps_left"
# A spreadsheet evaluates a cell with one of these prefixes as a formula, unless an apostrophe precedes it.
_FORMULA_PREFIX = re.compile(r"'*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# Text that would not round-trip, and is therefore written as a JSON string.
_NEEDS_JSON = re.compile(rf'\A(?:[\[("\ufeff]|{METADATA_COLUMN}|(?:-?[0-9]+,[0-9]+)?\Z)|[\x00-\x1f;]')


def encode_cell(value: Value) -> str:
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, list) or _NEEDS_JSON.search(value):
        return encode_json_cell(value)
    return "'" + value if _FORMULA_PREFIX.match(value) else value


def encode_json_cell(value: object) -> str:
    """Escape semicolons, which some spreadsheets treat as a delimiter that could start a formula cell."""
    return orjson.dumps(value).decode().replace(";", "\\u003b")


def decode_cell(cell: str, *, is_export: bool) -> object:
    """A cell is decoded as JSON only in an export, which is identified by its METADATA_COLUMN."""
    cell = cell.strip()
    if is_export and cell.startswith(("[", '"')):
        return orjson.loads(cell)
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell) else cell


def needs_json_cells(labels: Iterable[Label]) -> bool:
    return any(isinstance(label, str) and _NEEDS_JSON.search(label) for label in labels)
