"""The array type of binned rows, and a numerical floor."""

import numpy as np
from numpy.typing import NDArray

BinCodes = NDArray[np.int16]
"""The bin index of each value, with shape (n_features, n_rows)."""

EPSILON = 1e-12
"""A floor for denominators. Rewards are standardised and weights have mean 1, so it needs no unit."""
