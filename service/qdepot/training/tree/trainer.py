"""Trains a tree version on a log: the tree and its policy, the checks, and the cross-fitted report."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qdepot.errors import Invalid
from qdepot.policy.qtable import LeafStatistics, QTable
from qdepot.rl.monitor import LearningCurve
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.evaluator import PolicyEvaluation, SelectionBias, evaluate_policy
from qdepot.schemas.report import Curve, CurvePoint
from qdepot.spaces.encoder import list_feature_names
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.training.log_hypotheses import check_unmapped_columns
from qdepot.training.offline_report import apply_column_check, build_log_report, summarize_coverage
from qdepot.training.termination import make_ambiguous_end_error
from qdepot.training.tree.cells import CellLog, compute_start_weights, prepare_cells
from qdepot.training.tree.comparison import TreeEvaluator
from qdepot.training.tree.cross_fitting import estimate_tree_bias
from qdepot.training.tree.leaf_policy import (
    LeafPolicy,
    ProgressCallback,
    estimate_leaf_advantages,
    fit_leaf_policy,
    learn_states,
)
from qdepot.training.tree.raw_states import drop_unused_labels
from qdepot.training.tree.wide_log import WideLog
from qdepot.training.types import TrainingInput, TrainingResult

_FIT_PROGRESS = 0.3
"""The fraction of a job's progress that the first fit takes. Cross-fitting takes the rest."""
_MAX_CHANGED_FRACTION = 0.1
"""Two trees on one log differ by chance in up to about this fraction of the rows."""


@dataclass(frozen=True, eq=False)
class FittedTree:
    log: WideLog
    policy: LeafPolicy


def fit_tree_policy(log: WideLog, job: TrainingInput) -> FittedTree:
    """Fit on all rows, and fit again if the leaves show drift or confounded forced rows."""
    policy = _fit_all_rows(log, job, make_progress_callback(job, 0, _FIT_PROGRESS))
    if (adjusted := log.with_adjustments(policy.prepared)) is not log:
        log, policy = adjusted, _fit_all_rows(adjusted, job, make_progress_callback(job, _FIT_PROGRESS, 0))
    return FittedTree(log, policy)


def build_tree_result(fitted: FittedTree, job: TrainingInput) -> TrainingResult:
    log, policy, request, config = fitted.log, fitted.policy, job.request, OfflineConfig()
    learned = policy.learned
    if log.termination.is_ambiguous and (change := _find_policy_change(policy, log.as_truncated(), job)):
        (state,) = policy.table.states.decode(np.array(change[:1]))
        raise make_ambiguous_end_error(log.termination.terminated, state)
    check = check_unmapped_columns(policy.prepared, log.rows, log.columns)
    for hypothesis in (hypothesis for hypothesis in check.hypotheses if hypothesis.may_change_policy):
        if change := _find_policy_change(policy, log.with_hypothesis(hypothesis), job):
            raise hypothesis.make_error(policy.table, *change)

    cells = policy.build_cells(log)
    start_weights = compute_start_weights(log, request.start_states)
    cell_log = prepare_cells(log, *cells, start_weights)
    on_progress = make_progress_callback(job, _FIT_PROGRESS, 0.68)
    bias = estimate_tree_bias(log, cell_log, start_weights, request.max_leaves, job.seed, on_progress)
    evaluation = evaluate_policy(cell_log.prepared.evaluation, cell_log.policies[0], config)
    table = _build_table(policy, cell_log, evaluation, bias)
    report = build_log_report(cell_log.prepared, evaluation, bias, table, log.columns, log.termination, job)
    apply_column_check(
        report,
        check,
        cell_log.prepared,
        lambda h: prepare_cells(log.with_hypothesis(h), *cells, start_weights).prepared,
        evaluation.policy,
        bias,
    )
    assert report.log is not None
    report.log = report.log.model_copy(update=summarize_coverage(table.visits, table.policy))
    if request.half_life is None and math.isfinite(policy.prepared.half_life):
        report.log.half_life = round(policy.prepared.half_life)
    importance = zip(
        list_feature_names(table.states.features), learned.feature_importance.tolist(), strict=True
    )
    report.feature_importance = dict(sorted(importance, key=lambda item: -item[1]))
    report.states = table.states.size
    return TrainingResult(
        table,
        report,
        Curve(points=[CurvePoint(steps=0, value=report.value)]),
        TreeEvaluator(log, learned.potential, start_weights, bias),
        posterior=policy.compute_action_posterior(),
    )


def _fit_all_rows(log: WideLog, job: TrainingInput, on_progress: ProgressCallback) -> LeafPolicy:
    indices, max_leaves = np.arange(log.row_count), job.request.max_leaves
    learned = learn_states(log, indices, max_leaves, job.seed, on_progress)
    if max_leaves and (size := learned.empty_table.states.size) > max_leaves:
        raise Invalid(
            f"The conditions of forbid need {size} leaves, and max_leaves is {max_leaves}. Raise max_leaves."
        )
    return fit_leaf_policy(log, indices, learned)


def make_progress_callback(job: TrainingInput, start: float, width: float) -> ProgressCallback:
    return lambda fraction: job.monitor.report_progress(start + width * fraction, LearningCurve())


def _find_policy_change(
    policy: LeafPolicy, other_log: WideLog, job: TrainingInput
) -> tuple[int, int, int] | None:
    """Fit `other_log`. If its policy differs, return a leaf, that leaf's action and the other action."""
    on_progress, leaves = make_progress_callback(job, _FIT_PROGRESS, 0), policy.learned.leaves
    other = _fit_all_rows(other_log, job, on_progress)
    is_unweighted = other_log.recency_weights is None and not other_log.is_time_a_covariate
    if is_unweighted and (adjusted := other_log.with_adjustments(other.prepared)) is not other_log:
        other = _fit_all_rows(adjusted, job, on_progress)
    other_actions = other.table.policy[other.learned.leaves]
    differs = policy.table.policy[leaves] != other_actions
    if differs.mean() <= _MAX_CHANGED_FRACTION:
        return None
    leaf = int(np.bincount(leaves[differs]).argmax())
    return leaf, int(policy.table.policy[leaf]), int(other_actions[differs & (leaves == leaf)][0])


def _build_table(
    policy: LeafPolicy, cell_log: CellLog, evaluation: PolicyEvaluation, bias: SelectionBias
) -> QTable:
    """Shift each leaf's Q-values to the evaluator's value of the leaf, since the model's level may be off."""
    table, leaves = policy.table, policy.learned.leaves[: len(cell_log.state)]
    sums = np.bincount(leaves, evaluation.values[cell_log.state] + cell_log.offsets, table.states.size)
    totals = np.bincount(leaves, minlength=table.states.size)
    shift = sums / np.where(totals > 0, totals, np.nan) - table.values
    table = table.with_q_values(
        table.q + np.where(np.isfinite(shift), shift, 0)[:, None], policy=table.policy
    )
    assert isinstance(table.states, TreeEncoder)
    return replace(
        table,
        states=drop_unused_labels(table.states),
        leaf_statistics=_summarize_leaves(policy, bias, float(evaluation.occupancy.sum())),
    )


def _summarize_leaves(policy: LeafPolicy, bias: SelectionBias, decision_count: float) -> LeafStatistics:
    """The selection bias of one decision, and its error, are divided among the leaves by their own errors."""
    advantages, errors = estimate_leaf_advantages(policy.prepared)
    counts = policy.prepared.evaluation.counts
    row_counts = counts.sum(axis=1, dtype=np.int64)
    mean_error = float(np.average(errors[np.arange(len(errors)), policy.table.policy], weights=row_counts))
    fractions = errors / (decision_count * mean_error or math.inf)
    errors = np.where(counts > 0, np.hypot(errors, fractions * bias.std), np.nan)
    return LeafStatistics(row_counts, advantages - fractions * max(bias.mean, 0), errors)
