"""The empirical MDP of a wide log, on which the offline evaluator runs.

An aggregated state is not Markov. Potential-based shaping corrects for that: with u the model's value V minus
its mean in the state, each reward becomes r + gamma u(x') - u(x). This changes no policy's
value, and leaves the MDP only the model's error to propagate.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qdepot.errors import Invalid, format_value
from qdepot.rl.arrays import BoolArray, FloatArray, IntArray
from qdepot.spaces.tree import RawColumn
from qdepot.spaces.tree_features import RawNumericFeature
from qdepot.training.log_problem import LogProblem, prepare_problem
from qdepot.training.offline_comparison import restrict_to_logged_actions
from qdepot.training.tree.aggregation import Cells, aggregate_states
from qdepot.training.tree.wide_log import MIN_EPISODES, WideLog

_NEIGHBOUR_ROWS = 100
_MAX_UNSHAPED_ROWS = 30_000
_MAX_VARIANCE_RATIO = 3


class CellLog(NamedTuple):
    prepared: LogProblem
    served: IntArray
    """Each policy's action in each state, or ABSENT, with shape (n_policies, n_states)."""
    state: IntArray
    """By row, as is `offsets`."""
    offsets: FloatArray
    """The potential minus its mean in the state."""

    @property
    def policies(self) -> IntArray:
        """`served`, with the behaviour policy's mode where an action has no rows."""
        return restrict_to_logged_actions(self.prepared.training, self.served)


def build_cells(
    log: WideLog, leaves: IntArray, potential: FloatArray, *actions: IntArray
) -> tuple[Cells, Cells]:
    """Return the cells of the rows and of their next states. The arguments are by raw state."""
    cells, next_cells = (
        Cells(leaves[rows], potential[rows], np.array([policy[rows] for policy in actions]))
        for rows in (np.arange(log.row_count), log.states.next_index)
    )
    return cells, next_cells


def prepare_cells(log: WideLog, cells: Cells, next_cells: Cells, start_weights: FloatArray) -> CellLog:
    """`start_weights` is the start distribution over rows.

    A short log can give a model that is far off. If shaping multiplies the TD errors, it is left out.
    """
    is_start = start_weights > 0
    is_start &= ~(is_start.all() and log.discounts.any())
    states = aggregate_states(log, cells, next_cells, is_start)
    shape_rewards = partial(_shape_rewards, log, cells, next_cells, states, start_weights, is_start)
    shaped = shape_rewards(1)
    if not log.discounts.any() or log.row_count > _MAX_UNSHAPED_ROWS:
        return shaped
    unshaped = shape_rewards(0)
    is_model_poor = _sum_squared_errors(shaped) > _MAX_VARIANCE_RATIO * _sum_squared_errors(unshaped)
    return unshaped if is_model_poor else shaped


def _sum_squared_errors(cell_log: CellLog) -> float:
    dataset = cell_log.prepared.training
    return float(dataset.compute_target_statistics(dataset.behaviour_values).sum_of_squares.sum())


def _shape_rewards(
    log: WideLog,
    cells: Cells,
    next_cells: Cells,
    states: tuple[IntArray, IntArray],
    start_weights: FloatArray,
    is_start: BoolArray,
    shaping_factor: float,
) -> CellLog:
    rows, (state, next_state) = log.rows, states
    served = np.zeros((len(cells.actions), state.max() + 1), np.int64)
    served[:, state] = cells.actions

    weights = np.ones(log.row_count) if log.recency_weights is None else log.recency_weights
    means = np.bincount(state, weights * cells.potential) / np.bincount(state, weights)
    offsets = shaping_factor * (cells.potential - means[state])
    shaping = shaping_factor * log.discounts * (next_cells.potential - means[next_state])
    # With gamma near 1, a pair whose few rows all stay in their state would loop without end. Within a stage,
    # a pair with n rows therefore stops with a probability of at least 1 / (1 + n^2), with the model's value.
    pair = state * rows.n_actions + rows.action
    max_discounts = 1 - 1 / (1 + np.bincount(pair)[pair] ** 2.0)
    max_discounts[np.less(*log.stages)] = 1
    model_weights = 1 - max_discounts / np.maximum(log.discounts, max_discounts)
    shaping += log.discounts * model_weights * means[next_state]
    discount = (1 - model_weights) * (1 if rows.discount is None else rows.discount)
    # As a control variate, the offset of a start adds the sampling error of the start states to the errors.
    shaped = replace(
        rows,
        state=state.astype(np.int32),
        next_state=np.where(rows.next_state >= 0, next_state, rows.next_state).astype(np.int32),
        reward=rows.reward + shaping - offsets * ~is_start,
        discount=discount if log.discounts.any() else None,
        control_variate=offsets * is_start,
        start_distribution=np.bincount(state, start_weights).astype(float),
    )
    return CellLog(prepare_problem(shaped, np.ones((1, 1), bool)), served, state, offsets)


def compute_start_weights(log: WideLog, start_states: Sequence[object] | None) -> FloatArray:
    """Return the start distribution over rows: by default, the first row of each episode.

    Each of `start_states` is represented by the rows that are nearest to it.
    """
    is_start = log.states.step == 0
    weights = is_start * 1.0 if np.count_nonzero(is_start) >= MIN_EPISODES else np.ones(log.row_count)
    if start_states:
        weights = np.sum([_weight_nearest_rows(log, state) for state in start_states], axis=0)
    if log.recency_weights is not None:
        weights = weights * log.recency_weights
    return np.asarray(weights / weights.sum())


def _weight_nearest_rows(log: WideLog, raw_state: object) -> FloatArray:
    """Another category adds 1 to the distance, and another number the fraction of rows in between."""
    try:
        state, _ = log.empty_table.states.encode(raw_state)
    except ValueError as error:
        raise Invalid(f"{format_value(raw_state)} in start_states is not a state: {error}.") from None
    distances = np.zeros(log.row_count)
    for index, label in enumerate(state if isinstance(state, list) else [state]):
        column: RawColumn = log.states.columns[index]
        values = column.values[: log.row_count]
        if not isinstance(log.states.features[index], RawNumericFeature):
            distances += np.array([other != label for other in column.labels or ()])[values]
        elif isinstance(label, str):
            distances += ~np.isnan(values)
        else:
            ordered = np.sort(values)
            between = np.abs(ordered.searchsorted(values) - ordered.searchsorted(label)) / len(values)
            distances += np.where(np.isnan(values), 1, between)
    rank = min(_NEIGHBOUR_ROWS, log.row_count // 10)
    is_nearest = distances <= np.partition(distances, rank)[rank]
    return np.asarray(is_nearest / np.count_nonzero(is_nearest))
