"""The action probabilities of Thompson sampling and of epsilon-greedy exploration."""

import math

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]

_MAX_Z = 4.5
_GRID_Z = np.linspace(-_MAX_Z, _MAX_Z, 31)
_MAX_GRID_POINTS = 256
_TABLE_Z = np.linspace(-8, 8, 801)
_TABLE_LOG_CDF = np.log([math.erfc(-z / math.sqrt(2)) / 2 for z in _TABLE_Z])


def compute_thompson_probabilities(mean: FloatArray, std: FloatArray) -> FloatArray:
    """Return the probability that each action's value is the largest, for independent normal posteriors.

    P(a) is the integral of prod_{b != a} F_b dF_a. On each interval of a grid, the increase of prod_b F_b is
    divided among the actions in proportion to the increase of log F_a. An action whose `mean` is NaN has no
    posterior, and gets 1 / n_actions.
    """
    is_known = ~np.isnan(mean)
    probabilities = np.full(len(mean), 1 / len(mean))
    if np.count_nonzero(is_known) > 1:
        probabilities[is_known] = is_known.mean() * _integrate_maximum(mean[is_known], std[is_known])
    return probabilities


def mix_with_uniform(probabilities: FloatArray, epsilon: float) -> FloatArray:
    return (1 - epsilon) * probabilities + epsilon / len(probabilities)


def _integrate_maximum(mean: FloatArray, std: FloatArray) -> FloatArray:
    mean = mean - mean.max()
    std = np.maximum(std, 1e-9 * (max(-mean.min(), std.max()) or 1))
    grid = np.sort((mean[:, None] + std[:, None] * _GRID_Z).ravel())
    grid = grid[grid >= (mean - _MAX_Z * std).max()]
    if len(grid) > _MAX_GRID_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, _MAX_GRID_POINTS).astype(int)]
    log_cdf = np.interp((grid - mean[:, None]) / std[:, None], _TABLE_Z, _TABLE_LOG_CDF)
    increase = np.diff(log_cdf)
    weights = np.diff(np.exp(log_cdf.sum(axis=0))) / np.maximum(increase.sum(axis=0), 1e-300)
    mass: FloatArray = np.maximum(increase @ weights, 0)
    mass /= mass.sum()
    return mass
