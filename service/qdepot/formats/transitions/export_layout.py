"""Chooses the columns of a row export, and converts stored rows to their cells."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from qdepot.data.column_names import normalize_column_name
from qdepot.data.columns import FLOAT_INTEGER_LIMIT, decode_labels, encode_labels, list_labels, remap_codes
from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions
from qdepot.formats.transitions.export_marker import UPLOAD_START_COLUMN, ExportMarker, encode_row_cell
from qdepot.schemas.column_roles import DEFAULT_NAME_ROLES, OTHER_COLUMNS
from qdepot.schemas.datasets import DatasetSchema

_Key = tuple[str, int | str]
"""A role, and the index of its feature or the name of its covariate."""
_UPLOAD_START: _Key = ("upload_start", 0)
_NUMBER_ROLES = ("reward", "probability", "step", "propensity", "time", "duration")


@dataclass(frozen=True)
class ExportColumn:
    name: str
    keys: list[_Key]
    value_type: type
    """bool, int, float or str; list or dict if each cell has all features of a state or an action."""


class ExportLayout:
    """Built from a first pass over the rows, since each upload may have had other columns and types."""

    def __init__(self, schema: DatasetSchema, batches: Iterable[Transitions], file_format: str) -> None:
        self._schema, self._has_cost = (
            schema,
            "cost" in schema.list_columns() and "reward" not in schema.list_columns(),
        )
        self._types: dict[_Key, set[type]] = defaultdict(set)
        self._flags = {name for name in ("one_step", "ordered") if getattr(schema, name)}
        self._has_unsafe_text = self._has_empty_next_state = False
        self._row_count = self._terminated_count = 0
        for rows in batches:
            self._scan_rows(rows)
        self.columns: list[ExportColumn] = []
        self._taken_names: set[str] = set()
        self._choose_columns()
        self.is_escaped = self._needs_escaping(file_format)
        self.marker = self._make_marker()

    def list_cells(self, rows: Transitions) -> list[list[Any]]:
        """Return a list for each of `columns`, with None for an empty cell."""
        stored, cells = self._get_stored_columns(rows), []
        for column in self.columns:
            features = [
                _list_values(stored[key]) if key in stored else [None] * len(rows) for key in column.keys
            ]
            if column.value_type not in (list, dict):
                cells.append(features[0])
                continue
            role = column.keys[0][0]
            names = self._schema.action_names if role == "action" else self._schema.state_names
            masks = {"next_state": rows.has_next_state, "action": rows.action.codes != MISSING}
            values = (
                dict(zip(names, row, strict=True)) if column.value_type is dict else list(row)
                for row in zip(*features, strict=True)
            )
            exists = masks.get(role, np.ones(len(rows), bool))
            cells.append(
                [value if has_value else None for value, has_value in zip(values, exists, strict=True)]
            )
        return cells

    def _get_stored_columns(self, rows: Transitions) -> dict[_Key, Any]:
        """Return CategoricalColumns, and arrays of floats or booleans that are masked or NaN where empty."""
        schema = self._schema
        stored: dict[_Key, Any] = {("state", index): column for index, column in enumerate(rows.state)}
        stored |= {("action", index): column for index, column in enumerate(_split_action(rows))}
        stored |= {(role, 0): getattr(rows, role) for role in _NUMBER_ROLES}
        if self._has_cost:
            stored["cost", 0] = 0 - stored.pop(("reward", 0))
        if not schema.one_step:
            stored |= {("next_state", index): column for index, column in enumerate(rows.next_state or ())}
            if rows.terminated is not None:
                mask = False if rows.terminated_missing is None else rows.terminated_missing
                stored["terminated", 0] = np.ma.array(rows.terminated, mask=mask)
            stored["truncated", 0] = rows.truncated
        if rows.episode is not None and rows.episode_labels is not None:
            stored["episode", 0] = (
                None if schema.ordered else CategoricalColumn(rows.episode_labels, rows.episode)
            )
            stored[_UPLOAD_START] = None if schema.one_step else rows.is_upload_start
        stored |= {("covariates", name): column for name, column in rows.covariates.items()}
        return {key: column for key, column in stored.items() if column is not None}

    def _scan_rows(self, rows: Transitions) -> None:
        for key, column in self._get_stored_columns(rows).items():
            if isinstance(column, CategoricalColumn):
                self._types[key] |= _get_label_types(column)
                labels = column.labels.tolist() if column.labels.dtype == object else ()
                self._has_unsafe_text |= any(type(x) is str and encode_row_cell(x) != x for x in labels)
            elif key != _UPLOAD_START or column[not self._row_count :].any():
                self._types[key].add(bool if column.dtype == bool else float)
        # A spreadsheet evaluates -inf as a formula, and JSON has no infinity.
        self._has_unsafe_text |= bool(np.isinf(rows.reward).any())
        self._has_empty_next_state |= rows.is_next_state_empty is not None and bool(
            rows.is_next_state_empty.any()
        )
        self._row_count += len(rows)
        if rows.terminated is not None:
            missing = rows.terminated_missing
            self._terminated_count += len(rows) - (0 if missing is None else int(missing.sum()))

    def _choose_columns(self) -> None:
        schema, original_names = self._schema, self._schema.list_columns()
        has_next_state = ("next_state", 0) in self._types
        state_names = self._get_flat_names("state", schema.state_names)
        self._add_features("state", schema.state_names, None if self._has_empty_next_state else state_names)
        is_flat = self.columns[0].value_type not in (list, dict)
        self._add_features("action", schema.action_names, self._get_flat_names("action", schema.action_names))
        self._add_column("cost" if self._has_cost else "reward", float)
        if has_next_state:
            next_names = original_names.get("next_state", [])
            if len(next_names) != len(schema.state_names):
                next_names = [f"next_{name or 'state'}" for name in schema.state_names]
            self._add_features("next_state", schema.state_names, next_names if is_flat else None)
        added_keys = {key for column in self.columns for key in column.keys}
        for key in [key for key in self._types if key not in added_keys]:
            name = (
                UPLOAD_START_COLUMN if key == _UPLOAD_START else key[1] if isinstance(key[1], str) else None
            )
            self._add_column(key[0], self._choose_type(key), name, [key])

    def _get_flat_names(self, role: str, names: Sequence[str | None]) -> list[str] | None:
        """Return a column name for each feature, or None if a mapping could not restore `names`."""
        if names == [None]:
            return [role]
        valid = [name for name in names if name and name == _sanitize_name(name)]
        distinct = set(map(normalize_column_name, valid)) - self._taken_names - {"", role}
        return valid if len(distinct) == len(names) else None

    def _add_features(self, role: str, names: Sequence[str | None], column_names: list[str] | None) -> None:
        keys: list[_Key] = [(role, index) for index in range(len(names))]
        if column_names is None:
            self._add_column(role, list if None in names else dict, None, keys)
            return
        for key, name in zip(keys, column_names, strict=True):
            # A mapped state column would give its name to the feature.
            self._add_column(role, self._choose_type(key), None if name == role == "action" else name, [key])

    def _add_column(
        self, role: str, value_type: type, name: str | None = None, keys: list[_Key] | None = None
    ) -> None:
        """`name` defaults to the role's uploaded column. A number is appended if it is taken."""
        original_names = self._schema.list_columns().get(role, [])
        name = _sanitize_name(name or (original_names[0] if len(original_names) == 1 else role)) or role
        candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
        name = next(name for name in candidates if normalize_column_name(name) not in self._taken_names)
        self._taken_names.add(normalize_column_name(name))
        self.columns.append(ExportColumn(name, keys or [(role, 0)], value_type))

    def _choose_type(self, key: _Key) -> type:
        types = self._types.get(key, set())
        return next((value_type for value_type in (str, float, int, bool) if value_type in types), str)

    def _needs_escaping(self, file_format: str) -> bool:
        has_containers = any(column.value_type in (list, dict) for column in self.columns)
        if file_format != "csv":
            return file_format == "parquet" and has_containers
        names = [column.name for column in self.columns if column.name != UPLOAD_START_COLUMN]
        return has_containers or self._has_unsafe_text or any(encode_row_cell(name) != name for name in names)

    def _make_marker(self) -> ExportMarker | None:
        """Return None if the file reads back by the default column names alone."""
        names_by_role = defaultdict(list)
        for column in self.columns:
            names_by_role[column.keys[0][0]].append(column.name)
        names_by_role.pop(_UPLOAD_START[0], None)
        # A column that only has a role's name must not be given that role.
        mapping = {
            role: "" for role in DEFAULT_NAME_ROLES if normalize_column_name(role) in self._taken_names
        }
        mapping |= {role: ",".join(names) for role, names in names_by_role.items()}
        mapping = {
            role: text for role, text in mapping.items() if text != role or role not in DEFAULT_NAME_ROLES
        }
        conditions = {
            "escaped": self.is_escaped,
            "partly_terminated": 0 < self._terminated_count < self._row_count,
        }
        flags = frozenset(self._flags | {flag for flag, is_set in conditions.items() if is_set})
        is_needed = mapping or flags or self._schema.mapping or self._schema.decimal == "comma"
        return ExportMarker(mapping, flags) if is_needed else None


def _sanitize_name(name: str) -> str:
    """Remove what a mapping would read as a separator or a wildcard."""
    return "" if name == OTHER_COLUMNS else name.replace(",", " ").strip()


def _split_action(rows: Transitions) -> list[CategoricalColumn]:
    if len(rows.action_names) == 1:
        return [rows.action]
    actions = rows.action.labels.tolist()
    features = (
        encode_labels([action[index] for action in actions]) for index in range(len(rows.action_names))
    )
    return [CategoricalColumn(f.labels, remap_codes(rows.action.codes, f.codes)) for f in features]


def _get_label_types(column: CategoricalColumn) -> set[type]:
    """Integers that float64 would round count as text, in case another upload has fractions."""
    labels = column.labels
    if not len(labels):
        return set()
    if labels.dtype == object:
        return (
            {str}
            if any(isinstance(x, str) or abs(x) >= FLOAT_INTEGER_LIMIT for x in list_labels(labels))
            else {float}
        )
    if max(-float(labels[0]), float(labels[-1])) >= FLOAT_INTEGER_LIMIT:
        return {str}
    return {float if labels.dtype.kind == "f" else int}


def _list_values(column: Any) -> list[Any]:
    if isinstance(column, CategoricalColumn):
        return decode_labels(column)
    return list((column if column.dtype == bool else np.ma.array(column, mask=np.isnan(column))).tolist())
