"""Dispatches a Q-table file to the reader of its format."""

from typing import IO

from qdepot.errors import Invalid
from qdepot.formats.archives import convert_archive_to_csv, is_workbook
from qdepot.formats.readers.text_reader import find_codec
from qdepot.formats.request_body import FileFormat
from qdepot.formats.tables.builder import ParsedTable
from qdepot.formats.tables.from_csv import read_csv
from qdepot.formats.tables.from_json import read_json
from qdepot.formats.tables.from_numpy import read_npy, read_npz
from qdepot.formats.tables.from_sheet import read_sheet
from qdepot.schemas.policies import ImportQuery

_READERS = {"csv": read_csv, "json": read_json, "npy": read_npy, "zip": read_npz}
_COLUMN_OPTIONS = ("state", "action", "value", "actions", "ignore", "ignore_rows")


def read_table(file: IO[bytes], file_format: FileFormat, options: ImportQuery) -> ParsedTable:
    if options.encoding:  # None stands for UTF-8, which has fast paths.
        codec = find_codec(options.encoding)
        options = options.model_copy(update={"encoding": None if codec == "utf-8-sig" else codec})
    try:
        parsed = _read_format(file, file_format, options)
    except RecursionError:
        raise Invalid("The table is nested too deeply. A state is a scalar or a flat array.") from None
    unused = [name for name in _COLUMN_OPTIONS if getattr(options, name)]
    if parsed.layout.kind == "export":
        unused += [name for name in ("transpose", "minimize") if getattr(options, name)]
    if unused and parsed.layout.header is None:
        raise Invalid(
            f"?{unused[0]}= applies to a file of columns, and not to an array or an export. Omit it."
        )
    return parsed


def _read_format(file: IO[bytes], file_format: FileFormat, options: ImportQuery) -> ParsedTable:
    if file_format == "zip" and is_workbook(file):
        with convert_archive_to_csv(file) as csv_file:
            return read_csv(csv_file, options.model_copy(update={"encoding": None, "decimal": None}))
    if file_format in _READERS:
        return _READERS[file_format](file, options)
    # Only the parser subprocess may import pyarrow.
    from qdepot.formats.readers.arrow_reader import iter_arrow_batches, iter_parquet_batches
    from qdepot.formats.tables.arrow_columns import collect_batches

    iter_batches = iter_arrow_batches if file_format == "arrow" else iter_parquet_batches
    return read_sheet(collect_batches(iter_batches(file, lambda header: range(len(header)))), options)
