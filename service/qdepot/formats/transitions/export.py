"""Streams a dataset's rows as CSV, JSON Lines or Parquet. Uploading the file restores them."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import orjson

from qdepot import limits
from qdepot.data.codec import decode_rows
from qdepot.data.selection import take_rows
from qdepot.data.transitions import Transitions
from qdepot.formats.transitions.export_layout import ExportLayout
from qdepot.formats.transitions.export_marker import UPLOAD_START_COLUMN, encode_row_cell
from qdepot.schemas.datasets import DatasetSchema

MEDIA_TYPES = {
    "csv": "text/csv",
    "jsonl": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
}
# A label may have 1,000 characters, so this bounds the size of a block. It also bounds each hold of the GIL.
_CELLS_PER_BLOCK = 20_000
_ROW_GROUP_BYTES = 16 * limits.MIB

_Blocks = Iterable[list[list[Any]]]
"""Consecutive rows, as a list of cells for each column."""


def export_rows(
    schema: DatasetSchema, read_chunks: Callable[[], Iterable[bytes]], file_format: str
) -> Iterator[bytes]:
    """Read the chunks once now, to choose the columns, and again as the result is iterated."""
    schema = schema.model_copy(update={"quantizers": []})  # The codes of unmapped columns are not decoded.
    layout = ExportLayout(schema, _decode_batches(schema, read_chunks()), file_format)
    block_rows = _CELLS_PER_BLOCK // sum(len(column.keys) for column in layout.columns)
    blocks = (
        layout.list_cells(take_rows(rows, slice(start, start + block_rows)))
        for rows in _decode_batches(schema, read_chunks())
        for start in range(0, len(rows), block_rows)
    )
    return {"csv": _write_csv, "jsonl": _write_json_lines, "parquet": _write_parquet}[file_format](
        layout, blocks
    )


def _decode_batches(schema: DatasetSchema, chunks: Iterable[bytes]) -> Iterator[Transitions]:
    batch: list[bytes] = []
    byte_count = 0
    for chunk in chunks:
        batch.append(chunk)
        if (byte_count := byte_count + len(chunk)) >= limits.MIB // 4:
            yield decode_rows(schema, batch)
            batch, byte_count = [], 0
    if batch:
        yield decode_rows(schema, batch)


def _list_names(layout: ExportLayout) -> list[str]:
    names = [column.name for column in layout.columns]
    return [
        encode_row_cell(name) if layout.is_escaped and name != UPLOAD_START_COLUMN else name for name in names
    ]


def _write_csv(layout: ExportLayout, blocks: _Blocks) -> Iterator[bytes]:
    def format_lines(rows: Iterable[Iterable[object]]) -> bytes:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        return text.getvalue().encode()

    names = _list_names(layout)
    yield format_lines([[*names, layout.marker.format_name()] if layout.marker else names])
    for block in blocks:
        marker_cells = [[None] * len(block[0])] if layout.marker else []
        yield format_lines(zip(*(map(encode_row_cell, cells) for cells in block), *marker_cells, strict=True))


def _write_json_lines(layout: ExportLayout, blocks: _Blocks) -> Iterator[bytes]:
    """Only the first row has the marker."""
    names = _list_names(layout)
    marker: dict[str, None] = {layout.marker.format_name(): None} if layout.marker else {}
    for block in blocks:
        columns = ([str(x) if type(x) is float and math.isinf(x) else x for x in cells] for cells in block)
        records = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        records[0], marker = records[0] | marker, {}
        yield b"".join([orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records])


class _Sink(io.RawIOBase):
    """Collects what pyarrow writes, until it is sent."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._parts.append(bytes(data))
        return len(self._parts[-1])

    def pop_bytes(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _write_parquet(layout: ExportLayout, blocks: _Blocks) -> Iterator[bytes]:
    import pyarrow as pa  # Imported on use, since it adds tens of megabytes to a web worker.
    import pyarrow.parquet as pq

    types: dict[type, Any] = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
    format_text: Callable[[Any], str] = encode_row_cell if layout.is_escaped else str
    names = _list_names(layout)
    fields = [
        (name, types.get(c.value_type, pa.string())) for name, c in zip(names, layout.columns, strict=True)
    ]
    schema = pa.schema([*fields, (layout.marker.format_name(), pa.bool_())] if layout.marker else fields)
    row_group: list[Any] = []
    byte_count = 0
    with pq.ParquetWriter(sink := _Sink(), schema) as writer:
        for block in blocks:
            pairs = zip(block, layout.columns, strict=True)
            arrays = [
                cells if c.value_type in types else [None if x is None else format_text(x) for x in cells]
                for cells, c in pairs
            ]
            marker_cells = [[None] * len(block[0])] if layout.marker else []
            row_group.append(pa.record_batch([*arrays, *marker_cells], schema=schema))
            if (byte_count := byte_count + row_group[-1].nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group, byte_count = [], 0
                yield sink.pop_bytes()
        if row_group:
            writer.write_table(pa.Table.from_batches(row_group))
    yield sink.pop_bytes()
