"""Binned rows, standardised rewards and importance weights: the input of the model of Q."""

from dataclasses import dataclass

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IntArray
from qdepot.rl.tree.arrays import BinCodes
from qdepot.rl.tree.backfitting import Design
from qdepot.rl.tree.behaviour import BehaviourModel, fit_behaviour_model
from qdepot.rl.tree.binning import FeatureBins, encode_features, fit_bins
from qdepot.rl.tree.config import TreeConfig
from qdepot.rl.tree.q_iteration import BellmanProblem
from qdepot.rl.tree.transitions import RawTransitions

_MIN_EPISODES_TO_HOLD_OUT = 20


@dataclass(frozen=True)
class PreparedRows:
    bins: list[FeatureBins]
    covariate_bins: list[FeatureBins]
    design: Design
    """Its codes are those of the features."""
    all_codes: BinCodes
    """The codes of the features and then of the covariates."""
    problem: BellmanProblem
    reward_scale: float
    """The rewards of `problem` are divided by it."""
    behaviour: BehaviourModel
    """P(action | features)."""
    model_weights: FloatArray
    is_validation: BoolArray


def prepare_rows(
    rows: RawTransitions, gamma: float, config: TreeConfig, rng: np.random.Generator
) -> PreparedRows:
    """Bin the rows and fit the behaviour policy.

    The model's weights include the stabilised importance weight P(action | features) / propensity, which
    removes confounding by anything other than the features, and is 1 without propensities and covariates.
    """
    bins = fit_bins(rows.features, rows.is_categorical, config, rows.thresholds)
    codes = encode_features(bins, rows.features)
    behaviour = fit_behaviour_model(bins, codes, rows.actions, rows.action_count, config, rng)
    covariate_bins: list[FeatureBins] = []
    all_codes, adjusted_behaviour = codes, behaviour
    if rows.covariates is not None and rows.covariates.shape[1]:
        is_categorical = rows.covariate_is_categorical
        if is_categorical is None:
            is_categorical = np.zeros(rows.covariates.shape[1], dtype=bool)
        covariate_bins = fit_bins(rows.covariates, is_categorical, config, {})
        all_codes = np.vstack([codes, encode_features(covariate_bins, rows.covariates)])
        adjusted_behaviour = fit_behaviour_model(
            bins + covariate_bins, all_codes, rows.actions, rows.action_count, config, rng
        )
    marginal = behaviour.predict_probabilities(codes)[np.arange(len(rows.actions)), rows.actions]
    ratios = marginal / _compute_propensities(rows, adjusted_behaviour, all_codes, config)
    weights = rows.compute_weights()
    if not rows.is_regression_only:
        weights = weights * np.minimum(ratios, config.max_importance_weight)
    discounts = rows.compute_discounts(gamma)
    next_features = rows.features[:0] if rows.next_features is None else rows.next_features[discounts > 0]
    next_codes = encode_features(bins, next_features)
    reward_scale = float(np.abs(rows.rewards - np.median(rows.rewards)).mean()) or 1.0
    next_mask = None if rows.next_action_mask is None else rows.next_action_mask[discounts > 0]
    next_support = restrict_support(behaviour.predict_support(next_codes), next_mask)
    problem = BellmanProblem(
        rows.rewards / reward_scale,
        discounts,
        next_codes,
        next_support,
        behaviour.predict_penalties(next_codes),
        rows.stages,
    )
    return PreparedRows(
        bins=bins,
        covariate_bins=covariate_bins,
        design=Design(
            codes,
            rows.actions,
            _find_constant_actions(rows, discounts),
            float(np.mean(weights**2) / weights.mean() ** 2),
            behaviour.root,
        ),
        all_codes=all_codes,
        problem=problem,
        reward_scale=reward_scale,
        behaviour=behaviour,
        model_weights=weights / weights.mean(),
        is_validation=_select_validation_rows(rows.episode_ids, len(weights), config, rng),
    )


def restrict_support(support: BoolArray, mask: BoolArray | None) -> BoolArray:
    """Return the actions in both, except in the rows where that leaves none."""
    if mask is None:
        return support
    return np.where((support & mask).any(axis=1, keepdims=True), support & mask, support)


def _compute_propensities(
    rows: RawTransitions, behaviour: BehaviourModel, all_codes: BinCodes, config: TreeConfig
) -> FloatArray:
    """Return the logged propensities, or estimates where there are none, floored at the support limit."""
    propensities = behaviour.predict_probabilities(all_codes)[np.arange(len(rows.actions)), rows.actions]
    if rows.propensities is not None:
        propensities = np.where(np.isnan(rows.propensities), propensities, rows.propensities)
    return np.maximum(propensities, config.min_support_probability)


def _find_constant_actions(rows: RawTransitions, discounts: FloatArray) -> BoolArray:
    """Return which actions always terminate with one reward, such as giving up, or were never logged."""
    first_rewards = np.zeros(rows.action_count)
    first_rewards[rows.actions] = rows.rewards
    differs = (rows.rewards != first_rewards[rows.actions]) | (discounts > 0)
    return np.asarray(np.bincount(rows.actions[differs], minlength=rows.action_count) == 0)


def _select_validation_rows(
    episode_ids: IntArray | None, row_count: int, config: TreeConfig, rng: np.random.Generator
) -> BoolArray:
    """Hold out whole episodes, or single rows if the log is a few long trajectories."""
    groups = np.arange(row_count)
    if episode_ids is not None:
        episodes, inverse = np.unique(episode_ids, return_inverse=True)
        if len(episodes) >= _MIN_EPISODES_TO_HOLD_OUT:
            groups = inverse
    group_count = int(groups.max()) + 1
    return np.asarray((rng.permutation(group_count) < config.validation_fraction * group_count)[groups])
