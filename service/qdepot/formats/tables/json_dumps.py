"""Reads the JSON that programs write for a Q-table: nested dicts and lists, and pandas' orientations."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from qdepot import limits
from qdepot.data.column_names import normalize_column_name
from qdepot.errors import Invalid, format_value
from qdepot.formats.tables.builder import ParsedTable
from qdepot.formats.tables.column_roles import ACTION_NAME, STATE_NAME
from qdepot.formats.tables.costs import check_caption
from qdepot.formats.tables.from_numpy import build_from_arrays
from qdepot.formats.tables.from_sheet import read_sheet
from qdepot.formats.tables.segments import make_segment
from qdepot.formats.tables.sheet import Sheet, check_sheet_size
from qdepot.schemas.policies import ImportQuery

_NUMBER_TYPES = {int, float, type(None)}
_TABLE_KEY = re.compile("q(?:table|values|matrix)?|table|(?:optimal)?policy")
_MAX_WRAPPER_KEYS = 50


def read_json_dump(data: Any, options: ImportQuery) -> ParsedTable:
    if not isinstance(data, dict) or (key := _find_table_key(data)) is None:
        return _read_table(data, options)
    if options.minimize is None:
        check_caption(key)
    table, others = data[key], [name for name in data if name != key]
    if "actions" in others and (named_rows := _convert_rows_to_objects(table, data["actions"])):
        table = named_rows
        others.remove("actions")
    parsed = _read_table(table, options)
    parsed.layout.ignored += [name[:200] for name in others[: limits.IGNORED_COLUMNS_LISTED]]
    return parsed


def _find_table_key(data: dict[str, Any]) -> str | None:
    """Return the key of the table, in an object that holds it alone or beside metadata."""
    if any(STATE_NAME.fullmatch(normalize_column_name(key)) for key in islice(data, _MAX_WRAPPER_KEYS)):
        return None
    if len(data) == 1 and _is_wrapper(*data.values()):
        return next(iter(data))
    if len(data) > _MAX_WRAPPER_KEYS:
        return None
    keys = [key for key in data if _TABLE_KEY.fullmatch(normalize_column_name(key))]
    tables = [key for key in keys if _is_wrapper(data[key])]
    # Alone, a flat object under the key `policy` is a policy, and not one state's Q-values.
    return next(iter(tables or (keys if len(data) == 1 else ())), None)


def _convert_rows_to_objects(table: Any, actions: Any) -> Any:
    """Return `table` with each row of Q-values as an object by action, or None if they do not correspond."""
    rows = table if isinstance(table, dict) else dict(enumerate(table))
    if not isinstance(actions, list) or not _get_types(actions) <= {str, int, float}:
        return None
    if len(set(actions)) < len(actions) or any(
        type(r) is not list or len(r) != len(actions) for r in rows.values()
    ):
        return None
    return {str(state): dict(zip(actions, row, strict=True)) for state, row in rows.items()}


def _read_table(data: Any, options: ImportQuery) -> ParsedTable:
    if not isinstance(data, list | dict) or not data:
        raise Invalid(f"The table has no states: the JSON is {format_value(data)}.")
    if isinstance(data, dict):
        return read_sheet(_convert_object(data), options)
    sheet = Sheet()
    if _get_types(data) == {dict}:
        _add_records(sheet, data)
        return read_sheet(sheet, options)
    cells = np.array(data, object)
    if _get_types(cells.ravel()) <= _NUMBER_TYPES and options.header is None:
        try:
            q = cells.astype(np.int64 if _get_types(cells.ravel()) == {int} else np.float64)
        except OverflowError:
            raise Invalid("The table contains a number that is too large. Scale it down.") from None
        return build_from_arrays({"q": q}, options)
    is_text_row = isinstance(data[0], list) and _get_types(data[0]) == {str}
    sheet.has_header = is_text_row if options.header is None else options.header
    _add_rows(sheet, data[0] if sheet.has_header else None, data[sheet.has_header :])
    return read_sheet(sheet, options)


def _is_wrapper(value: Any) -> bool:
    """Return whether `value` is a whole table under one key, and not a single state's Q-values."""
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, list | dict) and bool(value) and _get_types(items) <= {list, dict}


def _convert_object(data: dict[str, Any]) -> Sheet:
    sheet, values = Sheet(), list(data.values())
    types = _get_types(values)
    if {"columns", "data"} <= data.keys() <= {"columns", "index", "data"} and types == {list}:
        if "index" in data:
            sheet.add_column("", [make_segment(data["index"])])
        _add_rows(sheet, data["columns"], data["data"])
    elif types in ({list}, {dict}) and any(map(_is_column_name, data)):
        row_keys = _list_keys(values) if types == {dict} else []
        for name, cells in data.items():
            sheet.add_column(name, [make_segment([*map(cells.get, row_keys)] if row_keys else list(cells))])
    else:
        sheet.is_state_named = False
        sheet.add_column("state", [make_segment(list(data))])
        if types == {dict}:
            _add_records(sheet, values)
        elif types == {list}:
            _add_rows(sheet, list(range(len(values[0]))), values)
        elif types <= {str, int, type(None)}:
            sheet.add_column("action", [make_segment(values)])
        else:
            example = '{"low": {"wait": 0.1, "order": 0.9}}'
            raise Invalid(f"Each state must have an action, or a Q-value for each action, as in {example}.")
    if len(set(map(len, sheet.columns))) > 1:
        raise Invalid("The table's columns differ in length. Give each a value or null for every row.")
    return sheet


def _is_column_name(key: str) -> bool:
    return any(pattern.fullmatch(normalize_column_name(key)) for pattern in (STATE_NAME, ACTION_NAME))


def _add_records(sheet: Sheet, records: Sequence[dict[str, Any]]) -> None:
    names = _list_keys(records)
    check_sheet_size(len(records), len(names))
    for name in names:
        sheet.add_column(name, [make_segment([record.get(name) for record in records])])


def _add_rows(sheet: Sheet, titles: Any, rows: Sequence[Any]) -> None:
    """Add columns with `titles`, or numbered from 1 if that is None."""
    first = rows[0] if titles is None else titles
    width = len(first) if isinstance(first, list) else 1
    for index, row in enumerate([first, *rows]):
        if type(row) is not list or len(row) != width:
            raise Invalid(f"Row {max(index, 1)} is {format_value(row)}, not a list of length {width}.")
    check_sheet_size(len(rows), width)
    for index, title in enumerate(range(1, width + 1) if titles is None else titles):
        sheet.add_column(title, [make_segment([row[index] for row in rows])])


def _list_keys(objects: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(objects)))


def _get_types(values: Iterable[Any]) -> set[type]:
    return set(map(type, values))
