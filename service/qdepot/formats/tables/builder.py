"""Validates an imported Q-table's arrays and metadata, whatever the file format, and builds the QTable."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from qdepot import limits
from qdepot.errors import Invalid, TooLarge, format_value
from qdepot.policy.qtable import QTable
from qdepot.policy.serialization import OPTIONAL_PARTS, attach_parts, deserialize_feature
from qdepot.schemas.policies import TableLayout
from qdepot.schemas.table_files import CategoricalFeatureSpec, FeatureSpec, TableMetadata
from qdepot.schemas.validation import format_validation_errors
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import ABSENT, CategoricalFeature, Feature, Indices
from qdepot.spaces.labels import canonicalize_feature, get_label_sort_key

Model = TypeVar("Model", bound=BaseModel)
Arrays = dict[str, NDArray[Any]]
"""`q`, and any of the other TABLE_ARRAYS."""

TABLE_ARRAYS = {
    "q": ("fiu", "numbers"),
    "later_q": ("fiu", "numbers"),
    "posterior_mean": ("f", "floating-point numbers"),
    "posterior_std": ("f", "floating-point numbers"),
    "visits": ("iu", "non-negative integers"),
    "legal": ("b", "true or false"),
    "terminal": ("b", "true or false"),
}
"""By each array's key in JSON and .npz files: the accepted dtype kinds and their description."""

_MAX_CELLS: ContextVar[int] = ContextVar("max_cells")


class ParsedTable(NamedTuple):
    table: QTable
    layout: TableLayout


def validate_model(model: type[Model], data: object, subject: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        reason = format_validation_errors(model, data, error.errors())
        raise Invalid(f"{subject} is invalid. {reason}") from None


@contextmanager
def limit_cell_count(max_cells: int) -> Iterator[None]:
    """Lower the limit of `check_cell_count` in this context."""
    token = _MAX_CELLS.set(max_cells)
    try:
        yield
    finally:
        _MAX_CELLS.reset(token)


def check_cell_count(cell_count: int) -> None:
    if cell_count > (max_cells := _MAX_CELLS.get(limits.TABLE_CELLS)):
        raise TooLarge(f"The table has more than {max_cells:,} cells. Use fewer states or actions.")


def build_labeled_table(
    states: list[Any], actions: list[Any], arrays: Arrays, metadata: TableMetadata
) -> QTable:
    """Build a table whose rows and columns are labeled with `states` and `actions`, in any order."""
    _check_arrays(arrays, len(states), len(actions))
    state_encoder, rows = _build_encoder(states, metadata.state_parts, "state")
    action_encoder, columns = _build_encoder(actions, metadata.action_parts, "action")
    row_order, column_order = np.argsort(rows), np.argsort(columns)
    if (np.diff(rows) < 0).any():
        arrays = {name: array[row_order] for name, array in arrays.items()}
    in_file_order = build_table(state_encoder, action_encoder, arrays, metadata)
    if (np.diff(columns) > 0).all():
        return in_file_order
    arrays = {name: array[..., column_order] if array.ndim > 1 else array for name, array in arrays.items()}
    names = metadata.action_names and [metadata.action_names[column] for column in column_order]
    metadata = metadata.model_copy(update={"action_names": names})
    table = build_table(state_encoder, action_encoder, arrays, metadata)
    # Ties are broken by the file's column order.
    return table.with_q_values(table.q, policy=np.append(columns, ABSENT)[in_file_order.policy])


def build_table(states: Encoder, actions: Encoder, arrays: Arrays, metadata: TableMetadata) -> QTable:
    """Build a table whose rows and columns are in the index order of `states` and `actions`."""
    _check_arrays(arrays, states.size, actions.size)
    q = arrays["q"].astype(np.float64, copy=False)
    if (is_infinite := q == np.inf).any():
        row, column = np.unravel_index(is_infinite.argmax(), q.shape)
        [state], [action] = states.decode(np.array([row])), actions.decode(np.array([column]))
        raise Invalid(
            f"The Q-value of state {format_value(state)} and action {format_value(action)} is infinite. "
            "An illegal action has -inf, or inf in a table of costs with ?minimize=true."
        )
    names, grid = metadata.action_names, metadata.grid
    if names is not None and len(names) != actions.size:
        raise Invalid(f"There are {len(names)} action_names for {actions.size} actions.")
    if grid is not None and (len(set(map(len, grid))) != 1 or len(grid) * len(grid[0]) != states.size):
        raise Invalid(f"grid must be rows of one length, with a letter for each of the {states.size} states.")
    if "later_q" in arrays and metadata.horizon is None:
        raise Invalid("The table has later_q but no horizon.")
    masks = {name: arrays[name] for name in ("legal", "terminal") if name in arrays}
    if (is_illegal := q == -np.inf).any():
        q, masks["legal"] = np.where(is_illegal, np.nan, q), masks.get("legal", True) & ~is_illegal
    visits = arrays["visits"].astype(np.int64) if "visits" in arrays else None
    table = QTable.create_empty(
        states, actions, action_names=names and tuple(names), grid=grid and tuple(grid), **masks
    ).with_q_values(np.ascontiguousarray(q), visits)
    if metadata.fallback_action is None and not table.terminal.any() and np.isnan(table.q).all():
        raise Invalid("The table has no values and no fallback_action, so it cannot select any action.")
    parts = metadata.model_dump(include=set(OPTIONAL_PARTS))
    return attach_parts(table.with_fallback(metadata.fallback_action), parts, arrays)


def build_feature(spec: FeatureSpec) -> Feature:
    """Raises ValueError for invalid or duplicate labels."""
    if not isinstance(spec, CategoricalFeatureSpec):
        return deserialize_feature(spec.model_dump())
    labels = [canonicalize_feature(label) for label in spec.labels or []]
    if len(set(labels)) < len(labels):
        raise ValueError("a label is duplicated")
    return CategoricalFeature(labels, spec.name)


def _check_arrays(arrays: Arrays, n_states: int, n_actions: int) -> None:
    if not n_states or not n_actions:
        raise Invalid(f"The table has no {'actions' if n_states else 'states'}. It needs at least one.")
    check_cell_count(n_states * n_actions)
    for name, array in arrays.items():
        shapes = {"terminal": (n_states,), "later_q": (n_states, *array.shape[1:2], n_actions)}
        if array.shape != (shape := shapes.get(name, (n_states, n_actions))):
            raise Invalid(f"{name} has the shape {array.shape}, but the states and actions require {shape}.")
        dtype_kinds, description = TABLE_ARRAYS[name]
        if array.dtype.kind not in dtype_kinds or (name == "visits" and array.astype(np.int64).min() < 0):
            raise Invalid(f"{name} must contain {description}.")


def _build_encoder(values: list[Any], specs: list[FeatureSpec] | None, noun: str) -> tuple[Encoder, Indices]:
    """Return the encoder of `values`, and their indices. `noun` is "state" or "action"."""
    columns, names = _split_features(values, specs, noun)
    specs = specs or [CategoricalFeatureSpec(kind="labels", name=name) for name in names]
    features, feature_indices = [], []
    for column, spec in zip(columns, specs, strict=True):
        try:
            feature, column_indices = _encode_feature(column, spec, keep_order=len(columns) == 1)
        except ValueError as error:
            raise Invalid(f"The table has an invalid {noun}: {error}.") from None
        features.append(feature)
        feature_indices.append(column_indices)
    encoder = Encoder(tuple(features))
    if math.prod(encoder.shape) != len(values):
        members = np.stack(feature_indices, axis=1)[np.lexsort(feature_indices[::-1])]
        encoder = Encoder(encoder.features, members)
    indices = encoder.ravel_indices(feature_indices)
    if (is_duplicate := np.bincount(indices)[indices] > 1).any():
        first_indices = np.unique(indices, return_index=True)[1]
        listed = np.sort(first_indices[is_duplicate[first_indices]])[: limits.ROW_ERRORS_LISTED]
        problems = " ".join(f"The {noun} {format_value(values[index])} is duplicated." for index in listed)
        raise Invalid(
            f"{problems} Give each {noun} once, and write one with several features in one cell, as [14,10]."
        )
    return encoder, indices


def _split_features(
    values: list[Any], specs: list[FeatureSpec] | None, noun: str
) -> tuple[list[Any], list[Any]]:
    """Return a column of `values` for each feature, and the features' names."""
    first = values[0]
    if not isinstance(first, list | dict) and len(specs or [None]) == 1:
        is_nullable = noun == "state" and specs and specs[0].name
        if not is_nullable and (None in values or "" in values):
            raise Invalid(f"The table has an invalid {noun}: it is null or empty.")
        return [values], [None]
    names: list[Any] = [spec.name for spec in specs] if specs else list(first)
    if not 1 <= len(names) <= limits.STATE_FEATURES:
        raise Invalid(f"Each {noun} must have from 1 to {limits.STATE_FEATURES} features.")
    keys = names if isinstance(first, dict) else range(len(names))
    for value in values:
        if type(value) is dict and isinstance(first, dict) and value.keys() == set(names):
            continue
        if type(value) is not list or type(first) is not list or len(value) != len(names):
            raise Invalid(f"The {noun} {format_value(value)} must have the same {len(names)} features.")
    columns = [[value[key] for value in values] for key in keys]
    return columns, [key if isinstance(key, str) else None for key in keys]


def _encode_feature(column: Sequence[Any], spec: FeatureSpec, *, keep_order: bool) -> tuple[Feature, Indices]:
    if keep_order and (encoded := _encode_integers(column, spec)):
        return encoded
    try:
        labels = {value: canonicalize_feature(value) for value in dict.fromkeys(column)}
    except TypeError:
        raise ValueError("a feature is an array or an object instead of a number or a label") from None
    if isinstance(spec, CategoricalFeatureSpec) and spec.labels is None:
        distinct = list(dict.fromkeys(labels.values()))
        ordered = distinct if keep_order else sorted(distinct, key=get_label_sort_key)
        feature: Feature = CategoricalFeature(ordered, spec.name)
    else:
        feature = build_feature(spec)
    index_by_value = dict(zip(labels, map(feature.encode, labels.values()), strict=True))
    if ABSENT in index_by_value.values():
        raise ValueError("a value is not among the labels of its feature")
    return feature, np.fromiter(map(index_by_value.__getitem__, column), np.int64, len(column))


def _encode_integers(column: Sequence[Any], spec: FeatureSpec) -> tuple[Feature, Indices] | None:
    """The fast path for millions of states: return None unless they are distinct, valid integers."""
    if set(map(type, column)) != {int} or (values := np.array(column)).dtype != np.int64:
        return None
    if isinstance(spec, CategoricalFeatureSpec) and spec.labels is None:
        is_distinct = np.diff(np.sort(values)).all()
        return (CategoricalFeature(column, spec.name), np.arange(len(column))) if is_distinct else None
    feature = build_feature(spec)
    indices = feature.encode_batch(column)
    return None if (indices == ABSENT).any() else (feature, indices)
