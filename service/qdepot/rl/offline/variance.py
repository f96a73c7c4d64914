"""The sampling variance of each pair's mean TD target."""

from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray
from qdepot.rl.offline.dataset import TargetStatistics, TransitionDataset

_NORMAL_KURTOSIS = 3.0


class MeanVariance(NamedTuple):
    variance: FloatArray
    """Shape (n_states, n_actions)."""
    tail_ratio: float = 1
    """How many times the kurtosis of the pooled pairs exceeds both 4 and that of the other pairs."""


def estimate_mean_variance(
    dataset: TransitionDataset, targets: TargetStatistics, prior_df: float, pool: BoolArray | None = None
) -> MeanVariance:
    """Return the moderated variance (SS + d * s0^2) / (n - 1 + d) / n of each mean TD target.

    A few rows can agree by chance and miss a rare loss, so s0^2 is the larger of the state's pooled variance
    and the action's, the latter scaled to the magnitude of the state's targets. The pairs in the mask `pool`
    also share their variance with each other, and the kurtosis is theirs. A sample variance is
    less reliable under heavy tails, so d = prior_df * (kurtosis - 1) / 2.
    """
    counts, squares = dataset.effective_counts, targets.sum_of_squares
    df = np.maximum(counts - 1, 0)
    if not (squares.any() and df.any()):
        return MeanVariance(np.zeros(dataset.shape))
    state_counts, state_df, root_sums = (
        counts.sum(axis=1),
        df.sum(axis=1),
        _sum_rows(targets.mean_root, counts),
    )
    scale = ((root_sums + root_sums.sum() / state_counts.sum()) / (state_counts + 1)) ** 4
    scale /= scale @ state_df / state_df.sum()
    state_squares = squares.sum(axis=1)

    fourth_moments = (squares / np.where(state_squares > 0, state_squares, 1)[:, None]) ** 2
    fourth_moments *= targets.kurtosis / np.maximum(counts, 1)

    def estimate_kurtosis(mask: BoolArray) -> float:
        """Average the kurtosis within states, each by its share of the variance of the pairs in `mask`."""
        weights = _sum_rows(squares, mask) / scale
        kurtosis = weights @ (state_counts * _sum_rows(fourth_moments, mask)) / (weights.sum() or 1)
        return max(_NORMAL_KURTOSIS, float(kurtosis))

    kurtosis = estimate_kurtosis(np.ones(dataset.shape, bool) if pool is None else pool)
    tail_ratio = 1 if pool is None else max(kurtosis / max(4, estimate_kurtosis(~pool)), 1)
    overall = state_squares.sum() / state_df.sum()
    prior = np.outer(scale, _shrink_variance(squares.sum(axis=0), scale @ df, overall, prior_df))
    if pool is not None:
        shared = _shrink_variance(
            _sum_rows(squares, pool).sum(), scale @ _sum_rows(df, pool), overall, prior_df
        )
        np.maximum(prior, (scale * shared)[:, None] * pool, out=prior)
    prior_df *= (kurtosis - 1) / 2
    np.maximum(
        prior, _shrink_variance(state_squares, state_df, scale * overall, prior_df)[:, None], out=prior
    )
    return MeanVariance(_shrink_variance(squares, df, prior, prior_df) / np.maximum(counts, 1), tail_ratio)


def _shrink_variance(
    sum_of_squares: FloatArray, df: FloatArray, prior_variance: FloatArray, prior_df: float
) -> FloatArray:
    return (sum_of_squares + prior_df * prior_variance) / (df + prior_df)


def _sum_rows(left: FloatArray, right: FloatArray | BoolArray) -> FloatArray:
    sums: FloatArray = np.einsum("ij,ij->i", left, right)
    return sums
