"""Streams a Q-table as JSON, CSV or .npz."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import Invalid
from qdepot.formats.readers.raw_batch import RawColumn
from qdepot.formats.tables.csv_cells import (
    METADATA_COLUMN,
    STEPS_LEFT_COLUMN,
    encode_cell,
    encode_json_cell,
    needs_json_cells,
)
from qdepot.formats.tables.extra_rows import find_extra_rows, is_extra_row_label
from qdepot.formats.tables.layout import infer_layout, infer_minimize
from qdepot.formats.tables.sheet import Sheet
from qdepot.policy.qtable import QTable
from qdepot.policy.serialization import serialize_feature, serialize_parts, serialize_table
from qdepot.schemas.policies import ImportQuery
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import CategoricalFeature

ExportFormat = Literal["json", "csv", "npz"]
MEDIA_TYPES: dict[ExportFormat, str] = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "npz": "application/octet-stream",
}
_CELLS_PER_CHUNK = 8192
_NEEDS_QUOTES = re.compile(r'[,|"]')
_dump_json = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


def export_table(table: QTable, format: ExportFormat) -> Iterator[bytes]:
    return {"json": _export_json, "csv": _export_csv, "npz": _export_npz}[format](table)


def _export_npz(table: QTable) -> Iterator[bytes]:
    data = serialize_table(table)
    for start in range(0, len(data), limits.MIB):
        yield data[start : start + limits.MIB]


def _export_json(table: QTable) -> Iterator[bytes]:
    fields: dict[str, Callable[[Any], Any]] = {
        "states": table.states.row_encoder.decode,
        "q": table.q.__getitem__,
    }
    if (later_q := table.later_q) is not None and len(later_q):
        fields["later_q"] = lambda rows: np.ascontiguousarray(later_q[:, rows].swapaxes(0, 1))
    if table.terminal.any():
        fields["terminal"] = table.terminal.__getitem__
    if not table.legal.all():
        fields["legal"] = table.legal.__getitem__
    if table.visits.any():
        fields["visits"] = table.visits.__getitem__
    yield orjson.dumps({"actions": table.action_labels} | _build_metadata(table))[:-1]
    for name, get_rows in fields.items():
        yield f',"{name}":['.encode()
        for rows in _iter_row_indices(table, (table.horizon or 1) if name == "later_q" else 1):
            yield (b"," if rows[0] else b"") + _dump_json(get_rows(rows))[1:-1]
        yield b"]"
    yield b"}"


def _export_csv(table: QTable) -> Iterator[bytes]:
    """Add METADATA_COLUMN only if states, actions and Q-values alone would not round-trip."""
    metadata, features = _build_metadata(table), table.states.row_encoder.features + table.actions.features
    labels = (feature.labels for feature in features if isinstance(feature, CategoricalFeature))
    has_masks = table.terminal.any() or not table.legal.all()
    has_metadata = metadata or has_masks or any(map(needs_json_cells, labels)) or not _is_read_as_wide(table)
    header = ["state", *[STEPS_LEFT_COLUMN] * bool(table.horizon), *map(encode_cell, table.action_labels)]
    if has_metadata:
        header.append(f"{METADATA_COLUMN} {encode_json_cell(metadata)}")
    yield (",".join(map(_quote_cell, header)) + "\n").encode()
    for rows in _iter_row_indices(table):
        states = list(map(_quote_cell, map(encode_cell, table.states.row_encoder.decode(rows))))
        metadata_cells = [_encode_row_metadata(table, rows)] if has_metadata else []
        for steps_left, q in _iter_stages(table):
            q_cells = _dump_json(q[rows])[2:-2].decode().replace("null", "").split("],[")
            steps_cells = [[str(steps_left)] * len(rows)] if steps_left else []
            lines = zip(states, *steps_cells, q_cells, *metadata_cells, strict=True)
            yield ("\n".join(map(",".join, lines)) + "\n").encode()


def _iter_stages(table: QTable) -> Iterator[tuple[int | None, NDArray[np.float64]]]:
    yield table.horizon, table.q
    if table.later_q is not None:
        yield from zip(range(len(table.later_q), 0, -1), table.later_q[::-1], strict=True)


def _is_read_as_wide(table: QTable) -> bool:
    """Return whether an import would maximize every column and keep every row, such as one named `total`."""
    if table.actions.size > limits.UPLOAD_COLUMNS:  # The check would take 50 s for a million columns.
        return False
    features = [f for f in table.states.row_encoder.features if isinstance(f, CategoricalFeature)]
    has_extra_labels = any(any(map(is_extra_row_label, feature.labels)) for feature in features)
    if has_extra_labels or np.isnan(table.q[[0, -1]]).all(axis=1).any():
        return False
    sheet = Sheet()
    sheet.add_column("state", [RawColumn(["label"], np.zeros(len(table.q), np.int8))])
    for label, values in zip(table.action_labels, table.q.T, strict=True):
        sheet.add_column(encode_cell(label), [values])
    with suppress(Invalid):
        layout = infer_layout(sheet, ImportQuery())
        is_complete = len(layout.q_columns) == table.actions.size and not find_extra_rows(sheet)
        return is_complete and not infer_minimize(sheet, layout)
    return False


def _encode_row_metadata(table: QTable, rows: NDArray[np.int64]) -> list[str]:
    cells = [""] * len(rows)
    terminal, legal = table.terminal[rows], table.legal[rows]
    cache: dict[tuple[bool, bytes], str] = {}
    for row in np.flatnonzero(terminal | ~legal.all(axis=1)).tolist():
        if (key := (bool(terminal[row]), legal[row].tobytes())) not in cache:
            illegal = [table.action_labels[action] for action in np.flatnonzero(~legal[row])]
            metadata = {name: value for name, value in (("terminal", key[0]), ("illegal", illegal)) if value}
            cache[key] = _quote_cell(encode_json_cell(metadata))
        cells[row] = cache[key]
    return cells


def _build_metadata(table: QTable) -> dict[str, Any]:
    """Return the fields of TableMetadata that differ from their defaults."""
    metadata = {
        "state_parts": _serialize_features(table.states.row_encoder, with_labels=False),
        # Label order breaks ties, and the column order shows it only for an action of one feature.
        "action_parts": _serialize_features(table.actions, with_labels=len(table.actions.features) > 1),
        "action_names": table.action_names,
        "fallback_action": table.fallback_action,
        "grid": table.grid,
        **serialize_parts(table),
    }
    return {name: value for name, value in metadata.items() if value is not None}


def _serialize_features(encoder: Encoder, *, with_labels: bool) -> list[dict[str, Any]] | None:
    specs = [
        {key: value for key, value in spec.items() if value is not None and (with_labels or key != "labels")}
        for spec in map(serialize_feature, encoder.features)
    ]
    return None if specs == [{"kind": "labels"}] else specs


def _iter_row_indices(table: QTable, stage_count: int = 1) -> Iterator[NDArray[np.int64]]:
    n_states, n_actions = table.q.shape
    step = max(1, _CELLS_PER_CHUNK // (n_actions * stage_count))
    return (np.arange(start, min(start + step, n_states)) for start in range(0, n_states, step))


def _quote_cell(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
