"""The output of every reader: batches of unparsed cells, dictionary-encoded by column."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from qdepot import limits
from qdepot.data.columns import FLOAT_INTEGER_LIMIT
from qdepot.data.transitions import MISSING
from qdepot.errors import InvalidRows, TooLarge, format_value
from qdepot.formats.readers.row_errors import RowErrors

Parsed = TypeVar("Parsed")
ColumnSelector = Callable[[Sequence[str]], Collection[int]]
"""Takes a header and returns the indices of the columns to read."""

_MIN_VECTORIZED_VALUES = 16


class RawColumn:
    """Row i is `values[codes[i]]`, or null where the code is MISSING. Values are in order of occurrence."""

    def __init__(self, values: Sequence[Any], codes: NDArray[np.integer[Any]]) -> None:
        self._values = values
        self.codes = codes

    @staticmethod
    def from_cells(cells: Sequence[Any]) -> "RawColumn":
        try:
            code_by_value = dict.fromkeys(cells, MISSING)
        except TypeError:  # JSON arrays and objects are unhashable.
            return RawColumn(cells, np.arange(len(cells)))
        code_by_value.pop(None, None)
        distinct = list(code_by_value)
        code_by_value.update(zip(distinct, range(len(distinct)), strict=True))
        code_by_value[None] = MISSING
        return RawColumn(distinct, np.fromiter(map(code_by_value.__getitem__, cells), np.int32, len(cells)))

    def get_values(self, max_count: int | None = None) -> Sequence[Any]:
        return self._values[:max_count]

    @property
    def value_count(self) -> int:
        return len(self._values)

    def has_nested_values(self) -> bool:
        return not {list, dict}.isdisjoint(map(type, self._values))

    def cast_to_numbers(self, decimal_separator: str | None) -> NDArray[Any] | None:
        """The fast path: return the values as int64 or finite float64, or None if they need parsing.

        If `decimal_separator` is None, strings must be integers.
        """
        if len(self._values) < _MIN_VECTORIZED_VALUES:
            return None
        types = set(map(type, self._values))
        with suppress(OverflowError):
            if types == {int}:
                return np.array(self._values, np.int64)
            if types <= {int, float}:
                numbers = np.array(self._values, np.float64)
                return numbers if (np.abs(numbers) < FLOAT_INTEGER_LIMIT).all() else None
        return None

    def cast_to_seconds(self) -> NDArray[np.float64] | None:
        """The fast path: return ISO 8601 values as seconds since the epoch, or None if they need parsing."""
        return None


@dataclass(frozen=True)
class RawBatch:
    """Consecutive rows from `row_offset` on. `columns` has the selected columns, by index in `header`."""

    header: Sequence[str]
    columns: Mapping[int, RawColumn]
    row_offset: int
    line_numbers: Sequence[int] | None = None
    errors: RowErrors | None = None
    """Collects the rejected rows. Without it, the first one raises InvalidRows."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).codes)

    def make_error(self, row_index: int, column_name: str, reason: str) -> InvalidRows:
        location, line = {"row": self.row_offset + row_index + 1}, ""
        if self.line_numbers:
            location["line"], line = self.line_numbers[row_index], f" (line {self.line_numbers[row_index]})"
        detail = f"Row {location['row']}{line}, column {format_value(column_name)}: {reason}."
        return InvalidRows(detail, column=column_name[:200], **location)

    def reject_rows(
        self, mask: NDArray[np.bool_], column_name: str, reason: str | Callable[[int], str]
    ) -> None:
        """Reject the rows in `mask`. A callable `reason` takes the row's index."""
        for row_index in mask.nonzero()[0][: limits.ROW_ERRORS_LISTED].tolist():
            error = self.make_error(row_index, column_name, reason(row_index) if callable(reason) else reason)
            if self.errors is None:
                raise error from None
            self.errors.add_error(error)

    def parse_values(
        self, column: RawColumn, name: str, parse: Callable[[Any], Parsed]
    ) -> list[Parsed | None]:
        """Parse each value, to None if blank. A ValueError rejects the rows that have the value."""
        parsed: list[Parsed | None] = []
        values, error_count = column.get_values(), 0
        for value in values:
            is_blank = value is None or (isinstance(value, str) and not value.strip())
            try:
                parsed.append(None if is_blank else parse(value))
            except ValueError as error:
                self.reject_rows(column.codes == len(parsed), name, str(error))
                parsed.append(None)
                if (error_count := error_count + 1) == limits.ROW_ERRORS_LISTED:
                    break  # The remaining values first occur after all the rows that are listed.
        return parsed + [None] * (len(values) - len(parsed))


def check_row_count(row_count: int) -> None:
    if row_count > limits.UPLOAD_ROWS:
        raise TooLarge(f"The file has more than {limits.UPLOAD_ROWS:,} rows. Send a subset of them.")
