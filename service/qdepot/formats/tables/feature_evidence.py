"""Weighs the evidence that a column on the scale of the Q-values beside it is a state feature."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qdepot.data.column_names import split_words
from qdepot.formats.tables import column_roles as roles
from qdepot.formats.tables.sheet import Column

_ACTION_WORDS = frozenset(
    split_words("up down left right north south east west forward backward back straight u d l r n s e w")
    + split_words("go move turn stay stop wait idle none noop no op nothing do skip pass continue quit")
    + split_words("exit jump run walk hit stick stand double split fold call raise check bet buy sell")
    + split_words("hold exercise keep switch order ship restock repair fix replace maintain inspect")
    + split_words("retry accept reject offer coupon email sms increase decrease on off open close cool")
    + split_words("charge discharge pick pickup drop dropoff push pull attack defend a b c")
)
_SIZE_WORDS = frozenset({"small", "medium", "large", "low", "mid", "high"})
"""As the whole name of a column, these are options and not features."""
_MARKER_WORDS = frozenset({"q", "qvalue", "qval", "value", "action", "cost", "reward", "prob", "ev"})
"""The words that mark each Q column of a table alike, as in `Q_left` and `Q_right`."""
_QUANTITY_WORDS = frozenset(
    split_words("age level wear load temperature temp humidity pressure speed distance time hour day")
    + split_words("price demand stock inventory wealth belief energy battery soc health height weight")
    + split_words("size rate ratio risk score")
)
_MAX_DECIMALS = 8
_MIN_DECIMALS_GAP = 3
_MIN_ORDERED_ROWS = 6
"""Random numbers are in order by chance in 2 of 6! = 720 tables of this size."""
_MIN_TRACKING_ROWS = 4


def is_feature_like(column: Column, others: Sequence[Column], *, has_state: bool) -> bool:
    """Return whether `column` differs from `others`, two or more Q columns, in the way that a feature would.

    It does if it lacks their marker. Otherwise it takes one sign, or two if a state identifies the rows.
    """
    if _is_action(column, others):
        return False
    marked = [other for other in others if not _MARKER_WORDS.isdisjoint(other.words)]
    if _is_outside(column, marked) and _MARKER_WORDS.isdisjoint(column.words):
        return True
    named = [other for other in others if _is_action_name(other.words)]
    is_name_unlike, is_leading = _is_outside(column, named), column.index < others[-2].index
    references = (named if is_name_unlike else others)[slice(-2, None) if is_leading else slice(2)]
    values, q = roles.sample_numbers(column), np.column_stack(list(map(roles.sample_numbers, references)))
    other_words = {word for other in others for word in other.words}
    signs = [
        is_name_unlike and (is_leading or has_state),
        not _QUANTITY_WORDS.isdisjoint(set(column.words) - other_words),
        _is_coarser(values, q),
        _is_patterned(values, q),
    ]
    return sum(signs) > has_state and not _is_tracking(values, q)


def is_possible_key(column: Column, others: Sequence[Column]) -> bool:
    """Return whether the first `column` of a table with no state could be one, with no sign of an action."""
    if _is_action(column, others) or not set(column.words).isdisjoint(others[-1].words):
        return False
    values, q = roles.sample_numbers(column), np.column_stack(list(map(roles.sample_numbers, others[-2:])))
    is_distinct = np.isfinite(values).all() and len(np.unique(values)) == len(values) > 1
    return bool(is_distinct) and not _is_tracking(values, q)


def has_action_names(labels: Sequence[object]) -> bool:
    """Return whether two or more of `labels`, and half of them, are common names of actions."""
    count = sum(len(str(label)) > 1 and _is_action_name(split_words(str(label))) for label in labels)
    return count >= max(2, len(labels) / 2)


def _is_action(column: Column, others: Sequence[Column]) -> bool:
    """Return whether the name of `column` is an action's, or fewer than two actions remain without it."""
    if len(others) < 2 or column.kind == "empty" or _SIZE_WORDS.issuperset(column.words):
        return True
    markers = _MARKER_WORDS.intersection(column.words)
    return _is_action_name(column.words) or any(not markers.isdisjoint(other.words) for other in others)


def _is_action_name(words: Sequence[str]) -> bool:
    return bool(words) and all(word in _ACTION_WORDS or word in _MARKER_WORDS for word in words)


def _is_outside(column: Column, group: Sequence[Column]) -> bool:
    return len(group) >= 2 and not group[0].index < column.index < group[-1].index


def _is_tracking(values: NDArray[np.float64], q: NDArray[np.float64]) -> bool:
    """Return whether `values` follow `q` from row to row, as the Q-values of one state share its value.

    They do if they are 0 in the rows that were never updated, or if their median distance to the row's
    Q-values is under half of that to the median of all Q-values.
    """
    is_finite = np.isfinite(values) & np.isfinite(q).all(axis=1)
    values, q = values[is_finite], q[is_finite]
    if len(values) < _MIN_TRACKING_ROWS:
        return False
    is_untrained = ~q.any(axis=1)
    if is_untrained.sum() >= 2 and not values[is_untrained].any():
        return True
    distances = np.abs(q.mean(axis=1) - values)
    return bool(np.median(distances) < np.median(np.abs(values - np.median(q))) / 2)


def _is_coarser(values: NDArray[np.float64], q: NDArray[np.float64]) -> bool:
    """Return whether `values` vary, and have far fewer decimals than each column of `q`."""
    has_variation = len(np.unique(values[np.isfinite(values)])) > 2
    return has_variation and _count_decimals(values) + _MIN_DECIMALS_GAP <= min(map(_count_decimals, q.T))


def _count_decimals(values: NDArray[np.float64]) -> int:
    fractions = values[np.isfinite(values)] % 1
    errors = (np.abs(fractions - fractions.round(count)) for count in range(_MAX_DECIMALS))
    return next((count for count, error in enumerate(errors) if (error < 1e-11).all()), _MAX_DECIMALS)


def _is_patterned(values: NDArray[np.float64], q: NDArray[np.float64]) -> bool:
    """Return whether `values`, unlike the columns of `q`, are sorted or repeat a few evenly spaced levels."""
    if not np.isfinite(values).all() or len(levels := np.unique(values)) < 3:
        return False
    is_evenly_spaced = np.allclose(np.diff(levels), levels[1] - levels[0], rtol=0.01, atol=0)
    if len(levels) < len(values):
        return is_evenly_spaced and all(2 * len(levels) <= len(np.unique(column)) for column in q.T)
    is_long = is_evenly_spaced or len(values) >= _MIN_ORDERED_ROWS
    return is_long and _measure_order(values) == 1 and max(map(_measure_order, q.T)) < 0.5


def _measure_order(values: NDArray[np.float64]) -> float:
    """Return the absolute mean sign of the steps between `values`, which is 1 if they are sorted."""
    return float(abs(np.nan_to_num(np.sign(np.diff(values))).mean()))
