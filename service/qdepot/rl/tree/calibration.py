"""Calibration of the bootstrapped values in an episodic problem."""

import numpy as np

from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.tree.arrays import EPSILON
from qdepot.rl.tree.kernels import add_by_index

_MAX_SLOPE = 1.25
_MAX_RELATIVE_ERROR = 4


class StageCalibration:
    """Linear calibration by stage: V(x') becomes a + b V(x'), where a + b Q is the weighted least squares
    line of the TD targets on the fitted Q-values, in the rows at the stage of x'.

    One model serves all steps of an episode, so it feeds its errors back to itself, and with gamma 1 they can
    grow without bound. With calibration, the level and the scale of the values follow by backward induction
    from the last stage, whose targets are mostly rewards. It also blurs a good model, so it starts only once
    the squared error in that stage is well above the variance of the rewards.
    """

    def __init__(
        self, stages: IntArray, next_stages: IntArray, precisions: FloatArray, rewards: FloatArray
    ) -> None:
        self._stages, self._next_stages, self._precisions = stages.astype(np.uint32), next_stages, precisions
        self._stage_count = 1 + max(stages.max(), next_stages.max())
        self._totals = np.maximum(self._sum_by_stage(precisions), EPSILON)
        self._last_rows = np.flatnonzero(stages == stages.max())
        self._max_error = _MAX_RELATIVE_ERROR * max(rewards.var(), rewards[self._last_rows].var())
        self._is_active = False

    def calibrate_values(self, values: FloatArray, targets: FloatArray, residuals: FloatArray) -> FloatArray:
        """`values` has one item for each of `next_stages`, and the other arrays one for each row."""
        self._is_active |= bool(np.mean(residuals[self._last_rows] ** 2) > self._max_error)
        if not self._is_active:
            return values
        fitted = targets - residuals
        weighted = self._precisions * fitted
        mean, mean_residual, mean_square, mean_product = (
            self._sum_by_stage(x) / self._totals
            for x in (weighted, self._precisions * residuals, weighted * fitted, weighted * residuals)
        )
        variance = np.maximum(mean_square - mean**2, 1e-9 * mean_square + EPSILON)
        slopes = np.clip(1 + (mean_product - mean * mean_residual) / variance, 0, _MAX_SLOPE)
        intercepts = mean_residual + (1 - slopes) * mean
        return np.asarray(intercepts.take(self._next_stages) + slopes.take(self._next_stages) * values)

    def _sum_by_stage(self, values: FloatArray) -> FloatArray:
        sums = np.zeros(self._stage_count)
        add_by_index(self._stages, values, sums)
        return sums
