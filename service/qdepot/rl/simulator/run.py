"""The state that the simulator learners share: the budget, the counters, the curve and the checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from qdepot.rl.monitor import Checkpoint, LearningCurve, LearningCurvePoint, Monitor
from qdepot.rl.simulator.monte_carlo import MonteCarloEvaluator, get_length_cap
from qdepot.rl.simulator.protocol import Array, Simulator
from qdepot.rl.simulator.rollouts import SparseQPolicy, compute_cost

_MIN_STAGE_STEPS, _MAX_STAGE_STEPS, _STAGE_GROWTH = 2000, 100_000, 0.3
_BASE_BUDGET, _BUDGET_PER_PAIR, _MAX_BUDGET = 200_000, 1000, 1_500_000
_BINNED_BUDGET_PER_PAIR, _BINNED_ALLOWANCE, _MAX_BINNED_BUDGET = 120, 500_000, 2_250_000
"""Past the allowance, more samples of a binned pair stop helping, as they do not reduce the model's bias."""


class RngStream(IntEnum):
    """Each purpose has an independent random stream, so that a resumed run draws the same numbers."""

    TRAINING, CURVE, SELECTION, WARM_START, REPORT, COMPARISON = range(6)


@dataclass(frozen=True)
class SimulatorConfig:
    gamma: float
    seed: int
    step_budget: int | None = None
    episode_budget: int | None = None


@dataclass(frozen=True, eq=False)
class LearnerResult:
    algorithm: str
    policy: SparseQPolicy
    visits: Array
    """Shape (n_states, n_actions)."""
    notes: list[str]


class SimulatorRun:
    """Runs in stages. Each reseeds the simulator and starts new episodes, so resuming is exact."""

    def __init__(self, simulator: Simulator, config: SimulatorConfig, monitor: Monitor) -> None:
        self.simulator, self.monitor, self.gamma, self.seed = simulator, monitor, config.gamma, config.seed
        self.step_budget, self.episode_budget = config.step_budget, config.episode_budget
        self.evaluator = MonteCarloEvaluator(simulator, config.gamma, self.report_progress)
        self.steps = self.episodes = self.stage = self.visited_pairs = 0
        self.curve = LearningCurve()
        self._progress = 0.0
        self.shard_index, self.shard_count = 0, 1
        if checkpoint := monitor.initial_checkpoint:
            self.steps, self.episodes, self.stage, self.visited_pairs = checkpoint["counters"].tolist()
            self.curve = LearningCurve.from_array(checkpoint["curve"])
            simulator.observed_mask[:] = checkpoint["allowed"]

    @property
    def has_budget(self) -> bool:
        return bool(self.step_budget or self.episode_budget)

    @property
    def cost(self) -> int:
        return compute_cost(self.steps, self.episodes)

    @property
    def budget_fraction(self) -> float:
        """The fraction of the budget that has been used. The default budget grows with `visited_pairs`."""
        if self.step_budget:
            return self.steps / self.step_budget
        if self.episode_budget:
            return self.episodes / self.episode_budget
        is_binned, is_cheap = self.simulator.is_binned, self.simulator.vector is not None
        additional_budget = _BUDGET_PER_PAIR * self.visited_pairs
        if is_binned and not is_cheap:
            allowance = max(_BINNED_ALLOWANCE, _BINNED_BUDGET_PER_PAIR * self.visited_pairs)
            additional_budget = min(additional_budget, allowance)
        max_budget = _MAX_BINNED_BUDGET if is_binned else _MAX_BUDGET
        return self.cost / min(_BASE_BUDGET + additional_budget, max_budget)

    def get_stage_steps(self, growth: float = _STAGE_GROWTH, max_steps: int = _MAX_STAGE_STEPS) -> int:
        """Return the number of steps after which the next stage may end."""
        steps = min(growth * self.steps, max_steps)
        if self.steps and not self.has_budget:
            steps = min(steps, self.steps * (1 / self.budget_fraction - 1))
        return max(_MIN_STAGE_STEPS, int(steps))

    @property
    def is_evaluation_due(self) -> bool:
        """Evaluations are spaced geometrically, so that the curve of a long run stays short."""
        points = self.curve.points
        return not points or self.steps > 1.15 * points[-1].steps or self.budget_fraction >= 1

    def limit_to_budget(self, steps: int) -> int:
        return min(steps, self.step_budget - self.steps) if self.step_budget else steps

    def get_max_episode_length(self, state_count: int) -> int:
        return self.simulator.step_limit or get_length_cap(self.simulator, state_count)

    def make_rng(self, stream: RngStream, stage: int = 0) -> np.random.Generator:
        spawn_key = stream.value, stage, *([self.shard_index] if self.shard_index else [])
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=spawn_key))

    def restrict_to_shard(self, index: int, count: int) -> None:
        """In a forked process, take its own random streams and its part of the remaining `step_budget`."""
        self.monitor, self.shard_index, self.shard_count = Monitor(), index, count
        if self.step_budget:
            self.step_budget = self.steps + (self.step_budget - self.steps + index) // count

    def report_progress(self) -> None:
        self._progress = max(self._progress, min(self.budget_fraction, 0.99))
        self.monitor.report_progress(self._progress, self.curve)

    def add_curve_point(self, value: float | None) -> None:
        self.curve.points.append(LearningCurvePoint(self.steps, self.episodes, value))

    def end_stage(self, create_learner_checkpoint: Callable[[], Checkpoint]) -> None:
        self.stage += 1
        self.monitor.offer_checkpoint(lambda: create_learner_checkpoint() | self._create_checkpoint())

    def _create_checkpoint(self) -> Checkpoint:
        return {
            "counters": np.array([self.steps, self.episodes, self.stage, self.visited_pairs]),
            "curve": self.curve.to_array(),
            "allowed": self.simulator.observed_mask.copy(),
        }
