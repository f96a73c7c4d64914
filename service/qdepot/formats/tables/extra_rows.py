"""The layout step for rows: finds those that hold units, a note or a statistic, and are not states."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdepot.data.column_names import normalize_column_name
from qdepot.errors import Invalid, format_value
from qdepot.formats.cell_parser import parse_tuple_reprs
from qdepot.formats.tables.segments import is_null_cell
from qdepot.formats.tables.sheet import Column, Sheet

_STATISTICS: dict[str, Sequence[Callable[[NDArray[np.float64]], Any]]] = {
    "sum": [np.sum],
    "mean": [np.mean],
    "median": [np.median],
    "minimum": [np.min],
    "maximum": [np.max],
    "deviation": [np.std, lambda values: np.std(values, ddof=min(1, len(values) - 1))],
    "count": [len],
}
_STATISTIC_LABEL = re.compile(
    r"\W*+(?:(?:grand|sub|overall|column)[ _-]?)?(?:(?P<sum>totals?|sum|summe|gesamt)"
    r"|(?P<mean>mean|average|avg)|(?P<median>median)|(?P<minimum>min(?:imum)?)|(?P<maximum>max(?:imum)?)"
    r"|(?P<deviation>sd|stde?v?)|(?P<count>count))(?:[ _][a-z]++| \(.*+)?\W*+",
    re.IGNORECASE,
)
_UNIT_LABEL = re.compile(r"\W*+units?\W*+|\s*+[(\[](?:[^\W\d]|[%$€£¥°])[^,)\]]*+[)\]]\s*+", re.IGNORECASE)
_RARE_STATE_NAMES = ("total", "totals", "grandtotal", "sum", "mean")
"""Unlike `average` and `max`, these are ambiguous even if the row's numbers do not match."""
_DIGIT = re.compile("[0-9]")
_MAX_ANNOTATION_ROWS = 3
_MAX_LABELED_ROWS = 20
_MAX_COLUMNS = 32
"""The first columns of a wide table are evidence enough."""
_SAMPLE_ROWS = 50
_MAX_LABELED_P_VALUE, _MAX_UNLABELED_P_VALUE = 0.01, 1e-4
"""The significance levels for a row's match with a statistic that it names, or does not name."""


class ExtraRow(NamedTuple):
    row_index: int
    content: str
    """What the row holds, if it is not a state."""
    is_certain: bool


@np.errstate(over="ignore", invalid="ignore")  # A statistic that overflows matches nothing.
def find_extra_rows(sheet: Sheet) -> list[ExtraRow]:
    columns = [column for column in sheet.columns[:_MAX_COLUMNS] if column.kind != "empty"]
    if sheet.row_count < 2 or not columns:
        return []
    rows = {row.row_index: row for row in _iter_annotation_rows(sheet, columns)}
    rows |= {row.row_index: row for row in _iter_statistic_rows(sheet, columns, list(rows))}
    return sorted(rows.values())


def select_ignored_rows(sheet: Sheet, ignore_rows: str | None) -> list[int]:
    """Return the indices of the rows that `ignore_rows` lists, or if it is None, of the extra rows."""
    if ignore_rows is not None:
        numbers = sorted({int(number) for number in ignore_rows.replace(",", " ").split()})
        if invalid := [number for number in numbers if not 1 <= number <= sheet.row_count]:
            raise Invalid(f"?ignore_rows= lists {invalid[0]}, but the rows are 1 to {sheet.row_count}.")
        return [number - 1 for number in numbers]
    rows = find_extra_rows(sheet)
    if not all(row.is_certain for row in rows):
        raise make_extra_row_error(sheet, rows)
    return [row.row_index for row in rows]


def make_extra_row_error(sheet: Sheet, rows: Sequence[ExtraRow]) -> Invalid:
    index, content, _ = min(rows, key=lambda row: row.is_certain)
    cells = [column.get_cell(index) for column in sheet.columns[:4]]
    line = f" (line {sheet.line_numbers[index]})" if sheet.line_numbers else ""
    numbers = ",".join(str(row.row_index + 1) for row in rows)
    return Invalid(
        f"Row {index + 1}{line}, {format_value(cells)}, may hold {content}, or a state. Send "
        f"?ignore_rows={numbers} to leave it out, or ?ignore_rows= with no value to keep every row.",
        row=index + 1,
    )


def is_extra_row_label(label: object) -> bool:
    return isinstance(label, str) and bool(_STATISTIC_LABEL.fullmatch(label) or _UNIT_LABEL.fullmatch(label))


def _iter_annotation_rows(sheet: Sheet, columns: Sequence[Column]) -> Iterator[ExtraRow]:
    """Yield the first rows that have no cell like the others of its column, and last rows of only a label."""
    max_count = min(_MAX_ANNOTATION_ROWS, sheet.row_count // 2)
    for index in range(max_count):
        filled = [column for column in columns if not is_null_cell(column.get_cell(index))]
        units = [column for column in filled if _is_unit(column, index)]
        others = [column for column in filled if column not in units and not _is_atypical(column, index)]
        if len(others) == len(filled) or not all(_is_unrepeated(column, index) for column in others):
            break
        has_no_values = filled == columns[:1] != columns
        replaces_floats = sum(column.kind == "float" for column in filled) >= 2
        yield ExtraRow(index, "units", has_no_values or replaces_floats or units == filled)
    for index in range(sheet.row_count - 1, sheet.row_count - 1 - max_count, -1):
        has_values = not all(is_null_cell(column.get_cell(index)) for column in columns[:0:-1])
        if has_values or len(columns) == 1 or not _is_atypical(columns[0], index):
            break
        yield ExtraRow(index, "a note", True)


def _iter_statistic_rows(sheet: Sheet, columns: Sequence[Column], skipped: list[int]) -> Iterator[ExtraRow]:
    """Yield the first and last rows that name a statistic, subtotals, and a last row that equals one."""
    labels = _find_statistic_labels(columns)
    numeric = [column for column in columns if column.has_mostly_numbers]
    rows = np.delete(np.arange(sheet.row_count), skipped)
    edges = {int(i) for order in (rows, rows[::-1]) for i in takewhile(labels.__contains__, order[:-1])}
    totals = sorted(index for index, (statistic, _) in labels.items() if statistic == "sum")
    others = rows[~np.isin(rows, [*edges, *totals])]
    for previous, index in pairwise([-1, *totals]):
        block = others[(previous < others) & (others < index)]
        if len(block) > 1 and _compute_p_value(numeric[-1:], index, block, "sum") is not None:
            yield ExtraRow(index, "the sum of other rows", False)
    # Alone, a row named `max` may be a state whose Q-values have saturated.
    has_aggregate = any(labels[index][0] in ("sum", "mean") for index in edges)
    for index in edges:
        statistic, column = labels[index]
        p_value = _compute_p_value(numeric, index, others, statistic)
        is_atypical = _is_atypical(column, index)
        is_rare_state = (
            column is columns[0] and normalize_column_name(column.get_cell(index)) in _RARE_STATE_NAMES
        )
        if p_value is not None or is_atypical or is_rare_state:
            is_significant = p_value is not None and (is_atypical or p_value < _MAX_LABELED_P_VALUE)
            yield ExtraRow(index, f"the {statistic} of other rows", is_significant and has_aggregate)
    if len(rows) > 4 and (last := int(rows[-1])) not in labels:
        for statistic in ("sum", "mean"):
            p_value = _compute_p_value(numeric, last, rows[:-1], statistic)
            if p_value is not None and p_value < _MAX_UNLABELED_P_VALUE:
                yield ExtraRow(last, f"the {statistic} of other rows", False)


def _find_statistic_labels(columns: Sequence[Column]) -> dict[int, tuple[str, Column]]:
    """Return, by row index, the statistic that a cell names and that cell's column."""
    labels: dict[int, tuple[str, Column]] = {}
    for column in columns:
        if column.kind == "text" or not column.is_numeric:
            rows = column.find_text_rows(_STATISTIC_LABEL.fullmatch)
            for index in {*rows[:_MAX_LABELED_ROWS].tolist(), *rows[-_MAX_LABELED_ROWS:].tolist()}:
                match = _STATISTIC_LABEL.fullmatch(column.get_cell(index))
                labels.setdefault(index, (str(match and match.lastgroup), column))
    return labels


def _compute_p_value(
    columns: Sequence[Column], index: int, others: NDArray[np.int64], statistic: str
) -> float | None:
    """Return the probability that row `index` matches `statistic` of `others` at random; None for no match.

    A column contributes the larger of two fractions: of its values, and of its range, that are as close
    to the row's number as the statistic is. A column in which the row has no number is skipped.
    """
    p_value = None
    for column in reversed(columns):
        if not np.isfinite(number := float(column.unchecked_numbers[index])):
            continue
        values = column.unchecked_numbers[others]
        if not len(values := values[np.isfinite(values)]):
            return None
        rounding = _find_resolution([number]) * (np.sqrt(len(values)) if statistic == "sum" else 1) / 2
        error = min(abs(float(compute(values)) - number) for compute in _STATISTICS[statistic])
        if not error <= rounding + 1e-9 * abs(number):
            return None
        margin = max(error, _find_resolution([number, *values[:_SAMPLE_ROWS].tolist()]) / 2)
        # These statistics are always one of the values, which is no evidence against them.
        tie_count = int(np.count_nonzero(np.abs(values - number) <= margin))
        tie_count -= statistic in ("minimum", "maximum", "median")
        width = max(float(np.ptp(np.append(values, number))), 2 * margin, sys.float_info.min)
        tie_fraction = min(tie_count, 1) if statistic == "sum" else tie_count / len(values)
        p_value = (1 if p_value is None else p_value) * max(tie_fraction, 2 * margin / width)
    return p_value


def _find_resolution(numbers: Sequence[float]) -> float:
    """Return the value of the last digit that any of `numbers` has, such as 0.01 for 2.05."""
    return 10.0 ** min(int(Decimal(repr(number)).as_tuple().exponent) for number in numbers)


def _is_atypical(column: Column, index: int) -> bool:
    """Return whether the cell is text among numbers or tuples, or the only label without a digit."""
    cell = column.get_cell(index)
    if not isinstance(cell, str) or is_null_cell(cell) or column.peek_number(cell) is not None:
        return False
    if not (others := _sample_other_cells(column, index)):
        return False
    if 2 * sum(column.peek_number(other) is not None for other in others) > len(others):
        return True
    if parse_tuple_reprs(others):
        return not parse_tuple_reprs([cell])
    return len(others) > 1 and not _DIGIT.search(cell) and all(_DIGIT.search(str(x)) for x in others)


def _is_unit(column: Column, index: int) -> bool:
    """Return whether the cell, and no other of its column, is like `units` or `(kg)`."""
    return bool(_UNIT_LABEL.fullmatch(str(column.get_cell(index)))) and not any(
        _UNIT_LABEL.fullmatch(str(cell)) for cell in _sample_other_cells(column, index)
    )


def _is_unrepeated(column: Column, index: int) -> bool:
    """Return whether the cell is a label that occurs once, in a column whose other labels repeat."""
    others = list(map(str, _sample_other_cells(column, index)))
    is_unique = not column.has_mostly_numbers and str(column.get_cell(index)) not in others
    return is_unique and len(set(others)) < len(others)


def _sample_other_cells(column: Column, index: int) -> list[Any]:
    """Return the first cells that are not null, apart from row `index` and the labels of statistics."""
    cells = (cell for row, cell in enumerate(column.get_cells(stop=_SAMPLE_ROWS)) if row != index)
    return [cell for cell in cells if not is_null_cell(cell) and not _STATISTIC_LABEL.fullmatch(str(cell))]
