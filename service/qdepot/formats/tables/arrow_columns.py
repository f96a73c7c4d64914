"""Reads a table's columns with pyarrow, from a large CSV or a columnar file. Only the subprocess uses it."""

import mmap
from collections.abc import Collection, Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from qdepot import limits
from qdepot.formats.readers.arrow_reader import ArrowColumn
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.formats.tables.segments import Segment
from qdepot.formats.tables.sheet import Sheet, check_sheet_size


def read_csv_segments(
    file: IO[bytes], delimiter: str, skipped_lines: int, width: int, float_indices: Collection[int]
) -> list[Segment] | None:
    """Return each column, or None unless every row is full and `float_indices` have only plain numbers."""
    types = {str(index): pa.float64() if index in float_indices else pa.string() for index in range(width)}
    batches, row_count = [], 0
    try:
        for batch in pa.csv.open_csv(
            pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)),
            pa.csv.ReadOptions(
                column_names=list(types),
                skip_rows=skipped_lines,
                use_threads=False,
                block_size=limits.ROW_CHARACTERS,
            ),
            pa.csv.ParseOptions(delimiter=delimiter),
            pa.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
        ):
            check_sheet_size(row_count := row_count + len(batch), width)
            batches.append(batch)
    except pa.ArrowInvalid:
        return None
    segments = list(map(_make_csv_segment, pa.Table.from_batches(batches).columns))
    is_blank = np.logical_and.reduce([np.isnan(s) for s in segments if not isinstance(s, RawColumn)])
    for segment in segments:
        if isinstance(segment, RawColumn):
            is_blank &= segment.codes < 0
    return None if is_blank.any() else segments


def collect_batches(batches: Iterable[RawBatch]) -> Sheet:
    sheet, row_count = Sheet(), 0
    for batch in batches:
        check_sheet_size(row_count := row_count + len(batch), len(batch.header))
        for title in batch.header[len(sheet.columns) :]:
            sheet.add_column("" if title == "__index_level_0__" else title, [])
        for index, column in batch.columns.items():
            sheet.columns[index].segments.append(_convert_floats(column))
    sheet.columns.sort(key=lambda column: bool(column.title))  # pandas writes its index last.
    for index, sheet_column in enumerate(sheet.columns):
        sheet_column.index = index
    return sheet


def _make_csv_segment(column: Any) -> Segment:
    array = column.combine_chunks()
    return array.to_numpy(zero_copy_only=False) if array.type == pa.float64() else ArrowColumn(array)


def _convert_floats(column: RawColumn) -> Segment:
    if isinstance(column, ArrowColumn) and column.dictionary.type == pa.float64():
        return np.append(column.dictionary, np.nan).take(column.codes)
    return column
