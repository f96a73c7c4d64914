"""Quantile bins with short decimal thresholds, and bins of categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray
from qdepot.rl.tree.arrays import BinCodes
from qdepot.rl.tree.config import TreeConfig

_MIN_BIN_COUNT = 12
_MIN_ROWS_PER_BIN = 10


@dataclass(frozen=True)
class FeatureBins:
    """Bin i < len(values) holds the category values[i], or the numbers in (values[i - 1], values[i]].

    The next bin holds all other categories or all larger numbers. The last bin holds null.
    """

    is_categorical: bool
    values: FloatArray
    frequencies: FloatArray
    """The fraction of the training rows in each bin."""

    @property
    def bin_count(self) -> int:
        return len(self.values) + 2


def fit_bins(
    features: FloatArray, is_categorical: BoolArray, config: TreeConfig, thresholds: Mapping[int, list[float]]
) -> list[FeatureBins]:
    """Each of a feature's `thresholds` replaces those of its quantiles that separate the same rows."""
    bins = []
    for index, (column, is_category) in enumerate(zip(features.T, is_categorical.tolist(), strict=True)):
        present = column[np.isfinite(column)]
        values = (
            _select_categories(present, config.max_categories)
            if is_category
            else _select_thresholds(np.sort(present), config.max_numeric_bins)
        )
        if required := thresholds.get(index, [])[: config.max_categories]:
            count_rows_below = partial(np.searchsorted, np.sort(present), side="right")
            values = np.union1d(
                values[~np.isin(count_rows_below(values), count_rows_below(required))], required
            )
        counts = np.bincount(_encode_column(column, values, is_category), minlength=len(values) + 2)
        bins.append(FeatureBins(is_category, values, counts / len(column)))
    return bins


def encode_features(bins: Sequence[FeatureBins], features: FloatArray) -> BinCodes:
    """Map `features` (n_rows, n_features) to bin indices (n_features, n_rows)."""
    codes = np.empty((len(bins), len(features)), dtype=np.int16)
    for index, feature in enumerate(bins):
        codes[index] = _encode_column(features[:, index], feature.values, feature.is_categorical)
    return codes


def find_shortest_decimal(lower: float, upper: float) -> float:
    """Return a number in [lower, upper) with the fewest significant digits."""
    if lower <= 0 < upper:
        return 0.0
    for digit_count in range(1, 18):
        for value in (lower / 2 + upper / 2, lower):
            rounded = float(f"{value:.{digit_count}g}")
            if lower <= rounded < upper:
                return rounded
    return lower


def _encode_column(column: FloatArray, values: FloatArray, is_categorical: bool) -> BinCodes:
    codes = np.searchsorted(values, column)
    if is_categorical:
        codes[np.append(values, np.nan)[codes] != column] = len(values)
    codes[np.isnan(column)] = len(values) + 1
    return codes.astype(np.int16)


def _select_categories(present: FloatArray, max_categories: int) -> FloatArray:
    categories, counts = np.unique(present, return_counts=True)
    most_frequent = np.argsort(-counts, kind="stable")[:max_categories]
    return np.sort(categories[most_frequent[counts[most_frequent] > 1]])


def _select_thresholds(ordered: FloatArray, max_bins: int) -> FloatArray:
    """Return thresholds near equally spaced quantiles, with finer bins in both tails."""
    distinct = np.unique(ordered)
    bin_count = min(max_bins, max(_MIN_BIN_COUNT, len(ordered) // _MIN_ROWS_PER_BIN))
    if len(distinct) <= bin_count:
        lower, upper = distinct[:-1], distinct[1:]
    else:
        tail = np.array([1 / 16, 1 / 4]) / bin_count
        tail = tail[tail * len(ordered) >= _MIN_ROWS_PER_BIN]
        levels = np.concatenate([tail, np.arange(1, bin_count) / bin_count, 1 - tail])
        tolerance = 0.4 * np.minimum(1 / bin_count, np.minimum(levels, 1 - levels))
        lower = ordered[((levels - tolerance) * len(ordered)).astype(np.int64)]
        last = ordered[((levels + tolerance) * len(ordered)).astype(np.int64)]
        upper = distinct[np.minimum(np.searchsorted(distinct, last) + 1, len(distinct) - 1)]
        lower = np.minimum(lower, distinct[-2])
    bounds = zip(lower.tolist(), upper.tolist(), strict=True)
    return np.unique(np.array([find_shortest_decimal(*pair) for pair in bounds], dtype=np.float64))
