"""Reads the header and the first rows of a file as text, so that a user can give its columns roles."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import orjson

from qdepot.data.transitions import MISSING
from qdepot.errors import InvalidRows, TooLarge
from qdepot.formats.archives import convert_archive_to_csv
from qdepot.formats.readers.csv_reader import CsvReader
from qdepot.formats.readers.json_reader import JsonReader, make_raw_batch
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.formats.readers.text_reader import TextReader
from qdepot.formats.request_body import FileFormat
from qdepot.formats.transitions.column_mapping import find_header_line

_ROW_COUNT = 4
_MAX_COLUMNS = 1000
_MAX_CELL_CHARACTERS = 100


def read_preview(file: IO[bytes], file_format: FileFormat, encoding: str | None) -> dict[str, Any]:
    """Return `columns`, each with its `name` and first `values`."""
    if (batch := next(_iter_batches(file, file_format, encoding), None)) is None:
        raise InvalidRows("The file has no rows. It needs a line of column names, and rows below it.")
    columns = [
        {"name": name.strip(), "values": _format_cells(batch.columns.get(index))}
        for index, name in enumerate(batch.header)
    ]
    return {"columns": [column for column in columns if column["name"]]}


def _iter_batches(file: IO[bytes], file_format: FileFormat, encoding: str | None) -> Iterator[RawBatch]:
    if file_format == "json":
        record_lists = filter(None, JsonReader(TextReader(file, encoding)))
        yield from (make_raw_batch(records, 0, _select_all_columns) for records in record_lists)
    elif file_format == "csv":
        reader = CsvReader(TextReader(file, encoding), find_header_line)
        yield from reader.iter_batches(_select_all_columns(reader.header), use_arrow=False)
    elif file_format == "zip":
        with convert_archive_to_csv(file) as csv_file:
            yield from _iter_batches(csv_file, "csv", None)
    elif file_format == "npy":
        raise InvalidRows("The file is a NumPy array, which has no columns. Import it as a table instead.")
    else:
        from qdepot.formats.readers import arrow_reader  # Only the parser subprocess may import pyarrow.

        read = (
            arrow_reader.iter_arrow_batches if file_format == "arrow" else arrow_reader.iter_parquet_batches
        )
        yield from read(file, _select_all_columns, lambda _: True)


def _select_all_columns(header: Sequence[str]) -> range:
    if len(header) > _MAX_COLUMNS:
        raise TooLarge(f"The preview shows at most {_MAX_COLUMNS:,} columns. Upload the file with the CLI.")
    return range(len(header))


def _format_cells(column: RawColumn | None) -> list[str]:
    """`column` is None if a binary file's column is nested or very large."""
    if column is None:
        return []
    codes = column.codes[:_ROW_COUNT].tolist()
    values = column.get_values(max(codes) + 1)
    cells = ("" if code == MISSING else values[code] for code in codes)
    texts = (cell if isinstance(cell, str) else orjson.dumps(cell, default=str).decode() for cell in cells)
    return [text[:_MAX_CELL_CHARACTERS] for text in texts]
