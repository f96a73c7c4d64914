"""The paired comparison of a candidate with another version, on the candidate's log."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.confidence import Z_95
from qdepot.data.transitions import Transitions
from qdepot.policy.comparison import Comparison
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import BoolArray, FloatArray, Policy
from qdepot.rl.offline.dataset import TransitionDataset
from qdepot.rl.offline.evaluator import SelectionBias, estimate_difference
from qdepot.rl.offline.finite_horizon import FiniteHorizon
from qdepot.schemas.training import TrainRequest
from qdepot.training.encoding import encode_transitions
from qdepot.training.log_columns import LogColumns, build_logged_rows
from qdepot.training.log_problem import evaluate_served_policy, get_served_policy, prepare_problem
from qdepot.training.refinement import merge_sparse_cells, refine_discretizers

_ROUNDING = 1e-9
_MAX_BIAS_DEVIATIONS = 6
"""In median absolute deviations, about four standard deviations."""
_MIN_SHARED_FRACTION = 0.98


@dataclass(frozen=True, eq=False)
class OfflineEvaluator:
    dataset: TransitionDataset
    bias: SelectionBias
    """The candidate's."""
    columns: LogColumns
    terminated: BoolArray
    request: TrainRequest
    horizon: FiniteHorizon | None
    pessimism: FloatArray
    """The learner's penalty on each pair for sampling error."""

    def compare_tables(
        self, candidate: QTable, baseline: QTable, transitions: Transitions | None
    ) -> Comparison:
        dataset, overlap = self.dataset, estimate_bias_overlap(candidate, baseline)
        baseline_rows, horizon = float(baseline.visits.sum(dtype=float)), self.horizon
        if refined := refine_discretizers(candidate.states, baseline.states):
            assert transitions is not None
            rows = encode_transitions(transitions, refined)
            aligned = candidate.align_to(rows.create_empty_table(None))
            rows, request = (
                merge_sparse_cells(rows, candidate, baseline),
                self.request.model_copy(update={"start_states": None}),
            )
            # Edges are arbitrary, so each cell is weighted by its row count.
            logged = build_logged_rows(rows, self.columns, self.terminated, request)
            logged = replace(logged, start_distribution=rows.state_counts / len(rows.state))
            log = prepare_problem(logged, aligned.permitted, request.horizon)
            dataset, horizon, candidate = log.training, log.horizon, aligned
        baseline = baseline.align_to(candidate)
        policy, baseline_policy = (
            restrict_to_logged_actions(dataset, get_served_policy(table, horizon))
            for table in (candidate, baseline)
        )
        pair_bias = None
        if overlap and not (refined or horizon):
            pair_bias = estimate_pair_bias(dataset, self.pessimism, baseline.visits)
        return compare_policies(
            dataset, policy, baseline_policy, self.bias, overlap, baseline_rows, horizon, pair_bias
        )


def estimate_bias_overlap(candidate: QTable, baseline: QTable) -> float:
    """Return the baseline's selection bias on the candidate's log, as a fraction of the candidate's.

    It is 0 unless the baseline's visits can be a part of the log. It then grows with the square root of both
    that part and the number of logged pairs.
    """
    visits, own_visits = baseline.visits.astype(float), candidate.visits.astype(float)
    has_tree = candidate.states.is_tree or baseline.states.is_tree
    if not has_tree and candidate.states.discretizers == baseline.states.discretizers:
        shared = np.minimum(baseline.align_to(candidate).visits, own_visits).sum()
    else:
        by_action = np.append(visits.sum(axis=0), 0)[candidate.actions.map_indices_to(baseline.actions)]
        shared = np.minimum(by_action, own_visits.sum(axis=0)).sum()
    if shared < _MIN_SHARED_FRACTION * visits.sum():
        return 0
    pair_ratio = np.count_nonzero(visits) / np.count_nonzero(own_visits)
    return float(np.sqrt(shared / own_visits.sum() * min(pair_ratio, 1)))


def estimate_pair_bias(dataset: TransitionDataset, pessimism: FloatArray, visits: NDArray[Any]) -> FloatArray:
    """Return the part of each pair's sampling error that a version with these `visits` was fitted to.

    It is bounded by a robust standard error, so that a few extreme rows cannot discredit that version.
    """
    deviation = np.median(np.abs(dataset.compute_residuals(dataset.behaviour_values))) * dataset.reward_scale
    counts = np.maximum(dataset.counts, 1)
    bias = np.minimum(pessimism, _MAX_BIAS_DEVIATIONS * deviation / np.sqrt(counts))
    return np.asarray(bias * np.sqrt(np.minimum(visits / counts, 1)))


def restrict_to_logged_actions(dataset: TransitionDataset, policy: Policy) -> Policy:
    """Return `policy`, with the behaviour policy's mode where the log cannot evaluate its action."""
    is_logged = (policy >= 0) & (dataset.counts[np.arange(dataset.n_states), policy] > 0)
    return np.where(is_logged, policy, dataset.baseline_policy)


def compare_policies(
    dataset: TransitionDataset,
    candidate: Policy,
    baseline: Policy,
    bias: SelectionBias,
    bias_overlap: float,
    baseline_rows: float,
    horizon: FiniteHorizon | None = None,
    pair_bias: FloatArray | None = None,
) -> Comparison:
    """`bias` is the candidate's. The baseline was fitted to `baseline_rows` rows.

    `pair_bias` is the part of each pair's sampling error that the baseline has seen. It is charged as far as
    the baseline depends on it more than the candidate does.
    """
    evaluation, row_count = evaluate_served_policy(dataset, candidate, horizon), len(dataset.reward)
    value = evaluation.value - bias.mean
    if np.array_equal(candidate, baseline):
        return Comparison(value, value, 0, "on the log, which cannot distinguish the two")
    # A baseline that was fitted to some of these rows is penalized by `pair_bias` instead.
    mean_bias = bias.mean - (pair_bias is not None) * bias.penalty_part
    bias = SelectionBias(mean_bias * (1 - bias_overlap), bias.std * (1 - bias_overlap))
    baseline_evaluation = evaluate_served_policy(dataset, baseline, horizon)
    difference, error = estimate_difference(evaluation, baseline_evaluation, bias)
    if pair_bias is not None:
        candidate_bias, baseline_bias = (
            e.occupancy @ pair_bias[np.arange(dataset.n_states), e.policy]
            for e in (evaluation, baseline_evaluation)
        )
        difference += max(float(baseline_bias - candidate_bias), 0)
    if np.isnan(difference):
        return Comparison(value, -np.inf, 0, "on the log")
    rounding = _ROUNDING * abs(value)
    # A log that is shorter than the baseline's has to show more than a tie.
    required = Z_95 * error * max(0, 1 - row_count / max(baseline_rows, 1)) - rounding
    basis = "on rows of the log that it was not fitted to" if error else "on the log, which shows no noise"
    if dataset.noise_uncertainty and error:
        basis = "on the log, which has too few repeated rows to show its noise"
    return Comparison(value, value - difference, Z_95 * error + rounding, basis, required)
