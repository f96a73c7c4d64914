"""Planning on the empirical model: exploration policies and the certainty-equivalent policy."""

from functools import cached_property

import numpy as np

from qdepot.errors import Invalid
from qdepot.rl.dp.value_iteration import solve_mdp
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.simulator.counts import EmpiricalModel
from qdepot.rl.simulator.exploration import (
    BONUS_DISCOUNT,
    CountBasedExplorer,
    estimate_q_values,
    propagate_bonus,
)
from qdepot.rl.simulator.protocol import Array
from qdepot.rl.simulator.rollouts import ActionSelector, ProgressCallback, SparseQPolicy

MAX_GAMMA = 0.9999


class EmpiricalModelPlanner:
    """Valid for one round. `steps`, the number of steps that a policy will take, bounds its planning cost."""

    def __init__(
        self, model: EmpiricalModel, action_mask: Array, gamma: float, values: Array, noise_scale: float
    ) -> None:
        """`values` is indexed by simulator state. It is updated in place, to warm-start the next round."""
        self.model, self._action_mask, self._values = model, action_mask, values
        self._requested_gamma, self._gamma = gamma, min(gamma, MAX_GAMMA)
        self._noise_scale = noise_scale
        self._q = np.zeros(action_mask.shape)

    def sample_policy(self, steps: int, rng: np.random.Generator) -> SparseQPolicy:
        """Randomised value iteration (RLSVI), with reward noise N(0, (noise_scale * standard_error)²)."""
        model, q = self.model, self._q
        if len(model.states):
            q = self._q = estimate_q_values(self._mdp, self._gamma, self._values[model.states], steps)
            values = self._values[model.states] = np.nan_to_num(q.max(axis=1), neginf=0)
            noise = rng.normal(0, self._noise_scale * model.estimate_standard_errors(values, self._gamma))
            if noise.any():
                q = estimate_q_values(self._mdp, self._gamma, values, steps, noise)
        return SparseQPolicy.from_q(q, model.states)

    def compute_mean_regret(self, steps: Array) -> float:
        """Return the mean of V(s) - Q(s, a) over `steps`, under the empirical model without noise."""
        known = steps[np.isin(steps["state"], self.model.states)]
        q = self._q[self.model.states.searchsorted(known["state"]), known["action"]]
        return float((self._values[known["state"]] - q)[np.isfinite(q)].sum() / len(steps))

    def make_explorer(self, steps: int, rng: np.random.Generator) -> ActionSelector:
        quota = self.draw_quota(rng)
        q = self.compute_exploration_values(quota, steps)
        return CountBasedExplorer(self._mdp, self.model, q, quota, rng).select_action

    def draw_quota(self, rng: np.random.Generator) -> int:
        """The quota is log-uniform, since with a fixed high quota near pairs would starve distant ones."""
        visits = self.model.visits[self._action_mask]
        min_quota = 1 + visits.min()
        max_quota = max(min_quota, 1 + visits.mean() / 4)
        return round(float(min_quota * (max_quota / min_quota) ** rng.random()))

    def compute_exploration_values(self, quota: int, steps: int) -> Array:
        """Return each pair's discounted probability of leading to a pair with fewer than `quota` visits."""
        bonus = 1.0 * (self._action_mask & (self.model.visits < quota))
        bonus_q = propagate_bonus(self._mdp, self.model, bonus, BONUS_DISCOUNT, steps)
        return BONUS_DISCOUNT * self._mdp.compute_expectation(bonus_q.max(axis=1))

    def compute_novelty(self, start_states: Array, steps: int) -> float:
        """Return the mean over `start_states` of the best expected discounted bonus 1 / (visits + 1)."""
        model = self.model
        gamma = 1 - 1 / max(100, 4 * len(model.states))
        bonus_q = propagate_bonus(self._mdp, model, self._action_mask / (model.visits + 1), gamma, steps)
        return float(bonus_q[model.states.searchsorted(start_states)].max(axis=1).mean())

    def solve_model(self, on_progress: ProgressCallback) -> tuple[SparseQPolicy, list[str]]:
        """Return the optimal policy of the empirical MDP, and notes for the report."""
        try:
            solution, notes = solve_mdp(self._mdp, self._requested_gamma, on_progress), []
        except Invalid:
            if self._requested_gamma < 1:
                raise
            solution = solve_mdp(self._mdp, MAX_GAMMA, on_progress)
            notes = [f"With gamma 1 the empirical model has no finite value, so planning used {MAX_GAMMA}."]
        q = np.where(self.model.visits > 0, solution.q, np.nan)
        return SparseQPolicy.from_q(q, self.model.states, solution.policy), notes

    @cached_property
    def _mdp(self) -> Mdp:
        """Frontier states get the lowest known value, so that no policy relies on them."""
        known_values = np.delete(self._values[self.model.states], self.model.frontier)
        return self.model.build_mdp(min(self.model.estimate_average_value(self._gamma), known_values.min()))
