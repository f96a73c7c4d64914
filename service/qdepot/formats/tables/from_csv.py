"""Reads a table's CSV into a sheet."""

import io
import re
from contextlib import suppress
from typing import IO

import numpy as np
import orjson

from qdepot import limits
from qdepot.formats.cell_parser import CellParser
from qdepot.formats.readers.csv_reader import CsvReader
from qdepot.formats.readers.raw_batch import RawColumn
from qdepot.formats.readers.row_errors import RowErrors
from qdepot.formats.readers.text_reader import TextReader
from qdepot.formats.tables.builder import ParsedTable
from qdepot.formats.tables.column_roles import STATE_NAME
from qdepot.formats.tables.csv_cells import METADATA_COLUMN
from qdepot.formats.tables.csv_header import Line, detect_header, find_first_line
from qdepot.formats.tables.from_csv_export import read_export_sheet
from qdepot.formats.tables.from_sheet import read_sheet
from qdepot.formats.tables.segments import Segment
from qdepot.formats.tables.sheet import Sheet, check_sheet_size
from qdepot.schemas.policies import ImportQuery

_MIN_ARROW_BYTES = 2 * limits.MIB
"""Above the size that a web worker parses, since only the parser subprocess may import pyarrow."""
_SAVETXT_LINES = re.compile(rb"(?:#[^,;\t|\n]*\n)?(?:(?: *+[-+0-9.naNeEif]++){2,}+ *+\r?\n\s*+)++")
_FLOAT_CELL = re.compile(r"-?[0-9]+(?:\.[0-9]+(?:[eE][-+]?[0-9]+)?|[eE][-+][0-9]+)")


def read_csv(file: IO[bytes], options: ImportQuery) -> ParsedTable:
    sheet = _CsvSheetReader(_replace_space_delimiters(file), options).read_sheet()
    return read_export_sheet(sheet) if sheet.is_export else read_sheet(sheet, options)


class _CsvSheetReader:
    def __init__(self, file: IO[bytes], options: ImportQuery) -> None:
        self._file, self._options = file, options
        self._is_large = file.seek(0, io.SEEK_END) > _MIN_ARROW_BYTES and not isinstance(file, io.BytesIO)
        file.seek(0)
        self._samples: list[tuple[list[Line], int]] = []
        self._width_errors = RowErrors()
        self._reader = CsvReader(
            TextReader(file, options.encoding), self._find_first_line, self._width_errors
        )
        first = self._reader.header
        lines, self._first_index = next(s for s in self._samples if s[0][s[1]] == first)
        following = [line for line in lines[self._first_index + 1 :] if len(line) == len(first)]
        has_header = detect_header(first, following) if options.header is None else options.header
        is_export = any(cell.strip().startswith(METADATA_COLUMN) for cell in first)
        self._sheet = Sheet(CellParser(options.decimal), has_header, is_export)
        self._sheet.caption = " ".join(cell for line in lines[: self._first_index] for cell in line)
        self._sheet.parser.delimiter = self._reader.delimiter
        self._first_row, self._sample_rows = first, following if has_header else [first, *following]
        if has_header:
            titles = [first[0].removeprefix("# ") if first[0].strip() != "#" else first[0], *first[1:]]
        else:
            is_used = [any(map(str.strip, cells)) for cells in zip(*self._sample_rows, strict=True)]
            titles = [str(index + 1) if any(is_used[index:]) else "" for index in range(len(first))]
            # The reader skips repetitions of its header, and rows of Q-values may well be equal.
            self._reader.header = [f"column {number}" for number in range(1, len(first) + 1)]
            self._reader.count_header_as_row()
        for title in titles:
            self._sheet.add_column(title, [])

    def read_sheet(self) -> Sheet:
        self._detect_decimal_separator(self._sample_rows)
        if self._is_large and self._read_with_arrow():
            return self._sheet
        line_numbers: list[int] = []
        if not self._sheet.has_header:
            self._append_rows([self._first_row])
            line_numbers.append(self._first_index + 1)
        try:
            for batch, rows in self._reader.iter_rows():
                line_numbers += batch.line_numbers or ()
                check_sheet_size(len(line_numbers), len(self._sheet.columns))
                if len(self._width_errors) == limits.ROW_ERRORS_LISTED:
                    break
                self._append_rows(rows)
        finally:
            self._width_errors.raise_errors()  # These precede any error that ended the parsing.
        self._sheet.line_numbers = line_numbers
        return self._sheet

    def _find_first_line(self, lines: list[Line]) -> tuple[tuple[float, ...], int]:
        score, index = find_first_line(lines)
        self._samples.append((lines, index))
        return score, index

    def _detect_decimal_separator(self, rows: list[Line]) -> None:
        """Start from the last column, and leave out the state, whose label 14,10 is no evidence."""
        columns = [c for c in self._sheet.columns if not STATE_NAME.fullmatch(c.key)]
        if self._reader.delimiter == "," and len(columns) == len(self._sheet.columns):
            columns = columns[1:]
        cells = ([row[c.index] for row in rows[:1000] if c.index < len(row)] for c in reversed(columns))
        self._sheet.parser.detect_decimal_separator(map(RawColumn.from_cells, cells))

    def _append_rows(self, rows: list[Line]) -> None:
        self._detect_decimal_separator(rows)
        width = len(self._sheet.columns)
        full_rows = (row if len(row) == width else (row + [""] * width)[:width] for row in rows)
        for column, cells in zip(self._sheet.columns, zip(*full_rows, strict=True), strict=True):
            is_state = STATE_NAME.fullmatch(column.key) or (column.index == 0 and self._sheet.has_header)
            column.segments.append(RawColumn.from_cells(cells) if is_state else self._make_segment(cells))

    def _make_segment(self, cells: tuple[str, ...]) -> Segment:
        if self._sheet.parser.decimal_separator == "." and _FLOAT_CELL.fullmatch(
            next(filter(None, cells), "")
        ):
            # The fast path: orjson parses JSON numbers several times faster than float() does.
            with suppress(orjson.JSONDecodeError):
                parsed = orjson.loads("[" + ",".join([cell or "null" for cell in cells]) + "]")
                if len(parsed) == len(cells) and set(map(type, parsed)) <= {float, int, type(None)}:
                    return np.array(parsed, np.float64)
        return RawColumn.from_cells(cells)

    def _read_with_arrow(self) -> bool:
        """The fast path for a large, regular file. Return False if the general path must read it."""
        from qdepot.formats.tables.arrow_columns import read_csv_segments

        float_indices = {
            column.index
            for column in self._sheet.columns
            if not STATE_NAME.fullmatch(column.key)
            and any(_FLOAT_CELL.fullmatch(row[column.index]) for row in self._sample_rows)
        }
        if self._sheet.parser.decimal_separator != "." or self._options.encoding or not float_indices:
            return False
        skipped_lines = self._first_index + self._sheet.has_header
        width, delimiter = len(self._sheet.columns), self._reader.delimiter
        if (
            segments := read_csv_segments(self._file, delimiter, skipped_lines, width, float_indices)
        ) is None:
            return False
        for column, segment in zip(self._sheet.columns, segments, strict=True):
            column.segments.append(segment)
        return True


def _replace_space_delimiters(file: IO[bytes]) -> IO[bytes]:
    """Convert the default output of `numpy.savetxt`: numbers between spaces, below an optional comment."""
    sample = file.read(limits.MIB // 16)
    file.seek(0)
    if not _SAVETXT_LINES.fullmatch(sample[: sample.rfind(b"\n") + 1]):
        return file
    lines = file.read().removeprefix(b"#").splitlines()
    return io.BytesIO(b"\n".join(b",".join(line.split()) for line in lines))
