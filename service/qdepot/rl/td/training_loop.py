"""The outer loop of TD learning on a known model: run steps, report progress, check convergence, stop."""

import numpy as np

from qdepot.rl.arrays import FloatArray
from qdepot.rl.dp.value_iteration import Solution
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.monitor import Checkpoint, LearningCurve, LearningCurvePoint, Monitor
from qdepot.rl.td.config import ModelTrainingConfig, WarmStart
from qdepot.rl.td.convergence import ConvergenceChecker, ConvergenceResult
from qdepot.rl.td.model_learner import ModelLearner

_STRICT_STEPS = 10**7
"""Below this step count, a run stops only with an almost exactly optimal policy."""
_MAX_STATES_FOR_FREQUENT_CHECKS = 5000


class ModelTrainingLoop:
    """Every decision depends on step counts and none on elapsed time, so a seed determines the table."""

    def __init__(
        self, mdp: Mdp, config: ModelTrainingConfig, solution: Solution, seed: int, initial: WarmStart | None
    ) -> None:
        self._mdp, self._config = mdp, config
        self._checker = ConvergenceChecker(mdp, config.td, solution)
        self._finite = ~np.isnan(solution.q)
        self.learner = ModelLearner(mdp, config.td, config.episodes, seed)
        self.curve = LearningCurve(optimal_value=mdp.compute_start_value(solution.values))
        self._inherited = np.False_ if initial is None else ~np.isnan(initial.q)
        table = self.learner.table
        if initial is None:
            table.load_values(config.initial_q)
        else:
            table.load_values(np.where(self._inherited, initial.q, config.initial_q), initial.visits)

    def get_learned_q(self) -> FloatArray:
        """Return the Q-values, with NaN for unvisited pairs and for pairs that have no finite value."""
        table = self.learner.table
        return np.where(((table.visits > 0) | self._inherited) & self._finite, table.q, np.nan)

    def run_training(self, monitor: Monitor) -> ConvergenceResult:
        learner, config = self.learner, self._config
        if checkpoint := monitor.initial_checkpoint:
            learner.restore_checkpoint(checkpoint)
            self.curve = LearningCurve.from_array(checkpoint["curve"])
        while True:
            check_step = min(self._get_next_check_step(), config.max_steps)
            while learner.steps < check_step and not learner.finished:
                monitor.offer_checkpoint(self._create_checkpoint)
                learner.run_steps(min(check_step - learner.steps, config.steps_per_report))
                fractions = learner.steps / config.max_steps, learner.episodes / config.episodes.max_episodes
                monitor.report_progress(max(fractions), self.curve)
            q, exhausted = self.get_learned_q(), learner.finished or learner.steps >= config.max_steps
            result = self._checker.check_convergence(q) if exhausted or config.until_converged else None
            is_final = result is not None and (exhausted or self._should_stop(q, result.error))
            if result and (is_final or not self._checker.has_unvisited_states(result.policy)):
                value = result.value
            else:
                value = self._checker.estimate_start_value(q)
            self.curve.points.append(LearningCurvePoint(learner.steps, learner.episodes, value))
            if result and is_final:
                return result

    def _get_next_check_step(self) -> int:
        """The interval grows geometrically, so that checks take a small fraction of the time."""
        last = self.curve.points[-1].steps if self.curve.points else 0
        config, n_states = self._config, self._mdp.n_states
        if n_states <= _MAX_STATES_FOR_FREQUENT_CHECKS:
            return last + max(last // 2, config.steps_per_pass // 8, 16)
        if config.until_converged:
            return last + max(last, config.steps_per_pass)
        return max(3 * last, 200 * n_states)

    def _should_stop(self, q: FloatArray, error: float) -> bool:
        config, steps = self._config, self.learner.steps
        if error >= 1 or np.isnan(q[self._finite]).any():
            return False
        if self._mdp.deterministic and config.td.alpha.end == 1 and steps < config.max_steps // 10:
            return self._checker.is_fixed_point(q)
        return error < (0.02 if steps < _STRICT_STEPS else 0.5 if steps < 10 * _STRICT_STEPS else 0.9)

    def _create_checkpoint(self) -> Checkpoint:
        return self.learner.create_checkpoint() | {"curve": self.curve.to_array()}
