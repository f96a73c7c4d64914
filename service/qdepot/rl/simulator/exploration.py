"""Exploration policies that are computed from the empirical model."""

from random import Random

import numpy as np

from qdepot.rl.arrays import NO_ACTION, TERMINAL
from qdepot.rl.dp.bellman import BellmanSystem
from qdepot.rl.dp.improvement import sweep_symmetric
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.simulator.counts import EmpiricalModel
from qdepot.rl.simulator.protocol import Array, LegalActions, draw_seed
from qdepot.rl.simulator.rollouts import ActionSelector

_BACKUPS_PER_STEP = 300
"""The transitions that planning may back up per simulator step, which keeps it cheaper than simulation."""
BONUS_DISCOUNT = 0.99


def estimate_q_values(mdp: Mdp, gamma: float, values: Array, steps: int, noise: Array | float = 0) -> Array:
    """Approximate Q* for the rewards plus `noise`, warm-started from `values`. Untried pairs get -inf."""
    reward = mdp.expected_reward + np.ravel(noise)
    return _run_sweeps(mdp, reward, np.full(len(reward), -np.inf), gamma, values, steps)


def propagate_bonus(mdp: Mdp, model: EmpiricalModel, bonus: Array, gamma: float, steps: int) -> Array:
    """Approximate Q(s, a) = max(bonus(s, a), gamma * E[max Q(s', .)]), of shape (n_states, n_actions)."""
    if model.is_time_aware:
        bonus[model.frontier] = 0
    return _run_sweeps(mdp, np.zeros(bonus.size), bonus.ravel(), gamma, bonus.max(axis=1), steps)


def _run_sweeps(mdp: Mdp, reward: Array, q_floor: Array, gamma: float, values: Array, steps: int) -> Array:
    """Return Q = max(q_floor, reward + γ·P·V) after sweeps from `values`, whose count grows with `steps`.

    `reward` and `q_floor` have shape (n_pairs,), and Q has (n_states, n_actions).
    """
    max_sweeps = max(4, _BACKUPS_PER_STEP * steps // (len(mdp.next_state) + reward.size))
    system = BellmanSystem(mdp.offsets, mdp.next_state, mdp.probability, reward, float(gamma), False)
    q, values = np.empty(mdp.action_mask.shape), np.append(np.where(np.isfinite(values), values, 0), 0)
    sweep_symmetric(system, mdp.action_mask, q_floor, values, q, max_sweeps)
    return q


class CountBasedExplorer:
    """Navigates to the nearest pair with fewer than `quota` visits, as R-max does.

    TD updates correct the exploration values as pairs reach the quota, which avoids replanning.
    """

    def __init__(
        self, mdp: Mdp, model: EmpiricalModel, q: Array, quota: int, rng: np.random.Generator
    ) -> None:
        # One sample determines a pair with one next state, but says little about a pair with many.
        step_sizes = 1 / np.maximum(np.diff(mdp.offsets).reshape(q.shape), 1) ** 2
        visits = model.visits + rng.random(q.shape) / 2  # The noise breaks ties.
        self._initial_rows = np.stack([visits, q, step_sizes, model.deterministic_next_states], axis=1)
        self._state_indices = model.state_indices
        self._rows: dict[int, list[list[float]]] = {}
        self._random = Random(draw_seed(rng))
        self._quota, self._n_actions = quota, model.n_actions
        self._last_step = [0.0], 0, 0.0, float(TERMINAL)

    def select_action(self, state: int, legal: LegalActions) -> int:
        visits, q, step_sizes, next_states = self._rows.get(state) or self._load_row(state)
        action, value = min(legal, key=visits.__getitem__), 1.0
        if visits[action] >= self._quota:
            best = max(legal, key=q.__getitem__)
            action, value = best if q[best] else action, q[best]
        visits[action] += 1
        last_q, last_action, step_size, expected_state = self._last_step
        # An unexpected state after a deterministic pair means that the episode was truncated and reset.
        if expected_state in (TERMINAL, state):
            last_q[last_action] += step_size * (BONUS_DISCOUNT * value - last_q[last_action])
        self._last_step = q, action, step_sizes[action], next_states[action]
        return action

    def _load_row(self, state: int) -> list[list[float]]:
        if (index := self._state_indices.get(state)) is None:
            visits = [self._random.random() / 2 for _ in range(self._n_actions)]
            self._rows[state] = [visits, *([initial] * self._n_actions for initial in (0.0, 1.0, TERMINAL))]
        else:
            self._rows[state] = self._initial_rows[index].tolist()
        return self._rows[state]


class VectorExplorer:
    """Takes a state's least visited action while it is below the quota, and otherwise the greedy action.

    `greedy_actions` has shape (2, len(model.states)). An environment that `is_explorer` uses its second row
    and `quota`, and any other uses its first row and a quota of 1.
    """

    def __init__(
        self,
        model: EmpiricalModel,
        permitted: Array,
        greedy_actions: Array,
        is_explorer: Array,
        quota: int,
        rng: np.random.Generator,
    ) -> None:
        # The states that are not in the model, and TERMINAL, share an additional last row.
        self._rows = np.full(len(permitted) + 1, len(model.states), np.int32)
        self._rows[model.states] = np.arange(len(model.states))
        self._visits = np.pad(np.where(permitted[model.states], model.visits, np.inf), ((0, 1), (0, 0)))
        self._greedy_actions = np.pad(greedy_actions, ((0, 0), (0, 1)), constant_values=NO_ACTION)
        self._is_below_quota = self._visits.min(axis=1) < [[1], [quota]]
        self._is_below_quota |= self._greedy_actions == NO_ACTION
        self._roles, self._quotas = is_explorer.astype(np.intp), np.where(is_explorer, quota, 1)
        self._permitted, self._rng = permitted, rng

    def select_actions(self, states: Array) -> Array:
        rows = self._rows[states]
        actions: Array = self._greedy_actions[self._roles, rows]
        if len(envs := np.flatnonzero(self._is_below_quota[self._roles, rows])):
            rows, greedy = rows[envs], actions[envs]
            visits = np.where(self._permitted[states[envs]], self._visits[rows], np.inf)
            least_visited = (visits + self._rng.random(visits.shape)).argmin(axis=1)  # Noise breaks ties.
            is_greedy = (self._visits[rows, least_visited] >= self._quotas[envs]) & (greedy != NO_ACTION)
            actions[envs] = np.where(is_greedy, greedy, least_visited)
            self._visits[rows, actions[envs]] += 1
            self._visits[-1] = 0
        return actions


class UntriedActionsFirst:
    """Takes each legal action of a state once, in random order, before it defers to another policy."""

    def __init__(self, model: EmpiricalModel, rng: np.random.Generator) -> None:
        self._state_indices, self._visits = model.state_indices, model.visits
        self._untried: dict[int, list[int]] = {}
        self._random = Random(draw_seed(rng))

    def wrap_policy(self, policy: ActionSelector) -> ActionSelector:
        get_untried = self._untried.get

        def select_action(state: int, legal: LegalActions) -> int:
            untried = get_untried(state)
            if untried is None:
                untried = self._untried[state] = self._list_untried(state, legal)
            while untried:
                if (action := untried.pop()) in legal:
                    return action
            return policy(state, legal)

        return select_action

    def _list_untried(self, state: int, legal: LegalActions) -> list[int]:
        index = self._state_indices.get(state)
        untried = [action for action in legal if index is None or not self._visits[index, action]]
        self._random.shuffle(untried)
        return untried
