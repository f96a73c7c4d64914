"""A learner's Q-values and visit counts in one flat buffer, so that a step touches few cache lines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import BoolArray, FloatArray
from qdepot.rl.jit.intrinsics import BLOCK_SIZE

_FLOATS_PER_CACHE_LINE = 8


class PackedQTable:
    """`buffer` has the flattened shape (n_states + 2, n_tables, 2, width): Q-values, then visit counts.

    `width` is n_actions padded to a multiple of BLOCK_SIZE. Illegal actions and padding have the value -inf.
    Double Q-learning has three tables: the mean values with the total visits, and then the two estimators.
    The two extra states are the terminal state, whose values are 0, and a scratch row.
    """

    def __init__(self, action_mask: BoolArray, double: bool) -> None:
        n_states, self._n_actions = action_mask.shape
        self.width = -(-self._n_actions // BLOCK_SIZE) * BLOCK_SIZE
        shape = (n_states + 2, 3 if double else 1, 2, self.width)
        self.stride = shape[1] * 2 * self.width
        unaligned = np.zeros(shape[0] * self.stride + _FLOATS_PER_CACHE_LINE)
        padding = -unaligned.ctypes.data // unaligned.itemsize % _FLOATS_PER_CACHE_LINE
        self.buffer: FloatArray = unaligned[padding : padding - _FLOATS_PER_CACHE_LINE]
        self._tables = self.buffer.reshape(shape)[:n_states]
        self._action_mask = action_mask
        self.buffer.reshape(shape)[:, :, 0, self._n_actions :] = -np.inf
        self.load_values(0.0)

    def load_values(self, q: FloatArray | float, visits: NDArray[np.integer[Any]] | int = 0) -> None:
        """Overwrite the Q-values and visit counts. `q` must not be NaN for a legal action."""
        self._tables[:, :, 0, : self._n_actions] = np.where(self._action_mask, q, -np.inf)[:, None]
        self.visits[:] = visits
        self._tables[:, 1:, 1, : self._n_actions] = self.visits[:, None] // 2

    @property
    def q(self) -> FloatArray:
        """A view with shape (n_states, n_actions), in which unvisited pairs have their initial values."""
        return self._tables[:, 0, 0, : self._n_actions]

    @property
    def visits(self) -> FloatArray:
        """A view with shape (n_states, n_actions)."""
        return self._tables[:, 0, 1, : self._n_actions]
