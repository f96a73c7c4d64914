"""Single rows that are far from all others in a log."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import TERMINAL, FloatArray, IntArray
from qdepot.rl.offline.dataset import CENSORED, TransitionDataset

_MIN_ROWS = 200
_MAX_OUTLIERS = 5
_GAP_RATIO = 3
_MAX_LONE_TERMINATIONS, _MIN_CONTINUING_ROWS = 2, 1000
_HAZARD_ROWS = 300
"""A loss seen once in up to this many non-baseline rows may be a risk of leaving the baseline at all."""


class Outlier(NamedTuple):
    row: int
    reward: float
    replacement: float
    is_termination: bool = False
    """If true, the row's end is the outlier, and `reward` is net of the value that the end forfeits."""


def find_outliers(reward: FloatArray) -> list[Outlier]:
    """Return the rewards that are over 3 times as far from the median as any smaller one is.

    Their replacement is the median. Two similar rewards confirm each other.
    """
    median, outliers = float(np.median(reward[:: 1 + len(reward) // 100_000])), list[Outlier]()
    distance = np.abs(reward - median)
    while len(reward) >= _MIN_ROWS and len(outliers) < _MAX_OUTLIERS:
        row = int(distance.argmax())
        largest, distance[row] = distance[row], 0
        if not 0 < _GAP_RATIO * distance.max() < largest:
            break
        outliers.append(Outlier(row, float(reward[row]), median))
    return outliers


def remove_outliers(dataset: TransitionDataset) -> list[Outlier]:
    """Replace the outliers in place, unless no pair's rewards vary, so that each row may be exact."""
    outliers = find_outliers(dataset.reward)
    if (
        not outliers
        or not replace(dataset).compute_target_statistics(np.zeros(dataset.n_states)).sum_of_squares.any()
    ):
        return []
    for outlier in outliers:
        dataset.reward[outlier.row] = outlier.replacement
    return outliers


def censor_lone_terminations(dataset: TransitionDataset) -> IntArray:
    """Censor, in place, the one or two terminations of a long continuing log, and return their rows.

    Each would be a TD target far from all others. One with an extreme reward is a real end, and stays.
    """
    rows, reward = np.flatnonzero(dataset.next_state == TERMINAL), dataset.reward
    if (
        not 0 < len(rows) <= _MAX_LONE_TERMINATIONS
        or len(reward) < _MIN_CONTINUING_ROWS
        or dataset.gamma == 1
    ):
        return rows[:0]
    others = np.delete(reward, rows)
    if (
        not others.min() < others.max()
        or reward[rows].min() < others.min()
        or reward[rows].max() > others.max()
    ):
        return rows[:0]
    dataset.next_state[rows] = CENSORED
    return rows


def compute_loss_penalty(dataset: TransitionDataset, row_losses: FloatArray) -> FloatArray:
    """Return what removed losses cost each pair, shape (n_states, n_actions).

    A pair bears its own in full. A loss under a non-baseline action is also a hazard of that action in the
    other states, at twice its observed rate, and in a short log of every non-baseline action.
    """
    pair_losses = np.nan_to_num(replace(dataset, reward=row_losses).mean_reward)
    is_alternative = dataset.baseline_policy[:, None] != np.arange(dataset.n_actions)
    counts = dataset.counts * is_alternative
    losses, row_count = (pair_losses * counts).sum(axis=0), max(int(counts.sum()), 1)
    shared = 2 * losses / np.maximum(counts.sum(axis=0), 1)
    shared = np.maximum(shared, 3 * losses.sum() / row_count * (row_count <= _HAZARD_ROWS))
    return np.asarray(np.maximum(pair_losses, is_alternative * shared))
