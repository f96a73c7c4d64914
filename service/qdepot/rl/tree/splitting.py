"""Histogram search for the best split of a node, and best-first growth."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.binning import FeatureBins
from qdepot.rl.tree.kernels import accumulate_histogram
from qdepot.rl.tree.nodes import Node, Split, iterate_leaves

Criterion = Callable[[FloatArray, FloatArray], FloatArray]
"""Maps column sums (n_outputs, ...) and row counts (...) to a score (...) that is summed over leaves."""

_MAX_ORDERINGS = 4
_MIN_CATEGORIES_TO_SHRINK = 8


@dataclass(frozen=True)
class SplitFinder:
    bins: Sequence[FeatureBins]
    codes: BinCodes
    candidate_features: Sequence[int]
    min_leaf_rows: int

    def find_split(
        self, rows: IntArray, values: FloatArray, criterion: Criterion
    ) -> tuple[float, Split] | None:
        """Return the split of `rows` with the greatest gain in `criterion`, and that gain.

        `values` has shape (len(rows), n_outputs). The result is None if no split leaves `min_leaf_rows`
        rows on each side.
        """
        if len(rows) < 2 * self.min_leaf_rows or not self.candidate_features:
            return None
        histograms = self._build_histograms(rows, values)
        total = histograms[0].sum(axis=1)
        variance = float(
            np.einsum("ij,ij", values, values) / len(rows) - np.sum((total[1:] / len(rows)) ** 2)
        )
        candidates: list[tuple[int, IntArray]] = []
        prefix_sums = []
        for feature, histogram in zip(self.candidate_features, histograms, strict=True):
            occupied = np.flatnonzero(histogram[0])
            if self.bins[feature].is_categorical:
                histogram[1:, occupied] = _shrink_category_sums(histogram[:, occupied], variance)
                orderings = [occupied[order] for order in _order_categories(histogram[:, occupied])]
            else:
                orderings = [occupied, np.roll(occupied, 1)] if histogram[0, -1] else [occupied]
            candidates += [(feature, ordering) for ordering in orderings]
            prefix_sums += [histogram[:, ordering].cumsum(axis=1) for ordering in orderings]
        left = np.concatenate(prefix_sums, axis=1)
        valid = np.flatnonzero(np.minimum(left[0], len(rows) - left[0]) >= self.min_leaf_rows)
        if len(valid) == 0:
            return None
        left = left[:, valid]
        right = total[:, None] - left
        scores = criterion(left[1:], left[0]) + criterion(right[1:], right[0])
        best = int(scores.argmax())
        starts = np.cumsum([0, *(len(ordering) for _, ordering in candidates)])
        candidate = int(np.searchsorted(starts, valid[best], side="right")) - 1
        split = self._build_split(
            *candidates[candidate], int(valid[best] - starts[candidate]) + 1, left[0, best] > right[0, best]
        )
        return float(scores[best] - criterion(total[1:], total[0])), split

    def _build_histograms(self, rows: IntArray, values: FloatArray) -> list[FloatArray]:
        """Return row counts and column sums by bin: (1 + n_outputs, n_bins) for each candidate feature."""
        values, histograms = np.ascontiguousarray(values), []
        for feature in self.candidate_features:
            histogram = np.zeros((self.bins[feature].bin_count, 1 + values.shape[1]))
            accumulate_histogram(self.codes[feature], rows, values, histogram)
            histograms.append(histogram.T)
        return histograms

    def _build_split(self, feature: int, ordering: IntArray, left_count: int, is_left_larger: bool) -> Split:
        """Send the first `left_count` bins of `ordering` left, and absent categories to the larger side."""
        goes_left = np.full(self.bins[feature].bin_count, is_left_larger)
        if not self.bins[feature].is_categorical:
            null_bin = len(goes_left) - 1
            last_left, first_right = ordering[left_count - 1], ordering[left_count]
            if null_bin in (last_left, first_right):
                goes_left[:-1] = first_right == null_bin
            else:
                goes_left[:-1] = np.arange(null_bin) <= (last_left + first_right - 1) // 2
        goes_left[ordering] = np.arange(len(ordering)) < left_count
        return Split(feature, goes_left)


def grow_best_first(
    root: Node,
    codes: BinCodes,
    max_leaves: int,
    propose_split: Callable[[IntArray], tuple[float, Split] | None],
) -> Node:
    """Extend `root` in place. `propose_split` maps a leaf's rows to a priority and a split, or to None."""
    queue: list[tuple[float, int, Node, Split, IntArray]] = []
    sequence = count()

    def enqueue_leaf(node: Node, rows: IntArray) -> None:
        if proposal := propose_split(rows):
            heapq.heappush(queue, (-proposal[0], next(sequence), node, proposal[1], rows))

    leaves = list(iterate_leaves(root, codes, np.arange(codes.shape[1])))
    for leaf in leaves:
        enqueue_leaf(*leaf)
    for _ in range(max_leaves - len(leaves)):
        if not queue:
            break
        _, _, node, split, rows = heapq.heappop(queue)
        node.split, node.children = split, (Node(), Node())
        for child, child_rows in zip(node.children, split.partition_rows(codes, rows), strict=True):
            enqueue_leaf(child, child_rows)
    return root


def _shrink_category_sums(histogram: FloatArray, total_variance: float) -> FloatArray:
    """Return empirical Bayes estimates of the categories' sums, with shape (n_outputs, n_categories).

    In a one-way random effects model, a mean of n rows keeps n * b / (n * b + w) of its deviation from the
    node's mean, where b and w are the ANOVA estimates of the between and within variances. Without this, a
    feature with many categories would win splits by chance.
    """
    counts, sums = histogram[0], histogram[1:]
    row_count, category_count = counts.sum(), len(counts)
    if category_count < _MIN_CATEGORIES_TO_SHRINK:
        return sums
    deviations = sums - sums.sum(axis=1, keepdims=True) * counts / row_count
    between_squares = np.sum(deviations**2 / counts)
    within = max(total_variance * row_count - between_squares, EPSILON) / max(row_count - category_count, 1)
    between = max(between_squares - (category_count - 1) * within, 0) / (
        row_count - counts @ counts / row_count
    )
    removed = deviations * within / (counts * between + within)
    return np.asarray(sums - removed + removed.sum(axis=1, keepdims=True) * counts / row_count)


def _order_categories(histogram: FloatArray) -> IntArray:
    """Sort categories by the mean advantage of each leading alternative over the node's best output."""
    counts, sums = histogram[0], histogram[1:]
    advantages = sums - sums[sums.sum(axis=1).argmax()]
    potential = np.maximum(advantages - advantages.sum(axis=1, keepdims=True) * counts / counts.sum(), 0)
    alternatives = np.argsort(-potential.sum(axis=1))[: max(1, min(_MAX_ORDERINGS, len(sums) - 1))]
    return np.argsort(advantages[alternatives] / counts, axis=1, kind="stable")
