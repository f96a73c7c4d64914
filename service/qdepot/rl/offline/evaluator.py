"""Off-policy evaluation of any policy on the empirical MDP, with errors from influence functions.

With occupancy d and TD targets y, a row's influence on the value is d(s, a) * w_i (y_i - mean y) / sum(w).
Two evaluations of the same rows are paired by subtracting their influences, so shared noise cancels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qdepot.confidence import Z_95
from qdepot.rl.arrays import FloatArray, Policy
from qdepot.rl.evaluation.exact import compute_mean_return, evaluate_mrp
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.dataset import Float32Array, TransitionDataset
from qdepot.rl.offline.occupancy import compute_occupancy
from qdepot.rl.offline.smoothing import build_smoothed_mrp
from qdepot.rl.offline.variance import estimate_mean_variance

_MIN_DF = 4


class Estimate(NamedTuple):
    value: float
    """NaN if it is not finite."""
    standard_error: float
    """Scaled so that value ± 1.96 standard errors is a 95% interval."""


class SelectionBias(NamedTuple):
    """How much better a policy looks on the rows that it was fitted to than it is."""

    mean: float = 0
    std: float = 0
    penalty_part: float = 0
    """The part of `mean` that comes from the pessimism penalty, and not from cross-fitting."""


@dataclass(frozen=True, eq=False)
class PolicyEvaluation:
    dataset: TransitionDataset
    policy: Policy
    values: FloatArray
    occupancy: FloatArray
    value: float
    """From the start distribution; NaN if it is not finite."""
    influence: Float32Array
    """By row, in units of `dataset.reward_scale`."""
    unobserved_variance: FloatArray
    """By state, the part of the variance of the mean TD target that the pair's own rows do not show."""


def evaluate_policy(
    dataset: TransitionDataset, policy: Policy, config: OfflineConfig, values: FloatArray | None = None
) -> PolicyEvaluation:
    """`policy` has a logged action in every state with rows. Its `values` are computed unless provided."""
    process = build_smoothed_mrp(dataset, policy)
    values = evaluate_mrp(process, dataset.gamma) if values is None else values
    occupancy = compute_occupancy(process, dataset.gamma)
    value = process.compute_start_value(values)
    del process
    influence = np.zeros(len(dataset.reward), np.float32)
    targets = dataset.compute_target_statistics(values, influence)
    cells = np.arange(dataset.n_states), policy
    variance = estimate_mean_variance(dataset, targets, config.variance_prior_df).variance[cells]
    if dataset.n_actions > 1:
        # Selection flattens a policy's own values, and with them the variance of its thin pairs' TD targets.
        # Their prior variance is therefore the geometric mean with that under the behaviour policy's values.
        noise = estimate_mean_variance(dataset, dataset.behaviour_targets, config.variance_prior_df)
        other = noise.variance[cells]
        prior_share = config.variance_prior_df / (config.variance_prior_df + dataset.effective_counts[cells])
        variance += prior_share * np.maximum(np.sqrt(variance) * np.sqrt(other) - variance, 0)
    if dataset.noise_uncertainty:
        # The differences between the actions of a state are an upper bound on the unobserved noise.
        by_state = dataset.behaviour.compute_target_statistics(values).sum_of_squares.sum()
        df = max(len(dataset.reward) - np.count_nonzero(dataset.behaviour.counts), 1)
        bound = by_state / df / np.maximum(dataset.effective_counts[cells], 1)
        variance = np.maximum(variance, dataset.noise_uncertainty * bound)
    variance -= targets.sum_of_squares[cells] / np.maximum(dataset.effective_counts[cells], 1) ** 2
    total_weight = dataset.total_weights
    share = np.zeros(dataset.shape, np.float32)
    share[cells] = occupancy / np.where(total_weight[cells] > 0, total_weight[cells], np.inf)
    influence *= dataset.weight if len(dataset.weight) else 1
    influence *= dataset.expand_to_rows(share)
    if len(dataset.control_variate):
        influence += dataset.control_variate * dataset.behaviour.expand_to_rows(occupancy.astype(np.float32))
    value = np.nan if value is None else value
    return PolicyEvaluation(dataset, policy, values, occupancy, value, influence, np.maximum(variance, 0))


def evaluate_behaviour(dataset: TransitionDataset, config: OfflineConfig) -> PolicyEvaluation:
    return evaluate_policy(
        dataset.behaviour, np.zeros(dataset.n_states, np.int64), config, dataset.behaviour_values
    )


def estimate_value(evaluation: PolicyEvaluation, bias: SelectionBias) -> Estimate:
    unobserved = float(evaluation.occupancy**2 @ evaluation.unobserved_variance)
    error = _compute_standard_error(evaluation.influence, evaluation.dataset.reward_scale, unobserved)
    return Estimate(evaluation.value - bias.mean, float(np.hypot(error, bias.std)))


def estimate_difference(first: PolicyEvaluation, second: PolicyEvaluation, bias: SelectionBias) -> Estimate:
    """Return the paired estimate of the first value minus the second, which may be the behaviour policy's."""
    dataset, scale = first.dataset, first.dataset.reward_scale
    states = np.arange(dataset.n_states)
    if second.dataset.n_actions == dataset.n_actions:
        shared = (first.policy == second.policy).astype(float)
    else:
        shared = dataset.counts[states, first.policy] / np.maximum(dataset.counts.sum(axis=1), 1)
    unobserved = (first.occupancy - shared * second.occupancy) ** 2 @ first.unobserved_variance
    unobserved += (1 - shared) * second.occupancy**2 @ second.unobserved_variance
    influence = first.influence - second.influence * np.float32(second.dataset.reward_scale / scale)
    error = _compute_standard_error(influence, scale, float(unobserved))
    return Estimate(first.value - second.value - bias.mean, float(np.hypot(error, bias.std)))


def estimate_return(evaluation: PolicyEvaluation, bias: SelectionBias, step_limit: int) -> Estimate:
    """Return the undiscounted return within `step_limit`, with the value's bias and error for each step."""
    process = replace(evaluation.dataset.build_mrp(evaluation.policy), step_limit=step_limit)
    counting = replace(process, expected_reward=process.action_mask[:, 0].astype(float))
    total, steps = (compute_mean_return(mrp, np.zeros(mrp.n_states, np.int64)) for mrp in (process, counting))
    if total is None or steps is None:
        return Estimate(np.nan, np.nan)
    scale = steps / evaluation.occupancy.sum()
    return Estimate(total - scale * bias.mean, scale * estimate_value(evaluation, bias).standard_error)


def _compute_standard_error(influence: Float32Array, scale: float, unobserved_variance: float) -> float:
    """The error is widened to a Student t interval, with Satterthwaite's degrees of freedom."""
    from scipy.special import stdtrit

    largest = float(max(influence.max(), -influence.min()))
    squares = influence / np.float32(largest or 1)
    total = float(np.square(squares, out=squares).sum(dtype=float))
    df = max(_MIN_DF, total**2 / (float(np.square(squares, out=squares).sum(dtype=float)) or 1))
    return float(np.sqrt(total * (largest * scale) ** 2 + unobserved_variance) * stdtrit(df, 0.975) / Z_95)
