"""A cosine basis over the order of the actions and of each state feature."""

import math

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import FloatArray

_MAX_ACTION_FREQUENCY, _MAX_CROSSED_FREQUENCY, _MAX_FEATURE_FREQUENCY, _MAX_STATE_FUNCTIONS = 40, 11, 5, 10
_MAX_OPERATIONS = 5e7
"""A bound on the logged pairs times the squared number of basis functions."""


class CosineBasis:
    """The functions cos(pi j u_a) and cos(pi j u_a) cos(pi k u_f), for positions u in (0, 1).

    This is a reduced-rank Gaussian process. Where an order means nothing, as with most labels, the fitted
    variance of the smooth spectra goes to 0.
    """

    def __init__(self, state_positions: FloatArray, n_actions: int, pair_count: int) -> None:
        """`state_positions` has shape (n_features, n_states)."""
        self._state_positions = state_positions
        frequencies = np.arange(1, min(n_actions, _MAX_ACTION_FREQUENCY + 1))
        self._by_action = np.cos(np.pi * frequencies * (np.arange(n_actions)[:, None] + 0.5) / n_actions)
        self._crossed = crossed = min(len(frequencies), _MAX_CROSSED_FREQUENCY)
        affordable = (math.sqrt(_MAX_OPERATIONS / pair_count) - len(frequencies)) // max(crossed, 1)
        sizes = [len(np.unique(positions[:10_000])) for positions in state_positions]
        self._state_functions = [
            (feature, k)
            for k in range(1, _MAX_FEATURE_FREQUENCY + 1)
            for feature, size in enumerate(sizes)
            if k < size
        ][: int(np.clip(affordable, 0, _MAX_STATE_FUNCTIONS))]
        self.spectra: FloatArray = np.array(
            [[2 / n_actions, 1 / j**4, 0, 0] for j in frequencies]
            + [
                [0, 0, 2 / (crossed + 1) / k**3, 4 / (k**2 + j**2) ** 2]
                for _, k in self._state_functions
                for j in frequencies[:crossed]
            ]
        ).reshape(-1, 4)
        """The prior variance of each function under four spectra, shape (n_functions, 4): unordered or smooth
        over the actions, and constant or smooth over the states."""

    def evaluate_pairs(self, state: NDArray[np.int64], action: NDArray[np.int64]) -> FloatArray:
        """Return the design matrix, of shape (n_pairs, n_functions)."""
        by_action = self._by_action[action]
        by_state = (np.cos(np.pi * k * self._state_positions[f, state]) for f, k in self._state_functions)
        return np.hstack([by_action, *(wave[:, None] * by_action[:, : self._crossed] for wave in by_state)])
