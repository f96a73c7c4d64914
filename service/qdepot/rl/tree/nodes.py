"""The linked form of a tree over bin indices, used while it is grown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import BoolArray, IntArray
from qdepot.rl.tree.arrays import BinCodes
from qdepot.rl.tree.binning import FeatureBins


@dataclass(frozen=True)
class Split:
    feature: int
    goes_left: BoolArray
    """Shape (n_bins,)."""

    def partition_rows(self, codes: BinCodes, rows: IntArray) -> tuple[IntArray, IntArray]:
        goes_left = self.goes_left.take(codes[self.feature].take(rows))
        return rows[goes_left], rows[~goes_left]


class RawSplit(NamedTuple):
    """A split on raw values: numbers of at most `threshold`, or else the codes in `categories`, go left."""

    feature: int
    threshold: float | None
    categories: list[int]
    null_goes_left: bool


@dataclass
class Node:
    split: Split | None = None
    children: tuple["Node", ...] = ()
    """(left, right) if `split` is set."""
    action: int = 0


def iterate_nodes(root: Node) -> Iterator[Node]:
    """Yield the nodes in preorder."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(node.children))


def iterate_leaves(root: Node, codes: BinCodes, rows: IntArray) -> Iterator[tuple[Node, IntArray]]:
    """Yield each leaf in preorder, with the subset of `rows` that reaches it."""
    stack = [(root, rows)]
    while stack:
        node, rows = stack.pop()
        if node.split is None:
            yield node, rows
        else:
            subsets = node.split.partition_rows(codes, rows)
            stack.extend(zip(reversed(node.children), reversed(subsets), strict=True))


def assign_leaves(root: Node, codes: BinCodes) -> IntArray:
    leaves = np.empty(codes.shape[1], dtype=np.int64)
    for index, (_, rows) in enumerate(iterate_leaves(root, codes, np.arange(len(leaves)))):
        leaves[rows] = index
    return leaves


def list_split_features(root: Node) -> list[int]:
    return sorted({node.split.feature for node in iterate_nodes(root) if node.split})


def count_leaves(root: Node) -> int:
    return sum(node.split is None for node in iterate_nodes(root))


def orient_tree(node: Node, bins: Sequence[FeatureBins]) -> Node:
    """Return an equivalent tree that sends unseen categories right, and the lowest numbers left."""
    if node.split is None:
        return node
    goes_left, children = node.split.goes_left, tuple(orient_tree(child, bins) for child in node.children)
    is_by_label = bins[node.split.feature].is_categorical or goes_left[0] == goes_left[-2]
    if goes_left[-2] if is_by_label else not goes_left[0]:
        goes_left, children = ~goes_left, children[::-1]
    return Node(Split(node.split.feature, goes_left), children)


def export_splits(root: Node, bins: Sequence[FeatureBins]) -> list[RawSplit | None]:
    """Return the nodes of an oriented tree in preorder, with None for a leaf."""
    return [
        _export_split(node.split, bins[node.split.feature]) if node.split else None
        for node in iterate_nodes(root)
    ]


def _export_split(split: Split, bins: FeatureBins) -> RawSplit:
    goes_left, null_goes_left = split.goes_left, bool(split.goes_left[-1])
    if bins.is_categorical or not goes_left[0]:
        return RawSplit(split.feature, None, bins.values[goes_left[:-2]].astype(int).tolist(), null_goes_left)
    return RawSplit(split.feature, float(bins.values[goes_left[:-1].sum() - 1]), [], null_goes_left)
