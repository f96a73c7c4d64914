"""Named columns of cells: the form in which every tabular file format reaches the layout step."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qdepot.data.column_names import normalize_column_name, split_words
from qdepot.errors import InvalidRows
from qdepot.formats.cell_parser import CellParser, parse_infinity, parse_tuple_reprs
from qdepot.formats.number_parser import parse_number_candidates
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.formats.readers.row_errors import RowErrors
from qdepot.formats.tables.builder import check_cell_count
from qdepot.formats.tables.csv_cells import decode_cell
from qdepot.formats.tables.segments import (
    Segment,
    count_cells,
    get_cells,
    is_null_cell,
    match_text_cells,
    select_cells,
    take_objects,
)

ColumnKind = Literal["empty", "text", "integer", "float"]

_SAMPLE_SIZE = 200
_MAX_FILE_CELLS_PER_CELL = 4
_COLUMN_OVERHEAD_ROWS = 100
"""Inferring a column's role costs about as much as parsing this many cells."""
_NUMBER_LIKE = re.compile(r"^\W*(?:[0-9]|inf(?:inity)?$|∞)|[0-9][.,][0-9]", re.IGNORECASE)


@dataclass(eq=False)
class Sheet:
    parser: CellParser = field(default_factory=CellParser)
    has_header: bool = True
    is_export: bool = False
    """Whether the cells are those of qdepot's CSV export, which may be JSON."""
    is_state_named: bool = True
    """False if the reader made the state column from the keys of a JSON object."""
    caption: str = ""
    """The text that describes the table: its title lines, its JSON key or its units."""
    minimize: bool = False
    """Whether the best action has the lowest number."""
    columns: list["Column"] = field(default_factory=list)
    line_numbers: Sequence[int] | None = None
    """By the index of the row in the file."""
    file_rows: NDArray[np.int64] | None = None
    """Each row's index in the file, if some were dropped."""
    errors: RowErrors | None = None
    """Collects the invalid rows of the columns that are read. Without it, each column raises its own."""

    @property
    def row_count(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def add_column(self, title: Any, segments: list[Segment]) -> None:
        self.columns.append(Column(self, len(self.columns), title, segments))

    def drop_rows(self, indices: Sequence[int]) -> "Sheet":
        """Return a copy without these rows, whose errors still give a row's position in the file."""
        is_kept = np.ones(self.row_count, bool)
        is_kept[list(indices)] = False
        sheet = replace(self, columns=[], file_rows=np.flatnonzero(is_kept))
        for column in self.columns:
            masks = np.split(is_kept, np.cumsum(list(map(count_cells, column.segments)))[:-1])
            sheet.add_column(column.title, list(map(select_cells, column.segments, masks)))
        return sheet

    @contextmanager
    def collect_errors(self) -> Iterator[RowErrors]:
        """Raise the block's invalid rows together at its end, in place of any exception that they caused."""
        outer_errors, errors = self.errors, RowErrors()
        self.errors = errors
        try:
            yield errors
        finally:
            self.errors = outer_errors
            errors.raise_errors()

    def report_errors(self, errors: RowErrors) -> None:
        if self.errors is None:
            errors.raise_errors()
        elif errors:
            self.errors.add_errors(errors)

    def parse_label(self, cell: Any) -> Any:
        """Return a state or an action, or None for a blank cell. Raise ValueError if it is invalid."""
        if not isinstance(cell, str):
            return None if isinstance(cell, float) and math.isnan(cell) else cell
        if not (cell := cell.strip()):
            return None
        value = decode_cell(cell, is_export=self.is_export)
        return self.parser.parse_label(value) if isinstance(value, str) and cell[0] != '"' else value


@dataclass(frozen=True)
class _SheetBatch(RawBatch):
    """Locates the errors of a sheet's rows from `row_offset` on, and has no cells."""

    file_rows: NDArray[np.int64] | None = None

    def make_error(self, row_index: int, column_name: str, reason: str) -> InvalidRows:
        index = self.row_offset + row_index
        index = index if self.file_rows is None else int(self.file_rows[index])
        return RawBatch((), {}, 0, self.line_numbers).make_error(index, column_name, reason)


@dataclass(eq=False)
class Column:
    sheet: Sheet
    index: int
    title: Any
    """The header cell: a string, except in JSON."""
    segments: list[Segment]

    def __len__(self) -> int:
        return sum(map(count_cells, self.segments))

    @cached_property
    def name(self) -> str:
        return str(self.title).strip()

    @cached_property
    def key(self) -> str:
        return normalize_column_name(self.name)

    @cached_property
    def words(self) -> list[str]:
        return split_words(self.name)

    @property
    def reference(self) -> str:
        """The value by which a parameter selects this column: its name, or else its number from 1."""
        return self.name or str(self.index + 1)

    @cached_property
    def kind(self) -> ColumnKind:
        """The type of most cells. A column of numbers that has a typo is not text."""
        if any(isinstance(s, np.ndarray) and _has_fractions(s[:_SAMPLE_SIZE]) for s in self.segments[:1]):
            return "float"
        if not self._sample:
            return "empty"
        if not self.has_mostly_numbers:
            return "text"
        if _has_fractions(np.array(self._sample_numbers)):
            return "float"
        if len(self._sample_numbers) < len(self._sample) or not self.is_numeric:
            return "text"
        return "float" if _has_fractions(self.numbers) else "integer"

    @cached_property
    def has_mostly_numbers(self) -> bool:
        return 2 * len(self._sample_numbers) >= len(self._sample) and not parse_tuple_reprs(self._sample)

    @property
    def has_infinity(self) -> bool:
        return self.kind != "text" and bool(np.isinf(self.unchecked_numbers).any())

    @property
    def is_numeric(self) -> bool:
        """Whether every cell is a number or null."""
        return not self._parsed_numbers[1]

    @property
    def is_annotation(self) -> bool:
        """Whether the column is text, and none of it could be a number in an unsupported notation."""
        return self.kind == "text" and not any(_NUMBER_LIKE.search(str(cell)) for cell in self._sample)

    @property
    def is_written_as_integers(self) -> bool:
        """Whether the cells are like 3, and not like 3.0, which is how programs write Q-values."""
        return self.kind == "integer" and not any(re.search("[.,eE]", str(cell)) for cell in self._sample)

    @property
    def numbers(self) -> NDArray[np.float64]:
        """The cells as numbers, with NaN for null. Any other cell is NaN too, and is reported as an error."""
        numbers, errors = self._parsed_numbers
        self.sheet.report_errors(errors)
        return numbers

    @property
    def unchecked_numbers(self) -> NDArray[np.float64]:
        """`numbers`, without reporting any error."""
        return self._parsed_numbers[0]

    @property
    def labels(self) -> list[Any]:
        """The cells as states or actions, with None for a blank one and for one that is reported."""
        labels, errors = self._parsed_labels
        self.sheet.report_errors(errors)
        return labels

    def get_cells(self, start: int = 0, stop: int | None = None) -> list[Any]:
        cells, stop = [], len(self) if stop is None else stop
        for segment in self.segments:
            cells += get_cells(segment, slice(max(start, 0), max(stop, 0)))
            start, stop = start - count_cells(segment), stop - count_cells(segment)
        return cells

    def get_cell(self, row_index: int) -> Any:
        return self.get_cells(row_index, row_index + 1)[0]

    def find_text_rows(self, predicate: Callable[[str], object]) -> NDArray[np.int64]:
        return np.flatnonzero(np.concatenate([match_text_cells(s, predicate) for s in self.segments]))

    def reject_rows(self, mask: ArrayLike, reason: str | Callable[[int], str]) -> None:
        """Report the rows in `mask` as errors. A callable `reason` takes the row's index."""
        errors = RowErrors()
        self._make_batch(0, errors).reject_rows(np.asarray(mask), self.name, reason)
        self.sheet.report_errors(errors)

    @cached_property
    def _parsed_numbers(self) -> tuple[NDArray[np.float64], RowErrors]:
        arrays, errors = self._convert_segments(self._parse_numbers)
        return np.concatenate(arrays, dtype=np.float64), errors

    @cached_property
    def _parsed_labels(self) -> tuple[list[Any], RowErrors]:
        arrays, errors = self._convert_segments(self._parse_labels)
        return list(np.concatenate(arrays).tolist()), errors

    @cached_property
    def _sample(self) -> list[Any]:
        """The first cells that are not null."""
        sample: list[Any] = []
        for segment in self.segments:
            if isinstance(segment, RawColumn):
                sample += (cell for cell in segment.get_values(_SAMPLE_SIZE) if not is_null_cell(cell))
            else:
                sample += segment[~np.isnan(segment)][:_SAMPLE_SIZE].tolist()
            if len(sample) >= _SAMPLE_SIZE:
                break
        return sample

    @cached_property
    def _sample_numbers(self) -> list[float]:
        return [number for number in map(self.peek_number, self._sample) if number is not None]

    def peek_number(self, cell: Any) -> float | None:
        """Parse `cell` without fixing the file's decimal separator, which `CellParser.parse_number` does."""
        if not isinstance(cell, str):
            with suppress(OverflowError):
                return float(cell) if type(cell) in (int, float) else None
            return None
        parser, candidates = self.sheet.parser, parse_number_candidates(cell)
        default = "," if parser.delimiter != "," and "." not in candidates else "."
        return candidates.get(parser.decimal_separator or default, parse_infinity(cell))

    def _make_batch(self, start: int, errors: RowErrors) -> RawBatch:
        return _SheetBatch((), {}, start, self.sheet.line_numbers, errors, self.sheet.file_rows)

    def _convert_segments(
        self, convert: Callable[[Segment, RawBatch], NDArray[Any]]
    ) -> tuple[list[NDArray[Any]], RowErrors]:
        """`convert` takes a segment, and a batch that locates and collects its errors."""
        arrays, errors, start = [], RowErrors(), 0
        for segment in self.segments:
            arrays.append(convert(segment, self._make_batch(start, errors)))
            start += count_cells(segment)
        return arrays, errors

    def _parse_numbers(self, segment: Segment, batch: RawBatch) -> NDArray[Any]:
        if not isinstance(segment, RawColumn):
            return segment
        if (numbers := segment.cast_to_numbers(self.sheet.parser.decimal_separator)) is None:
            numbers = np.array(batch.parse_values(segment, self.name, self._parse_number), np.float64)
        return np.append(numbers, np.nan).take(segment.codes)

    def _parse_number(self, cell: Any) -> float:
        try:
            return math.nan if is_null_cell(cell) else self.sheet.parser.parse_extended_number(cell)
        except ValueError as error:
            hint = (
                "If the column has no Q-values, list it in ?ignore=, ?state= or ?action=; "
                "if the row is not a state, in ?ignore_rows="
            )
            raise ValueError(f"{error}. {hint}") from None

    def _parse_labels(self, segment: Segment, batch: RawBatch) -> NDArray[Any]:
        if not isinstance(segment, RawColumn):
            return np.where(np.isnan(segment), np.array(None), segment)
        if (integers := segment.cast_to_numbers(None)) is not None and not (integers % 1).any():
            return take_objects(integers.astype(np.int64).tolist(), segment)
        return take_objects(batch.parse_values(segment, self.name, self.sheet.parse_label), segment)


def check_sheet_size(row_count: int, column_count: int) -> None:
    """Reject a file early if it has too many cells in any layout, given its state and action columns."""
    check_cell_count(
        max(row_count, max(row_count, _COLUMN_OVERHEAD_ROWS) * column_count // _MAX_FILE_CELLS_PER_CELL)
    )


def _has_fractions(numbers: NDArray[np.float64]) -> bool:
    return bool((np.floor(numbers) < numbers).any())
