"""A log before its states are learned: everything that fitting and evaluating a tree reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions
from qdepot.errors import Invalid
from qdepot.policy.qtable import QTable
from qdepot.policy.tree_constraints import compute_state_mask, list_thresholds
from qdepot.rl.arrays import TERMINAL, BoolArray, FloatArray, IntArray
from qdepot.rl.offline.dataset import CENSORED
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.outliers import find_outliers
from qdepot.rl.offline.positivity import FORCED_COVARIATE, add_forced_covariate
from qdepot.rl.offline.preparation import PreparedLog, compute_recency_weights
from qdepot.rl.tree.transitions import RawTransitions
from qdepot.schemas.training import TrainRequest
from qdepot.spaces.tree import DecisionTree
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.spaces.tree_features import RawCategoricalFeature
from qdepot.training.constraints import check_any_action_is_permitted, constrain_table
from qdepot.training.encoding import EncodedTransitions, encode_transitions
from qdepot.training.log_columns import LogColumns, build_logged_rows, extract_log_columns
from qdepot.training.log_hypotheses import Hypothesis
from qdepot.training.termination import Termination, infer_termination
from qdepot.training.tree.raw_states import RawStates, extract_raw_states

MIN_EPISODES = 20
"""A log with fewer is a few long trajectories, and every row counts as a start."""
_MAX_STAGES = 50
_MIN_TERMINAL_LABEL_ROWS = 5
_FORCED_ROW_WEIGHT = 1e-3
_MAX_SAMPLE_ROWS = 1_000_000
"""Bounds the memory of the float matrices. The tree learner subsamples them further."""


@dataclass(frozen=True, eq=False)
class WideLog:
    states: RawStates
    rows: LoggedRows
    """With every row in state 0."""
    columns: LogColumns
    termination: Termination
    empty_table: QTable
    """A tree of one leaf, with the request's constraints and fallback."""
    action_mask: BoolArray | None
    """The permitted actions in each of `states`, or None without constraints."""
    recency_weights: FloatArray | None = None
    is_time_a_covariate: bool = False

    @property
    def row_count(self) -> int:
        return len(self.rows.reward)

    @cached_property
    def discounts(self) -> FloatArray:
        """The factor of each row's next value: 0 where it has no next state."""
        discount = self.rows.gamma * (1 if self.rows.discount is None else self.rows.discount)
        return np.asarray((self.rows.next_state >= 0) * discount, np.float64)

    @cached_property
    def stages(self) -> tuple[IntArray, IntArray]:
        """The stage of each row and of its next state. A stage is one or more consecutive steps of episodes.

        There is only one, unless termination limits the horizon more than gamma does.
        """
        step = self.states.step
        counts = np.bincount(step)
        stage_by_step = np.zeros(len(counts) + 1, np.int64)
        if counts[0] >= MIN_EPISODES and np.mean(self.rows.next_state == TERMINAL) > 1 - self.rows.gamma:
            # Stages are cut from the end, where a time limit shows and rows are few.
            row_count, min_rows = 0, max(MIN_EPISODES, len(step) // _MAX_STAGES * (len(counts) > _MAX_STAGES))
            for index in range(len(counts) - 1, 0, -1):
                if (row_count := row_count + counts[index]) >= min_rows:
                    stage_by_step[index], row_count = 1, 0
        stage_by_step = stage_by_step.cumsum()
        return stage_by_step[step], stage_by_step[step + 1]

    def with_hypothesis(self, hypothesis: Hypothesis) -> Self:
        log = replace(self, rows=hypothesis.apply_to_rows(self.rows))
        return replace(log, recency_weights=None, is_time_a_covariate=False) if hypothesis.is_time else log

    def as_truncated(self) -> Self:
        """Return the log under the assumption that no episode terminates."""
        next_state = np.where(self.states.next_index == MISSING, CENSORED, 0).astype(np.int32)
        return replace(self, rows=replace(self.rows, next_state=next_state))

    def with_adjustments(self, prepared: PreparedLog) -> Self:
        """Return the log with the recency weights and the covariates that `prepared` needed."""
        log = self
        if FORCED_COVARIATE in prepared.adjusted_for and FORCED_COVARIATE not in self.rows.covariates:
            log = replace(self, rows=add_forced_covariate(self.rows))
        has_weights, needs_time = np.isfinite(prepared.half_life), "time" in prepared.adjusted_for
        is_reweighted = self.rows.propensity is not None and not self.rows.is_regression_only
        if not has_weights and (is_reweighted or not needs_time):
            return log
        weights = (
            compute_recency_weights(self.rows, prepared.half_life).astype(float) if has_weights else None
        )
        return replace(log, recency_weights=weights, is_time_a_covariate=needs_time)

    def build_raw_transitions(self, indices: IntArray, rng: np.random.Generator) -> RawTransitions:
        """Return the rows at `indices` for the tree learner, except those with an unknown continuation."""
        rows, states, mask = self.rows, self.states, self.action_mask
        if (is_observed := rows.next_state[indices] != CENSORED).any():
            indices = indices[is_observed]
        weights = None if self.recency_weights is None else self.recency_weights[indices]
        if (factors := rows.compute_randomization_weights()) is not None:
            weights = factors[indices] * (np.ones(len(indices)) if weights is None else weights)
        if FORCED_COVARIATE in rows.covariates and rows.propensity is not None:
            forced_factors = np.where(rows.propensity[indices] == 1, _FORCED_ROW_WEIGHT, 1)
            weights = forced_factors if weights is None else forced_factors * weights
        if len(indices) > _MAX_SAMPLE_ROWS:
            # Priority sampling, as in the learner: a row with a small weight is kept rarely and counts more.
            priorities = (1 if weights is None else weights) / (1 - rng.random(len(indices)))
            threshold = np.partition(priorities, -_MAX_SAMPLE_ROWS)[-_MAX_SAMPLE_ROWS]
            indices = indices[priorities >= threshold]
            weights = None if weights is None else np.maximum(weights, threshold)[priorities >= threshold]
        rewards, discounts, next_indices = (
            rows.reward[indices],
            self.discounts[indices],
            states.next_index[indices],
        )
        for outlier in find_outliers(rewards):
            rewards[outlier.row] = outlier.replacement
        covariates: list[tuple[Any, bool]] = [
            (c.codes[indices], not c.is_ordered) for c in rows.covariates.values()
        ]
        if self.is_time_a_covariate:
            covariates.append((indices if rows.time is None else rows.time[indices], False))
        return RawTransitions(
            states.build_matrix(indices),
            np.array([isinstance(feature, RawCategoricalFeature) for feature in states.features]),
            rows.action[indices].astype(np.int64),
            rewards,
            rows.n_actions,
            next_features=states.build_matrix(next_indices) if discounts.any() else None,
            stages=np.column_stack([stages[indices] for stages in self.stages]),
            episode_ids=states.episode[indices],
            covariates=np.column_stack([c for c, _ in covariates]).astype(np.float64) if covariates else None,
            covariate_is_categorical=np.array([is_categorical for _, is_categorical in covariates], bool),
            propensities=None if rows.propensity is None else rows.propensity[indices],
            is_regression_only=rows.is_regression_only,
            weights=weights,
            discounts=discounts,
            action_mask=None if mask is None else mask[indices],
            next_action_mask=None if mask is None else mask[next_indices],
            thresholds=list_thresholds(self.empty_table.constraints, states.features),
        )


def build_wide_log(
    transitions: Transitions, request: TrainRequest, termination: Termination | None = None
) -> WideLog:
    """`termination` is inferred unless it is given."""
    states, encoded = extract_raw_states(transitions), _encode_as_one_state(transitions)
    termination = termination or infer_termination(encoded, request)
    columns = extract_log_columns(transitions, range(len(transitions.state)))
    rows = build_logged_rows(
        encoded, columns, termination.terminated, request.model_copy(update={"start_states": None})
    )
    rows.next_state[(rows.next_state != TERMINAL) & (states.next_index == MISSING)] = CENSORED
    if rows.gamma == 1 and not termination.terminated.any():
        raise Invalid(
            "With gamma 1 this log has no finite value: no episode terminates. Use a gamma below 1."
        )
    table = QTable.create_empty(TreeEncoder(states.features, tree=DecisionTree((None,))), encoded.actions)
    table = constrain_table(table.with_fallback(request.fallback_action), request, is_log=True)
    constraints, labels = table.constraints, table.action_labels
    mask = compute_state_mask(constraints, states.features, states.columns, labels) if constraints else None
    if mask is not None:
        check_any_action_is_permitted(table, mask)
    return WideLog(states, rows, columns, termination, table, mask)


def _encode_as_one_state(transitions: Transitions) -> EncodedTransitions:
    """A next state counts as unrecorded if it has a frequent value that no state has, such as "churned"."""
    is_recorded = transitions.has_next_state.copy()
    for column, next_column in zip(transitions.state, transitions.next_state or (), strict=False):
        counts, next_counts = (
            np.bincount(c.codes + 1, minlength=len(c.labels) + 1) for c in (column, next_column)
        )
        is_recorded &= ((counts > 0) | (next_counts < _MIN_TERMINAL_LABEL_ROWS))[next_column.codes + 1]
    labels = np.zeros(1, np.int64)
    state = CategoricalColumn(labels, np.zeros(len(transitions), np.int32))
    next_state = CategoricalColumn(labels, np.where(is_recorded, 0, MISSING).astype(np.int32))
    rows = replace(
        transitions, state_names=(None,), state=(state,), next_state=(next_state,), is_next_state_empty=None
    )
    return encode_transitions(rows, {})
