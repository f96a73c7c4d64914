"""State aggregation for off-policy evaluation: which rows of a wide log share a state of the empirical MDP.

Leaves alone would be poor states. Where the few rows of a leaf's action happen to stay in the leaf, the MDP
has a loop that no episode has, and with gamma 1 any value can result. So the stages of an episode have
separate states, thin leaves are pooled, and well-sampled ones are divided by the model's value.
"""

from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IntArray
from qdepot.spaces.features import ABSENT
from qdepot.training.tree.wide_log import WideLog

_MIN_SERVED_ROWS = 30
"""A leaf or a range of values gets its own state if it has this many rows of each policy's action."""
_MAX_VALUE_BINS = 8


class Cells(NamedTuple):
    """What the evaluator knows of one raw state for each row. The row is the last axis of each array."""

    leaf: IntArray
    potential: FloatArray
    actions: IntArray
    """Each evaluated policy's action or ABSENT, with shape (n_policies, n_rows)."""


def aggregate_states(
    log: WideLog, cells: Cells, next_cells: Cells, is_start: BoolArray
) -> tuple[IntArray, IntArray]:
    """Return each row's state and next state. Each policy has one action in a state, and each state has rows.

    A next state that is like no row gets an adjacent index.
    """
    row_count, has_next = log.row_count, log.rows.next_state >= 0
    both = Cells._make(
        np.append(own, other[..., has_next], axis=-1) for own, other in zip(cells, next_cells, strict=True)
    )
    is_next_start = np.append(is_start, False)[np.minimum(log.states.next_index, row_count)]
    strata = np.append(2 * log.stages[0] + is_start, (2 * log.stages[1] + is_next_start)[has_next])
    for actions in both.actions:
        strata = strata * (log.rows.n_actions + 1) + actions + 1
    is_served = (cells.actions == log.rows.action) | (cells.actions == ABSENT)
    strata *= both.leaf.max() + 2
    groups, counts = _count_served_rows(strata + both.leaf, is_served)
    strata += np.where(counts.min(axis=0)[groups] >= _MIN_SERVED_ROWS, both.leaf + 1, 0)
    strata, counts = _count_served_rows(strata, is_served)

    positions = strata + 0.5 * (both.potential - both.potential.min()) / (np.ptp(both.potential) or 1)
    edges = [np.arange(counts.shape[1], dtype=float)]
    if has_next.any():
        is_rarest = is_served[counts.argmin(axis=0)[strata[:row_count]], np.arange(row_count)]
        by_stratum = np.split(np.sort(positions[:row_count][is_rarest]), counts.min(axis=0).cumsum()[:-1])
        edges += [_select_quantiles(values) for values in by_stratum if len(values)]
    bins = np.sort(np.concatenate(edges)).searchsorted(positions, side="right")
    occupied, next_state = np.flatnonzero(np.bincount(bins[:row_count])), np.zeros(row_count, np.int64)
    states = np.minimum(occupied.searchsorted(np.arange(bins.max() + 1)), len(occupied) - 1)[bins]
    next_state[has_next] = states[row_count:]
    return states[:row_count], next_state


def _count_served_rows(keys: IntArray, is_served: BoolArray) -> tuple[IntArray, IntArray]:
    """Return each key's rank, and the counts with shape (n_policies, n_keys). The rows' keys are first."""
    distinct = np.unique(keys)
    ranks = distinct.searchsorted(keys)
    counts = [np.bincount(ranks[: len(mask)][mask], minlength=len(distinct)) for mask in is_served]
    return ranks, np.array(counts)


def _select_quantiles(ordered: FloatArray) -> FloatArray:
    bin_count = np.clip(len(ordered) // _MIN_SERVED_ROWS, 1, _MAX_VALUE_BINS)
    quantiles = ordered[np.arange(1, bin_count) * len(ordered) // bin_count]
    return np.asarray(quantiles[quantiles > ordered[0]])
