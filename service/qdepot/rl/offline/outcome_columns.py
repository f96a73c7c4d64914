"""Tells a column that is evidently an outcome of the decision from one that may be a confounder.

The rows alone cannot always do so: units sold and a basket's size can both give the reward, with the action.
Such a column is an outcome only if its name says so.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import TERMINAL, BoolArray, FloatArray, IntArray
from qdepot.rl.offline.association import LEVELS, Codes, Covariate
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.preparation import PreparedLog

_SAMPLE_ROWS = 200_000
_MAX_UNEXPLAINED = 0.1
_MIN_CHANGES, _MIN_CONCORDANCE = 30, 0.98
_MIN_LATTICE_POINTS, _MAX_GAP_IN_STEPS, _MAX_GAP_IN_STDS = 5, 3, 0.1
_EVENT_WORD = re.compile(
    r"accepted|bought|churned|clicked|conversion|converted|outcome|purchased|redeemed|result|reward|sold"
    r"|succeeded|success"
)
_FILLER_WORD = re.compile(r"did|flag|is|items|n|num|qty|quantity|units|user|was")
_QUANTITY_WORD = re.compile(r"clicks?|conversions|costs?|demand|paid|payout|profit|revenue|sales?|units")
"""These may also be known before the decision, so they count only for a column that fixes the reward."""
_HISTORY_WORD = re.compile(
    r"\d+[a-z]+|already|annual|average|avg|base(line)?|before|est(imated?)?|ever|expected|forecast|hist.*|lag.*"
    r"|last|lifetime|likel.*|mean|past|pre|pred.*|prev.*|prior|prob.*|propensity|rate|score|segment|tier|yesterday"
)


class OutcomeTest:
    """Holds a sample of the logged rows, sorted by pair."""

    def __init__(self, log: PreparedLog, rows: LoggedRows) -> None:
        dataset = log.observed
        sample = np.arange(0, len(dataset.reward), 1 + len(dataset.reward) // _SAMPLE_ROWS)
        self._pair = dataset.offsets.searchsorted(sample.astype(np.uint32), side="right") - 1
        self._state, self._rows = self._pair // dataset.n_actions, log.row_index[sample]
        self._reward, self._next_state = rows.reward[self._rows], rows.next_state[self._rows]

    def is_outcome(self, column: Covariate, words: Sequence[str]) -> bool:
        """`words` are those of the column's name."""
        words = [] if any(map(_HISTORY_WORD.fullmatch, words)) else words
        subjects = [word for word in words if not _FILLER_WORD.fullmatch(word)]
        if subjects and all(map(_EVENT_WORD.fullmatch, subjects)):
            return True
        codes, reward = column.codes[self._rows], self._reward
        order = np.lexsort((codes, self._pair))

        def is_determined(outcome: NDArray[Any], *, is_label: bool = True) -> bool:
            arguments = self._pair, codes, order, outcome.astype(float)
            return _is_determined(*arguments, is_ordered=column.is_ordered, is_label=is_label)

        if is_determined(self._next_state) or is_determined(self._next_state == TERMINAL):
            return True
        if any(_is_derived(codes, reward, groups) for groups in (np.zeros_like(self._state), self._state)):
            return True
        if any(_is_indicator(codes, reward == value) for value in (0, reward.min(), reward.max())):
            return True
        if _is_indicator(codes, reward > 0) and not _is_two_by_two(self._pair, codes, reward):
            return True
        if is_determined(reward, is_label=False):
            return any(_QUANTITY_WORD.fullmatch(word) or _EVENT_WORD.fullmatch(word) for word in words)
        # A success flag marks the rows at their pair's lowest or highest reward, and leaves the rest to vary.
        first = np.flatnonzero(np.diff(self._pair, prepend=-1))
        sizes = np.diff(first, append=len(reward))
        extremes = (np.repeat(reduce.reduceat(reward, first), sizes) for reduce in (np.minimum, np.maximum))
        return any(is_determined(reward == extreme) for extreme in extremes)


def _is_determined(
    pair: IntArray, codes: Codes, order: IntArray, outcome: FloatArray, *, is_ordered: bool, is_label: bool
) -> bool:
    """Return whether, given the pair, the codes fix the outcome. `order` sorts by pair and code.

    The test compares rows that are adjacent in that order with rows that are adjacent in the log.
    """
    same_pair, code_steps = pair[1:] == pair[:-1], np.diff(codes[order].astype(int))
    before, steps = np.diff(outcome)[same_pair], np.diff(outcome[order])
    is_close = same_pair & (code_steps <= is_ordered)
    before, after = (np.abs(np.sign(d) if is_label else d) for d in (before, steps[is_close]))
    if not before.any():
        return False
    # The changes that a column unrelated to the outcome would leave between close rows.
    expected_count = np.count_nonzero(before) * len(after) / len(before)
    unexplained = after.sum() / max(len(after), 1) / before.mean()
    if unexplained < _MAX_UNEXPLAINED and expected_count >= (
        _MIN_CHANGES if after.any() else _MIN_CHANGES / 6
    ):
        return True
    # Coarse codes leave more unexplained, but the reward is then still monotone in them.
    trend = np.sign(steps[same_pair & (code_steps > 0) & (steps != 0)])
    is_monotone = len(trend) >= _MIN_CHANGES and abs(trend.mean()) > _MIN_CONCORDANCE
    return bool(is_ordered and not is_label and is_monotone and unexplained < 3 * _MAX_UNEXPLAINED)


def _is_derived(codes: Codes, reward: FloatArray, groups: IntArray) -> bool:
    """Return whether, in each group, the codes are intervals of the reward, whatever the action.

    A confounder with a large effect also separates the rewards, but with a gap between its levels, whereas
    a threshold falls between rewards that are as close as any others.
    """
    order = np.lexsort((reward, groups))
    codes, reward, groups = codes[order], reward[order], groups[order]
    same_group, gaps = np.diff(groups) == 0, np.diff(reward)
    is_change, is_step = same_group & (codes[1:] != codes[:-1]), same_group & (gaps > 0)
    boundary_count = len(np.unique(groups * LEVELS + codes)) - len(np.unique(groups))
    # Rewards that were rounded after the comparison tie at the threshold.
    tie_count, crossings = np.count_nonzero(is_change & ~is_step), gaps[is_change & is_step]
    if not 0 < len(crossings) <= 1.1 * boundary_count + 2 or tie_count > len(codes) / 200:
        return False
    if len(codes) < _MIN_CHANGES + 4 * boundary_count:
        return False
    steps = gaps[is_step]
    if len(crossings) == len(steps):
        return True  # The column is the reward, in other units.
    is_lattice = len(steps) >= (_MIN_LATTICE_POINTS - 1) * len(np.unique(groups))
    step = _MAX_GAP_IN_STEPS * np.median(steps) if is_lattice else 0
    return bool(np.median(crossings) <= max(step, _MAX_GAP_IN_STDS * reward.std()))


def _is_two_by_two(pair: IntArray, codes: Codes, reward: FloatArray) -> bool:
    """Return whether a flag and the pair give one of at most four rewards, as a segment can."""
    values, levels = np.unique(reward, return_inverse=True)
    cell_counts = [len(np.unique(pair * LEVELS + column)) for column in (codes, levels)]
    return len(values) < _MIN_LATTICE_POINTS and cell_counts[0] == cell_counts[1]


def _is_indicator(codes: Codes, is_marked: BoolArray) -> bool:
    """Return whether the column has one value in just the marked rows, whatever the action."""
    if (rarer_count := min(np.count_nonzero(is_marked), np.count_nonzero(~is_marked))) < _MIN_CHANGES / 3:
        return False
    mismatches = (codes == np.bincount(codes[is_marked]).argmax()) != is_marked
    return bool(np.count_nonzero(mismatches) <= (1 - _MIN_CONCORDANCE) * rarer_count)
