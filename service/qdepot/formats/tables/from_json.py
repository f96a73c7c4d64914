"""Reads a Q-table from JSON: an export's `states`, `actions` and `q`, or a dump of dicts or lists."""

import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import Invalid, MalformedJson, format_value
from qdepot.formats.readers.json_reader import check_encodable, describe_json_error
from qdepot.formats.tables.builder import ParsedTable, build_labeled_table, check_cell_count, validate_model
from qdepot.formats.tables.json_dumps import read_json_dump
from qdepot.formats.tables.json_matrices import extract_matrices
from qdepot.schemas.policies import ImportQuery, TableLayout
from qdepot.schemas.table_files import TableMetadata

_ARRAY_TYPES: dict[str, tuple[type, set[type], str]] = {
    "q": (np.float64, {float, int, type(None)}, "a number or null"),
    "later_q": (np.float64, {float, int, type(None)}, "a number or null"),
    "visits": (np.int64, {int}, "an integer"),
    "legal": (np.bool_, {bool}, "true or false"),
    "terminal": (np.bool_, {bool}, "true or false"),
}


def read_json(file: IO[bytes], options: ImportQuery) -> ParsedTable:
    data = _load_json(file.read(), options.encoding)
    is_export = isinstance(data, dict) and (
        isinstance(data.get("q"), list | np.ndarray) or {"states", "actions"} <= data.keys()
    )
    if not is_export or {"state", "action"} <= data.keys():
        return read_json_dump(data, options)
    for name in ("states", "actions", "q"):
        if not isinstance(data.get(name), list | np.ndarray):
            example = '{"states": […], "actions": […], "q": [[…]]}'
            raise Invalid(f"The table has no list of {name}. Send {example}.")
    states, actions = data.pop("states"), data.pop("actions")
    check_cell_count(len(states) * len(actions))
    arrays = {name: _parse_array(name, data.pop(name), len(actions)) for name in _ARRAY_TYPES if name in data}
    table = build_labeled_table(states, actions, arrays, validate_model(TableMetadata, data, "The table"))
    return ParsedTable(table, TableLayout(kind="export"))


def _load_json(content: bytes, encoding: str | None) -> Any:
    try:
        remainder, matrices = (content, {}) if encoding else extract_matrices(content)
        if matrices:
            with suppress(ValueError):
                data = _parse_text(remainder.decode("utf-8-sig"))
                is_top_level = isinstance(data, dict) and all(data.get(name) == name for name in matrices)
                if is_top_level and "states" in data:
                    return data | matrices
        return _parse_text(content.decode(encoding or "utf-8").removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise MalformedJson(f"The table is not valid JSON: {describe_json_error(error)}.") from None


def _parse_text(text: str) -> Any:
    """Parse JSON or JSON Lines. Not with orjson, which allocates many times the size and rejects NaN."""
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        data = [json.loads(line) for line in text.split("\n") if line.strip()]
    if "\\ud" in text or "\\uD" in text:
        check_encodable(data)
    return data


def _parse_array(name: str, rows: Any, width: int) -> NDArray[Any]:
    if isinstance(rows, np.ndarray):
        return rows
    if not isinstance(rows, list):
        raise Invalid(f"{name} must be a list, with an entry for each state.")
    if name == "later_q":
        if not all(type(stages) is list and len(stages) == len(rows[0]) for stages in rows):
            raise Invalid("later_q must have, for each state, a row of Q-values for each later step.")
        shape = len(rows), len(rows[0]) if rows else 0, width
        return _parse_rows(name, list(chain.from_iterable(rows)), width).reshape(shape)
    return _parse_rows(name, rows, width)


def _parse_rows(name: str, rows: list[Any], width: int) -> NDArray[Any]:
    dtype, cell_types, expected = _ARRAY_TYPES[name]
    if name == "terminal":
        cells, width = rows, 1
    else:
        _raise_problems(
            f"{name}[{index}] is {format_value(row)}, not a list of length {width}."
            for index, row in enumerate(rows)
            if type(row) is not list or len(row) != width
        )
        cells = list(chain.from_iterable(rows))
    if not set(map(type, cells)) <= cell_types:
        _raise_problems(
            f"{name}[{index // width}] contains {format_value(cell)}, not {expected}."
            for index, cell in enumerate(cells)
            if type(cell) not in cell_types
        )
    try:
        array: NDArray[Any] = np.array(cells, dtype)
    except OverflowError:
        raise Invalid(f"{name} contains a number that is too large. Scale it down.") from None
    return array if name == "terminal" else array.reshape(len(rows), width)


def _raise_problems(problems: Iterable[str]) -> None:
    if detail := " ".join(islice(problems, limits.ROW_ERRORS_LISTED)):
        raise Invalid(detail)
