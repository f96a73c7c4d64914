"""Off-policy evaluation of a stored tree version on a log."""

import math
from dataclasses import replace

import numpy as np

from qdepot.data.transitions import Transitions
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import FloatArray
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.evaluator import SelectionBias, evaluate_policy
from qdepot.schemas.report import Report
from qdepot.spaces.features import ABSENT
from qdepot.training.log_evaluation import (
    AMBIGUITY_NOTE,
    find_unsupported_states,
    widen_for_unsupported_states,
)
from qdepot.training.log_hypotheses import check_unmapped_columns
from qdepot.training.offline_report import apply_column_check, build_log_report, summarize_coverage
from qdepot.training.tree.cells import build_cells, compute_start_weights, prepare_cells
from qdepot.training.tree.comparison import find_served_actions
from qdepot.training.tree.cross_fitting import estimate_tree_bias
from qdepot.training.tree.leaf_policy import learn_states
from qdepot.training.tree.trainer import fit_tree_policy, make_progress_callback
from qdepot.training.tree.wide_log import WideLog, build_wide_log
from qdepot.training.types import TrainingInput


def evaluate_tree_on_log(
    transitions: Transitions, table: QTable, job: TrainingInput, fitted_row_count: int
) -> Report:
    """`table` was fitted to `fitted_row_count` of the rows."""
    log, config = build_wide_log(transitions, job.request), OfflineConfig()
    leaves, start_weights = (
        log.states.encode_with(table.states),
        compute_start_weights(log, job.request.start_states),
    )
    actions = find_served_actions(table, np.arange(table.states.size), log.empty_table)
    # With only the served action permitted, fitted Q-iteration is fitted Q-evaluation.
    mask = (actions[:, None] == np.arange(log.rows.n_actions)) | (actions[:, None] == ABSENT)
    rows, on_progress = np.arange(log.row_count), make_progress_callback(job, 0, 0.3)
    learned = learn_states(replace(log, action_mask=mask[leaves]), rows, None, job.seed, on_progress)
    cells = build_cells(log, leaves, learned.potential, actions[leaves])
    cell_log = prepare_cells(log, *cells, start_weights)
    prepared, policy = cell_log.prepared, cell_log.policies[0]
    is_unsupported = find_unsupported_states(prepared.evaluation, policy, cell_log.served[0])

    counts = np.zeros((table.states.size, log.rows.n_actions), np.int64)
    np.add.at(counts, (leaves[: log.row_count], log.rows.action), 1)
    # The same file under another name has the same counts.
    fitted_fraction = 1 if np.array_equal(table.visits, counts) else fitted_row_count / log.row_count
    bias = _estimate_shared_bias(log, start_weights, job, fitted_fraction)
    evaluation, termination = evaluate_policy(prepared.evaluation, policy, config), log.termination
    termination = termination._replace(note=AMBIGUITY_NOTE) if termination.is_ambiguous else termination
    report = build_log_report(prepared, evaluation, bias, table, log.columns, termination, job)
    check = check_unmapped_columns(prepared, log.rows, log.columns)
    apply_column_check(
        report,
        check,
        prepared,
        lambda h: prepare_cells(log.with_hypothesis(h), *cells, start_weights).prepared,
        policy,
        bias,
    )
    widen_for_unsupported_states(report, evaluation, is_unsupported)
    assert report.log is not None
    report.log = report.log.model_copy(update=summarize_coverage(counts, actions))
    report.algorithm, report.states = "policy_evaluation", table.states.size
    return report


def _estimate_shared_bias(
    log: WideLog, start_weights: FloatArray, job: TrainingInput, fraction: float
) -> SelectionBias:
    """Return the bias of a tree fitted to `log`, times the square root of the `fraction` of shared rows."""
    if not fraction:
        return SelectionBias()
    fitted = fit_tree_policy(log, job)
    cell_log = prepare_cells(log, *fitted.policy.build_cells(log), start_weights)
    on_progress = make_progress_callback(job, 0.3, 0.68)
    bias = estimate_tree_bias(fitted.log, cell_log, start_weights, None, job.seed, on_progress)
    return SelectionBias(*(math.sqrt(min(fraction, 1)) * value for value in bias))
