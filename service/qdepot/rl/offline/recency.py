"""The half-life of a row's weight, chosen by prequential validation on the newest rows."""

from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import FloatArray, IndexArray, as_index
from qdepot.rl.jit.decorators import jit_kernel
from qdepot.rl.offline.association import LEVELS, Codes, Covariate, score_association
from qdepot.rl.offline.dataset import Float32Array

_VALIDATION_START, _NEWEST_START = LEVELS * 5 // 8, LEVELS * 63 // 64
"""The first periods, of LEVELS, in the validation window and in its newest part."""
_DECISIVE_LOG_LIKELIHOOD = 30
_ABRUPT_PERIODS = 2
"""A drift counts as abrupt if the best half-life is at most this many periods."""
_SAMPLE_ROWS = 300_000
MIN_HALF_LIFE = 50


class Drift(NamedTuple):
    in_level: bool
    in_advantages: bool


class HalfLife(NamedTuple):
    """In rows; infinite for a stationary log."""

    for_prediction: float = np.inf
    for_inference: float = np.inf
    """Short enough that the remaining bias is small beside the standard error (undersmoothing)."""


def select_half_life(
    offsets: IndexArray, period: Codes, residuals: Float32Array, min_half_life: float, detection_z: float
) -> HalfLife:
    """Predict each row from its pair's exponentially weighted mean over the earlier periods.

    A half-life is used only if its normal log likelihood beats that of equal weights significantly.
    """
    rows_per_period = len(period) / LEVELS
    candidates = 2.0 ** np.arange(7)
    candidates = candidates[candidates * rows_per_period >= min_half_life]
    scores = np.zeros((4, len(candidates)))
    _score_predictions(offsets, period, residuals, 0.5 ** (np.arange(LEVELS)[:, None] / candidates), scores)
    gain, newest_gain, covariance, squares = scores
    # The second test is self-normalised, so that a few extreme rows cannot pass it.
    significant = (gain > detection_z**2 / 2) & (covariance > detection_z * np.sqrt(squares))
    if not significant.any():
        return HalfLife()
    best = float(candidates[np.where(significant, gain, -np.inf).argmax()] * rows_per_period)
    if newest_gain.max() < _DECISIVE_LOG_LIKELIHOOD or best > _ABRUPT_PERIODS * rows_per_period:
        return HalfLife(best, best / 2)
    # After an abrupt change the whole window favours quick adaptation, which no longer matters now.
    longest = float(candidates[newest_gain >= newest_gain.max() - 2].max() * rows_per_period)
    return HalfLife(2 * best, 2 * best) if longest > best else HalfLife(longest, longest / 2)


def detect_drift(offsets: IndexArray, period: Codes, residuals: Float32Array, detection_z: float) -> Drift:
    """Test for drift over `period`, which unlike in `select_half_life` need not ascend within pairs."""
    rows = np.arange(0, len(period), 1 + len(period) // _SAMPLE_ROWS, dtype=np.uint32)
    pair, offsets = offsets.searchsorted(rows, side="right"), rows.searchsorted(offsets).astype(np.uint32)
    rows = rows[np.lexsort((period[rows], pair))]
    period, residuals = period[rows], residuals[rows]
    level = (np.bincount(period, residuals) / np.maximum(np.bincount(period), 1)).astype(np.float32)
    in_rewards, in_advantages = (
        select_half_life(offsets, period, values, MIN_HALF_LIFE, detection_z).for_prediction < np.inf
        for values in (residuals, residuals - level[period])
    )
    is_associated = score_association(offsets, Covariate(period, True), residuals) > detection_z
    return Drift(in_rewards or is_associated, in_advantages)


def estimate_design_effect(residuals: Float32Array, rank: IndexArray, block_length: float) -> float:
    """Return how much correlation within blocks of consecutive rows inflates the variance of a mean.

    It uses successive differences of the block sums (von Neumann), which a drift hardly affects.
    """
    if block_length < 2:
        return 1
    sums = np.bincount(rank // np.uint32(block_length), residuals)[:-1]
    variance = float(np.square(residuals).mean(dtype=float)) * int(block_length)
    return max(1, float(np.mean(np.diff(sums) ** 2)) / 2 / (variance or 1))


@jit_kernel
def _score_predictions(
    offsets: IndexArray, period: Codes, residuals: Float32Array, decay: FloatArray, scores: FloatArray
) -> None:
    """`decay` has shape (LEVELS, n_candidates), by age in periods."""
    candidate_count = decay.shape[1]
    sums, weights = np.zeros(candidate_count), np.zeros(candidate_count)
    for pair in range(len(offsets) - 1):
        first, stop = as_index(offsets[pair]), as_index(offsets[pair + 1])
        variance = 0.0
        for row in range(first, stop):
            variance += np.float64(residuals[row]) ** 2 / (stop - first)
        if stop - first < 5 or not variance:
            continue
        sums[:], weights[:], total, row = 0, 0, 0.0, first
        while row < stop:
            begin, current, mean = row, period[row], total / max(row - first, 1)
            error, squared_error = 0.0, 0.0
            while row < stop and period[row] == current:
                error += residuals[row] - mean
                squared_error += (residuals[row] - mean) ** 2
                row += 1
            count, age = row - begin, current - period[max(begin - 1, first)]
            total += error + count * mean
            for index in range(candidate_count):
                if current >= _VALIDATION_START and begin > first:
                    shift = sums[index] / weights[index] - mean
                    gain = (shift * error - count * shift**2 / 2) / variance
                    scores[0, index] += gain
                    scores[1, index] += gain * (current >= _NEWEST_START)
                    scores[2, index] += shift * error / variance
                    scores[3, index] += shift**2 * squared_error / variance**2
                sums[index] = sums[index] * decay[age, index] + error + count * mean
                weights[index] = weights[index] * decay[age, index] + count
