"""Parses states and actions, whose features are separate columns or the items of one column."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from qdepot import limits
from qdepot.data.column_names import normalize_column_name
from qdepot.data.columns import remap_codes
from qdepot.data.transitions import CategoricalColumn
from qdepot.errors import format_value
from qdepot.formats.cell_parser import parse_tuple_reprs
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.formats.transitions.role_reader import Mask, RoleReader
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import CategoricalFeature

Names = list[str | None]


class ParsedFeatures(NamedTuple):
    columns: tuple[CategoricalColumn, ...]
    column_names: list[str]
    """The source of each feature in the file's header."""
    has_container: Mask | None
    """If one column has all features, the mask of the rows in which it is not null."""


def infer_feature_names(reader: RoleReader, role: str, known_names: Names) -> Names:
    """Return the feature names of `role`, state or action. `known_names` are those of the preceding rows."""
    names: Sequence[str | None] | None = reader.mapping.feature_names.get(role)
    columns = reader.get_columns(role)
    if len(columns) == 1:
        if known_names:
            return known_names
        sources = columns + (reader.get_columns("next_state")[:1] if role == "state" else [])
        values = [value for column, _ in sources for value in column.get_values() if value != ""]
        first = ((role == "state" and parse_tuple_reprs(values)) or values or [None])[0]
        if isinstance(first, dict | list) and first:
            names = list(first) if isinstance(first, dict) else [None] * len(first)
    names = [None] if not names or (role == "action" and len(names) == 1) else names
    max_count, max_length = limits.STATE_FEATURES, limits.LABEL_CHARACTERS
    if len(names) > max_count or any(len(name or "") > max_length for name in names):
        reason = f"the {role} has at most {max_count} features, with names up to {max_length:,} characters"
        raise reader.batch.make_error(0, columns[0][1], reason)
    spellings = {normalize_column_name(name): name for name in known_names if name and name not in names}
    return [name and spellings.get(normalize_column_name(name), name) for name in names]


def parse_features(reader: RoleReader, role: str, names: Names) -> ParsedFeatures:
    """Return a column for each of `names`, which is MISSING where the feature is empty."""
    batch, columns, has_container = reader.batch, reader.get_columns(role), None
    if len(columns) == 1 and (len(names) > 1 or columns[0][0].has_nested_values()):
        features, has_container = _split_containers(batch, *columns[0], names)
        columns = [(feature, columns[0][1]) for feature in features]
    if len(columns) != len(names):
        raise batch.make_error(0, columns[0][1], f"{role} has {len(columns)} features, not {len(names)}")
    label_group = role.removeprefix("next_")
    parsed = tuple(
        reader.cell_parser.parse_labels(batch, raw, name, index, label_group)
        for index, (raw, name) in enumerate(columns)
    )
    return ParsedFeatures(parsed, [name for _, name in columns], has_container)


def _split_containers(
    batch: RawBatch, column: RawColumn, column_name: str, names: Names
) -> tuple[list[RawColumn], Mask]:
    """Split a column of arrays, objects or comma-separated strings into a column for each feature."""
    encoder = Encoder(tuple(CategoricalFeature((), name) for name in names))

    def split_container(value: Any) -> Any:
        if type(value) is str and len(names) > 1 and (tuples := parse_tuple_reprs([value])):
            [value] = tuples
        if type(value) is list and len(value) == len(names):
            return value
        if type(value) is dict and len(value) == len(names):
            with suppress(KeyError):
                return [value[name] for name in names]
        if value != value:  # NaN, which pandas writes for a missing container.
            return None
        try:
            labels, _ = encoder.encode(value)
        except ValueError as error:
            raise ValueError(f"{format_value(value)} does not match the other rows: {error}") from None
        return labels if len(names) > 1 else [labels]

    rows, nulls = batch.parse_values(column, column_name, split_container), [None] * len(names)
    has_container = np.array([*(row is not None for row in rows), False]).take(column.codes)
    features = map(RawColumn.from_cells, zip(*([row or nulls for row in rows] or [nulls]), strict=True))
    return [
        RawColumn(raw.get_values(), remap_codes(column.codes, raw.codes)) for raw in features
    ], has_container
