"""The features of a state or an action. Each maps its values to the indices 0 to `size - 1`."""

import struct
import unicodedata
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from qdepot.errors import format_value
from qdepot.spaces.labels import EMPTY_LABEL, Label, canonicalize_feature, canonicalize_label

ABSENT = -1
"""The index of a value that is not in the space."""
Indices = NDArray[np.int64]
RawValue = TypeVar("RawValue")


class BaseFeature(ABC):
    name: str | None
    parse_value = staticmethod(canonicalize_label)

    @abstractmethod
    def encode(self, label: Label) -> int:
        """Return the index of `label`, or ABSENT if it is valid but unseen. Raise ValueError if invalid."""

    @abstractmethod
    def encode_batch(self, values: Sequence[Any] | NDArray[Any]) -> Indices:
        """Vectorized `encode`, with ABSENT for each value that is invalid or not canonical."""

    @abstractmethod
    def decode(self, index: int) -> Label:
        """Return a value that encodes to `index`."""

    def describe(self, index: int, short: bool = False) -> str:
        """Return the values that encode to `index` as text; with `short`, as an axis tick."""
        return str(self.decode(index))

    def is_compatible_with(self, other: "BaseFeature", same_range: bool) -> bool:
        """Return whether both interpret a raw value alike. Their categories or edges may differ."""
        return self.has_name_of(other) and isinstance(self, Discretizer) == isinstance(other, Discretizer)

    def has_name_of(self, other: "BaseFeature") -> bool:
        return self.name == other.name or None in (self.name, other.name)


@dataclass(frozen=True)
class IntegerFeature(BaseFeature):
    """The integers from `start` to `start + size - 1`. Any other value is invalid."""

    size: int
    start: int = 0
    name: str | None = None

    def encode(self, label: Label) -> int:
        if isinstance(label, int) and 0 <= label - self.start < self.size:
            return label - self.start
        raise ValueError(f"{format_value(label)} is not an integer from {self.describe_domain()}")

    def encode_batch(self, values: Sequence[Any] | NDArray[Any]) -> Indices:
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            offsets = values - self.start
            is_valid = (values == np.floor(values)) & (offsets >= 0) & (offsets < self.size)
            return np.where(is_valid, offsets, ABSENT).astype(np.int64)
        indices: Indices = pack_array("q", values) - self.start
        indices[indices.view(np.uint64) >= self.size] = ABSENT  # A negative index is a large unsigned one.
        return indices

    def decode(self, index: int) -> Label:
        return self.start + index

    def describe_domain(self) -> str:
        return f"{self.start} to {self.start + self.size - 1}"

    def is_compatible_with(self, other: BaseFeature, same_range: bool) -> bool:
        if same_range and isinstance(other, IntegerFeature):
            return (self.start, self.size) == (other.start, other.size)
        return super().is_compatible_with(other, same_range)


@dataclass(frozen=True)
class CategoricalFeature(BaseFeature):
    """The canonical labels seen in training. Any other label is valid, and encodes to ABSENT."""

    labels: Sequence[Label]
    name: str | None = None
    parse_value = staticmethod(canonicalize_feature)

    @property
    def size(self) -> int:
        return len(self.labels)

    @cached_property
    def label_types(self) -> set[type]:
        return {type(label) for label in self.labels}

    @cached_property
    def label_indices(self) -> dict[Label, int]:
        indices = {label: index for index, label in enumerate(self.labels)}
        # The first release stored labels in any normalization form.
        for label in [label for label in indices if isinstance(label, str) and not label.isascii()]:
            indices.setdefault(unicodedata.normalize("NFC", label), indices[label])
        return indices

    def encode(self, label: Label) -> int:
        return self.label_indices.get(label, ABSENT)

    def encode_batch(self, values: Sequence[Any] | NDArray[Any]) -> Indices:
        get_index = self.label_indices.get
        return np.array([get_index(value, ABSENT) for value in values], np.int64)

    def decode(self, index: int) -> Label:
        return self.labels[index]

    def describe(self, index: int, short: bool = False) -> str:
        return "empty" if self.labels[index] == EMPTY_LABEL else str(self.labels[index])

    def describe_domain(self) -> str:
        return f"{self.size:,} labels"


class Discretizer(ABC, Generic[RawValue]):
    """A partition of raw values into cells: the bins of one feature, or the leaves of a tree over several.

    Callers send raw values, so two versions with different partitions are compatible.
    """

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def encode(self, value: RawValue, /) -> int:
        """Return the index of the cell that contains `value`."""

    @abstractmethod
    def refine(self, other: Self) -> Self:
        """Return the common refinement of both partitions, which is `self` if `other` splits no cell."""


@dataclass(frozen=True)
class BinnedFeature(BaseFeature, Discretizer[Label]):
    """Intervals between `edges`, closed on the left. The first and the last are unbounded."""

    edges: Sequence[float]
    name: str | None = None
    has_empty_bin: bool = False
    """Whether EMPTY_LABEL is valid. Its bin follows the intervals."""

    @property
    def size(self) -> int:
        return len(self.edges) + 1 + self.has_empty_bin

    @cached_property
    def find_bin(self) -> Callable[[float], int]:
        """`encode` for a finite number, without the cost of a Python call."""
        return partial(bisect_right, self.edges)

    @cached_property
    def _edge_array(self) -> NDArray[np.float64]:
        return np.array(self.edges, np.float64)

    def refine(self, other: "BinnedFeature") -> Self:
        edges = sorted({*self.edges, *other.edges})
        return self if len(edges) == len(self.edges) else replace(self, edges=tuple(edges))

    def parse_value(self, value: object) -> Label:
        """Accept any numeric string, since 007 cannot be an identifier here."""
        try:
            return canonicalize_label(float(value) if isinstance(value, str) else value)
        except ValueError:
            if self.has_empty_bin and canonicalize_feature(value) == EMPTY_LABEL:
                return EMPTY_LABEL
            if isinstance(number := canonicalize_label(value), str):
                raise ValueError(f"{format_value(value)} is not a finite number") from None
            return number

    def encode(self, label: Label) -> int:
        if isinstance(label, str) and (label := self.parse_value(label)) == EMPTY_LABEL:
            return len(self.edges) + 1
        return self.find_bin(float(label))

    def encode_batch(self, values: Sequence[Any] | NDArray[Any]) -> Indices:
        numbers = values if isinstance(values, np.ndarray) else pack_array("d", values)
        return np.where(np.isfinite(numbers), self._edge_array.searchsorted(numbers, side="right"), ABSENT)

    def decode(self, index: int) -> Label:
        if index > len(self.edges):
            return EMPTY_LABEL
        if index:
            return canonicalize_label(self.edges[index - 1])
        return canonicalize_label(self.edges[0] - max(1, abs(self.edges[0]))) if self.edges else 0

    def describe(self, index: int, short: bool = False) -> str:
        if index > len(self.edges):
            return "empty"
        if not index:
            return f"< {_format_edge(self.edges[0])}" if self.edges else "any"
        lower = _format_edge(self.edges[index - 1])
        if short:
            return lower
        return f"{lower} to {_format_edge(self.edges[index])}" if index < len(self.edges) else f"≥ {lower}"

    def describe_domain(self) -> str:
        return f"{self.size:,} bins"


Feature = IntegerFeature | CategoricalFeature | BinnedFeature


def _format_edge(edge: float) -> str:
    """15 significant digits show a typed decimal in full, and hide a computed one's rounding error."""
    return f"{edge:.15g}"


def pack_array(typecode: str, values: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
    """Raise struct.error for a value of another type, which `np.array` would convert. It is also faster."""
    return np.frombuffer(struct.pack(f"{len(values)}{typecode}", *values), typecode)
