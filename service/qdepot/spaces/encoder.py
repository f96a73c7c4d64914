"""The mapping between states or actions and the row or column indices of a Q-table."""

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import call, mul
from typing import Any, ClassVar

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot.errors import format_value
from qdepot.schemas.feature_names import list_feature_keys
from qdepot.spaces.features import ABSENT, BinnedFeature, CategoricalFeature, Feature, Indices
from qdepot.spaces.labels import EMPTY_LABEL, Label, is_tuple_repr, split_tuple_repr

Value = Label | list[Label]
"""A state or an action in canonical form."""

# A dict lookup is faster than a binary search, but takes far more memory.
MAX_DICT_MEMBERS = 20_000


@dataclass(frozen=True, eq=False)
class Encoder:
    """Indexes all combinations of `features` in row-major order, or only those in `members`.

    `members` holds feature indices, with shape (size, n_features), sorted as by `np.unique(axis=0)`.
    """

    features: tuple[Feature, ...]
    members: NDArray[np.integer[Any]] | None = None
    is_tree: ClassVar[bool] = False

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape) if self.members is None else len(self.members)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(feature.size for feature in self.features)

    @cached_property
    def is_open(self) -> bool:
        """Whether a valid value can encode to ABSENT."""
        return self.members is not None or any(isinstance(f, CategoricalFeature) for f in self.features)

    @cached_property
    def discretizers(self) -> dict[int, BinnedFeature]:
        """The discretized features, by feature index."""
        return {index: f for index, f in enumerate(self.features) if isinstance(f, BinnedFeature)}

    def get_bins(self, feature_index: int) -> BinnedFeature:
        """Return the intervals of a discretized feature within which the index never changes."""
        return self.discretizers[feature_index]

    @property
    def row_encoder(self) -> "Encoder":
        """The encoder of the labels that identify the table's rows in a file."""
        return self

    def is_compatible_with(self, other: "Encoder", *, same_range: bool = False) -> bool:
        """Return whether both interpret a value alike. `same_range` also requires equal integer ranges."""
        pairs = zip(self.features, other.features, strict=True)
        has_tree = self.is_tree or other.is_tree  # A tree accepts raw values of either kind.
        return len(self.features) == len(other.features) and all(
            a.has_name_of(b) if has_tree else a.is_compatible_with(b, same_range) for a, b in pairs
        )

    def encode(self, raw: object) -> tuple[Value, int]:
        """Return the canonical form of `raw`, and its index or ABSENT. Raise ValueError if it is invalid."""
        if len(self.features) == 1 and not self._is_container(raw):
            label = self._parsers[0](raw)
            if label == EMPTY_LABEL and self.features[0].name is None:
                raise ValueError("it is empty")
            index = self.features[0].encode(label)
            return label, index if self.members is None else self._ravel_index([index])
        labels = list(map(call, self._parsers, self._split_features(raw)))
        index = self._ravel_index(list(map(call, self._feature_encoders, labels)))
        return labels if len(labels) > 1 else labels[0], index

    def is_extrapolated(self, state: Value, index: int) -> bool:
        """Return whether the result of `encode` depends on a value unlike any in the training data."""
        return False

    def encode_batch(self, raw_values: Sequence[Any]) -> Indices:
        """Return the index of each canonical value, and ABSENT for each that needs `encode`."""
        with suppress(TypeError, ValueError, KeyError, OverflowError, struct.error):
            return self.encode_columns(self._split_columns(raw_values))
        return np.full(len(raw_values), ABSENT)

    def encode_columns(self, columns: Sequence[Sequence[Any]] | NDArray[Any]) -> Indices:
        """As `encode_batch`, given one column of values for each feature."""
        return self.ravel_indices([f.encode_batch(c) for f, c in zip(self.features, columns, strict=True)])

    def encode_values(self, values: Sequence[Value]) -> Indices:
        """Return the index of each of `values`, or ABSENT if it is unknown or invalid."""
        indices = self.encode_batch(values)
        for position in np.flatnonzero(indices == ABSENT).tolist():
            with suppress(ValueError):
                indices[position] = self.encode(values[position])[1]
        return indices

    def ravel_indices(self, feature_indices: Sequence[NDArray[np.integer[Any]]]) -> Indices:
        """Return the index of each combination, or ABSENT, given one array of indices for each feature."""
        if self.members is None and len(feature_indices) == 1:
            return feature_indices[0].astype(np.int64)
        if self.members is None:
            indices = np.ravel_multi_index(tuple(feature_indices), self.shape, mode="clip")
        else:
            keys = _make_sort_keys(np.stack(feature_indices, axis=1))
            indices = np.minimum(self._member_keys.searchsorted(keys), self.size - 1)
            indices[self._member_keys[indices] != keys] = ABSENT
        for column in feature_indices:
            indices[column < 0] = ABSENT
        return indices

    def unravel_indices(self, indices: NDArray[np.integer[Any]]) -> list[Indices]:
        """The inverse of `ravel_indices`."""
        if self.members is None:
            return list(np.unravel_index(indices, self.shape))
        return list(self.members[indices].T.astype(np.int64))

    def decode(self, indices: NDArray[np.integer[Any]] | None = None) -> list[Value]:
        """Return a value that encodes to each of `indices`, which default to all."""
        unraveled = self.unravel_indices(np.arange(self.size) if indices is None else indices)
        columns = [list(map(f.decode, i.tolist())) for f, i in zip(self.features, unraveled, strict=True)]
        return [*columns[0]] if len(columns) == 1 else [list(row) for row in zip(*columns, strict=True)]

    def map_indices_to(self, other: "Encoder") -> Indices:
        """Return the index in the compatible `other`, or ABSENT, of each of this encoder's values.

        A bin or a leaf is represented by one of its values.
        """
        if self.is_tree or other.is_tree:
            return other.encode_values(self.decode())
        columns = self.unravel_indices(np.arange(self.size))
        for index, (source, target) in enumerate(zip(self.features, other.features, strict=True)):
            if source != target:
                mapping = np.array([try_encode(target, source.decode(i)) for i in range(source.size)])
                columns[index] = mapping[columns[index]]
        return other.ravel_indices(columns)

    def _is_container(self, raw: object) -> bool:
        """Return whether the value of the only feature is inside an array or an object."""
        if isinstance(raw, str):
            feature = self.features[0]
            return raw.startswith(("[", "{")) and (
                not isinstance(feature, CategoricalFeature)
                or (raw.startswith('{"') and raw not in feature.label_indices)
            )
        return isinstance(raw, list | tuple | dict | np.ndarray)

    def _split_features(self, raw: object) -> Sequence[object]:
        if isinstance(raw, str):
            raw = _parse_container(raw.strip())
        elif isinstance(raw, np.ndarray):
            raw = raw.ravel().tolist()
        if isinstance(raw, (list, tuple)) and len(raw) == len(self.features):
            return raw
        if isinstance(raw, dict):
            if None in self._names:
                raise ValueError(f"its features have no names, so send {self._expected_format}")
            if raw.keys() != set(self._names):
                raise ValueError(f"it must have exactly the keys {', '.join(map(format_value, self._names))}")
            return [raw[name] for name in self._names]
        raise ValueError(f"it must be {self._expected_format}")

    def _split_columns(self, raw_values: Sequence[Any]) -> Sequence[Sequence[Any]]:
        if len(self.features) == 1:
            return [raw_values]
        types = set(map(type, raw_values))
        if types == {dict} and set(map(len, raw_values)) == {len(self.features)}:
            return [[raw[name] for raw in raw_values] for name in self._names]
        return list(zip(*raw_values, strict=True)) if types <= {list, tuple} else []

    def _ravel_index(self, feature_indices: list[int]) -> int:
        if ABSENT in feature_indices:
            return ABSENT
        if self.members is None:
            return int(sum(map(mul, feature_indices, self._strides)))
        if self.size <= MAX_DICT_MEMBERS:
            return self._member_indices.get(tuple(feature_indices), ABSENT)
        key = self._key_format.pack(*feature_indices).rstrip(b"\0")
        index = int(self._member_keys.searchsorted(key))
        return index if index < self.size and self._member_keys.item(index) == key else ABSENT

    @cached_property
    def _parsers(self) -> list[Callable[[object], Label]]:
        return [feature.parse_value for feature in self.features]

    @cached_property
    def _feature_encoders(self) -> list[Callable[[Label], int]]:
        return [feature.encode for feature in self.features]

    @cached_property
    def _strides(self) -> list[int]:
        return [math.prod(self.shape[index + 1 :]) for index in range(len(self.features))]

    @cached_property
    def _names(self) -> list[str | None]:
        return [feature.name for feature in self.features]

    @property
    def _expected_format(self) -> str:
        count = "one value" if len(self.features) == 1 else f"{len(self.features)} values"
        return count if None in self._names else f"{count} ({', '.join(map(str, self._names))})"

    @cached_property
    def _member_indices(self) -> dict[tuple[int, ...], int]:
        assert self.members is not None
        return {tuple(member): index for index, member in enumerate(self.members.tolist())}

    @cached_property
    def _key_format(self) -> struct.Struct:
        return struct.Struct(f">{len(self.features)}i")

    @cached_property
    def _member_keys(self) -> NDArray[np.bytes_]:
        assert self.members is not None
        return _make_sort_keys(self.members)


def list_feature_names(features: Sequence[Feature]) -> list[str]:
    return list_feature_keys([feature.name for feature in features])


def _make_sort_keys(rows: NDArray[np.integer[Any]]) -> NDArray[np.bytes_]:
    """Pack each row into bytes that sort lexicographically. A mixed-radix integer could overflow."""
    return np.ascontiguousarray(rows, ">i4").view(f"S{4 * rows.shape[1]}").ravel()


def _parse_container(text: str) -> object:
    """Parse JSON, the repr of a Python tuple, or comma-separated values."""
    if text.startswith(("[", "{")):
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            if is_tuple_repr(text):
                return split_tuple_repr(text)
            raise ValueError("it starts like JSON but is not valid JSON") from None
    return split_tuple_repr(text) if text.startswith("(") and text.endswith(")") else text.split(",")


def try_encode(feature: Feature, label: Label) -> int:
    with suppress(ValueError):
        return feature.encode(feature.parse_value(label))
    return ABSENT
