"""Covariate adjustment: a baseline and a weight for each row, which make each pair's mean doubly robust.

    Q(s, a) = sum_i w_i (y_i - b_i) / sum_i w_i + mean of b over the state s

The baseline b regresses the TD target y on the covariates. The weights w are inverse propensities, so that
the rows of each action have their state's distribution of covariates. Either one removes the confounding.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import BoolArray, FloatArray, IndexArray
from qdepot.rl.jit.decorators import jit_inline, jit_kernel
from qdepot.rl.offline.association import LEVELS, Codes, Covariate
from qdepot.rl.offline.dataset import Float32Array, Int32Array, TransitionDataset

_ROWS_PER_LEVEL = 50
_MIN_STRATUM_ROWS = 15
_MAX_BACKFIT_ITERATIONS = 50
_RATE_NEIGHBOURS = 16
_MIN_STABILIZATION_GAIN = 1.25


def normalize_weights(dataset: TransitionDataset, weight: Float32Array) -> Float32Array:
    """Scale each pair's weights to a mean of 1, and truncate them at sqrt(n). A NaN weight becomes 1."""
    is_known = ~np.isnan(weight)
    mean = dataset.sum_by_pair(np.where(is_known, weight, 0)) / np.maximum(dataset.sum_by_pair(is_known), 1)
    weight = np.where(
        is_known, weight / dataset.expand_to_rows(np.maximum(mean, 1e-30).astype(np.float32)), 1
    )
    return np.asarray(np.minimum(weight, dataset.expand_to_rows(np.sqrt(dataset.counts, dtype=np.float32))))


def stabilize_weights(dataset: TransitionDataset, weight: Float32Array, rank: IndexArray) -> Float32Array:
    """Return the normalized inverse propensities `weight`, stabilized for a policy that changes over time.

    w = P(a | s, t) / propensity (Robins), where the numerator is the pair's rate among its neighbours in the
    time order `rank`. Under adaptive exploration a few late rows would otherwise outweigh all early ones. A
    pair keeps its plain weights unless this raises its effective sample size, and time remains a covariate.
    """
    rows = np.arange(len(rank), dtype=np.int32)
    offsets = dataset.offsets.astype(np.int32)
    first = np.maximum(rows - _RATE_NEIGHBOURS, dataset.expand_to_rows(offsets[:-1]))
    last = np.minimum(rows + _RATE_NEIGHBOURS, dataset.expand_to_rows(offsets[1:] - 1))
    rate = np.divide(last - first + 1, rank[last] - rank[first] + 1, dtype=np.float32)
    plain, stabilized = (normalize_weights(dataset, w) for w in (weight, weight * rate))
    plain_count, count = (replace(dataset, weight=w).effective_counts for w in (plain, stabilized))
    return np.where(dataset.expand_to_rows(count > _MIN_STABILIZATION_GAIN * plain_count), stabilized, plain)


def fit_adjustment(
    dataset: TransitionDataset, values: FloatArray, covariates: Sequence[Covariate], *, reweights: bool = True
) -> tuple[FloatArray, Float32Array]:
    """Return each row's baseline and weight. `dataset.weight` holds the logged inverse propensities, if any.

    Each state's rows are split into strata in which the behaviour policy is constant (subclassification by
    recursive partitioning). The baseline is additive in the covariates and the strata, fitted by backfitting.
    """
    row_count = len(dataset.reward)
    mean = dataset.compute_target_statistics(values).mean
    target = dataset.compute_residuals(values) * np.float64(dataset.reward_scale) + dataset.expand_to_rows(
        mean
    )
    pair = dataset.expand_to_rows(np.arange(dataset.counts.size, dtype=np.int32))
    _subtract_group_means(target, pair // np.int32(dataset.n_actions), dataset.n_states, 0.0)

    level_count = int(np.clip(row_count // _ROWS_PER_LEVEL, 4, LEVELS))
    coarse_codes = (np.arange(LEVELS) * level_count // LEVELS).astype(np.int32)
    terms = [coarse_codes[c.codes] if c.is_ordered else c.get_categories() for c in covariates]
    score = _fit_baseline(target, terms, pair)
    if not reweights:
        return score, dataset.weight
    # Categories are split in the order of their action frequencies, and several covariates also along their
    # joint effect.
    is_baseline = dataset.expand_to_rows(dataset.baseline_policy[:, None] == np.arange(dataset.n_actions))
    is_frequent = pair % np.int32(dataset.n_actions) == dataset.counts.sum(axis=0).argmax()
    columns = [c.codes for c in covariates if c.is_ordered]
    for categories in (term for term, c in zip(terms, covariates, strict=True) if not c.is_ordered):
        columns += [_rank_by_rate(categories, mask) for mask in (is_baseline, is_frequent)]
    # The effect of a rare category is mostly its own rows' noise, and strata must not depend on that.
    coarse_terms = [
        term for term, c in zip(terms, covariates, strict=True) if c.is_ordered or c.categories is None
    ]
    if len(coarse_terms) > 1:
        joint = score if len(coarse_terms) == len(terms) else _fit_baseline(target, coarse_terms, pair)
        edges = np.quantile(joint[:: 1 + row_count // 100_000], np.arange(1, LEVELS) / LEVELS)
        columns.append(edges.searchsorted(joint).astype(np.uint8))
    weight = dataset.weight.copy() if len(dataset.weight) else np.ones(row_count, np.float32)
    stratum, action = np.zeros(row_count, np.int32), pair % np.int32(dataset.n_actions)
    if _stratify_rows(
        dataset.behaviour.offsets, action, dataset.n_actions, np.array(columns), weight, stratum
    ):
        return _fit_baseline(target, [*terms, stratum], pair), normalize_weights(dataset, weight)
    return score, dataset.weight


def _fit_baseline(target: FloatArray, terms: list[Int32Array], pair: Int32Array) -> FloatArray:
    """Fit target = sum of terms + pair effect. The terms get the credit for what is not identified."""
    residual, pair_counts = target.copy(), np.bincount(pair)
    effects = [np.zeros(int(term.max()) + 1) for term in terms]
    variance = float(target @ target) / len(target)
    for iteration in range(_MAX_BACKFIT_ITERATIONS):
        for term, effect in zip(terms, effects, strict=True):
            effect += _subtract_group_means(residual, term, len(effect), 1.0)
        change = _subtract_group_means(residual, pair, len(pair_counts), 0.0)
        # The pair effects have converged once they move by a small fraction of their standard errors.
        if iteration and change**2 @ pair_counts < 1e-3 * variance * np.count_nonzero(pair_counts):
            break
    residual[:] = 0
    for term, effect in zip(terms, effects, strict=True):
        residual += effect[term]
    return residual


def _rank_by_rate(categories: Int32Array, mask: BoolArray) -> Codes:
    """Return each row's code for the fraction of its category's rows that are in `mask`."""
    rate = np.bincount(categories, mask) / np.maximum(np.bincount(categories), 1)
    return (rate * (LEVELS - 1)).astype(np.uint8)[categories]


@jit_kernel
def _subtract_group_means(
    values: FloatArray, group: Int32Array, group_count: int, ridge: float
) -> FloatArray:
    means, counts = np.zeros(group_count), np.full(group_count, ridge + 1e-300)
    for row in range(len(values)):
        means[group[row]] += values[row]
        counts[group[row]] += 1
    for index in range(group_count):
        means[index] /= counts[index]
    for row in range(len(values)):
        values[row] -= means[group[row]]
    return means


@jit_kernel
def _stratify_rows(
    offsets: IndexArray,
    action: Int32Array,
    n_actions: int,
    columns: Codes,
    weight: Float32Array,
    stratum: Int32Array,
) -> int:
    """Number the strata of the states that split, from 1, and give each action equal weight in each.

    A stratum is split at the threshold with the largest Pearson chi-square of weighted actions, while that is
    significant. `columns` has shape (n_columns, n_rows). Return the number of strata.
    """
    rows, stack, stratum_count = np.arange(len(action)), np.empty((LEVELS * len(columns) + 2, 2), np.int64), 0
    histogram, totals = np.zeros((LEVELS, n_actions + 1)), np.zeros((3, n_actions))
    for state in range(len(offsets) - 1):
        stack[0, 0], stack[0, 1], depth = offsets[state], offsets[state + 1], 1
        while depth:
            depth -= 1
            first, stop = stack[depth, 0], stack[depth, 1]
            column, threshold = _find_split(rows[first:stop], action, columns, weight, histogram, totals)
            if column >= 0:
                middle = first
                for index in range(first, stop):
                    if columns[column, rows[index]] <= threshold:
                        rows[index], rows[middle] = rows[middle], rows[index]
                        middle += 1
                stack[depth, 1], stack[depth + 1, 0], stack[depth + 1, 1] = middle, middle, stop
                depth += 2
            elif stop - first < offsets[state + 1] - offsets[state]:
                stratum_count += 1
                for row in rows[first:stop]:
                    stratum[row] = stratum_count
                    weight[row] *= (stop - first) / totals[0, action[row]]
    return stratum_count


@jit_inline
def _find_split(
    rows: NDArray[Any],
    action: Int32Array,
    columns: Codes,
    weight: Float32Array,
    histogram: FloatArray,
    totals: FloatArray,
) -> tuple[int, int]:
    """Return the column, or -1, and its threshold. `totals[0]` receives each action's weight."""
    count, n_actions = len(rows), totals.shape[1]
    totals[:] = 0
    for row in rows:
        totals[0, action[row]] += weight[row]
        totals[1, action[row]] += weight[row] ** 2
    df = -1
    for a in range(n_actions):
        df += totals[0, a] > 0
    best_column, best_threshold, best = -1, 0, df + 3 * np.sqrt(2 * max(df, 0)) + 2 * np.log(len(columns)) + 4
    for column in range(len(columns) if df > 0 and count >= 2 * _MIN_STRATUM_ROWS else 0):
        histogram[:], totals[2, :], left_count = 0, 0, 0.0
        for row in rows:
            histogram[columns[column, row], action[row]] += weight[row]
            histogram[columns[column, row], n_actions] += 1
        for level in range(LEVELS):
            if not histogram[level, n_actions]:
                continue
            left_count += histogram[level, n_actions]
            fraction, statistic = left_count / count, 0.0
            for a in range(n_actions):
                totals[2, a] += histogram[level, a]
                if totals[0, a]:
                    statistic += (totals[2, a] - fraction * totals[0, a]) ** 2 / totals[1, a]
            if min(left_count, count - left_count) >= _MIN_STRATUM_ROWS:
                statistic /= fraction * (1 - fraction)
                if statistic > best:
                    best_column, best_threshold, best = column, level, statistic
    return best_column, best_threshold
