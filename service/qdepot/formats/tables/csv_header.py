"""Finds the first line of a table in a CSV, and decides whether it is a header."""

import math
from collections.abc import Sequence
from itertools import pairwise

from qdepot.data.column_names import normalize_column_name
from qdepot.errors import Invalid, format_value
from qdepot.formats.cell_parser import parse_infinity, parse_tuple_reprs
from qdepot.formats.number_parser import parse_number_candidates
from qdepot.formats.tables.column_roles import STATE_NAME, get_name_stem
from qdepot.formats.tables.segments import is_null_cell

Line = list[str]


def find_first_line(lines: list[Line]) -> tuple[tuple[float, ...], int]:
    """Choose the first line with `state` among other cells, or else the first that is not a title."""
    candidates = [(index, cells) for index, cells in enumerate(lines) if any(map(str.strip, cells[1:]))]
    for index, cells in candidates:
        if _has_state_name(cells):
            return (2, len(cells)), index
    for (index, cells), (_, next_cells) in pairwise(candidates):
        if len(cells) == len(next_cells):
            pairs = zip(cells[1:], next_cells[1:], strict=True)
            is_full = all(cell.strip() or not below.strip() for cell, below in pairs)
            is_mostly_full = 2 * sum(bool(cell.strip()) for cell in cells) > len(cells)
            is_full |= is_mostly_full and all(map(_is_value, next_cells[1:]))
            if is_full or all(map(_is_value, cells)) or _is_like_next_label(cells, next_cells):
                return (1, _is_fully_split(next_cells), -index, len(cells)), index
    if candidates:
        return (0, 1, _is_fully_split(candidates[0][1])), candidates[0][0]
    return (0, 0), next((index for index, cells in enumerate(lines) if any(map(str.strip, cells))), 0)


def detect_header(first: Line, following: Sequence[Line]) -> bool:
    """Return whether `first` names the columns. Raise Invalid if it could be a header or a row."""
    corner, *cells = first
    rows = [row for row in following if len(row) == len(first) and any(map(str.strip, row))]
    if _has_state_name(first) or not all(map(_is_value, cells)) or not any(map(str.strip, cells)):
        if _has_state_name(first) or not _has_recurring_label(first, rows):
            return not (rows and parse_tuple_reprs([corner, *(row[0] for row in rows)]))
        raise _make_header_error(first)
    has_corner_number = bool(parse_number_candidates(corner) or parse_infinity(corner))
    if rows and not has_corner_number and _is_like_next_label(first, rows[0]):
        return False
    numbers = [_parse_number(cell) for cell in (first if has_corner_number else cells) if cell.strip()]
    is_ascending = all(a < b for a, b in pairwise(numbers))
    are_integers = not any(map(_has_fraction_notation, first[not has_corner_number :]))
    has_float_rows = any(_has_fraction_notation(cell) for row in rows for cell in row[1:])
    if has_corner_number:
        if not (are_integers and is_ascending):
            return False
        if has_float_rows and numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1))):
            return True
    elif not are_integers and any(_has_fraction_notation(row[0]) for row in rows):
        raise _make_header_error(first)  # The corner may be a missing or mistyped Q-value.
    elif not corner.strip():
        if all(row[0].strip() for row in rows):
            return True
    elif (are_integers and is_ascending) or (rows and all(parse_number_candidates(row[0]) for row in rows)):
        return True
    raise _make_header_error(first)


def _has_recurring_label(first: Line, rows: Sequence[Line]) -> bool:
    """Return whether a text cell of `first` is also in its column of another row, as a label would be."""
    indices = [index for index, cell in enumerate(first) if not _is_value(cell)]
    return any(row[index] == first[index] for row in rows if row != first for index in indices)


def _make_header_error(first: Line) -> Invalid:
    return Invalid(
        f"The table's first row, {format_value(first)}, looks like values. Send ?header=false if it is a "
        "row like the others, or ?header=true if it names the columns."
    )


def _has_state_name(cells: Line) -> bool:
    return any(STATE_NAME.fullmatch(normalize_column_name(cell)) for cell in cells)


def _is_value(cell: str) -> bool:
    return is_null_cell(cell) or bool(parse_number_candidates(cell) or parse_infinity(cell))


def _is_like_next_label(cells: Line, next_cells: Line) -> bool:
    """Return whether both lines start with labels of one series, such as S1 and S2."""
    stem = get_name_stem(cells[0])
    return "0" in stem and stem == get_name_stem(next_cells[0])


def _is_fully_split(cells: Line) -> bool:
    """Splitting 0,1;0,9 at its decimal commas leaves the true delimiter inside a cell."""
    return not any(";" in cell or "\t" in cell or "|" in cell for cell in cells)


def _has_fraction_notation(cell: str) -> bool:
    return bool(parse_number_candidates(cell)) and any(mark in cell for mark in ".,eE")


def _parse_number(cell: str) -> float:
    return next(iter(parse_number_candidates(cell).values()), math.nan)
