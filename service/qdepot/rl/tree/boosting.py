"""Gradient boosting of the residuals of the additive model, for interactions that it cannot represent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IntArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.binning import FeatureBins
from qdepot.rl.tree.config import TreeConfig
from qdepot.rl.tree.terms import Term

_EARLY_STOPPING_ITERATIONS = 3
_CATEGORY_LEVELS = 32


@dataclass(frozen=True)
class _Booster:
    action: int | None
    """None for the model that all actions share."""
    encodings: dict[int, FloatArray]
    """For each input feature, the number that replaces each bin index."""
    regressor: Any


@dataclass(frozen=True)
class BoostedResidual:
    boosters: tuple[_Booster, ...] = ()

    def predict_residuals(self, codes: BinCodes, action_count: int) -> FloatArray:
        """Return the correction of Q, with shape (n_rows, n_actions)."""
        predictions = np.zeros((codes.shape[1], action_count))
        for booster in self.boosters if codes.shape[1] else ():
            columns = slice(None) if booster.action is None else [booster.action]
            inputs = _build_inputs(booster.encodings, codes)
            predictions[:, columns] += _predict_distinct_rows(booster.regressor, inputs)[:, None]
        return predictions

    def list_features(self) -> list[int]:
        return [feature for booster in self.boosters for feature in booster.encodings]


def fit_boosted_residual(
    bins: Sequence[FeatureBins],
    tables: Sequence[tuple[Term, FloatArray]],
    codes: BinCodes,
    actions: IntArray,
    residuals: FloatArray,
    weights: FloatArray,
    is_validation: BoolArray,
    config: TreeConfig,
) -> BoostedResidual:
    """Fit one shared model and then one for each action, and keep those that reduce the validation loss.

    `tables` and `residuals` come from an additive model that did not see the validation rows. Its features
    are the inputs, with categories ordered by their fitted effect (target encoding).
    """
    features = sorted({feature for term, _ in tables for feature in term.features})
    if not features:
        return BoostedResidual()
    effects = {term.features[0]: table for term, table in tables if len(term.cell_offsets) == 1}
    residuals = residuals.copy()
    boosters = []
    for action in (None, *np.unique(actions).tolist()):
        rows = np.flatnonzero((weights > 0) & (True if action is None else actions == action))
        validation_count = int(is_validation[rows].sum())
        min_count = config.min_boosting_rows * config.validation_fraction / 2
        if len(rows) < config.min_boosting_rows or not min_count < validation_count < len(rows) - min_count:
            continue
        encodings = {
            feature: _encode_bins(bins[feature], effects.get(feature), action) for feature in features
        }
        inputs = _build_inputs(encodings, codes.take(rows, axis=1))
        regressor = _fit_regressor(inputs, residuals[rows], weights[rows], is_validation[rows], config)
        if regressor is not None:
            boosters.append(_Booster(action, encodings, regressor))
            if action is None:
                residuals[rows] -= _predict_distinct_rows(regressor, inputs)
    return BoostedResidual(tuple(boosters))


def _encode_bins(feature: FeatureBins, effects: FloatArray | None, action: int | None) -> FloatArray:
    """Return small integers, so that the library's own binning is exact. A numeric null is -1."""
    if not feature.is_categorical:
        return np.append(np.arange(feature.bin_count - 1.0), -1)
    order = np.arange(feature.bin_count)
    if effects is not None:
        order = np.argsort(effects.mean(axis=1) if action is None else effects[:, action], kind="stable")
    return np.asarray(np.argsort(order) * _CATEGORY_LEVELS // feature.bin_count, dtype=np.float64)


def _build_inputs(encodings: dict[int, FloatArray], codes: BinCodes) -> FloatArray:
    return np.column_stack([encoding.take(codes[feature]) for feature, encoding in encodings.items()])


def _predict_distinct_rows(regressor: Any, inputs: FloatArray) -> FloatArray:
    """Predict each distinct row once. A random projection identifies the rows, whose values are integers."""
    projection = np.random.default_rng(0).integers(2**62, size=inputs.shape[1])
    keys, inverse = np.unique(inputs.astype(np.int64) @ projection, return_inverse=True)
    representatives = np.empty(len(keys), dtype=np.int64)
    representatives[inverse] = np.arange(len(inputs))
    return np.asarray(regressor.predict(inputs[representatives])[inverse])


def _fit_regressor(
    inputs: FloatArray, targets: FloatArray, weights: FloatArray, is_validation: BoolArray, config: TreeConfig
) -> Any:
    """Return an early-stopped regressor, or None if a paired z-test does not prefer it to a constant."""
    # Importing scikit-learn takes about a second, which logs below min_boosting_rows do not need to spend.
    from sklearn.ensemble import HistGradientBoostingRegressor

    is_training = ~is_validation
    weights = weights / weights.mean()
    regressor = HistGradientBoostingRegressor(
        learning_rate=config.boosting_learning_rate,
        max_iter=config.max_boosting_iterations,
        max_leaf_nodes=config.boosting_leaves,
        min_samples_leaf=2 * config.min_leaf_rows,
        l2_regularization=100.0,
        early_stopping=True,
        n_iter_no_change=_EARLY_STOPPING_ITERATIONS,
        tol=0.5 * float(np.mean(weights * targets**2)) / len(targets),
        random_state=0,
    )
    validation_inputs, validation_targets = inputs[is_validation], targets[is_validation]
    regressor.fit(
        inputs[is_training],
        targets[is_training],
        weights[is_training],
        X_val=validation_inputs,
        y_val=validation_targets,
        sample_weight_val=weights[is_validation],
    )
    constant = np.average(targets[is_training], weights=weights[is_training])
    reductions = weights[is_validation] * (
        (validation_targets - constant) ** 2
        - (validation_targets - regressor.predict(validation_inputs)) ** 2
    )
    standard_error = reductions.std() / np.sqrt(len(reductions))
    return regressor if reductions.mean() > config.boosting_z * standard_error + EPSILON else None
