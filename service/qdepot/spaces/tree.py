"""A decision tree that partitions the raw values of several features into leaves."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import Invalid
from qdepot.spaces.features import Discretizer, Indices
from qdepot.spaces.labels import EMPTY_LABEL, Label
from qdepot.spaces.regions import Region, Split, partition_region

Context = TypeVar("Context")


class RawColumn(NamedTuple):
    """One feature of many states: numbers with NaN for null, or with `labels`, indices into them."""

    values: NDArray[Any]
    labels: Sequence[Label] | None = None

    def evaluate_split(self, split: Split, rows: Indices) -> NDArray[np.bool_]:
        """Return `split.goes_left` for each of `rows`."""
        values = self.values[rows]
        if self.labels is not None:
            return np.fromiter(map(split.goes_left, self.labels), bool, len(self.labels)).take(values)
        if split.threshold is None:
            goes_left = np.isin(values, [label for label in split.labels if not isinstance(label, str)])
        else:
            goes_left = values <= split.threshold
        return goes_left | np.isnan(values) if EMPTY_LABEL in split.labels else goes_left


@dataclass(frozen=True)
class DecisionTree(Discretizer[Sequence[Label]]):
    nodes: tuple[Split | None, ...]
    """In preorder, with None for a leaf. Leaves are numbered in the same order."""

    @property
    def size(self) -> int:
        return (len(self.nodes) + 1) // 2

    def encode(self, value: Sequence[Label]) -> int:
        node, nodes, targets = 0, self.nodes, self._targets
        while (split := nodes[node]) is not None:
            node = node + 1 if split.goes_left(value[split.feature]) else targets[node]
        return targets[node]

    def encode_columns(self, columns: Mapping[int, RawColumn], row_count: int) -> Indices:
        """Vectorized `encode`. `columns` needs the features in `split_features`."""
        leaves, stack = np.empty(row_count, np.int64), [(0, np.arange(row_count))]
        while stack:
            node, rows = stack.pop()
            if (split := self.nodes[node]) is None:
                leaves[rows] = self._targets[node]
            elif len(rows):
                goes_left = columns[split.feature].evaluate_split(split, rows)
                stack += (node + 1, rows[goes_left]), (self._targets[node], rows[~goes_left])
        return leaves

    @cached_property
    def split_features(self) -> frozenset[int]:
        return frozenset(split.feature for split in self.nodes if split)

    @cached_property
    def regions(self) -> list[Region]:
        """The region of each leaf. Raises ValueError if no state reaches some leaf."""
        regions: list[Region] = []
        stack: list[Region] = [{}]
        for index, split in enumerate(self.nodes):
            if split is None:
                regions.append(stack.pop())
                continue
            left, right = partition_region(stack.pop(), split)
            if left is None or right is None:
                raise ValueError(f"node {index} sends every state that reaches it to the same side")
            stack += right, left
        return regions

    def refine(self, other: Self) -> Self:
        def follow_other(region: Region, node: int) -> tuple[Split, int, int] | None:
            return (split, node + 1, other._targets[node]) if (split := other.nodes[node]) else None

        refined, _ = self.grow_leaves([0] * self.size, follow_other)
        return self if refined.size == self.size else refined

    def grow_leaves(
        self,
        contexts: Sequence[Context],
        find_split: Callable[[Region, Context], tuple[Split, Context, Context] | None],
    ) -> tuple[Self, list[tuple[int, Context]]]:
        """Split each leaf recursively, starting from its item of `contexts`, until `find_split` is None.

        `find_split` returns a split and the contexts of its sides. A split with an empty side adds no node.
        Return the new tree and, for each of its leaves, the original leaf and the final context.
        """
        nodes: list[Split | None] = []
        origins: list[tuple[int, Context]] = []
        for node, target in zip(self.nodes, self._targets, strict=True):
            stack = [] if node else [(self.regions[target], contexts[target])]
            nodes += [node] if node else []
            while stack:
                region, context = stack.pop()
                if (match := find_split(region, context)) is None:
                    nodes.append(None)
                    origins.append((target, context))
                    continue
                left, right = partition_region(region, match[0])
                nodes += [] if left is None or right is None else [match[0]]
                stack += [(r, c) for r, c in ((right, match[2]), (left, match[1])) if r is not None]
                if len(origins) + len(stack) > limits.TREE_LEAVES:
                    raise Invalid(f"The tree would have more than {limits.TREE_LEAVES:,} leaves.")
        return type(self)(tuple(nodes)), origins

    def merge_siblings(self, keys: Sequence[Hashable]) -> tuple[Self, Indices]:
        """Collapse each subtree whose leaves have equal `keys`. Also return each leaf's new index."""
        nodes: list[Split | None] = []
        first_leaves: list[int] = []
        for node, target in zip(self.nodes, self._targets, strict=True):
            nodes.append(node)
            first_leaves += [] if node else [target]
            while (
                len(nodes) > 2
                and nodes[-3] is not None
                and nodes[-2:] == [None, None]
                and keys[first_leaves[-2]] == keys[first_leaves[-1]]
            ):
                nodes[-3:] = [None]
                first_leaves.pop()
        return type(self)(tuple(nodes)), np.searchsorted(first_leaves, np.arange(self.size), "right") - 1

    @cached_property
    def _targets(self) -> list[int]:
        """For a split, the index of its right child; for a leaf, its index among the leaves."""
        targets, open_splits, leaf_count = [0] * len(self.nodes), list[int](), 0
        for index, node in enumerate(self.nodes):
            if node:
                open_splits.append(index)
                continue
            targets[index], leaf_count = leaf_count, leaf_count + 1
            if open_splits:
                targets[open_splits.pop()] = index + 1
        return targets
