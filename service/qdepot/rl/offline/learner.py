"""Pessimistic policy iteration: the empirical MDP is solved with a penalty on uncertain advantages."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, Policy
from qdepot.rl.dp.value_iteration import IterationCallback, solve_mdp
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.offline.basis import CosineBasis
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.dataset import TransitionDataset
from qdepot.rl.offline.pessimism import (
    compute_loop_factor,
    compute_pessimism_penalty,
    compute_support_penalty,
)
from qdepot.rl.offline.posterior import AdvantageModel, AdvantagePosterior, VarianceComponents
from qdepot.rl.offline.variance import estimate_mean_variance

LARGE_MODEL_SIZE = 300_000
"""A model with more entries is solved once, from the values of the behaviour policy."""
_COMPONENT_ITERATIONS = (6, 2, 2)
"""For each round, the updates of the variance components."""


@dataclass(frozen=True, eq=False)
class OfflineProblem:
    dataset: TransitionDataset
    state_positions: FloatArray
    """Each feature's position in its order, in (0, 1), with shape (n_features, n_states)."""
    penalty: FloatArray | float = 0
    """Subtracted from each pair's reward in planning."""
    allowed: BoolArray | None = None
    """The pairs that may be served, shape (n_states, n_actions). Only logged ones ever are."""
    config: OfflineConfig = field(default_factory=OfflineConfig)

    @cached_property
    def action_mask(self) -> BoolArray:
        return self.dataset.counts > 0 if self.allowed is None else (self.dataset.counts > 0) & self.allowed

    @cached_property
    def basis(self) -> CosineBasis:
        pair_count = int(np.count_nonzero(self.dataset.counts))
        return CosineBasis(self.state_positions, self.dataset.n_actions, pair_count)

    @cached_property
    def loop_factor(self) -> FloatArray | float:
        return compute_loop_factor(self.dataset)


class OfflineFit(NamedTuple):
    """The arrays have shape (n_states, n_actions), except `policy` and `values`."""

    problem: OfflineProblem
    policy: Policy
    penalty: FloatArray
    """All that planning subtracted from each reward. It is never negative."""
    values: FloatArray
    """The values that the last round's TD targets used."""
    target_mean: FloatArray
    target_variance: FloatArray
    posterior: AdvantagePosterior
    components: VarianceComponents

    def build_penalized_mdp(self) -> Mdp:
        dataset = self.problem.dataset
        return dataset.build_mdp(self.problem.action_mask, dataset.mean_reward - self.penalty)

    def compute_optimism(self, policy: Policy) -> FloatArray:
        """Return the part of each served pair's reward that may be sampling error, shape (n_states,).

        It is the pessimism penalty, up to the pair's sample advantage over the behaviour policy.
        """
        cells = np.arange(len(policy)), policy
        penalty = self.penalty[cells] - np.broadcast_to(self.problem.penalty, self.penalty.shape)[cells]
        advantage = np.nan_to_num(self.problem.dataset.behaviour_advantages[cells])
        optimism: FloatArray = np.minimum(penalty, advantage).clip(0) * (self.target_variance[cells] > 0)
        return optimism

    def compute_action_posterior(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the standard deviation of independent normal beliefs in each Q-value."""
        baseline = self.problem.dataset.baseline_policy[:, None]
        baseline_variance = np.take_along_axis(self.target_variance, baseline, axis=1)
        advantage_variance = self.posterior.std**2
        variance = np.maximum(advantage_variance - baseline_variance, advantage_variance / 2)
        return self.target_mean + self.posterior.shrinkage, np.sqrt(
            np.where(variance, variance, self.target_variance)
        )


def fit_policy(problem: OfflineProblem, on_iteration: IterationCallback = lambda: None) -> OfflineFit:
    """Alternate between the posterior, given the values, and the values, given the penalty."""
    rounds = _COMPONENT_ITERATIONS[: 1 if problem.dataset.model_size > LARGE_MODEL_SIZE else None]
    return _run_rounds(problem, problem.dataset, VarianceComponents(), rounds, on_iteration)


def refit_policy(fit: OfflineFit, dataset: TransitionDataset, on_iteration: IterationCallback) -> OfflineFit:
    """Fit the same rows under other weights, with the variance components of `fit`."""
    rounds = (0,) * (1 if dataset.model_size > LARGE_MODEL_SIZE else 2)
    return _run_rounds(fit.problem, dataset, fit.components, rounds, on_iteration)


def _run_rounds(
    problem: OfflineProblem,
    dataset: TransitionDataset,
    components: VarianceComponents,
    rounds: tuple[int, ...],
    on_iteration: IterationCallback,
) -> OfflineFit:
    config, next_values = problem.config, problem.dataset.behaviour_values
    is_alternative = dataset.baseline_policy[:, None] != np.arange(dataset.n_actions)
    fixed_penalty = problem.penalty + compute_support_penalty(dataset, config)
    mdp = None
    for iteration_count in rounds:
        values = next_values
        is_cached = dataset is problem.dataset and values is dataset.behaviour_values
        targets = dataset.behaviour_targets if is_cached else dataset.compute_target_statistics(values)
        noise = estimate_mean_variance(dataset, targets, config.variance_prior_df, is_alternative)
        mean = targets.mean
        del targets
        model = AdvantageModel(dataset, problem.basis, mean, noise.variance, config.rarity_prior)
        components = model.fit_components(components, iteration_count)
        posterior = model.compute_posterior(components)
        penalty = compute_pessimism_penalty(dataset, mean, noise, posterior, problem.action_mask, config)
        penalty += fixed_penalty + problem.loop_factor * np.fmax(mean - values[:, None], 0)
        rewards = np.where(problem.action_mask, dataset.mean_reward - penalty, 0)
        mdp = (
            replace(mdp, expected_reward=rewards.ravel())
            if mdp
            else dataset.build_mdp(problem.action_mask, rewards)
        )
        solution = solve_mdp(mdp, dataset.gamma, on_iteration)
        next_values = solution.values
    return OfflineFit(problem, solution.policy, penalty, values, mean, noise.variance, posterior, components)
