"""The state encoder of a tree version: raw feature values in, the index of a leaf out."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import call
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from qdepot.spaces.encoder import Encoder, Value
from qdepot.spaces.features import ABSENT, BinnedFeature, Indices, IntegerFeature
from qdepot.spaces.regions import ALL_VALUES
from qdepot.spaces.tree import DecisionTree
from qdepot.spaces.tree_features import RawFeature


@dataclass(frozen=True, eq=False)
class TreeEncoder(Encoder):
    """Every valid state has an index. `shape` and `unravel_indices` treat the leaf as the only feature."""

    features: tuple[RawFeature, ...]
    tree: DecisionTree = field(kw_only=True)
    is_tree: ClassVar[bool] = True

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.tree.size,)

    @cached_property
    def is_open(self) -> bool:
        return False

    @cached_property
    def discretizers(self) -> dict[int, BinnedFeature]:
        return {}

    def get_bins(self, feature_index: int) -> BinnedFeature:
        thresholds = {s.threshold for s in self.tree.nodes if s and s.feature == feature_index}
        return BinnedFeature(sorted(math.nextafter(t, math.inf) for t in thresholds if t is not None))

    @property
    def row_encoder(self) -> Encoder:
        return Encoder((IntegerFeature(self.size, name="leaf"),))

    def encode(self, raw: object) -> tuple[Value, int]:
        is_scalar = len(self.features) == 1 and not self._is_container(raw)
        labels = list(map(call, self._parsers, [raw] if is_scalar else self._split_features(raw)))
        return labels if len(labels) > 1 else labels[0], self.tree.encode(labels)

    def encode_batch(self, raw_values: Sequence[Any]) -> Indices:
        """An extrapolated state also gets ABSENT, so that its decision is marked."""
        with suppress(TypeError, ValueError, KeyError, OverflowError):
            pairs = zip(self.features, self._split_columns(raw_values), strict=True)
            columns = dict(enumerate(feature.parse_column(values) for feature, values in pairs))
            if len(columns) == 1 and any(map(self._is_container, columns[0].labels or ())):
                return np.full(len(raw_values), ABSENT)
            leaves = self.tree.encode_columns(columns, len(raw_values))
            is_extrapolated = np.zeros(len(leaves), bool)
            for index in self.tree.split_features:
                is_on_path = np.array([index in region for region in self.tree.regions])[leaves]
                is_extrapolated |= is_on_path & self.features[index].find_extrapolated(columns[index])
            return np.where(is_extrapolated, ABSENT, leaves)
        return np.full(len(raw_values), ABSENT)

    def is_extrapolated(self, state: Value, index: int) -> bool:
        labels, features = state if isinstance(state, list) else [state], self.features
        for feature_index in self.tree.regions[index]:
            if features[feature_index].is_extrapolated(labels[feature_index]):
                return True
        return False

    def decode(self, indices: NDArray[np.integer[Any]] | None = None) -> list[Value]:
        regions = self.tree.regions if indices is None else [self.tree.regions[i] for i in indices.tolist()]
        states = [
            [feature.choose_example(region.get(i, ALL_VALUES)) for i, feature in enumerate(self.features)]
            for region in regions
        ]
        return [state if len(state) > 1 else state[0] for state in states]
