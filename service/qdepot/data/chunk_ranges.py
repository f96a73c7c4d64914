"""Counts and slices stored chunks."""

from collections.abc import Iterator

import orjson

from qdepot.data.chunks import BINARY_FORMAT, EXTENDED_FORMAT, JSON_FORMAT, decode_columns
from qdepot.data.codec import decode_rows, encode_chunks
from qdepot.data.selection import take_rows
from qdepot.schemas.datasets import DatasetSchema


def count_chunk_rows(chunk: bytes) -> int:
    """Read the row count without decoding the columns."""
    content = memoryview(chunk)[chunk[0] == EXTENDED_FORMAT :]
    if content[0] == JSON_FORMAT:
        return len(orjson.loads(content[1:])[1]["reward"])
    if content[0] == BINARY_FORMAT:
        header_end = 5 + int.from_bytes(content[1:5], "little")
        return int(orjson.loads(content[5:header_end])[1]["reward"]["count"])
    return len(next(decode_columns([chunk], []))["reward"])  # Raises the error for an unknown format.


def slice_chunk(schema: DatasetSchema, chunk: bytes, start: int, stop: int) -> Iterator[bytes]:
    return encode_chunks(take_rows(decode_rows(schema, [chunk]), slice(start, stop)))
