"""The storage of a table column's cells, in runs that keep the form in which a reader produced them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.formats.readers.raw_batch import RawColumn

Segment = NDArray[np.float64] | RawColumn
"""Consecutive cells of a column. An array holds numbers that the file wrote as floats, and NaN for null."""

_NULL_CELLS = {"", "nan", "null", "none", "na", "n/a", "#n/a"}


def make_segment(cells: Sequence[Any]) -> Segment:
    """Return a segment for typed cells, such as JSON values."""
    types = set(map(type, cells))
    if float in types and types <= {float, int, type(None)}:
        with suppress(OverflowError):
            return np.array(cells, np.float64)
    return RawColumn.from_cells(cells)


def count_cells(segment: Segment) -> int:
    return len(segment.codes if isinstance(segment, RawColumn) else segment)


def get_cells(segment: Segment, rows: slice = slice(None)) -> list[Any]:
    if not isinstance(segment, RawColumn):
        return list(segment[rows].tolist())
    codes = segment.codes[rows].tolist()
    values = [*segment.get_values(max(codes, default=-1) + 1), None]
    return [values[code] for code in codes]


def match_text_cells(segment: Segment, predicate: Callable[[str], object]) -> NDArray[np.bool_]:
    if not isinstance(segment, RawColumn):
        return np.zeros(len(segment), bool)
    matches = [isinstance(value, str) and bool(predicate(value)) for value in segment.get_values()]
    return np.array([*matches, False]).take(segment.codes)


def select_cells(segment: Segment, mask: NDArray[np.bool_]) -> Segment:
    if mask.all():
        return segment
    if not isinstance(segment, RawColumn):
        return segment[mask]
    return RawColumn.from_cells(take_objects(segment.get_values(), segment)[mask].tolist())


def take_objects(values: Sequence[Any], segment: RawColumn) -> NDArray[np.object_]:
    """Return each row's entry of `values`, which correspond to the segment's distinct values."""
    return np.fromiter([*values, None], object, len(values) + 1).take(segment.codes)


def is_null_cell(cell: Any) -> bool:
    return cell.strip().lower() in _NULL_CELLS if isinstance(cell, str) else cell is None or cell != cell
