"""Rows that inverse propensities cannot balance: those without a propensity, and those with propensity 1."""

from dataclasses import replace

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IndexArray
from qdepot.rl.offline.association import LEVELS, Covariate, score_association
from qdepot.rl.offline.censoring import WELL_SAMPLED_COUNT
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.dataset import Float32Array, TransitionDataset
from qdepot.rl.offline.logged_rows import LoggedRows

FORCED_COVARIATE = "forced action"
FORCED_DESIGN_EFFECT = 2.0
"""The forced rows' baseline is estimated from the randomized rows, which can double a gain's variance."""
_FORCED_Z = 1.0
"""Low, since a false alarm costs only precision, and an undetected difference is a bias."""
_MIN_PROPENSITY_FRACTION = 0.1


def has_confounded_forced_rows(
    dataset: TransitionDataset, propensity: FloatArray, residuals: Float32Array
) -> bool:
    """Test for a violation of positivity: that the rows with propensity 1 are from another population.

    They are if their TD residuals differ from those of their pair's randomized rows. They may be if a state
    has randomized rows, but an action that only they show.
    """
    if not (is_forced := propensity == 1).any():
        return False
    forced_counts, randomized_counts = dataset.count_rows(is_forced), dataset.count_rows(propensity < 1)
    is_randomized_state = (
        randomized_counts.sum(axis=1, keepdims=True) >= WELL_SAMPLED_COUNT * dataset.n_actions
    )
    if ((forced_counts >= WELL_SAMPLED_COUNT) & (randomized_counts == 0) & is_randomized_state).any():
        return True
    covariate = Covariate(is_forced.astype(np.uint8), False)
    return score_association(dataset.offsets, covariate, residuals) > _FORCED_Z


def add_forced_covariate(rows: LoggedRows) -> LoggedRows:
    """Add a covariate with one level for the randomized rows, and one for each forced action."""
    covariate = Covariate.from_levels(np.where(rows.propensity == 1, rows.action, -1), False)
    return replace(rows, covariates=rows.covariates | {FORCED_COVARIATE: covariate})


def drop_unbalanced_rows(
    dataset: TransitionDataset,
    rows: LoggedRows,
    row_index: IndexArray,
    values: FloatArray,
    config: OfflineConfig,
) -> TransitionDataset:
    """Give confounded rows a negligible weight, in the pairs that have enough other rows."""
    assert rows.propensity is not None
    propensity = rows.propensity[row_index]
    is_dropped = np.isnan(propensity)
    if not _reveals_confounder(dataset, propensity, values, config):
        is_dropped[:] = False
    if FORCED_COVARIATE in rows.covariates:
        is_dropped |= propensity == 1
    if not is_dropped.any():
        return dataset
    is_dropped &= dataset.expand_to_rows(dataset.count_rows(~is_dropped) >= WELL_SAMPLED_COUNT)
    return replace(dataset, weight=np.where(is_dropped, np.float32(1e-6), dataset.weight))


def _reveals_confounder(
    dataset: TransitionDataset, propensity: FloatArray, values: FloatArray, config: OfflineConfig
) -> bool:
    """Whether some rows have no propensity, and those of the others predict the adjusted TD residual."""
    is_known: BoolArray = ~np.isnan(propensity)
    if not _MIN_PROPENSITY_FRACTION <= is_known.mean() < 1:
        return False
    offsets = np.append(0, dataset.count_rows(is_known).cumsum()).astype(np.uint32)
    covariate = Covariate((propensity[is_known] * (LEVELS - 1)).astype(np.uint8), True)
    residuals = dataset.compute_residuals(values)[is_known]
    return score_association(offsets, covariate, residuals) > config.detection_z
