"""The transition counts of a simulator, and the empirical model that they define."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qdepot.rl.arrays import TERMINAL
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.simulator.protocol import Array


class TransitionCounts:
    """Sufficient statistics for each observed (state, action, next_state), sorted by their packed `keys`."""

    def __init__(self, n_states: int, n_actions: int) -> None:
        self.n_states, self.n_actions = n_states, n_actions
        self.keys: Array = np.zeros(0, np.int64)
        self.totals: Array = np.zeros((4, 0))
        """Shape (4, len(keys)): the count, the sums of reward and of reward², and the truncation count."""

    def add_steps(self, steps: Array) -> None:
        pair = steps["state"] * self.n_actions + steps["action"]
        keys = pair * (self.n_states + 1) + steps["next_state"] - TERMINAL
        reward, truncated = steps["reward"], steps["done"] & (steps["next_state"] != TERMINAL)
        added = np.stack([np.ones(len(steps)), reward, reward**2, truncated])
        self.keys, key_index = np.unique(np.append(self.keys, keys), return_inverse=True)
        self.totals = np.stack([np.bincount(key_index, row) for row in np.hstack([self.totals, added])])

    def build_model(self) -> "EmpiricalModel":
        pair, next_state = np.divmod(self.keys, self.n_states + 1)
        state, action = np.divmod(pair, self.n_actions)
        next_state += TERMINAL
        nonterminal = next_state != TERMINAL
        states, indices = np.unique(np.append(state, next_state[nonterminal]), return_inverse=True)
        next_state[nonterminal] = indices[len(state) :]
        return EmpiricalModel(states, self.n_actions, indices[: len(state)], action, next_state, *self.totals)


@dataclass(frozen=True, eq=False)
class EmpiricalModel:
    """One array element per distinct transition. `state` and `next_state` index the observed `states`."""

    states: Array
    n_actions: int
    state: Array
    action: Array
    next_state: Array
    count: Array
    reward_sum: Array
    squared_reward_sum: Array
    truncation_count: Array

    @cached_property
    def state_indices(self) -> dict[int, int]:
        return {state: index for index, state in enumerate(self.states.tolist())}

    @cached_property
    def visits(self) -> Array:
        return self._sum_by_pair(self.count)

    @cached_property
    def max_reward(self) -> float:
        """The highest mean reward of a transition."""
        return float((self.reward_sum / self.count).max())

    @cached_property
    def deterministic_next_states(self) -> Array:
        """For each pair, the simulator state that all of its two or more samples led to, or else TERMINAL."""
        certain = (self.count > 1) & (self.count == self.visits[self.state, self.action])
        next_states, states = np.full(self.visits.shape, TERMINAL), np.append(self.states, TERMINAL)
        next_states[self.state[certain], self.action[certain]] = states[self.next_state[certain]]
        return next_states

    @cached_property
    def frontier(self) -> Array:
        """The indices of the states that were observed but in which no action has been taken."""
        return np.flatnonzero(np.bincount(self.state, minlength=len(self.states)) == 0)

    @cached_property
    def is_time_aware(self) -> bool:
        """Whether most truncations occur in frontier states, as when the state includes the time step."""
        truncations = self.truncation_count
        return bool(truncations[np.isin(self.next_state, self.frontier)].sum() > truncations.sum() / 2)

    def estimate_average_value(self, gamma: float) -> float:
        """Return mean_reward / (1 - gamma * (1 - termination_rate)), with both taken over all steps."""
        steps, terminations = self.count.sum(), self.count[self.next_state == TERMINAL].sum()
        return float(self.reward_sum.sum() / max(steps - gamma * (steps - terminations), 1))

    def build_mdp(self, frontier_value: float) -> Mdp:
        """Return the empirical MDP. Frontier states have `frontier_value`, or 0 if `is_time_aware`."""
        frontier = self.frontier[:0] if self.is_time_aware else self.frontier
        ones = np.ones(len(frontier), np.int64)
        next_state = np.append(self.next_state, TERMINAL * ones)
        return Mdp.from_transitions(
            len(self.states),
            self.n_actions,
            state=np.append(self.state, frontier),
            action=np.append(self.action, 0 * ones),
            next_state=np.maximum(next_state, 0),
            probability=np.append(self.count, ones),
            reward=np.append(self.reward_sum / self.count, frontier_value * ones),
            terminated=next_state == TERMINAL,
            start=np.ones(len(self.states)),
        )

    def estimate_standard_errors(self, values: Array, gamma: float) -> Array:
        """Return sqrt(sum_of_squares + mean_variance) / visits, the standard error of each mean TD target.

        The shape is (len(states), n_actions). The mean variance of all pairs acts as one prior sample.
        """
        future, reward = gamma * np.append(values, 0)[self.next_state], self.reward_sum
        target_sum = self._sum_by_pair(reward + self.count * future)
        square_sum = self._sum_by_pair(self.squared_reward_sum + 2 * reward * future + self.count * future**2)
        visits = np.maximum(self.visits, 1)
        sum_of_squares = square_sum - target_sum**2 / visits
        sum_of_squares[sum_of_squares < 1e-12 * square_sum] = 0
        mean_variance = (sum_of_squares / visits)[self.visits > 0].mean()
        return np.asarray(np.sqrt(sum_of_squares + mean_variance) / visits)

    def _sum_by_pair(self, weights: Array) -> Array:
        pair, n_pairs = self.state * self.n_actions + self.action, len(self.states) * self.n_actions
        return np.bincount(pair, weights, n_pairs).reshape(-1, self.n_actions)
