"""The terms of the additive model: main effects, pairwise interactions and joint cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.binning import FeatureBins
from qdepot.rl.tree.config import TreeConfig

_MAX_DENSE_CATEGORIES = 14
_INTERACTION_GROUPS = 12
_INTERACTION_RANK = 5
_RANDOM_WALK_WEIGHT = 0.4
_MIN_ROWS_PER_JOINT_CELL = 20
_SCREENING_RANK = 2
_MIN_SCREENING_SCORE = 2.0
_MAX_SCREENED_FEATURES = 40


@dataclass(frozen=True, eq=False)
class Term:
    """A function of the cell of a row, with the Gaussian prior f = basis @ w, w ~ N(0, tau * I)."""

    features: tuple[int, ...]
    cell_offsets: tuple[IntArray, ...]
    """For each feature, what each of its bins adds to the cell index."""
    cell_count: int
    basis: FloatArray | None
    """Shape (n_cells, rank). None is the identity: independent random effects."""
    prior_probability: float

    def compute_cells(self, codes: BinCodes) -> IntArray:
        cells = self.cell_offsets[0].take(codes[self.features[0]])
        for feature, offsets in zip(self.features[1:], self.cell_offsets[1:], strict=True):
            cells += offsets.take(codes[feature])
        return np.asarray(cells)


def build_main_effects(bins: Sequence[FeatureBins], row_count: int, config: TreeConfig) -> list[Term]:
    rank = max(6, round(1.3 * row_count ** (1 / 3)))
    terms = []
    for index, feature in enumerate(bins):
        basis: FloatArray | None = None
        if not feature.is_categorical:
            basis = _build_numeric_basis(feature.bin_count, rank)
        elif not _has_many_categories(feature):
            basis = np.eye(feature.bin_count)
        offsets = (np.arange(feature.bin_count),)
        terms.append(Term((index,), offsets, feature.bin_count, basis, config.main_effect_prior))
    return terms


def select_interactions(
    bins: Sequence[FeatureBins],
    codes: BinCodes,
    actions: IntArray,
    residuals: FloatArray,
    weights: FloatArray,
    existing: Sequence[Term],
    active_features: Sequence[int],
    config: TreeConfig,
) -> list[Term]:
    """Return terms for the pairs of features that best explain `residuals`, for one action or for all.

    This is the variance-component score test. With u_k the weighted sum of the residuals times the k-th
    product of two basis functions, and v_k its variance, the score is sum(u_k^2 - v_k) / sqrt(2 sum(v_k^2)).
    Features with many categories are left to boosting.
    """
    features = [index for index, feature in enumerate(bins) if not _has_many_categories(feature)]
    features = sorted(
        sorted(features, key=lambda index: index not in active_features)[:_MAX_SCREENED_FEATURES]
    )
    if len(features) < 2:
        return []
    bases = [
        basis[groups] for groups, basis in (_coarsen_feature(bins[i], _SCREENING_RANK) for i in features)
    ]
    bases = [basis[:, np.abs(basis).max(axis=0) > EPSILON].astype(np.float32) for basis in bases]
    membership = np.repeat(np.eye(len(features)), [basis.shape[1] for basis in bases], axis=0)
    dispersion = max(float(np.mean(weights * residuals**2)), EPSILON)
    sums, variances = [], []
    for action in np.unique(actions):
        rows = np.flatnonzero(actions == action)
        design = np.hstack([basis[codes[i].take(rows)] for i, basis in zip(features, bases, strict=True)])
        sums.append(
            (design.T * (weights * residuals)[rows].astype(np.float32)) @ design / np.sqrt(dispersion)
        )
        design **= 2
        variances.append((design.T * weights[rows].astype(np.float32)) @ design)
    score = np.array([*sums, np.sum(sums, axis=0)], dtype=np.float64)
    variance = np.array([*variances, np.sum(variances, axis=0)], dtype=np.float64)
    excess = membership.T @ (score**2 - variance) @ membership
    scores = (excess / np.sqrt(2 * membership.T @ variance**2 @ membership + EPSILON)).max(axis=0)
    excluded = {term.features for term in existing}
    ranked = []
    for (row, first), (column, second) in combinations(enumerate(features), 2):
        # Weak heredity: a pair is more plausible if its features have main effects.
        inactive_count = (first not in active_features) + (second not in active_features)
        adjusted = scores[row, column] - 3 * inactive_count
        if (first, second) not in excluded and adjusted > _MIN_SCREENING_SCORE:
            ranked.append((adjusted, first, second, config.interaction_prior / 5**inactive_count))
    ranked.sort(reverse=True)
    return [_build_interaction(bins, *entry[1:]) for entry in ranked[: config.interactions_per_round]]


def build_joint_effects(
    bins: Sequence[FeatureBins],
    codes: BinCodes,
    tables: Sequence[tuple[Term, FloatArray]],
    config: TreeConfig,
) -> list[Term]:
    """Return random effects for the joint cells of the 3, 4, ... features with the largest fitted effects.

    Values of multi-step problems have high-order interactions. With these terms, Q-iteration approaches
    the tabular solution where the cells have enough rows.
    """
    effect_variances = np.zeros(len(bins))
    for term, table in tables:
        effects = table[term.compute_cells(codes[:, :: 1 + codes.shape[1] // 5000])]
        effect_variances[list(term.features)] += effects.var(axis=0).mean()
    features: tuple[int, ...] = ()
    offsets: tuple[IntArray, ...] = ()
    terms, cell_count = [], 1
    for feature in np.argsort(-effect_variances)[: np.count_nonzero(effect_variances)].tolist():
        groups = _group_bins(bins[feature])
        # Empty groups share index 0, so that they do not multiply the cell count.
        is_occupied = np.bincount(groups, bins[feature].frequencies) > 0
        groups = ((np.cumsum(is_occupied) - 1) * is_occupied)[groups]
        if cell_count * is_occupied.sum() * _MIN_ROWS_PER_JOINT_CELL > codes.shape[1]:
            continue
        features, offsets = (*features, feature), (*offsets, groups * cell_count)
        cell_count *= int(is_occupied.sum())
        if len(features) > 2:
            terms.append(Term(features, offsets, cell_count, None, config.interaction_prior))
    return terms


def _group_bins(feature: FeatureBins) -> IntArray:
    """Merge adjacent numeric bins. Null and each category keep their own group."""
    groups = np.arange(feature.bin_count)
    if feature.is_categorical:
        return groups
    return groups * min(_INTERACTION_GROUPS, feature.bin_count - 1) // (feature.bin_count - 1)


def _has_many_categories(feature: FeatureBins) -> bool:
    return feature.is_categorical and feature.bin_count > _MAX_DENSE_CATEGORIES


def _build_numeric_basis(bin_count: int, rank: int) -> FloatArray:
    """Return a linear trend, the Karhunen-Loeve basis cos(pi k x) / k of a random walk, and a null column."""
    positions = (np.arange(bin_count - 1) + 0.5) / (bin_count - 1)
    frequencies = np.arange(1, min(rank, bin_count - 2) + 1)
    basis = np.zeros((bin_count, len(frequencies) + 2))
    basis[:-1, 0] = 2 * positions - 1
    basis[:-1, 1:-1] = _RANDOM_WALK_WEIGHT * np.cos(np.pi * positions[:, None] * frequencies) / frequencies
    basis[-1, -1] = 1
    return basis


def _coarsen_feature(feature: FeatureBins, rank: int) -> tuple[IntArray, FloatArray]:
    """Return each bin's group, and a basis over the groups that has mean 0 in the training rows."""
    groups = _group_bins(feature)
    basis = np.eye(len(groups)) if feature.is_categorical else _build_numeric_basis(groups[-1] + 1, rank)
    frequencies = np.bincount(groups, feature.frequencies)
    basis = basis - frequencies @ basis
    return groups, basis * (frequencies @ basis**2 > EPSILON)


def _build_interaction(bins: Sequence[FeatureBins], first: int, second: int, prior: float) -> Term:
    """Return the tensor product of two coarse bases."""
    first_groups, first_basis = _coarsen_feature(bins[first], _INTERACTION_RANK)
    second_groups, second_basis = _coarsen_feature(bins[second], _INTERACTION_RANK)
    basis = np.kron(first_basis, second_basis).astype(np.float64)
    offsets = (first_groups * len(second_basis), second_groups)
    return Term((first, second), offsets, len(basis), basis[:, basis.any(axis=0)], prior)
