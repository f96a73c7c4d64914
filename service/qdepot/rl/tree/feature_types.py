"""Tells integer identifiers, such as an issuer's number, from integer quantities."""

import numpy as np

from qdepot.rl.arrays import FloatArray, IntArray

_MIN_LEVEL_ROWS = 5
_MIN_DIFFERENCES = 8
_CLIPPED_SQUARE, _CLIPPED_MEAN, _CLIPPED_STD = 4, 0.921, 1.11
"""For a standard normal z, the mean and the standard deviation of min(z^2, 4)."""
_MIN_Z = 5
_MIN_ROUGHNESS = 0.5


def is_order_meaningless(levels: IntArray, actions: IntArray, rewards: FloatArray) -> bool:
    """Return whether each action's mean reward differs as much between adjacent `levels` as between any two.

    With level means m, the second difference m[i] - (m[i - 1] + m[i + 1]) / 2 is near 0 for a smooth or a
    step function. Its variance is 1.5 times that of m if the levels are shuffled (von Neumann's ratio).
    It must also exceed its sampling error at many levels, since one step raises it at only two.
    """
    centred = rewards - np.median(rewards)
    values = np.sign(centred) * np.sqrt(np.abs(centred))
    squared_scores, difference_variance, level_variance = [], 0.0, 0.0
    for action in np.unique(actions):
        action_levels, action_values = levels[actions == action], values[actions == action]
        counts = np.bincount(action_levels)
        all_means = np.bincount(action_levels, action_values) / np.maximum(counts, 1)
        squares = np.sum((action_values - all_means[action_levels]) ** 2)
        means, sizes = all_means[counts >= _MIN_LEVEL_ROWS], counts[counts >= _MIN_LEVEL_ROWS]
        if len(means) < 3 or not squares:
            continue
        noise = squares / (len(action_values) - np.count_nonzero(counts)) / sizes
        differences = means[1:-1] - (means[:-2] + means[2:]) / 2
        difference_noise = noise[1:-1] + (noise[:-2] + noise[2:]) / 4
        squared_scores += (differences**2 / difference_noise).tolist()
        difference_variance += np.average(differences**2 - difference_noise, weights=1 / difference_noise)
        level_variance += np.average((means - action_values.mean()) ** 2 - noise, weights=sizes)
    if len(squared_scores) < _MIN_DIFFERENCES:
        return False
    excess = np.minimum(squared_scores, _CLIPPED_SQUARE).mean() - _CLIPPED_MEAN
    is_significant = excess * np.sqrt(len(squared_scores)) > _MIN_Z * _CLIPPED_STD
    return bool(is_significant and difference_variance > _MIN_ROUGHNESS * level_variance)
