"""Chooses what a log is adjusted for, and applies the adjustment."""

from dataclasses import replace

import numpy as np

from qdepot.rl.arrays import FloatArray, IndexArray
from qdepot.rl.offline.adjustment import fit_adjustment
from qdepot.rl.offline.association import (
    LEVELS,
    Covariate,
    compute_action_residuals,
    score_action_association,
    score_association,
)
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.dataset import Float32Array, TransitionDataset
from qdepot.rl.offline.interactions import combine_covariates, find_interactions
from qdepot.rl.offline.label_effects import score_labels

MIN_ADJUSTED_ROWS = 200
_BLOCK_ROWS = 16
_WINDOWS = ((2, 2), (6, 6), (20, 20), (64, 64))
"""The rows before and after a row."""


def is_relevant(
    dataset: TransitionDataset,
    covariate: Covariate,
    residuals: Float32Array,
    config: OfflineConfig,
    *,
    is_strict: bool,
) -> bool:
    """Unless `is_strict`, weaker evidence suffices for a covariate that the behaviour policy depends on."""
    if len(residuals) < MIN_ADJUSTED_ROWS:
        return False
    score, z = score_association(dataset.offsets, covariate, residuals), config.detection_z
    return score > z or (not is_strict and score > z / 3 and score_action_association(dataset, covariate) > z)


def adjust_dataset(
    dataset: TransitionDataset, values: FloatArray, covariates: list[Covariate], *, reweights: bool
) -> TransitionDataset:
    baseline, weight = fit_adjustment(dataset, values, covariates, reweights=reweights)
    return replace(dataset, reward=dataset.reward - baseline, weight=weight)


def find_missing_terms(
    adjusted: TransitionDataset,
    residuals: Float32Array,
    row_index: IndexArray,
    declared: dict[str, Covariate],
    partners: dict[str, Covariate],
    config: OfflineConfig,
) -> list[Covariate]:
    """Return what still confounds after an additive adjustment: interactions, and numbers that are ids.

    The columns are in the order of the log, and the results in that of `adjusted`.
    """
    numbers = [column for column in declared.values() if column.is_ordered and column.categories is not None]
    z = config.detection_z
    terms = [
        combine_covariates(*((declared | partners)[name].take_rows(row_index) for name in names))
        for names in find_interactions(adjusted, residuals, row_index, declared, partners, z)
    ]
    for column in (number.take_rows(row_index) for number in numbers):
        if score_labels(adjusted, residuals, column.get_categories()).suspicion > z:
            terms.append(column._replace(is_ordered=False))
    return terms


def check_time_blocks(
    adjusted: TransitionDataset,
    residuals: Float32Array,
    rank: IndexArray,
    config: OfflineConfig,
    *,
    has_drift: bool,
) -> tuple[list[Covariate], float]:
    """Return covariates for what confounds blocks of consecutive rows, as shifts do, or their design effect.

    `rank` is each row's index in time order. An action that reacts to earlier rewards also correlates with
    them, so the rewards themselves must drift or be correlated within blocks.
    """
    scores = score_labels(adjusted, residuals, (rank // np.uint32(_BLOCK_ROWS)).view(np.int32))
    if scores.confounding > config.detection_z and (has_drift or scores.correlation > config.detection_z / 2):
        return _compute_local_action_rates(adjusted, scores.action_index, rank), 1
    return [], scores.design_effect


def _compute_local_action_rates(
    dataset: TransitionDataset, action_index: int, rank: IndexArray
) -> list[Covariate]:
    """Return an action's excess rate in windows of a row's neighbours in time: a proxy for its propensity."""
    by_time = np.empty(len(rank))
    by_time[rank] = dataset.expand_to_rows(compute_action_residuals(dataset)[action_index])
    sums, index = np.append(0, by_time.cumsum()), rank.astype(np.int64)
    covariates = []
    for before, after in _WINDOWS:
        total = sums[np.minimum(index + after + 1, len(rank))] - sums[np.maximum(index - before, 0)]
        rate = (total - by_time[rank]) / (before + after)
        covariates.append(Covariate.from_levels(((rate + 1) * LEVELS).astype(np.uint16), is_ordered=True))
    return covariates
