"""Screens columns that training does not use for possible confounders."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from qdepot.rl.offline.association import LEVELS, Covariate, score_action_association, score_association
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.dataset import Float32Array, TransitionDataset
from qdepot.rl.offline.interactions import combine_covariates, find_interactions
from qdepot.rl.offline.label_effects import score_labels
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.outcome_columns import OutcomeTest
from qdepot.rl.offline.preparation import PreparedLog

_SAMPLE_ROWS, _MIN_LABEL_FRACTION = 100_000, 0.02
_BALANCE_RATIO = 4
"""Truncated weights leave some imbalance, so lowering its z-score by this factor counts as balancing."""


class ColumnScreen(NamedTuple):
    """The columns that predict both the adjusted TD target and the action, by what they are taken for."""

    suspects: list[str]
    outcomes: list[str]
    controls: list[str]
    """The logged propensities balance these, so adjusting for them only removes noise."""
    identifiers: list[str]
    """Those that were found by their labels, and not by their codes."""
    design_effects: dict[str, float]
    """For the ids by which the actions were assigned at random."""


def screen_columns(
    log: PreparedLog,
    rows: LoggedRows,
    residuals: Float32Array,
    columns: dict[str, Covariate],
    split_name: Callable[[str], Sequence[str]],
    config: OfflineConfig,
) -> ColumnScreen:
    """Screen each column by its codes, by its labels if it has many, and in combination with each other.

    `residuals` are the TD residuals of `log.training`, and `split_name` returns the words of a name.
    """
    dataset, screen, z = log.training, ColumnScreen([], [], [], [], {}), config.detection_z
    get_outcome_test = cache(partial(OutcomeTest, log, rows))

    @cache
    def is_outcome(name: str) -> bool:
        return name in columns and get_outcome_test().is_outcome(columns[name], split_name(name))

    def classify_columns(names: Sequence[str], score_imbalance: Callable[[TransitionDataset], float]) -> bool:
        imbalance = score_imbalance(dataset)
        unweighted = score_imbalance(log.observed) if log.has_propensities else 0
        if max(imbalance, unweighted) <= z:
            return False
        is_balanced = imbalance <= max(z, unweighted / _BALANCE_RATIO)
        if outcomes := list(filter(is_outcome, names)):
            screen.outcomes.extend(outcomes)
        else:
            (screen.controls if is_balanced else screen.suspects).extend(filter(columns.__contains__, names))
        return True

    def score_identifier(name: str, column: Covariate, scored: TransitionDataset) -> float:
        scores = score_labels(scored, residuals, column.get_categories())
        if log.has_propensities and scores.is_action_fixed and scored is dataset:
            screen.design_effects[name] = scores.design_effect
        return scores.confounding if log.has_propensities else scores.suspicion

    row_index = log.row_index.astype(np.intp)  # Each lookup would otherwise convert it.
    for name, logged_column in columns.items():
        column = logged_column.take_rows(row_index)
        coarse = _merge_rare_labels(column)
        is_predictive = score_association(dataset.offsets, coarse, residuals) > z - 0.5
        if is_predictive and classify_columns([name], partial(score_action_association, covariate=coarse)):
            continue
        if column.categories is not None and classify_columns(
            [name], partial(score_identifier, name, column)
        ):
            screen.identifiers.append(name)
    others = {name: column for name, column in columns.items() if name not in screen.outcomes}
    partners = rows.candidate_covariates | rows.covariates
    for names in find_interactions(dataset, residuals, log.row_index, others, partners, z):
        joint = combine_covariates(*((columns | partners)[name].take_rows(log.row_index) for name in names))
        classify_columns(names, partial(score_action_association, covariate=joint))
    for group in (screen.suspects, screen.outcomes, screen.controls):
        group[:] = dict.fromkeys(group)
    return screen


def _merge_rare_labels(column: Covariate) -> Covariate:
    """Of many labels, keep a code for the frequent ones only, such as the empty one."""
    if column.is_ordered or column.categories is None:
        return column
    sample = column.codes[:: 1 + len(column.codes) // _SAMPLE_ROWS]
    frequent_count = np.count_nonzero(np.bincount(sample)[: LEVELS - 1] > _MIN_LABEL_FRACTION * len(sample))
    return Covariate(np.minimum(column.codes, np.uint8(frequent_count)), False)
