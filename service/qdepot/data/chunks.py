"""The byte format of a chunk: self-contained rows, as columns by key.

A chunk's first byte is its row format. JSON_FORMAT, for a few rows, is `[state_names, {key: values}]`.
BINARY_FORMAT is a 4-byte length, a JSON header `[state_names, {key: location}]` and little-endian arrays.
EXTENDED_FORMAT prefixes a chunk of either, if it has content that a reader of only those would misread.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot import limits
from qdepot.data.columns import decode_labels, encode_labels, remap_codes, slice_column
from qdepot.data.transitions import MISSING, CategoricalColumn
from qdepot.errors import Invalid

JSON_FORMAT, BINARY_FORMAT, EXTENDED_FORMAT = 1, 2, 3
MAX_CHUNK_BYTES = 8 * limits.MIB
FLOAT_KEYS = ("reward", "probability", "step", "propensity", "time", "duration")
BOOLEAN_KEYS = ("terminated", "truncated", "is_next_state_empty", "is_upload_start")
COVARIATE_PREFIX, UNMAPPED_PREFIX = "covariate:", "unmapped:"
_BASIC_KEYS = (
    "state",
    "next",
    "action",
    "reward",
    "terminated",
    "truncated",
    "probability",
    "episode",
    "step",
)
_MAX_JSON_ROWS = 64

StoredColumns = dict[str, Any]
"""An array for FLOAT_KEYS, BOOLEAN_KEYS and UNMAPPED_PREFIX, and a CategoricalColumn for any other key."""


def encode_columns(
    columns: StoredColumns, state_names: Sequence[str | None], *, is_extended: bool
) -> Iterator[bytes]:
    """Yield chunks of at most MAX_CHUNK_BYTES. A key outside _BASIC_KEYS implies `is_extended`."""
    row_count, stored = len(columns["reward"]), dict(columns)
    starts = columns.get("is_upload_start")
    if starts is not None and starts[0] and not starts[1:].any():
        del stored["is_upload_start"]
    # JSON has no infinity.
    if row_count <= _MAX_JSON_ROWS and not np.isinf(columns["reward"]).any():
        lists = {key: c.tolist() if _is_array(key) else decode_labels(c) for key, c in stored.items()}
        chunk = bytes([JSON_FORMAT]) + orjson.dumps([state_names, lists])
    else:
        chunk = _encode_binary_chunk(stored, state_names)
    if is_extended or not all(key.startswith(_BASIC_KEYS) for key in stored):
        chunk = bytes([EXTENDED_FORMAT]) + chunk
    if len(chunk) <= MAX_CHUNK_BYTES or row_count == 1:
        yield chunk
        return
    for rows in (slice(row_count // 2), slice(row_count // 2, None)):
        half = {key: c[rows] if _is_array(key) else slice_column(c, rows) for key, c in columns.items()}
        yield from encode_columns(half, state_names, is_extended=is_extended)


def decode_columns(chunks: Iterable[bytes], state_names: list[str | None]) -> Iterator[StoredColumns]:
    """Yield the columns of each binary chunk and of each run of JSON chunks."""
    unwrapped = (chunk[1:] if chunk[0] == EXTENDED_FORMAT else chunk for chunk in chunks)
    for row_format, group in groupby(unwrapped, key=lambda chunk: chunk[0]):
        if row_format == JSON_FORMAT:
            yield _decode_json_chunks(group, state_names)
        elif row_format == BINARY_FORMAT:
            yield from (_decode_binary_chunk(chunk, state_names) for chunk in group)
        else:
            raise Invalid(f"The dataset has row format {row_format}, from a newer qdepot. Upgrade qdepot.")


def _is_array(key: str) -> bool:
    return key in FLOAT_KEYS or key in BOOLEAN_KEYS or key.startswith(UNMAPPED_PREFIX)


def _encode_binary_chunk(columns: StoredColumns, state_names: Sequence[str | None]) -> bytes:
    payload = bytearray()

    def write_array(array: NDArray[Any]) -> Any:
        if array.dtype == object:
            return array.tolist()
        array = _cast_to_smallest_dtype(array)
        location = {"dtype": array.dtype.str, "offset": len(payload), "count": len(array)}
        payload.extend(array.tobytes())
        return location

    locations = {
        key: write_array(c) if _is_array(key) else [write_array(c.labels), write_array(c.codes)]
        for key, c in columns.items()
    }
    header = orjson.dumps([state_names, locations])
    return b"".join([bytes([BINARY_FORMAT]), len(header).to_bytes(4, "little"), header, payload])


def _cast_to_smallest_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` in the smallest little-endian dtype that is lossless."""
    if array.itemsize > 1 and len(array):
        max_magnitude = max(-float(array.min()), float(array.max()))
        for dtype in ("<i1", "<i2", "<i4"):
            if max_magnitude <= np.iinfo(dtype).max:
                integers = array.astype(dtype)
                return integers if np.array_equal(integers, array) else array.astype("<f8", copy=False)
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def _decode_json_chunks(chunks: Iterable[bytes], state_names: list[str | None]) -> StoredColumns:
    """Decode consecutive small chunks together, since arrays for each would cost far more than its rows."""
    lists: dict[str, list[Any]] = defaultdict(list)
    row_count = 0
    for chunk in chunks:
        chunk_names, chunk_lists = orjson.loads(chunk[1:])
        if "episode" in chunk_lists:
            chunk_lists.setdefault("is_upload_start", [True])
        for key, chunk_values in _reorder_features(chunk_lists, chunk_names, state_names).items():
            values = lists[key]
            if len(values) < row_count:
                values += [None] * (row_count - len(values))
            values += chunk_values
        row_count += len(chunk_lists["reward"])
    columns: StoredColumns = {}
    for key, values in lists.items():
        values += [None] * (row_count - len(values))
        if key in BOOLEAN_KEYS:
            columns[key] = np.array([MISSING if value is None else value for value in values], np.int8)
        elif key in FLOAT_KEYS:
            columns[key] = np.array(values, float)
        elif key.startswith(UNMAPPED_PREFIX):
            columns[key] = np.array([value or 0 for value in values], np.uint8)
        else:
            columns[key] = _normalize_labels(encode_labels(_convert_lists(values)))
    return columns


def _decode_binary_chunk(chunk: bytes, state_names: list[str | None]) -> StoredColumns:
    start = 5 + int.from_bytes(chunk[1:5], "little")
    chunk_names, locations = orjson.loads(chunk[5:start])

    def read_array(location: Any) -> NDArray[Any]:
        if isinstance(location, list):
            return np.fromiter(_convert_lists(location), object, len(location))
        return np.frombuffer(chunk, location["dtype"], location["count"], start + location["offset"]).copy()

    def read_column(key: str) -> Any:
        if _is_array(key):
            return read_array(locations[key])
        labels, codes = map(read_array, locations[key])
        labels = labels.astype(np.int64) if labels.dtype.kind == "i" else labels
        return _normalize_labels(CategoricalColumn(labels, codes))

    columns = {key: read_column(key) for key in locations}
    if "episode" in columns and "is_upload_start" not in columns:
        columns["is_upload_start"] = np.arange(len(columns["reward"])) == 0
    return _reorder_features(columns, chunk_names, state_names)


def _convert_lists(labels: list[Any]) -> list[Any]:
    """Restore the tuples that JSON stores as arrays."""
    if list not in set(map(type, labels)):
        return labels
    return [tuple(label) if type(label) is list else label for label in labels]


def _normalize_labels(column: CategoricalColumn) -> CategoricalColumn:
    """Convert the labels to NFC, which the first release did not store."""
    labels = column.labels.tolist() if column.labels.dtype == object else []
    if unicodedata.is_normalized("NFC", " ".join([label for label in labels if type(label) is str])):
        return column
    normalized = encode_labels([unicodedata.normalize("NFC", x) if type(x) is str else x for x in labels])
    return CategoricalColumn(normalized.labels, remap_codes(column.codes, normalized.codes))


def _reorder_features(columns: dict[str, Any], names: list[Any], expected: list[Any]) -> dict[str, Any]:
    """Re-key the state features from the order `names`, which an append chose, to the order `expected`."""
    if names == expected or set(names) != set(expected):
        return columns
    new_keys = {
        f"{prefix}{index}": f"{prefix}{expected.index(name)}"
        for prefix in ("state", "next")
        for index, name in enumerate(names)
    }
    return {new_keys.get(key, key): column for key, column in columns.items()}
