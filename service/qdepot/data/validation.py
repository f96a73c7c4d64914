"""Validation that needs all of a dataset's transitions."""

import numpy as np
from numpy.typing import NDArray

from qdepot.data.actions import list_actions
from qdepot.data.columns import index_combinations, slice_column
from qdepot.data.selection import get_state
from qdepot.data.transitions import Transitions
from qdepot.errors import InvalidRows, format_value

PROBABILITY_TOLERANCE = 1e-6
_MAX_ROUNDING_ERROR = 0.05
_MIN_DECIMALS, _MAX_DECIMALS = 2, 9


def validate_probabilities(transitions: Transitions) -> None:
    """Raise InvalidRows if the `probability` column of some state-action pair does not sum to 1."""
    if transitions.probability is None:
        return
    pairs = index_combinations([*transitions.state, transitions.action])
    sums = np.bincount(pairs, transitions.probability)
    errors = np.abs(sums - 1)
    # The 1e-12 accepts 3 * 0.333333, which differs from 1 by exactly the tolerance.
    inexact_rows = np.flatnonzero((errors > PROBABILITY_TOLERANCE + 1e-12)[pairs])
    inexact_pairs = pairs[inexact_rows]
    bounds = _compute_rounding_bounds(transitions.probability[inexact_rows], inexact_pairs)
    invalid_rows = inexact_rows[errors[inexact_pairs] > bounds[inexact_pairs] - 1e-12]
    if not len(invalid_rows):
        return
    row = int(invalid_rows[0])
    state = get_state(transitions, row)
    [action] = list_actions(slice_column(transitions.action, slice(row, row + 1)))
    other_count = np.count_nonzero(np.bincount(pairs[invalid_rows])) - 1
    others = f", and {other_count:,} more state-action pairs do not sum to 1" if other_count else ""
    raise InvalidRows(
        f"The probabilities of state {format_value(state)} and action {format_value(action)}, first in row "
        f"{row + 1}, sum to {sums[pairs[row]]:.9g}, not 1{others}. "
        "Add the missing outcomes or correct them. If the rows are a log, omit the probability column.",
        state=state,
        action=action,
    )


def _compute_rounding_bounds(
    probability: NDArray[np.float64], pairs: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return, for each pair, the largest error in its sum that rounding in print can explain.

    Each probability contributes half a unit of its last digit. Trailing zeros are not stored, so the
    precision follows from the most decimals, or the most significant digits, of the pair's probabilities.
    """

    def find_pair_maximum(values: NDArray[np.float64]) -> NDArray[np.float64]:
        maximum = np.zeros(pairs.max(initial=0) + 1)
        np.maximum.at(maximum, pairs, values)
        return maximum

    decimals = np.full(len(probability), float(_MAX_DECIMALS))
    for count in range(_MAX_DECIMALS - 1, _MIN_DECIMALS - 1, -1):
        decimals[np.abs(probability.round(count) - probability) < 1e-13] = count
    leading_zeros = -np.floor(np.log10(np.where(probability > 0, probability, 1e-300))) - 1
    digits = np.maximum(find_pair_maximum(decimals - leading_zeros), _MIN_DECIMALS)
    precision = np.minimum(find_pair_maximum(decimals)[pairs], digits[pairs] + leading_zeros)
    bounds = np.bincount(pairs, 0.5 * 10.0 ** -np.maximum(precision, _MIN_DECIMALS), minlength=1)
    # An error as large as an outcome's probability may be a missing row.
    return np.asarray(np.minimum(bounds, find_pair_maximum(probability)).clip(max=_MAX_ROUNDING_ERROR))
