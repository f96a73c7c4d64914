"""The default simulator learner: model-based RL that counts transitions and plans on the empirical MDP."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from qdepot.rl.monitor import Checkpoint
from qdepot.rl.simulator.counts import TransitionCounts
from qdepot.rl.simulator.planner import MAX_GAMMA, EmpiricalModelPlanner
from qdepot.rl.simulator.protocol import Array, complete_action_mask
from qdepot.rl.simulator.run import LearnerResult, RngStream, SimulatorRun
from qdepot.rl.simulator.samplers import make_sampler
from qdepot.rl.simulator.shards import choose_shard_count, run_shards
from qdepot.rl.simulator.snapshots import BestSnapshots, Snapshot

_MIN_COST, _MIN_BINNED_EXPLORATION_COST = 80_000, 40_000
_NOISE_SCALE, _REDUCED_NOISE_SCALE = 2, 0.5
_CANDIDATE_COUNT, _CANDIDATE_NOISE_SCALE = 16, 1
_REGRET_TOLERANCE = 0.005
"""A stage is stable only if the regret of the sampled policies is below this fraction of the start value."""
_UPPER_BOUND_TOLERANCE = 0.001
_NOVELTY_THRESHOLD = 1 / 12
"""The simulator counts as explored once the novelty of its start states is below this."""


class ModelBasedLearner:
    """Combines count-based exploration with randomised value iteration (RLSVI)."""

    def __init__(self, run: SimulatorRun) -> None:
        self._run, simulator, checkpoint = run, run.simulator, run.monitor.initial_checkpoint
        self._counts = TransitionCounts(simulator.n_states, simulator.n_actions)
        self._values = np.zeros(simulator.n_states)
        self._snapshots = BestSnapshots(checkpoint)
        self._explored, self._stable_stages, self._cost_at_improvement = False, 0, 0
        if checkpoint:
            self._counts.keys, self._counts.totals = checkpoint["keys"], checkpoint["totals"]
            self._values[:] = checkpoint["values"]
            self._explored, self._stable_stages, self._cost_at_improvement = checkpoint["marks"].tolist()
        self._planner = self._build_planner()

    def learn_policy(self) -> LearnerResult:
        run = self._run
        while True:
            self._run_stage()
            if run.is_evaluation_due or self._is_finished():
                latest, notes = self._evaluate_policy()
                if self._is_finished():
                    return self._build_result(latest, notes)
                # As after a resume, the next stage's noise scale depends on this evaluation.
                self._planner = self._build_planner() if run.simulator.is_binned else self._planner
            run.end_stage(self._create_checkpoint)

    def _is_finished(self) -> bool:
        run = self._run
        if run.has_budget or run.budget_fraction >= 1:
            return run.budget_fraction >= 1
        if not run.simulator.is_binned:
            return self._stable_stages >= 2 and run.cost >= _MIN_COST
        # With bins the empirical model is biased, so only evaluations can show convergence.
        if run.budget_fraction > 0.1 and self._has_reached_upper_bound():
            return True
        has_plateaued = run.budget_fraction > 0.8 and run.cost > 2 * self._cost_at_improvement
        return has_plateaued and not run.simulator.vector

    def _has_reached_upper_bound(self) -> bool:
        """Whether a snapshot earns the highest reward at every step, which is max_reward / (1 - gamma)."""
        max_reward, best = self._planner.model.max_reward, self._snapshots.best
        threshold = max_reward * (1 - _UPPER_BOUND_TOLERANCE)
        return any(0 < threshold <= snapshot.value * (1 - self._run.gamma) for snapshot in best)

    def _run_stage(self) -> None:
        run = self._run
        initial_state_count, initial_steps = len(self._planner.model.states), run.steps
        shard_count = choose_shard_count(run.simulator, run.limit_to_budget(run.get_stage_steps()))
        # The steps of an episode budget cannot be divided in advance.
        is_sharded = shard_count > 1 and not run.episode_budget
        starts, regrets = self._collect_in_shards(shard_count) if is_sharded else self._collect_rounds()
        if not run.simulator.is_binned:
            has_grown = len(self._planner.model.states) > initial_state_count
            step_count, regret = run.steps - initial_steps, float(np.mean(regrets))
            self._update_stability(np.concatenate(starts), step_count, regret, has_grown)

    def _collect_rounds(
        self, on_steps: Callable[[Array], None] = lambda _: None
    ) -> tuple[list[Array], list[float]]:
        """Replan after each round. Return the start states and the mean regret of each."""
        run = self._run
        exploration_period = 10 if self._should_reduce_exploration() else 4 if self._explored else 2
        sampler = make_sampler(run, self._planner, self._get_max_length(), exploration_period)
        starts, regrets = [], []
        while not (sampler.is_finished or (run.has_budget and run.budget_fraction >= 1)):
            steps, greedy_steps = sampler.collect_round(self._planner)
            if len(greedy_steps):
                regrets.append(self._planner.compute_mean_regret(greedy_steps))
            starts.append(steps["state"][steps["timestep"] == 0])
            self._add_steps(steps)
            on_steps(steps)
        return starts, regrets

    def _collect_in_shards(self, shard_count: int) -> tuple[list[Array], list[float]]:
        """Each shard replans on the earlier stages and its own steps. Their counts are then merged."""
        run = self._run

        def collect_shard(index: int) -> tuple[list[Array], list[Array], list[float], Array, Array]:
            run.restrict_to_shard(index, shard_count)
            rounds: list[Array] = []
            starts, regrets = self._collect_rounds(rounds.append)
            return rounds, starts, regrets, self._values, run.simulator.observed_mask

        results = run_shards(collect_shard, shard_count, run.report_progress)
        rounds, starts, regrets, values, masks = zip(*results, strict=True)
        self._values[:] = values[0]
        run.simulator.observed_mask |= np.any(masks, axis=0)
        self._add_steps(np.concatenate([*chain(*rounds)]))
        return [*chain(*starts)], [*chain(*regrets)]

    def _add_steps(self, steps: Array) -> None:
        self._run.steps += len(steps)
        self._run.episodes += int(steps["done"].sum())
        self._counts.add_steps(steps)
        self._planner = self._build_planner()

    def _should_reduce_exploration(self) -> bool:
        """Whether the states are binned, and the policy has improved on the first one.

        A bin's transition frequencies depend on the policy that enters it, so exploration biases the model.
        """
        run = self._run
        if not run.simulator.is_binned or run.cost < _MIN_BINNED_EXPLORATION_COST:
            return False
        first_value = run.curve.points[0].value or 0
        return self._snapshots.best[0].value > first_value + _REGRET_TOLERANCE * abs(first_value)

    def _update_stability(self, starts: Array, step_count: int, regret: float, has_grown: bool) -> None:
        self._explored = self._planner.compute_novelty(starts, min(step_count, 200_000)) < _NOVELTY_THRESHOLD
        horizon = min(1 / (1 - min(self._run.gamma, MAX_GAMMA)), step_count / len(starts))
        has_low_regret = regret * horizon < _REGRET_TOLERANCE * np.abs(self._values[starts]).mean()
        is_stable = self._explored and has_low_regret and not has_grown
        self._stable_stages = self._stable_stages + 1 if is_stable else 0

    def _build_planner(self, noise_scale: float = _NOISE_SCALE) -> EmpiricalModelPlanner:
        run, model = self._run, self._counts.build_model()
        run.visited_pairs = int(np.count_nonzero(model.visits))
        action_mask = complete_action_mask(run.simulator.observed_mask[model.states])
        # Less noise needs more steps to correct an underestimated action, which only a vector budget has.
        is_reduced = run.simulator.vector and self._should_reduce_exploration()
        noise_scale = _REDUCED_NOISE_SCALE if is_reduced else noise_scale
        return EmpiricalModelPlanner(model, action_mask, run.gamma, self._values, noise_scale)

    def _evaluate_policy(self) -> tuple[Snapshot, list[str]]:
        run, best, binned = self._run, self._snapshots.best, self._run.simulator.is_binned
        policy, notes = self._planner.solve_model(run.report_progress)
        rng, budget = (
            run.make_rng(RngStream.CURVE),
            min(run.cost // (40 if binned else 60), 10_000 if binned else 30_000),
        )
        value = run.evaluator.evaluate_policy(policy, rng, budget, 6 if binned else 2, truncate=True).value
        run.add_curve_point(value)
        if not best or value > best[0].value + _REGRET_TOLERANCE * abs(best[0].value):
            self._cost_at_improvement = run.cost
        self._snapshots.add_snapshot(snapshot := Snapshot(policy, value, run.steps))
        return snapshot, notes

    def _build_result(self, latest: Snapshot, notes: list[str]) -> LearnerResult:
        run, model = self._run, self._planner.model
        best = self._snapshots.select_best(latest, self._perturb_policy(latest), run, model.max_reward)
        if best.steps != latest.steps:
            notes.append(f"The policy after {best.steps:,} steps outperformed the later ones, and is served.")
        if not (self._explored or run.simulator.is_binned):
            notes.append("Some state-action pairs are under-explored. A larger `steps` budget may help.")
        visits = np.zeros((run.simulator.n_states, run.simulator.n_actions), np.int64)
        visits[model.states] = model.visits
        return LearnerResult("model_based", best.policy, visits, notes)

    def _perturb_policy(self, latest: Snapshot) -> list[Snapshot]:
        """With bins the model's optimum is biased, and the best of a few RLSVI samples is usually better."""
        run = self._run
        if not run.simulator.is_binned or run.simulator.vector or run.has_budget:
            return []
        planner, rng = self._build_planner(_CANDIDATE_NOISE_SCALE), run.make_rng(RngStream.SELECTION, 1)
        policies = (planner.sample_policy(run.steps // 20, rng) for _ in range(_CANDIDATE_COUNT))
        return [replace(latest, policy=policy) for policy in policies]

    def _get_max_length(self) -> int:
        """Truncate episodes early, so that a reset takes the learner out of absorbing states."""
        run, state_count = self._run, len(self._planner.model.states)
        max_length = run.get_max_episode_length(state_count)
        return max_length if run.episode_budget else min(max_length, max(1000, 8 * state_count))

    def _create_checkpoint(self) -> Checkpoint:
        return self._snapshots.create_checkpoint() | {
            "keys": self._counts.keys,
            "totals": self._counts.totals,
            "values": self._values.copy(),
            "marks": np.array([self._explored, self._stable_stages, self._cost_at_improvement]),
        }
