"""The `discretizer` field: whether a log's states are its distinct values or the leaves of a tree."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from qdepot import limits
from qdepot.confidence import Z_95
from qdepot.data.transitions import Transitions
from qdepot.errors import Invalid
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import IntArray
from qdepot.schemas.training import TrainRequest
from qdepot.training.data_checks import MIN_RECORDED_ROWS, are_states_too_sparse
from qdepot.training.encoding import EncodedTransitions
from qdepot.training.offline_comparison import OfflineEvaluator
from qdepot.training.termination import infer_termination
from qdepot.training.tree.comparison import TreeEvaluator
from qdepot.training.tree.trainer import FittedTree, build_tree_result, fit_tree_policy
from qdepot.training.tree.wide_log import build_wide_log
from qdepot.training.types import TrainingInput, TrainingResult

_MIN_SAMPLED_ROWS = 30
_WIDE_FEATURE_COUNT = 3
_MAX_UNCOVERED_FRACTION = 0.05
_NEGLIGIBLE_REGRET_FRACTION = 0.02
_NARROW_LOG_Z, _WIDE_LOG_Z = 1, 0.5


def requires_tree(transitions: Transitions, request: TrainRequest) -> bool:
    """Return whether the request names a tree, or allows one and a table would not generalize."""
    if request.is_tree_required and transitions.probability is not None:
        raise Invalid(
            "A tree is learned from a log, and these rows are a model: they have a probability column."
        )
    if not request.is_tree_allowed or transitions.probability is not None:
        return request.is_tree_required
    row_count, action_count = len(transitions), len(transitions.action.labels)
    max_state_count = math.prod(len(column.labels) + 1 for column in transitions.state)
    if request.is_tree_required or max_state_count <= min(row_count / 5, limits.TABLE_CELLS / action_count):
        return request.is_tree_required
    counts = _count_distinct_states(transitions)
    # A short log of several steps may be a deterministic problem that was written by hand.
    has_fractions = len(transitions.state) > 1 and _has_fractions(transitions)
    min_rows = _MIN_SAMPLED_ROWS if transitions.one_step or has_fractions else MIN_RECORDED_ROWS
    return (row_count >= min_rows and are_states_too_sparse(counts)) or len(
        counts
    ) * action_count > limits.TABLE_CELLS


def train_tree(transitions: Transitions, job: TrainingInput) -> TrainingResult:
    return build_tree_result(fit_tree_policy(build_wide_log(transitions, job.request), job), job)


def should_try_tree(rows: EncodedTransitions, request: TrainRequest) -> bool:
    """A table of few or well-sampled states has little to gain from sharing rows between them."""
    row_count, state_count = len(rows.state), np.count_nonzero(rows.state_counts)
    if not request.is_tree_allowed or rows.probability is not None or row_count < MIN_RECORDED_ROWS:
        return False
    rows_per_pair = row_count / (state_count * rows.actions.size)
    if len(rows.states.features) >= _WIDE_FEATURE_COUNT:
        is_affordable = row_count <= 1_000_000 or (len(rows.states.features) > 4 and rows_per_pair < 30)
        return bool(state_count > 24 and rows_per_pair < 1000 and is_affordable)
    return bool(state_count > 100 and rows_per_pair < 10 and row_count <= 300_000)


def choose_table_or_tree(
    table_result: TrainingResult, rows: EncodedTransitions, transitions: Transitions, job: TrainingInput
) -> TrainingResult:
    """Compare both policies on the table's states, each less its own cross-fitted selection bias."""
    if not table_result.report.value_error or _is_near_optimal(table_result):
        return table_result
    with suppress(Invalid):  # What only the tree rejects does not fail a job that did not ask for one.
        fitted = fit_tree_policy(
            build_wide_log(transitions, job.request, infer_termination(rows, job.request)), job
        )
        tree = fitted.policy.table
        comparison = table_result.compare(replace(tree, visits=np.zeros_like(tree.visits)))
        z_score, error = _choose_z_score(table_result.table, fitted, transitions), comparison.margin / Z_95
        # Policies that agree on every logged pair have no margin, and still tie.
        required = z_score * (error or table_result.report.value_error)
        if (difference := comparison.baseline - comparison.candidate) > required:
            result = build_tree_result(fitted, job)
            assert isinstance(result.evaluator, TreeEvaluator)
            if difference - max(result.evaluator.bias.mean, 0) > required:
                return result
    return table_result


def _is_near_optimal(result: TrainingResult) -> bool:
    """A table with rows of every action loses about its selection bias to sampling error, and no more."""
    log, evaluator = result.report.log, result.evaluator
    assert log is not None and isinstance(evaluator, OfflineEvaluator)
    is_covered = log.coverage == 1 and not log.thin_states
    return is_covered and evaluator.bias.mean < _NEGLIGIBLE_REGRET_FRACTION * (log.improvement or 0)


def _choose_z_score(table: QTable, fitted: FittedTree, transitions: Transitions) -> float:
    """Return the number of standard errors by which the tree must beat the table.

    A tie goes to the tree if the table misses many states, as its singletons show, or lacks rows of the
    tree's action, for which the comparison gives the tree no credit. A narrow, discrete log of several steps
    is exempt: in a maze, say, neighbouring states need not be alike.
    """
    is_wide, counts = len(transitions.state) >= _WIDE_FEATURE_COUNT, table.visits.sum(axis=1)
    if not is_wide and fitted.log.discounts.any() and not _has_fractions(transitions):
        return _NARROW_LOG_Z
    tree_actions = fitted.policy.table.align_to(table).policy
    is_uncovered = (counts == 1) | (table.visits[np.arange(len(counts)), tree_actions] == 0)
    if counts[is_uncovered].sum() > _MAX_UNCOVERED_FRACTION * counts.sum():
        return -_NARROW_LOG_Z
    return _WIDE_LOG_Z if is_wide else _NARROW_LOG_Z


def _has_fractions(transitions: Transitions) -> bool:
    return any(column.labels.dtype.kind == "f" for column in transitions.state)


def _count_distinct_states(transitions: Transitions) -> IntArray:
    """Return each distinct state's row count. States are identified by a 64-bit linear hash."""
    multipliers = np.random.default_rng(0).integers(2**63, size=len(transitions.state)) | 1
    keys = np.zeros(len(transitions), np.int64)
    for column, multiplier in zip(transitions.state, multipliers, strict=True):
        keys += column.codes * multiplier
    keys.sort()
    return np.diff(np.flatnonzero(np.append(True, keys[1:] != keys[:-1])), append=len(keys))
