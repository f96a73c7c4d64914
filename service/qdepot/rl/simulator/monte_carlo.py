"""Monte Carlo policy evaluation on a simulator, with episodes that are independent of training."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count

import numpy as np
from numpy.random import Generator

from qdepot.rl.arrays import TERMINAL
from qdepot.rl.evaluation.exact import evaluate_mrp
from qdepot.rl.simulator.counts import TransitionCounts
from qdepot.rl.simulator.protocol import Array, Simulator, VectorSimulator, draw_seed
from qdepot.rl.simulator.rollouts import (
    GreedyActor,
    ProgressCallback,
    RolloutCollector,
    SparseQPolicy,
    compute_cost,
)
from qdepot.rl.simulator.shards import choose_shard_count, run_shards
from qdepot.rl.simulator.vector_rollouts import MAX_ENVS, MIN_ENVS, VectorGreedyActor, VectorRolloutCollector

_MIN_VECTOR_BUDGET = 2000
_FIRST_BATCH_STEPS = 64_000
"""With a vector simulator, the steps that the first batch takes if its episodes have the maximum length."""
_MAX_EPISODE_LENGTH = 100_000
_DEFAULT_EPISODE_LENGTH = 10_000
_JACKKNIFE_GROUPS = 12
_MIN_BOOTSTRAP_WEIGHT = 1e-4


@dataclass(frozen=True, eq=False)
class Rollouts:
    steps: Array
    """The STEP_DTYPE records of complete, consecutive episodes."""
    gamma: float
    length_cap: int | None
    """The length at which the evaluator truncated episodes, unless that is the simulator's step limit."""
    is_vectorized: bool

    @property
    def episodes(self) -> int:
        return len(self._final_steps)

    @cached_property
    def returns(self) -> Array:
        return np.bincount(self._episode_index, self.steps["reward"])

    @property
    def capped_episodes(self) -> int:
        at_cap = self._final_steps["timestep"] + 1 == self.length_cap
        return int(np.count_nonzero(at_cap & (self._final_steps["next_state"] != TERMINAL)))

    @cached_property
    def value(self) -> float:
        return self._estimate_value(np.ones(self.episodes, bool))

    @cached_property
    def pseudo_values(self) -> Array:
        """The jackknife pseudo-value of each group of episodes. Their standard error is that of `value`."""
        n_groups = min(self.episodes, _JACKKNIFE_GROUPS)
        group = np.arange(self.episodes) % n_groups
        leave_one_out = np.array([self._estimate_value(group != omitted) for omitted in range(n_groups)])
        return np.asarray(self.value + (n_groups - 1) * (self.value - leave_one_out))

    @cached_property
    def _episode_index(self) -> Array:
        return np.repeat(np.arange(self.episodes), self._final_steps["timestep"] + 1)

    @cached_property
    def _final_steps(self) -> Array:
        return self.steps.compress(self.steps["done"])

    @cached_property
    def _discounted_returns(self) -> Array:
        return np.bincount(self._episode_index, self.steps["reward"] * self.gamma ** self.steps["timestep"])

    def _estimate_value(self, episode_mask: Array) -> float:
        """Return the mean discounted return. Truncation at T adds gamma^T * V(s_T) of the empirical MRP."""
        final_steps = self._final_steps[episode_mask]
        truncated = final_steps[final_steps["next_state"] != TERMINAL]
        weight = self.gamma ** (truncated["timestep"] + 1)
        total = self._discounted_returns[episode_mask].sum()
        if self.gamma < 1 and weight.sum() > _MIN_BOOTSTRAP_WEIGHT * len(final_steps):
            steps = self.steps[episode_mask[self._episode_index]]
            steps["action"] = 0
            counts = TransitionCounts(int(max(steps["state"].max(), steps["next_state"].max())) + 1, 1)
            counts.add_steps(steps)
            model = counts.build_model()
            values = evaluate_mrp(model.build_mdp(model.estimate_average_value(self.gamma)), self.gamma)
            total += (weight * values[model.states.searchsorted(truncated["next_state"])]).sum()
        return float(total / len(final_steps))


@dataclass(frozen=True)
class MonteCarloEvaluator:
    """Each evaluation runs a minimum number of episodes, and more while their cost is within `budget`."""

    simulator: Simulator
    gamma: float
    on_progress: ProgressCallback

    def evaluate_policy(
        self, policy: SparseQPolicy, rng: Generator, budget: int, min_episodes: int, *, truncate: bool = False
    ) -> Rollouts:
        """`truncate` ends episodes at the effective horizon. Only the result's `value` is then valid."""
        max_length = min(self._get_max_length(policy), self._horizon if truncate else _MAX_EPISODE_LENGTH)
        seed, shard_count = draw_seed(rng), choose_shard_count(self.simulator, budget)
        if shard_count == 1:
            return self._run_episodes(policy, [seed], budget, min_episodes, max_length)
        run = self._disable_progress()._run_episodes
        limits = budget // shard_count, math.ceil(min_episodes / shard_count), max_length
        results = run_shards(lambda i: run(policy, [seed + i], *limits), shard_count, self.on_progress)
        return replace(results[0], steps=np.concatenate([rollouts.steps for rollouts in results]))

    def evaluate_paired(self, policies: list[SparseQPolicy], rng: Generator, budget: int) -> list[Rollouts]:
        """Use common random numbers: episode i has the same seed under every policy."""
        seed = draw_seed(rng)
        reference = self.evaluate_reference(policies[0], seed, budget)
        others = policies[1:]
        shard_count = min(choose_shard_count(self.simulator, budget * len(others)), len(others))
        if shard_count == 1:
            return align_episodes(reference, *(self.evaluate_against(p, seed, reference) for p in others))

        def evaluate_shard(index: int) -> list[Rollouts]:
            start, stop = (bound * len(others) // shard_count for bound in (index, index + 1))
            evaluator = self._disable_progress()
            return [evaluator.evaluate_against(policy, seed, reference) for policy in others[start:stop]]

        return align_episodes(reference, *chain(*run_shards(evaluate_shard, shard_count, self.on_progress)))

    def evaluate_reference(self, policy: SparseQPolicy, seed: int, budget: int) -> Rollouts:
        """Evaluate the first policy of a paired comparison. Episode or batch i has the seed `seed + i`."""
        max_length = min(self._get_max_length(policy), max(self._horizon, 4 * len(policy.states)))
        return self._run_episodes(policy, count(seed), budget, _JACKKNIFE_GROUPS, max_length)

    def evaluate_against(self, policy: SparseQPolicy, seed: int, reference: Rollouts) -> Rollouts:
        """Repeat the episodes of `reference` with `policy`, for up to four times their cost."""
        max_length, episodes = reference.length_cap or self._get_max_length(policy), reference.episodes
        budget = 4 * compute_cost(len(reference.steps), episodes)
        if reference.is_vectorized and self.simulator.vector:
            return self._run_batches(self.simulator.vector, policy, seed, budget, max_length, episodes)
        return self._run_sequentially(policy, count(seed), budget, _JACKKNIFE_GROUPS, max_length, episodes)

    def _disable_progress(self) -> "MonteCarloEvaluator":
        return replace(self, on_progress=lambda: None)

    def _run_episodes(
        self, policy: SparseQPolicy, seeds: Iterable[int], budget: int, min_episodes: int, max_length: int
    ) -> Rollouts:
        if self.simulator.vector and budget >= _MIN_VECTOR_BUDGET:
            return self._run_batches(self.simulator.vector, policy, next(iter(seeds)), budget, max_length)
        return self._run_sequentially(policy, seeds, budget, min_episodes, max_length)

    def _run_batches(
        self,
        simulator: VectorSimulator,
        policy: SparseQPolicy,
        seed: int,
        budget: int,
        max_length: int,
        max_episodes: int = 10**9,
    ) -> Rollouts:
        """Batch i has the seed `seed + i` and a size independent of `policy`, so that runs are paired."""
        actor = VectorGreedyActor(policy, simulator, 0)
        batches: list[Array] = []
        episodes, cost = 0, 0
        n_envs = max(_FIRST_BATCH_STEPS // max_length, MIN_ENVS)
        while cost < budget and episodes < max_episodes:
            n_envs = min(n_envs, MAX_ENVS)
            collector = VectorRolloutCollector(
                simulator, n_envs, seed + len(batches), max_length, self.on_progress
            )
            batches.append(collector.collect_first_episodes(actor.select_actions))
            episodes, cost, n_envs = (
                episodes + n_envs,
                cost + compute_cost(len(batches[-1]), n_envs),
                2 * n_envs,
            )
        return Rollouts(np.concatenate(batches), self.gamma, self._get_cap(max_length), True)

    def _run_sequentially(
        self,
        policy: SparseQPolicy,
        seeds: Iterable[int],
        budget: int,
        min_episodes: int,
        max_length: int,
        max_episodes: int = 10**9,
    ) -> Rollouts:
        actor = GreedyActor(policy, 0)
        collector = RolloutCollector(self.simulator, seeds, max_length, self.on_progress)
        batches, episodes, cost, batch_size = [], 0, 0, min_episodes
        while batch_size > 0:
            batches.append(collector.collect_steps(actor.select_action, batch_size * max_length, batch_size))
            episodes += batch_size
            cost += compute_cost(len(batches[-1]), batch_size)
            batch_size = min(4 * episodes, (budget - cost) * episodes // cost, max_episodes - episodes)
        return Rollouts(np.concatenate(batches), self.gamma, self._get_cap(max_length), False)

    def _get_cap(self, max_length: int) -> int | None:
        return None if max_length == self.simulator.step_limit else max_length

    def _get_max_length(self, policy: SparseQPolicy) -> int:
        return get_length_cap(self.simulator, len(policy.states))

    @property
    def _horizon(self) -> int:
        return math.ceil(5 / max(1 - self.gamma, 1e-9))


def get_length_cap(simulator: Simulator, state_count: int) -> int:
    return min(simulator.step_limit or max(_DEFAULT_EPISODE_LENGTH, 4 * state_count), _MAX_EPISODE_LENGTH)


def align_episodes(*results: Rollouts) -> list[Rollouts]:
    """Trim all `results` to the smallest episode count among them."""
    episodes = min(rollouts.episodes for rollouts in results)
    return [replace(r, steps=r.steps[: np.flatnonzero(r.steps["done"])[episodes - 1] + 1]) for r in results]


def compute_standard_error(samples: Array) -> float:
    return float(np.std(samples - samples[0], ddof=1) / math.sqrt(len(samples)))


def compute_margin(first: Rollouts, second: Rollouts) -> float:
    """Return three standard errors of the paired difference in value, plus a rounding tolerance."""
    rounding = 1e-9 * max(abs(first.value), abs(second.value))
    return 3 * compute_standard_error(first.pseudo_values - second.pseudo_values) + rounding
