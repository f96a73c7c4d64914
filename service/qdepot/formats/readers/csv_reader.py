"""Streams CSV rows, after detecting the delimiter and the header line."""

import csv
import io
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain

from qdepot import limits
from qdepot.errors import InvalidRows, format_value
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.formats.readers.row_errors import RowErrors
from qdepot.formats.readers.text_reader import TextReader

DELIMITERS = ",;\t|"
_SNIFF_CHARACTERS = 16 * 1024
_SNIFF_LINES = 100

HeaderFinder = Callable[[list[list[str]]], tuple[tuple[float, ...], int]]
"""Takes the first lines, split at one delimiter, and returns a score and the index of the header line."""

# Longer than any accepted line, so that only an unclosed quote reaches it.
csv.field_size_limit(4 * limits.ROW_CHARACTERS)


class CsvReader:
    """`errors` collects the rows of the wrong width. Without it, the first one raises InvalidRows."""

    def __init__(
        self, reader: TextReader, find_header: HeaderFinder, errors: RowErrors | None = None
    ) -> None:
        self._reader, self._errors = reader, errors
        sample = reader.read_lines(_SNIFF_CHARACTERS) + reader.read_line()
        lines = sample.split("\n", _SNIFF_LINES)
        delimiters = [delimiter for delimiter in DELIMITERS if delimiter in sample] or [","]
        headers = {
            d: find_header([_split_line(line, d) for line in lines[:_SNIFF_LINES]]) for d in delimiters
        }
        self.delimiter = max(headers, key=lambda delimiter: headers[delimiter][0])
        _, header_index = headers[self.delimiter]
        self.header = _split_line(lines[header_index], self.delimiter)
        self._named_width = max((n for n, name in enumerate(self.header, 1) if name.strip()), default=0)
        if not self._named_width:
            raise InvalidRows("The file has no header. Send a line of column names, and rows below it.")
        self._buffer = "\n".join(lines[header_index + 1 :])
        self._line_count, self._row_count = header_index + 1, 0
        self._deferred_error: InvalidRows | None = None
        """Raised after the preceding rows are validated, so that the first invalid row is reported."""

    def count_header_as_row(self) -> None:
        """Number the rows of a file that has no header, whose first line is row 1."""
        self._row_count = 1

    def iter_batches(self, column_indices: Collection[int], *, use_arrow: bool) -> Iterator[RawBatch]:
        """Yield the non-empty rows below the header, by column."""
        for text in self._iter_blocks():
            if batch := use_arrow and self._parse_with_arrow(text, column_indices):
                yield batch
                continue
            batch, rows = self._parse_block(text)
            if rows:
                columns = {i: RawColumn.from_cells([row[i] for row in rows]) for i in column_indices}
                yield replace(batch, columns=columns)

    def iter_rows(self) -> Iterator[tuple[RawBatch, list[list[str]]]]:
        """Yield the same rows as lists, with a batch that has no columns and only locates errors."""
        return ((batch, rows) for batch, rows in map(self._parse_block, self._iter_blocks()) if rows)

    def _iter_blocks(self) -> Iterator[str]:
        while text := self._buffer + self._reader.read_lines():
            self._buffer = ""
            if text.isspace():
                self._line_count += text.count("\n")
            else:
                yield text
            if self._deferred_error:
                raise self._deferred_error

    def _parse_with_arrow(self, text: str, column_indices: Collection[int]) -> RawBatch | None:
        from qdepot.formats.readers import arrow_reader  # Only the parser subprocess may import pyarrow.

        if not (columns := arrow_reader.parse_regular_csv(text, self.delimiter, self.header, column_indices)):
            return None
        batch, first_line = RawBatch(self.header, columns, self._row_count), self._line_count + 1
        self._line_count += len(batch)
        self._row_count += len(batch)
        return replace(batch, line_numbers=range(first_line, self._line_count + 1))

    def _parse_block(self, text: str) -> tuple[RawBatch, list[list[str]]]:
        rows: list[list[str]] = []
        line_numbers: list[int] = []
        try:
            for line, row in self._iter_records(text):
                if "".join(row).strip() and row != self.header:
                    if len(row) != len(self.header):
                        self._check_width(row, self._row_count + len(rows) + 1, line)
                    rows.append(row)
                    line_numbers.append(line)
        except InvalidRows as error:
            self._deferred_error = error
        batch = RawBatch(self.header, {}, self._row_count, line_numbers)
        self._row_count += len(rows)
        return batch, rows

    def _iter_records(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Yield each record with its first line number. A quoted cell may continue past the end of `text`."""
        line_offset, line_count = self._line_count, text.count("\n") + (not text.endswith("\n"))
        unclosed: list[bool] = []
        continuation = chain(iter(self._reader.read_line, ""), iter(lambda: unclosed.append(True), None))
        lines = chain(io.StringIO(text), continuation)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        while reader.line_num < line_count:
            line = line_offset + reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error:
                unclosed.append(True)
            if unclosed:
                detail = f"A quote opens in line {line} and never closes. Close or remove it."
                raise InvalidRows(detail, line=line)
            yield line, row
        self._line_count += reader.line_num

    def _check_width(self, row: list[str], row_number: int, line: int) -> None:
        """Allow missing or extra empty cells after the last named column; other mismatches shift cells."""
        width = self._named_width
        if len(row) >= width and not "".join(row[width:]).strip():
            return
        if len(row) > width:
            hint = f"Put quotes around a cell that contains {self.delimiter!r}, and name every column"
        else:
            hint = f"It ends before column {format_value(self.header[len(row)])}. Include empty cells too"
        detail = f"Row {row_number} (line {line}) has {len(row)} cells, and the header {width}. {hint}."
        error = InvalidRows(detail, row=row_number, line=line)
        if self._errors is None:
            raise error
        if len(self._errors) < limits.ROW_ERRORS_LISTED:
            self._errors.add_error(error)
        row += [""] * (width - len(row))


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
