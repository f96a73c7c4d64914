"""The marker column of a row export. Its name says how to read the file, so an upload needs no parameter."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

import numpy as np
import orjson

from qdepot.data.transitions import Transitions
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.formats.tables.csv_cells import METADATA_COLUMN, decode_cell, encode_cell, encode_json_cell
from qdepot.formats.transitions.role_reader import RoleReader
from qdepot.schemas.column_roles import COLUMN_ROLES

UPLOAD_START_COLUMN = f"{METADATA_COLUMN}_upload_start"
"""True in the first row of each original upload. It separates the episodes that reuse an id."""
_MARKER_PREFIX = f"{METADATA_COLUMN}?"


@dataclass(frozen=True)
class ExportMarker:
    mapping: dict[str, str] = field(default_factory=dict)
    flags: frozenset[str] = frozenset()
    """`one_step` and `ordered`, as on an upload. `escaped`: text is encoded by `encode_row_cell`.
    `partly_terminated`: a blank `terminated` is a row that was uploaded without that column."""

    def format_name(self) -> str:
        return _MARKER_PREFIX + urlencode({**self.mapping, **dict.fromkeys(sorted(self.flags), "true")})

    def decode_header(self, header: Sequence[str]) -> list[str]:
        return [str(self._decode_value(name)) for name in header]

    def merge_mapping(self, requested: Mapping[str, str], header: Sequence[str]) -> dict[str, str]:
        """A `requested` role takes precedence, unless it names a column that was not exported."""
        names = {"", *header}
        return self.mapping | {
            role: text
            for role, text in requested.items()
            if names.issuperset(map(str.strip, text.split(",")))
        }

    def decode_batch(self, batch: RawBatch) -> RawBatch:
        if "escaped" not in self.flags:
            return batch
        columns = {
            index: RawColumn(list(map(self._decode_value, column.get_values())), column.codes)
            for index, column in batch.columns.items()
        }
        return replace(batch, header=self.decode_header(batch.header), columns=columns)

    def restore_missing_flags(self, rows: Transitions, reader: RoleReader) -> Transitions:
        if (
            "partly_terminated" not in self.flags
            or (terminated := reader.parse_booleans("terminated")) is None
        ):
            return rows
        return replace(rows, terminated_missing=np.isnan(terminated))

    def _decode_value(self, value: Any) -> Any:
        with suppress(ValueError):  # An edited cell that is not valid JSON is plain text.
            if isinstance(value, str) and "escaped" in self.flags:
                return orjson.loads(value) if value.startswith("{") else decode_cell(value, is_export=True)
        return value


def encode_row_cell(value: Any) -> str:
    """Return text that no spreadsheet evaluates, and that an `escaped` marker decodes to `value`."""
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).lower()
    if isinstance(value, float):
        return encode_cell(str(value)) if math.isinf(value) else repr(value).removesuffix(".0")
    if isinstance(value, dict) or (isinstance(value, str) and value.startswith("{")):
        return encode_json_cell(value)
    return encode_cell(value)


def find_marker(header: Sequence[str]) -> ExportMarker | None:
    if (name := next((name for name in header if name.startswith(_MARKER_PREFIX)), None)) is None:
        return None
    fields = dict(parse_qsl(name.removeprefix(_MARKER_PREFIX).strip(), keep_blank_values=True))
    mapping = {role: text for role, text in fields.items() if role in COLUMN_ROLES}
    return ExportMarker(mapping, frozenset(fields.keys() - mapping.keys()))


def has_reserved_column(header: Iterable[str]) -> bool:
    return any(name.startswith(METADATA_COLUMN) for name in header)


def hide_reserved_columns(header: Sequence[str]) -> list[str]:
    """Blank their names, so that they are neither mapped nor listed as ignored."""
    return ["" if name.startswith((_MARKER_PREFIX, UPLOAD_START_COLUMN)) else name for name in header]


def restore_upload_starts(rows: Transitions, reader: RoleReader) -> Transitions:
    batch = reader.batch
    if UPLOAD_START_COLUMN not in batch.header:
        return rows
    column = batch.columns[batch.header.index(UPLOAD_START_COLUMN)]
    values = batch.parse_values(column, UPLOAD_START_COLUMN, reader.cell_parser.parse_boolean)
    starts = np.array([*values, False], bool).take(column.codes)
    starts[0] |= not batch.row_offset
    return replace(rows, is_upload_start=starts)
