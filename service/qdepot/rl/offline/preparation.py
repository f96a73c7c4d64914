"""From logged rows to the weighted, adjusted datasets that the learner and the evaluator read."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import FloatArray, IndexArray
from qdepot.rl.offline.adjustment import stabilize_weights
from qdepot.rl.offline.association import LEVELS, Codes, Covariate
from qdepot.rl.offline.censoring import Continuation, close_model
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.covariates import (
    MIN_ADJUSTED_ROWS,
    adjust_dataset,
    check_time_blocks,
    find_missing_terms,
    is_relevant,
)
from qdepot.rl.offline.dataset import ABSENT_COLUMN, Float32Array, TransitionDataset, group_rows
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.outliers import (
    Outlier,
    censor_lone_terminations,
    compute_loss_penalty,
    remove_outliers,
)
from qdepot.rl.offline.positivity import (
    add_forced_covariate,
    drop_unbalanced_rows,
    has_confounded_forced_rows,
)
from qdepot.rl.offline.recency import MIN_HALF_LIFE, HalfLife, estimate_design_effect, select_half_life

_MIN_HALF_LIFE_EPISODES = 10


@dataclass(frozen=True, eq=False)
class PreparedLog:
    """Three datasets with the same rows in the same order."""

    training: TransitionDataset
    """Adjusted, weighted and without outliers, for choosing and comparing policies."""
    evaluation: TransitionDataset
    """For the value that a policy has now: outlying losses count in full, and old rows may count less."""
    observed: TransitionDataset
    """As `evaluation` without adjustment, for the value of the behaviour policy."""
    row_index: IndexArray
    """Each row's index in `LoggedRows`."""
    penalty: FloatArray | float
    """By pair, for leaving the log's support and for outlying losses."""
    continuation: Continuation
    outliers: list[Outlier]
    half_life: float
    adjusted_for: list[str]
    has_propensities: bool
    design_effect: float
    """How much the correlation of consecutive rows raises the variance of an advantage."""
    has_proxies: bool
    """Whether a confounder that varies quickly in time was adjusted for, through the neighbouring rows."""


class _GroupedRows(NamedTuple):
    dataset: TransitionDataset
    row_index: IndexArray
    """Each row's index in `LoggedRows`."""
    rank: IndexArray
    """Each row's index in time order."""


class _Adjustment(NamedTuple):
    dataset: TransitionDataset
    names: list[str]
    """Of its covariates."""
    design_effect: float = 1
    has_proxies: bool = False


def prepare_log(rows: LoggedRows, config: OfflineConfig) -> PreparedLog:
    grouped = _group_by_pair(rows)
    continuation, outliers = _clean_rows(rows, grouped)
    grouped = grouped._replace(dataset=continuation.dataset)
    adjustment, half_life = _adjust_rows(rows, grouped, config)
    adjusted = adjustment.dataset
    training, behaviour = _weight_by_recency(rows, grouped, adjusted, half_life.for_prediction)
    evaluation, penalty = training, continuation.penalty
    if half_life.for_inference != half_life.for_prediction:
        evaluation, behaviour = _weight_by_recency(rows, grouped, adjusted, half_life.for_inference)
    if losses := [outlier for outlier in outliers if outlier.reward < outlier.replacement]:
        excess = np.zeros(len(rows.reward))
        excess[[loss.row for loss in losses]] = [loss.replacement - loss.reward for loss in losses]
        evaluation, behaviour = (replace(d, reward=d.reward - excess) for d in (evaluation, behaviour))
        penalty = penalty + compute_loss_penalty(training, excess)
    outliers = [outlier._replace(row=int(grouped.row_index[outlier.row])) for outlier in outliers]
    details = (
        half_life.for_prediction,
        adjustment.names,
        rows.propensity is not None,
        adjustment.design_effect,
        adjustment.has_proxies,
    )
    return PreparedLog(
        training, evaluation, behaviour, grouped.row_index, penalty, continuation, outliers, *details
    )


def _group_by_pair(rows: LoggedRows) -> _GroupedRows:
    n_pairs = len(rows.start_distribution) * rows.n_actions
    pair = rows.state * np.int32(rows.n_actions) + rows.action
    if rows.time is None:
        offsets, rank = group_rows(pair, n_pairs)
        row_index = rank
    else:
        time_order = np.argsort(rows.time, kind="stable").astype(np.uint32)
        offsets, rank = group_rows(pair[time_order], n_pairs)
        row_index = time_order[rank]
    del pair
    discount = ABSENT_COLUMN if rows.discount is None else rows.discount[row_index].astype(np.float32)
    arrays = offsets, rows.next_state[row_index], rows.reward[row_index], rows.start_distribution
    return _GroupedRows(
        TransitionDataset(rows.n_actions, *arrays, rows.gamma, discount=discount), row_index, rank
    )


def _clean_rows(rows: LoggedRows, grouped: _GroupedRows) -> tuple[Continuation, list[Outlier]]:
    """Remove the outliers and close the model, in place."""
    outliers = remove_outliers(grouped.dataset)
    lone_ends = [] if rows.has_horizon else censor_lone_terminations(grouped.dataset).tolist()
    continuation = close_model(grouped.dataset, rows.has_horizon)
    dataset = continuation.dataset
    for row in lone_ends:
        reward, forfeited = (
            dataset.reward[row],
            rows.gamma * dataset.behaviour_values[rows.state[grouped.row_index[row]]],
        )
        outliers.append(Outlier(row, reward - forfeited, reward, is_termination=True))
    return continuation, outliers


def _apply_logged_adjustments(rows: LoggedRows, grouped: _GroupedRows) -> TransitionDataset:
    """Return the dataset with the weights of its propensities, and less its control variate."""
    dataset, row_index, rank = grouped
    if (weight := rows.compute_randomization_weights()) is not None:
        dataset = replace(dataset, weight=weight[row_index])
    elif rows.propensity is not None and not rows.is_regression_only:
        weight = (1 / np.maximum(rows.propensity[row_index], 1e-12)).astype(np.float32)
        dataset = replace(dataset, weight=stabilize_weights(dataset, weight, rank))
    if rows.control_variate is not None:
        dataset = replace(dataset, reward=dataset.reward - rows.control_variate[row_index])
    return dataset


def _adjust_rows(
    rows: LoggedRows, grouped: _GroupedRows, config: OfflineConfig
) -> tuple[_Adjustment, HalfLife]:
    (observed, row_index, rank), row_count = grouped, len(rows.reward)
    values, weighted = observed.behaviour_values, _apply_logged_adjustments(rows, grouped)
    residuals, period = weighted.compute_residuals(values), None
    if row_count >= MIN_ADJUSTED_ROWS and (rows.time is not None or not _is_sorted(rows, observed)):
        period = (rank * np.float32(LEVELS / (row_count + 1))).clip(0, LEVELS - 1).astype(np.uint8)
    if rows.propensity is not None and has_confounded_forced_rows(
        weighted, rows.propensity[row_index], residuals
    ):
        rows = add_forced_covariate(rows)
    adjustment = _adjust_for_covariates(rows, grouped, weighted, residuals, period, config)
    if rows.propensity is not None and len(adjustment.dataset.weight):
        dataset = drop_unbalanced_rows(adjustment.dataset, rows, row_index, values, config)
        adjustment = adjustment._replace(dataset=dataset)
    if rows.half_life is not None:
        return adjustment, HalfLife(rows.half_life, rows.half_life)
    if period is None:
        return adjustment, HalfLife()

    # Rows of one episode are correlated, so recent rows of a few episodes only look like drift.
    z = config.detection_z * np.sqrt(estimate_design_effect(residuals, rank, rows.episode_length))
    limits = max(MIN_HALF_LIFE, _MIN_HALF_LIFE_EPISODES * rows.episode_length), z
    half_life = level = select_half_life(observed.offsets, period, residuals, *limits)
    # Where one action has most rows, a regression takes its own drift for a drift of all actions.
    if adjustment.names and not rows.is_regression_only:
        # A drift that moves all actions alike is in the baseline, and costs the learner no rows.
        half_life = select_half_life(
            observed.offsets, period, adjustment.dataset.compute_residuals(values), *limits
        )
        if level.for_prediction < np.inf:
            half_life = HalfLife(max(half_life.for_prediction, level.for_prediction), level.for_inference)
    return adjustment, half_life


def _adjust_for_covariates(
    rows: LoggedRows,
    grouped: _GroupedRows,
    dataset: TransitionDataset,
    residuals: Float32Array,
    period: Codes | None,
    config: OfflineConfig,
) -> _Adjustment:
    """Fit the declared and the relevant covariates, and fit again with any terms that then still confound."""
    (observed, row_index, rank), reweights = grouped, not rows.is_regression_only
    candidates = {name: c.take_rows(row_index) for name, c in rows.candidate_covariates.items()}
    candidates |= {} if period is None else {"time": Covariate(period, True)}
    covariates = {
        name: c
        for name, c in candidates.items()
        if is_relevant(dataset, c, residuals, config, is_strict=not reweights)
    }
    covariates |= {name: c.take_rows(row_index) for name, c in rows.covariates.items()}
    adjust = partial(adjust_dataset, dataset, observed.behaviour_values, reweights=reweights)
    terms, names = list(covariates.values()), list(covariates)
    adjusted = adjust(terms) if terms else dataset
    if len(rank) < MIN_ADJUSTED_ROWS or rows.n_actions == 1:
        return _Adjustment(adjusted, names)
    residuals = adjusted.compute_residuals(observed.behaviour_values) if terms else residuals
    missing = find_missing_terms(
        adjusted, residuals, row_index, rows.covariates, rows.candidate_covariates, config
    )
    proxies, design_effect = list[Covariate](), 1.0
    if period is not None and reweights:
        proxies, design_effect = check_time_blocks(
            adjusted, residuals, rank, config, has_drift="time" in names
        )
    if missing or proxies:
        adjusted = adjust(terms + missing + proxies)
    names += ["time"] * (bool(proxies) and "time" not in names)
    return _Adjustment(adjusted, names, design_effect, bool(proxies))


def _weight_by_recency(
    rows: LoggedRows, grouped: _GroupedRows, adjusted: TransitionDataset, half_life: float
) -> tuple[TransitionDataset, TransitionDataset]:
    """Return the adjusted and the observed dataset."""
    observed = grouped.dataset
    if half_life < np.inf:
        recency = compute_recency_weights(rows, half_life)[grouped.row_index]
        observed = replace(observed, weight=recency)
        adjusted = replace(adjusted, weight=adjusted.weight * recency if len(adjusted.weight) else recency)
    return _centre_rewards(adjusted, observed), observed


def compute_recency_weights(rows: LoggedRows, half_life: float) -> Float32Array:
    """Return 2 ** -(age / half_life) for each row."""
    time = np.arange(len(rows.reward), dtype=float)
    if rows.time is not None and rows.half_life_is_span:
        time = rows.time
    elif rows.time is not None:
        time[np.argsort(rows.time, kind="stable")] = time.copy()
    return np.asarray(np.exp2(np.maximum((time - time.max()) / half_life, -60)), np.float32)


def _is_sorted(rows: LoggedRows, dataset: TransitionDataset) -> bool:
    """Return whether the rows are sorted by reward, as a whole or within pairs, so that order is not time."""
    steps = np.diff(rows.reward[:1_000_000])
    run_count = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    return bool(run_count < np.count_nonzero(dataset.counts) and run_count < len(steps) / 100)


def _centre_rewards(adjusted: TransitionDataset, observed: TransitionDataset) -> TransitionDataset:
    """Add back each state's mean baseline, under the weights of `observed`."""
    if adjusted.reward is observed.reward:
        return adjusted
    by_state, baseline = observed.behaviour, observed.reward - adjusted.reward
    weight = observed.weight if len(observed.weight) else np.ones(len(baseline), np.float32)
    share = weight / by_state.expand_to_rows(by_state.sum_by_pair(weight))
    baseline -= by_state.expand_to_rows(by_state.sum_by_pair(share * baseline))
    centred = replace(adjusted, reward=observed.reward - baseline)
    return replace(centred, control_variate=(share * baseline / centred.reward_scale).astype(np.float32))
