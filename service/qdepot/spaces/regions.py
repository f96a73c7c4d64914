"""The splits of a decision tree, and the regions of raw feature values that they delimit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from qdepot.spaces.labels import EMPTY_LABEL, Label

NULL_SET: frozenset[Label] = frozenset([EMPTY_LABEL])


class Split(NamedTuple):
    """A value goes left if it is in `labels`, or is a number of at most `threshold`."""

    feature: int
    threshold: float | None
    labels: frozenset[Label]
    """With a `threshold`, it is empty or NULL_SET."""

    def goes_left(self, value: Label) -> bool:
        if self.threshold is None or isinstance(value, str):
            return value in self.labels
        return float(value) <= self.threshold


@dataclass(frozen=True)
class ValueSet:
    """The labels in `included`, or without it, all values in (lower, upper] and null, except `excluded`."""

    lower: float = -math.inf
    upper: float = math.inf
    included: frozenset[Label] | None = None
    excluded: frozenset[Label] = frozenset()

    def __contains__(self, value: Label) -> bool:
        if self.included is not None:
            return value in self.included
        return value not in self.excluded and (
            isinstance(value, str) or self.lower < float(value) <= self.upper
        )

    def __bool__(self) -> bool:
        return self.included is None or bool(self.included)

    def partition(self, split: Split) -> tuple[Self, Self]:
        """Return the values that go left and right. Either set can be empty."""
        if self.included is not None:
            left = frozenset(filter(split.goes_left, self.included))
            return type(self)(included=left), type(self)(included=self.included - left)
        labels = frozenset(filter(self.__contains__, split.labels))
        if split.threshold is None:
            return type(self)(included=labels), replace(self, excluded=self.excluded | labels)
        return (
            self._restrict(self.lower, min(self.upper, split.threshold), NULL_SET - split.labels),
            self._restrict(max(self.lower, split.threshold), self.upper, split.labels),
        )

    def _restrict(self, lower: float, upper: float, excluded: frozenset[Label]) -> Self:
        excluded |= self.excluded
        if lower >= upper:
            return type(self)(included=NULL_SET - excluded)
        interval = type(self)(lower, upper)
        return replace(interval, excluded=frozenset(filter(interval.__contains__, excluded)))


ALL_VALUES = ValueSet()

Region = Mapping[int, ValueSet]
"""By feature index, in the order of the splits from the root. Other features have ALL_VALUES."""


def partition_region(region: Region, split: Split) -> tuple[Region | None, Region | None]:
    """Return the parts of `region` that go left and right, with None for an empty part."""
    left, right = region.get(split.feature, ALL_VALUES).partition(split)
    if not left or not right:
        return (region, None) if left else (None, region)
    return {**region, split.feature: left}, {**region, split.feature: right}
