"""Evaluates a stored table on uploaded transitions: exactly on a model, and off-policy on a log."""

import time
from dataclasses import replace

import numpy as np

from qdepot.data.transitions import Transitions
from qdepot.data.validation import validate_probabilities
from qdepot.errors import Invalid, format_value
from qdepot.policy.qtable import QTable, check_table_size
from qdepot.rl.evaluation.exact import compute_mean_return
from qdepot.schemas.report import Report
from qdepot.spaces.features import ABSENT
from qdepot.training import data_checks
from qdepot.training.encoding import encode_transitions
from qdepot.training.finite_horizon import compute_horizon_return
from qdepot.training.log_columns import extract_log_columns
from qdepot.training.log_evaluation import evaluate_on_log
from qdepot.training.log_problem import truncate_at_time_limit
from qdepot.training.transitions import build_model
from qdepot.training.tree.evaluation import evaluate_tree_on_log
from qdepot.training.types import TrainingInput


def evaluate_on_transitions(
    transitions: Transitions, table: QTable, job: TrainingInput, fitted_row_count: int = 0
) -> Report:
    """`table` was trained on the first `fitted_row_count` of these rows."""
    start_time = time.perf_counter()
    validate_probabilities(transitions)
    _check_state_features(transitions.state_names, table)
    if transitions.probability is None:
        report = _evaluate_on_log(transitions, table, job, fitted_row_count)
    else:
        report = _evaluate_on_model(transitions, table, job)
    report.seconds = time.perf_counter() - start_time
    return report


def _evaluate_on_log(
    transitions: Transitions, table: QTable, job: TrainingInput, fitted_row_count: int
) -> Report:
    if table.states.is_tree:
        report = evaluate_tree_on_log(transitions, table, job, fitted_row_count)
        report.notes += data_checks.list_ignored_column_notes(transitions)
        return report
    bins = {index: replace(f, has_empty_bin=False) for index, f in table.states.discretizers.items()}
    data_checks.check_column_cardinality(transitions, bins)
    rows, notes = encode_transitions(transitions, bins), data_checks.list_ignored_column_notes(transitions)
    if table.horizon:
        rows, time_limit_notes = truncate_at_time_limit(rows, transitions.episode)
        notes += time_limit_notes
    aligned = _align_table(table, rows.create_empty_table(None))
    report = evaluate_on_log(rows, extract_log_columns(transitions, bins), aligned, job, fitted_row_count)
    report.notes += notes
    return report


def _evaluate_on_model(transitions: Transitions, table: QTable, job: TrainingInput) -> Report:
    # Without bins, so that the value is that of the served actions in the model's own states.
    model, empty_table = build_model(encode_transitions(transitions, {}), transitions.duration, job.request)
    aligned, mdp = _align_table(table, empty_table), model.mdp
    uncovered_count = np.count_nonzero((aligned.policy_with_fallback == ABSENT) & ~mdp.terminal)
    note = (
        f"The version has no legal action in {uncovered_count:,} of the model's states. If the policy enters "
        "one, the report counts the minimum reward for every later step."
    )
    if table.horizon:
        mean_return = compute_horizon_return(mdp, aligned, table.horizon)
    else:
        mean_return = compute_mean_return(mdp, aligned.policy_with_fallback)
    return Report(
        algorithm="policy_evaluation",
        seed=job.seed,
        value=model.compute_value(aligned, table.horizon),
        mean_return=mean_return,
        states=mdp.n_states,
        trained_states=mdp.n_states - uncovered_count,
        notes=[note] if uncovered_count else [],
    )


def _check_state_features(names: tuple[str | None, ...], table: QTable) -> None:
    expected = [feature.name for feature in table.states.features]
    pairs = zip(names, expected, strict=True)
    if len(names) != len(expected) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        dataset_names, version_names = ([name or "unnamed" for name in side] for side in (names, expected))
        raise Invalid(
            f"The dataset's state has the features {format_value(dataset_names, 200)}, and the version's has "
            f"{format_value(version_names, 200)}. Upload the rows with the version's features, in that order."
        )


def _align_table(table: QTable, empty_table: QTable) -> QTable:
    check_table_size(empty_table.states.size, empty_table.actions.size, table.horizon or 1)
    is_comparable = len(table.actions.features) == len(empty_table.actions.features)
    aligned = table.align_to(empty_table) if is_comparable else empty_table
    if (aligned.policy_with_fallback == ABSENT).all():
        state, action = empty_table.states.decode(np.zeros(1, int))[0], empty_table.action_labels[0]
        raise Invalid(
            f"The version serves none of the dataset's actions, such as {format_value(action)}, in its "
            f"states, such as {format_value(state)}. Check that the dataset belongs to this policy."
        )
    return aligned
