"""The selection bias of a fitted policy's value, estimated by K-fold cross-fitting."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qdepot.errors import Invalid
from qdepot.rl.arrays import FloatArray, IndexArray, Policy, as_index
from qdepot.rl.dp.value_iteration import IterationCallback
from qdepot.rl.evaluation.exact import evaluate_mrp
from qdepot.rl.jit.decorators import jit_kernel
from qdepot.rl.offline.dataset import CENSORED, Int32Array, TransitionDataset
from qdepot.rl.offline.evaluator import SelectionBias
from qdepot.rl.offline.learner import LARGE_MODEL_SIZE, OfflineFit, refit_policy
from qdepot.rl.offline.occupancy import compute_occupancy
from qdepot.rl.offline.smoothing import build_smoothed_mrp

FOLDS = 5
_SMALL_LOG_ROWS = 20_000

_RELATIVE_STD = 0.5
"""The bias of one log differs from its expectation by about this fraction."""
_OPTIMISM_WEIGHT = 0.4


def estimate_selection_bias(
    fit: OfflineFit, seed: int, on_iteration: IterationCallback = lambda: None
) -> SelectionBias:
    """Return the value of `fit.policy` on its own rows, minus the held-out value of the folds' policies.

    A fold's policy with occupancy d looks better on all rows than on its held-out ones by
    (K - 1) * sum d(s, a) * (mean TD target without the fold - mean with it). Half of what `fit.policy` gains
    over it is credited to having more rows.

    That underestimates the bias where pairs have few rows, since a fold then hardly changes the selection.
    The policy's pessimism penalty overestimates it, so the result is a weighted mean of the two.
    """
    dataset, rng = fit.problem.dataset, np.random.default_rng(seed)
    bias = _cross_fit_bias(fit, rng, on_iteration) if fit.target_variance.any() else SelectionBias()
    if not dataset.noise_uncertainty:
        return bias
    # Without repeated pairs, anything from none to all of the advantage may be selected noise.
    advantage = np.nan_to_num(dataset.behaviour_advantages[np.arange(dataset.n_states), fit.policy]).clip(0)
    gain = float(_compute_occupancy_and_value(dataset, fit.policy)[0] @ advantage)
    return bias._replace(std=max(bias.std, dataset.noise_uncertainty * gain))


def _cross_fit_bias(
    fit: OfflineFit, rng: np.random.Generator, on_iteration: IterationCallback
) -> SelectionBias:
    dataset = fit.problem.dataset
    states, row_count, samples = np.arange(dataset.n_states), len(dataset.reward), []
    occupancy, value = _compute_occupancy_and_value(dataset, fit.policy)
    scale = FOLDS * (1 - 1 / np.clip(dataset.counts, 1, FOLDS, dtype=np.float32))
    is_large = dataset.model_size > LARGE_MODEL_SIZE or row_count > 50 * _SMALL_LOG_ROWS
    for _ in range(2 if max(row_count, dataset.counts.size) <= _SMALL_LOG_ROWS else 1):
        folds = np.full(row_count, FOLDS, np.uint8)
        _assign_folds(
            dataset.offsets, dataset.next_state, rng.integers(2**16, size=row_count, dtype=np.uint16), folds
        )
        for fold in range(1 if is_large else FOLDS):
            weight = dataset.weight if len(dataset.weight) else np.float32(1)
            subset = replace(dataset, weight=(folds != fold) * weight)
            try:
                policy = refit_policy(fit, subset, on_iteration).policy
            except Invalid:
                continue  # With gamma 1, the fold can hold the only exit from a loop.
            process = build_smoothed_mrp(dataset, policy)
            values = fit.values if is_large else evaluate_mrp(process, dataset.gamma, tolerance=1e-9)
            refit_occupancy = compute_occupancy(process, dataset.gamma)
            shortfall = value - refit_occupancy @ process.expected_reward
            del process
            mean = fit.target_mean if is_large else dataset.compute_target_statistics(values).mean
            shift = scale * np.nan_to_num(subset.compute_target_statistics(values).mean - mean)
            covariance = refit_occupancy @ shift[states, policy] - occupancy @ shift[states, fit.policy]
            single_row_bias = refit_occupancy @ _estimate_single_row_bias(fit, policy)
            samples.append(covariance + single_row_bias + min(shortfall, shortfall / 2))
    # A fold can lose the one row that its policy depends on, so the extreme folds are winsorised.
    trim = len(samples) // FOLDS
    ordered = np.sort(samples or [0.0])
    winsorised = ordered.clip(ordered[trim], ordered[-1 - trim])
    bias = max(float(winsorised.mean()), 0)
    penalty_part = _OPTIMISM_WEIGHT * max(float(occupancy @ fit.compute_optimism(fit.policy)) - bias, 0)
    std = np.hypot(_RELATIVE_STD * (bias + penalty_part), winsorised.std() / np.sqrt(FOLDS - 2))
    return SelectionBias(bias + penalty_part, float(std), penalty_part)


def _compute_occupancy_and_value(dataset: TransitionDataset, policy: Policy) -> tuple[FloatArray, float]:
    process = build_smoothed_mrp(dataset, policy)
    occupancy = compute_occupancy(process, dataset.gamma)
    return occupancy, float(occupancy @ process.expected_reward)


def _estimate_single_row_bias(fit: OfflineFit, policy: Policy) -> FloatArray:
    """A served pair with one row gets no credit for the first standard error of its advantage."""
    dataset, cells = fit.problem.dataset, (np.arange(len(policy)), policy)
    if not (is_single := dataset.counts[cells] == 1).any():
        return np.zeros(dataset.n_states)
    advantage = dataset.behaviour_advantages[cells]
    bias: FloatArray = is_single * np.clip(np.nan_to_num(advantage), 0, np.sqrt(fit.target_variance[cells]))
    return bias


@jit_kernel
def _assign_folds(
    offsets: IndexArray, next_state: Int32Array, draws: NDArray[np.uint16], folds: NDArray[np.uint8]
) -> None:
    """Spread each pair's uncensored rows over the folds, in random permutations of FOLDS consecutive rows."""
    permutation = np.arange(FOLDS)
    for pair in range(len(offsets) - 1):
        count, last = 0, 0
        for row in range(offsets[pair], offsets[pair + 1]):
            if next_state[row] != CENSORED:
                index = count % FOLDS
                other = index + draws[row] % (FOLDS - index)
                permutation[index], permutation[other] = permutation[other], permutation[index]
                folds[row], count, last = permutation[index], count + 1, as_index(row)
        if count == 1:
            folds[last] = FOLDS
