"""The array types that kernels take, and branchless primitives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.jit.decorators import jit_inline

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.uint32]
IntArray = NDArray[np.int64]
Policy = NDArray[np.int64]
"""An action index or NO_ACTION for each state."""

NO_ACTION = -1
TERMINAL = -1
"""The next_state of a transition that terminates its episode. It indexes a value vector's appended 0."""

as_index: Any = np.int64
"""Kernels cast unsigned offsets to this, since numba turns mixed signed and unsigned values into floats."""
u32: Any = np.uint32
u64: Any = np.uint64

"""Hot loops cast their indices to this type, so that numba omits its check for negative indices."""


@jit_inline
def select_max(left: float, right: float) -> float:
    """Compiles to one instruction, whereas `max` compiles to a branch. Returns `right` if either is NaN."""
    return left if left > right else right


@jit_inline
def select_min(left: float, right: float) -> float:
    return left if left < right else right


@jit_inline
def find_first_index(value: float, values: FloatArray) -> int:
    """Return the first index of `value`, which must occur in `values`."""
    first = len(values)
    for index in range(len(values)):  # No early exit: that branch would often be mispredicted.
        first = min(first, index if values[u64(index)] == value else len(values))
    return first
