"""The raw features that a decision tree reads, with the values that its training log had."""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.spaces.features import BinnedFeature, CategoricalFeature, pack_array
from qdepot.spaces.labels import EMPTY_LABEL, Label, canonicalize_feature, canonicalize_label
from qdepot.spaces.regions import ValueSet
from qdepot.spaces.tree import RawColumn

_EXACT_LIMIT = 2.0**53
_RANGE_MARGIN = 0.5
"""A number is extrapolated if it is outside the logged range by more than this fraction of its width."""


@dataclass(frozen=True)
class RawNumericFeature(BinnedFeature):
    """Any number, or null. It has no edges of its own: the tree splits it."""

    has_empty_bin: bool = field(default=False, init=False)
    minimum: float = 0
    maximum: float = 0
    null_labels: tuple[str, ...] = ()
    """How the log wrote null: EMPTY_LABEL, or a marker such as "N/A". Empty if it had no null."""

    def parse_value(self, value: object) -> Label:
        number = value
        if type(value) is int and -_EXACT_LIMIT < value < _EXACT_LIMIT:
            return value
        if type(value) is str and value:
            try:  # noqa: SIM105 (`suppress` would take a third of a query's parsing time)
                number = float(value)
            except ValueError:
                pass
        if type(number) is float and -_EXACT_LIMIT < number < _EXACT_LIMIT:
            return int(number) if number.is_integer() else number
        if value is None or (isinstance(value, str) and value.strip() in ("", *self.null_labels)):
            return EMPTY_LABEL
        # NaN is the only way to write null in a numeric tensor.
        return EMPTY_LABEL if isinstance(value, float) and math.isnan(value) else super().parse_value(value)

    def parse_column(self, values: Sequence[Any]) -> RawColumn:
        """Raises ValueError if a value is invalid."""
        with suppress(struct.error):
            if not np.isinf(numbers := pack_array("d", values)).any():
                return RawColumn(numbers)
        parsed = map(self.parse_value, values)
        return RawColumn(np.array([math.nan if isinstance(x, str) else x for x in parsed], np.float64))

    def is_extrapolated(self, value: Label) -> bool:
        if isinstance(value, str):
            return not self.null_labels
        return not self._bounds[0] <= value <= self._bounds[1]

    def find_extrapolated(self, column: RawColumn) -> NDArray[np.bool_]:
        is_outside = (column.values < self._bounds[0]) | (column.values > self._bounds[1])
        return is_outside if self.null_labels else is_outside | np.isnan(column.values)

    def choose_example(self, values: ValueSet) -> Label:
        lower, upper = max(values.lower, self.minimum), min(values.upper, self.maximum)
        middle = lower / 2 + upper / 2
        preferred = (float(f"{middle:.{digits}g}") for digits in (2, 4, 17))
        neighbours = (values.upper, math.nextafter(values.lower, math.inf), values.lower + 1)
        numbers = filter(math.isfinite, chain(preferred, neighbours))
        listed = sorted(values.included or (), key=str)
        candidates = chain(listed, map(canonicalize_label, numbers))
        return next(filter(values.__contains__, candidates), EMPTY_LABEL)

    def describe_domain(self) -> str:
        return "numbers"

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        margin = _RANGE_MARGIN * (self.maximum - self.minimum)
        return self.minimum - margin, self.maximum + margin


@dataclass(frozen=True)
class RawCategoricalFeature(CategoricalFeature):
    """Any label, or null. `labels` has the logged ones, most frequent first; only one if it has no split."""

    def parse_column(self, values: Sequence[Any]) -> RawColumn:
        """Raises ValueError or TypeError if a value is invalid."""
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        indices = np.fromiter(map(codes.__getitem__, values), np.int64, len(values))
        return RawColumn(indices, list(map(canonicalize_feature, codes)))

    def is_extrapolated(self, value: Label) -> bool:
        return value not in self.label_indices

    def find_extrapolated(self, column: RawColumn) -> NDArray[np.bool_]:
        return np.fromiter(map(self.is_extrapolated, column.labels or ()), bool).take(column.values)

    def choose_example(self, values: ValueSet) -> Label:
        unseen = (f"other-{index}" for index in count(1))
        candidates = chain(self.labels, sorted(values.included or (), key=str), unseen)
        return next(filter(values.__contains__, candidates))

    def describe_domain(self) -> str:
        return "labels"


RawFeature = RawNumericFeature | RawCategoricalFeature
