"""Covariates as coarse codes, and a test of their association with a quantity within groups of rows."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import BoolArray, FloatArray, IndexArray, IntArray
from qdepot.rl.jit.decorators import jit_kernel
from qdepot.rl.offline.dataset import Float32Array, Int32Array, TransitionDataset

LEVELS = 256
Codes = NDArray[np.uint8]

_CELLS, _MIN_CELL_GROUP = 8, 40
_MIN_IDENTIFIERS, _MAX_IDENTIFIER_FRACTION = 32, 0.95
_SCAN_TESTS = 20
"""The effective number of independent tests in a scan over all thresholds."""


class Covariate(NamedTuple):
    """A column that is known before the decision, as one code per row."""

    codes: Codes
    is_ordered: bool
    categories: NDArray[Any] | None = None
    """Each row's category, if there are more of them than codes, or many numbers that may be ids."""

    @classmethod
    def from_levels(cls, levels: NDArray[Any], is_ordered: bool) -> Self:
        """`levels` are integers from -1. Ordered ones become quantiles, and rare categories share a code."""
        counts = np.append(0, np.bincount(levels)) if levels.dtype.kind == "u" else np.bincount(levels + 1)
        singletons = np.flatnonzero(counts == 1)
        if not is_ordered and len(singletons) > max(
            LEVELS, _MAX_IDENTIFIER_FRACTION * np.count_nonzero(counts)
        ):
            # Of labels that hardly ever repeat, only the presence can be adjusted for.
            merged = np.where(counts == 1, singletons[0], np.arange(len(counts))).astype(np.int32)
            return cls.from_levels(merged[levels.astype(np.int32) + 1], is_ordered)
        if is_ordered:
            codes = (counts.cumsum() - counts / 2) * (LEVELS / (len(levels) + 1))
        else:
            codes = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), LEVELS - 1)
        has_categories = not is_ordered and np.count_nonzero(counts) > LEVELS
        categories = _shift_levels(levels) if has_categories else None
        return cls(np.roll(codes.astype(np.uint8), -1).take(levels), is_ordered, categories)

    def with_identifiers(self, levels: NDArray[Any]) -> Self:
        """Return an ordered covariate with its `levels` as categories, if they are many and repeat."""
        level_count = np.count_nonzero(np.bincount(_shift_levels(levels)))
        may_be_ids = _MIN_IDENTIFIERS < level_count < _MAX_IDENTIFIER_FRACTION * len(levels)
        return self._replace(categories=_shift_levels(levels)) if may_be_ids else self

    def take_rows(self, rows: NDArray[Any]) -> Self:
        categories = None if self.categories is None else self.categories.take(rows)
        return self._replace(codes=self.codes.take(rows), categories=categories)

    def get_categories(self) -> Int32Array:
        return (self.codes if self.categories is None else self.categories).astype(np.int32, copy=False)


class ResidualSample(NamedTuple):
    """Some rows of a dataset, with weighted residuals. Each array's last axis has the sampled rows."""

    rows: IntArray
    pair: IntArray
    target: Float32Array
    """The TD residual, scaled to a mean square of 1."""
    action: Float32Array
    """See `compute_action_residuals`."""


def compute_action_residuals(dataset: TransitionDataset) -> Float32Array:
    """Return indicators of the baseline and of the frequent actions, less their state's weighted mean.

    The shape is (n_indicators, n_pairs).
    """
    totals = dataset.total_weights.astype(np.float32)
    shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), np.float32(1e-30))
    masks = _list_action_masks(dataset)
    return np.array([(mask - (shares * mask).sum(axis=1, keepdims=True)).ravel() for mask in masks])


def sample_residuals(dataset: TransitionDataset, residuals: Float32Array, rows: IntArray) -> ResidualSample:
    pair = dataset.offsets.searchsorted(rows.astype(np.uint32), side="right") - 1
    weight = dataset.weight[rows] if len(dataset.weight) else np.float32(1)
    target = residuals[rows] * weight
    target /= np.sqrt(np.square(target, dtype=float).mean()) or 1
    return ResidualSample(rows, pair, target, compute_action_residuals(dataset)[:, pair] * weight)


def score_association(offsets: IndexArray, covariate: Covariate, values: Float32Array) -> float:
    """Return a z-score against the hypothesis that, within each group, `values` ignores the covariate.

    It is the Bonferroni combination of a chi-square test on (group, level) cells with, for an ordered
    covariate, a trend test and a CUSUM scan, and otherwise a chi-square test on the levels.
    """
    from scipy.special import chdtrc, ndtri

    sums, squares = np.zeros(LEVELS), np.zeros(LEVELS)
    trend, trend_squares, cell_statistic, cell_df = _accumulate_scores(
        offsets, covariate.codes, covariate.is_ordered, values, sums, squares
    )
    if not (total := squares.sum()):
        return 0.0
    p_values = [chdtrc(cell_df, cell_statistic) if cell_df >= 1 else 1]
    if covariate.is_ordered:
        variance = squares.cumsum() * (1 - squares.cumsum() / total)
        scan = (sums.cumsum() ** 2 / np.maximum(variance, 1)).max()
        p_values += [chdtrc(1, trend**2 / (trend_squares or 1)), _SCAN_TESTS * chdtrc(1, scan)]
    else:
        p_values.append(
            chdtrc(max(np.count_nonzero(squares) - 1, 1), (sums**2 / np.maximum(squares, 1)).sum())
        )
    return float(-ndtri(np.clip(len(p_values) * min(p_values), 1e-300, 1) / 2))


def score_action_association(dataset: TransitionDataset, covariate: Covariate) -> float:
    """Return the z-score of the covariate's imbalance between the weighted actions of a state."""
    weight = dataset.weight if len(dataset.weight) else np.float32(1)
    return max(
        score_association(dataset.behaviour.offsets, covariate, dataset.expand_to_rows(mask) * weight)
        for mask in _list_action_masks(dataset)
    )


def _list_action_masks(dataset: TransitionDataset) -> list[BoolArray]:
    """Return the masks of the baseline pairs and of the most frequent actions."""
    actions = np.arange(dataset.n_actions)
    frequent = np.argsort(-dataset.counts.sum(axis=0, dtype=np.int64))[:4]
    masks = [np.broadcast_to(actions == action, dataset.shape) for action in frequent]
    return [dataset.baseline_policy[:, None] == actions, *masks]


def _shift_levels(levels: NDArray[Any]) -> NDArray[Any]:
    """Return `levels` from 0. Unsigned ones are not copied."""
    return levels if levels.dtype.kind == "u" else levels.astype(np.int32) + 1


@jit_kernel
def _accumulate_scores(
    offsets: IndexArray,
    codes: Codes,
    is_ordered: bool,
    values: Float32Array,
    sums: FloatArray,
    squares: FloatArray,
) -> tuple[float, float, float, float]:
    """Standardise `values` in each group, and sum them by level, by cell and against the codes."""
    trend, trend_squares, cell_statistic, cell_df = 0.0, 0.0, 0.0, 0.0
    cell_sums, cell_counts = np.zeros(_CELLS), np.zeros(_CELLS)
    for group in range(len(offsets) - 1):
        first, stop = offsets[group], offsets[group + 1]
        count = np.float64(stop - first)
        if count < 3:
            continue
        mean, square, code_mean, low, high = 0.0, 0.0, 0.0, LEVELS, 0
        for row in range(first, stop):
            mean += values[row]
            square += np.float64(values[row]) ** 2
            code_mean += codes[row]
            low, high = min(low, codes[row]), max(high, codes[row])
        mean, code_mean = mean / count, code_mean / count
        variance = (square - count * mean**2) / (count - 1)
        if variance <= 1e-9 * square / count or low == high:
            continue
        inverse_std, inverse_range = 1 / np.sqrt(variance), 1 / (high - low + 1)
        cell_sums[:], cell_counts[:], fourth = 0, 0, 0.0
        for row in range(first, stop):
            code, score = codes[row], (values[row] - mean) * inverse_std
            product = score * (code - code_mean) * inverse_range
            trend += product
            trend_squares += product**2
            sums[code] += score
            squares[code] += max(score**2, 0.5 + score**2 / 2)
            cell = int((code - low) * inverse_range * _CELLS) if is_ordered else code % _CELLS
            cell_sums[cell] += score
            cell_counts[cell] += 1
            fourth += score**4
        if count >= _MIN_CELL_GROUP:
            # The mean of a cell is near normal only if it has more rows than the kurtosis.

            for cell in range(_CELLS):
                if cell_counts[cell] >= fourth / count:
                    cell_statistic += cell_sums[cell] ** 2 / cell_counts[cell]
                    cell_df += 1 - cell_counts[cell] / count
    return trend, trend_squares, cell_statistic, cell_df
