"""Collects the training steps of one stage of the model-based learner, a round at a time."""

import math

import numpy as np

from qdepot.rl.arrays import NO_ACTION
from qdepot.rl.simulator.exploration import UntriedActionsFirst, VectorExplorer
from qdepot.rl.simulator.planner import EmpiricalModelPlanner
from qdepot.rl.simulator.protocol import Array, VectorSimulator, draw_seed
from qdepot.rl.simulator.rollouts import GreedyActor, RolloutCollector
from qdepot.rl.simulator.run import RngStream, SimulatorRun
from qdepot.rl.simulator.vector_rollouts import MAX_ENVS, MIN_ENVS, VectorRolloutCollector

_VECTOR_STAGE_GROWTH, _MAX_VECTOR_STAGE_STEPS = 1, 300_000
_MIN_STEPS_PER_ENV = 500
_VECTOR_STEP_COST = 1 / 16
"""The cost of a step in a vector simulator, relative to a sequential step. It scales the planning budget."""


def make_sampler(
    run: SimulatorRun, planner: EmpiricalModelPlanner, max_length: int, exploration_period: int
) -> "SequentialSampler | VectorSampler":
    """Use the vector simulator once a stage is long enough for whole episodes in MIN_ENVS environments.

    One in `exploration_period` rounds, or environments, follows count-based exploration.
    """
    stage_steps = run.limit_to_budget(run.get_stage_steps(_VECTOR_STAGE_GROWTH, _MAX_VECTOR_STAGE_STEPS))
    steps_per_env = max(_MIN_STEPS_PER_ENV, min(max_length, 8 * run.steps // (run.episodes + 1)))
    n_envs = min(stage_steps // steps_per_env, MAX_ENVS)
    # An episode budget cannot be met exactly while other episodes are in progress.
    if run.simulator.vector is None or n_envs < MIN_ENVS or run.episode_budget or not run.steps:
        return SequentialSampler(run, planner, max_length, exploration_period)
    is_explorer = np.arange(n_envs) % exploration_period == 1
    return VectorSampler(run, run.simulator.vector, is_explorer, max_length, run.steps + stage_steps)


class SequentialSampler:
    """Alternates exploration and RLSVI between rounds. The stage ends with an episode."""

    def __init__(
        self, run: SimulatorRun, planner: EmpiricalModelPlanner, max_length: int, exploration_period: int
    ) -> None:
        self._run, self._rng = run, run.make_rng(RngStream.TRAINING, run.stage)
        shard_steps = run.get_stage_steps() // run.shard_count
        self._stage_end = run.steps + shard_steps
        self._collector = RolloutCollector(
            run.simulator, [draw_seed(self._rng)], max_length, run.report_progress
        )
        self._untried_first = UntriedActionsFirst(planner.model, self._rng)
        self._exploration_period = exploration_period
        # Rounds are numbered across the shards, which keeps the fraction of exploration rounds.
        self._round_count = run.shard_index * math.ceil(shard_steps / self._get_round_length(planner))

    @property
    def is_finished(self) -> bool:
        return self._run.steps >= self._stage_end and not self._collector.in_episode

    def collect_round(self, planner: EmpiricalModelPlanner) -> tuple[Array, Array]:
        """Return the round's steps, and the subset of them that RLSVI chose."""
        run, rng = self._run, self._rng
        length = self._get_round_length(planner)
        is_exploration = self._round_count % self._exploration_period == 1
        self._round_count += 1
        if is_exploration:
            policy = planner.make_explorer(length, rng)
        else:
            actor = GreedyActor(planner.sample_policy(length, rng), draw_seed(rng))
            policy = self._untried_first.wrap_policy(actor.select_action)
        max_episodes = run.episode_budget and run.episode_budget - run.episodes
        max_episodes = 1 if run.steps >= self._stage_end else max_episodes
        steps = self._collector.collect_steps(policy, run.limit_to_budget(length), max_episodes)
        return steps, steps[:0] if is_exploration else steps

    def _get_round_length(self, planner: EmpiricalModelPlanner) -> int:
        """Rounds grow with the model, so that planning stays cheaper than simulation."""
        return max(32, len(planner.model.count) // 4, min(self._run.steps // 50, 10_000))


class VectorSampler:
    """Divides the environments between exploration and RLSVI. The stage's end abandons their episodes."""

    def __init__(
        self,
        run: SimulatorRun,
        simulator: VectorSimulator,
        is_explorer: Array,
        max_length: int,
        stage_end: int,
    ) -> None:
        self._run, self._rng = run, run.make_rng(RngStream.TRAINING, run.stage)
        self._permitted, self._is_explorer, self._stage_end = simulator.permitted, is_explorer, stage_end
        self._collector = VectorRolloutCollector(
            simulator, len(is_explorer), draw_seed(self._rng), max_length, run.report_progress
        )

    @property
    def is_finished(self) -> bool:
        return self._run.steps >= self._stage_end

    def collect_round(self, planner: EmpiricalModelPlanner) -> tuple[Array, Array]:
        """Return the round's steps, and the subset of them that RLSVI chose."""
        run, rng, model = self._run, self._rng, planner.model
        length = max(len(model.count) // 2, min(run.steps // 12, 200_000))
        planning_steps = int(length * _VECTOR_STEP_COST)
        sampled, quota = planner.sample_policy(planning_steps, rng), planner.draw_quota(rng)
        greedy_actions = np.full((2, len(model.states)), NO_ACTION)
        greedy_actions[0, model.states.searchsorted(sampled.states)] = sampled.actions
        q = planner.compute_exploration_values(quota, planning_steps)
        greedy_actions[1] = np.where(q.any(axis=1), q.argmax(axis=1), NO_ACTION)
        policy = VectorExplorer(model, self._permitted, greedy_actions, self._is_explorer, quota, rng)
        min_steps = min(length, self._stage_end - run.steps)
        steps, env_indices = self._collector.collect_steps(policy.select_actions, min_steps)
        steps = steps[: run.limit_to_budget(len(steps))]
        return steps, steps.compress(~self._is_explorer[env_indices[: len(steps)]])
