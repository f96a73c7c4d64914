"""Training on uploaded transitions: a model if they have a `probability` column, and otherwise a log."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qdepot.data.transitions import MISSING, Transitions
from qdepot.data.validation import validate_probabilities
from qdepot.policy.comparison import Comparison
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import FloatArray
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.mdp.transforms import DiscountedMdp, reduce_semi_markov
from qdepot.schemas.training import TrainRequest
from qdepot.training import data_checks
from qdepot.training.constraints import (
    constrain_table,
    encode_with_split_bins,
    fill_split_bins,
    iterate_constraint_notes,
)
from qdepot.training.encoding import EncodedTransitions, build_discretizers, encode_transitions
from qdepot.training.known_model import ModelEvaluator, train_on_model
from qdepot.training.log_columns import extract_log_columns
from qdepot.training.log_problem import truncate_at_time_limit
from qdepot.training.offline import train_on_log
from qdepot.training.refinement import refine_discretizers
from qdepot.training.tree.choice import choose_table_or_tree, requires_tree, should_try_tree, train_tree
from qdepot.training.types import TrainingInput, TrainingResult


def train_on_transitions(transitions: Transitions, job: TrainingInput) -> TrainingResult:
    start_time = time.perf_counter()
    validate_probabilities(transitions)
    if requires_tree(transitions, job.request):
        result = train_tree(transitions, job)
        result.report.notes += data_checks.list_ignored_column_notes(transitions)
        result.report.seconds = time.perf_counter() - start_time
        return result
    discretizers = build_discretizers(transitions.state_names, job.request.bins)
    if transitions.probability is None:
        data_checks.check_column_cardinality(transitions, discretizers)
    rows = encode_with_split_bins(transitions, discretizers, job.request)
    columns = extract_log_columns(transitions, discretizers)
    notes = data_checks.list_ignored_column_notes(transitions)
    if job.request.horizon and rows.probability is None:
        rows, time_limit_notes = truncate_at_time_limit(rows, transitions.episode)
        notes += time_limit_notes
    tree_input = transitions if should_try_tree(rows, job.request) else None
    del transitions  # The raw state columns of 10 million rows take hundreds of megabytes.
    if rows.probability is None:
        data_checks.check_state_cardinality(rows)
        result = train_on_log(rows, columns, job)
    else:
        data_checks.check_terminal_spelling(rows)
        model, empty_table = build_model(rows, columns.duration, job.request)
        empty_table = constrain_table(empty_table, job.request)
        result = train_on_model(
            model.mdp, empty_table, job, default="value_iteration", discounted=model.discounted
        )
        result = replace(result, evaluator=UploadedModelEvaluator(model, job.request))
    notes += iterate_constraint_notes(result.table)
    may_be_filled = rows.state_counts == 0 if rows.probability is not None else ~result.table.terminal
    result = replace(result, table=fill_split_bins(result.table, discretizers, may_be_filled))
    result.report.trained_states = result.table.trained_states
    if tree_input is not None:
        result = choose_table_or_tree(result, rows, tree_input, job)
    result.report.notes += [*notes, *data_checks.iterate_duplicate_label_notes(rows)]
    result.report.seconds = time.perf_counter() - start_time
    return result


@dataclass(frozen=True, eq=False)
class UploadedModelEvaluator:
    model: ModelEvaluator
    request: TrainRequest

    def compare_tables(
        self, candidate: QTable, baseline: QTable, transitions: Transitions | None
    ) -> Comparison:
        model = self.model
        if refined := refine_discretizers(candidate.states, baseline.states):
            assert transitions is not None
            model, empty_table = build_model(
                encode_transitions(transitions, refined), transitions.duration, self.request
            )
            candidate = candidate.align_to(empty_table)
        return model.compare_tables(candidate, baseline, None)


def build_model(
    rows: EncodedTransitions, duration: FloatArray | None, request: TrainRequest
) -> tuple[ModelEvaluator, QTable]:
    """States that share a bin are averaged, since the MDP normalizes each pair's probabilities."""
    assert rows.probability is not None
    empty_table, stops = rows.create_empty_table(request.fallback_action), rows.next_state == MISSING
    columns: dict[str, Any] = {
        "state": rows.state,
        "action": rows.action,
        "next_state": np.maximum(rows.next_state, 0),
        "probability": rows.probability,
        "reward": rows.reward,
        "terminated": stops if rows.terminated is None else stops | rows.terminated,
    }
    start, step_limit = rows.compute_start_distribution(request.start_states), request.max_episode_steps
    mdp = Mdp.from_transitions(
        rows.states.size, rows.actions.size, **columns, start=start, step_limit=step_limit
    )
    discounted = DiscountedMdp(mdp, request.gamma)
    if duration is not None:
        discounted = reduce_semi_markov(mdp, columns, duration, request.gamma)
    # A bin that occurs in no row is unknown, not terminal.
    terminal = mdp.terminal & rows.make_state_mask(rows.next_state)
    return ModelEvaluator(mdp, discounted), replace(empty_table, legal=mdp.action_mask, terminal=terminal)
