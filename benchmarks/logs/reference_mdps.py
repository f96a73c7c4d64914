"""Reference MDPs: they generate logs, and evaluate the learned policies exactly."""

from bisect import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import poisson

from qdepot.data.transitions import CategoricalColumn, Transitions
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import TERMINAL
from qdepot.schemas.training import TrainRequest
from qdepot.training.transitions import train_on_transitions
from qdepot.training.types import TrainingInput, TrainingResult

Outcomes = Callable[[int, int], Iterable[tuple[float, int, float]]]
"""Maps a state and an action to (probability, next state or TERMINAL, reward) for each outcome."""


@dataclass(frozen=True, eq=False)
class ReferenceMdp:
    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    """These three have shape (n_states, n_actions, n_outcomes)."""
    baseline_policy: np.ndarray
    """The behaviour policy is epsilon-greedy around these actions."""
    epsilon: float = 0.3
    noise: float = 0
    gamma: float = 0.99
    action_probabilities: np.ndarray | None = None
    """A behaviour policy that replaces the epsilon-greedy one."""
    start_state: int | None = None
    """By default, episodes start in every state alike."""
    state_shape: tuple[int, ...] | None = None
    """The sizes of the state's features, if it has several."""

    @classmethod
    def from_outcomes(
        cls, n_actions: int, list_outcomes: Outcomes, baseline_policy: Iterable[int], **settings: Any
    ) -> "ReferenceMdp":
        actions = np.array(list(baseline_policy))
        listed = [[list(list_outcomes(s, a)) for a in range(n_actions)] for s in range(len(actions))]
        width = max(len(pair) for state in listed for pair in state)
        cells = np.array(
            [[pair + [(0, TERMINAL, 0)] * (width - len(pair)) for pair in state] for state in listed]
        )
        probability = cells[..., 0] / cells[..., 0].sum(axis=2, keepdims=True)
        return cls(probability, cells[..., 1].astype(int), cells[..., 2], actions, **settings)

    @property
    def shape(self) -> tuple[int, int]:
        return self.probability.shape[:2]

    @property
    def behaviour(self) -> np.ndarray:
        if self.action_probabilities is not None:
            return self.action_probabilities
        return np.eye(self.shape[1])[self.baseline_policy] * (1 - self.epsilon) + self.epsilon / self.shape[1]

    def compute_values(self, policy: np.ndarray) -> np.ndarray:
        """`policy` holds an action, or a row of action probabilities, for each state."""
        action_probabilities = np.eye(self.shape[1])[policy] if policy.ndim == 1 else policy
        weight, size = action_probabilities[..., None] * self.probability, self.shape[0]
        transition_matrix = np.zeros((size, size + 1))
        np.add.at(transition_matrix, (np.arange(size)[:, None, None], self.next_state), weight)
        return np.linalg.solve(
            np.eye(size) - self.gamma * transition_matrix[:, :-1], (weight * self.reward).sum((1, 2))
        )

    def compute_mean_value(self, policy: np.ndarray) -> float:
        values = self.compute_values(policy)
        return float(values.mean() if self.start_state is None else values[self.start_state])

    @cached_property
    def optimal_policy(self) -> np.ndarray:
        policy = self.baseline_policy
        for _ in range(100):
            after = np.append(self.compute_values(policy), 0)[self.next_state]
            policy, before = (self.probability * (self.reward + self.gamma * after)).sum(2).argmax(1), policy
            if (policy == before).all():
                break
        return policy

    def get_served_policy(self, table: QTable) -> np.ndarray:
        """Return the table's actions, and the baseline action where it has none."""
        policy, actions = self.baseline_policy.copy(), np.array(table.action_labels)
        has_action = table.policy >= 0
        policy[np.array(table.states.decode())[has_action]] = actions[table.policy[has_action]]
        return policy

    def sample_log(self, n_rows: int, seed: int) -> Transitions:
        rng = np.random.default_rng(seed)
        by_action, by_outcome = self.behaviour.cumsum(1)[:, :-1].tolist(), self.probability.cumsum(2).tolist()
        next_states, taken, state = self.next_state.tolist(), [], TERMINAL
        for first, second, third in rng.random((n_rows, 3)).tolist():
            if state == TERMINAL:
                state = int(first * self.shape[0]) if self.start_state is None else self.start_state
            action = bisect(by_action[state], second)
            outcome = bisect(by_outcome[state][action], third * (1 - 1e-12))
            taken.append((state, action, outcome))
            state = next_states[state][action][outcome]
        cells = tuple(np.array(taken).T)
        terminated = self.next_state[cells] == TERMINAL
        reward = self.reward[cells] + self.noise * rng.standard_normal(n_rows)
        next_state = np.where(terminated, cells[0], self.next_state[cells])
        return make_transitions(
            cells[0],
            cells[1],
            reward,
            next_state,
            terminated if (self.next_state == TERMINAL).any() else None,
        )


def train_policy(
    transitions: Transitions, seed: int = 0, previous: QTable | None = None, **request: object
) -> TrainingResult:
    return train_on_transitions(
        transitions, TrainingInput(TrainRequest(dataset="rows", **request), seed, previous)
    )


def make_transitions(state, action, reward, next_state, terminated=None) -> Transitions:
    labels, codes = np.unique(np.stack([state, next_state]), return_inverse=True)
    states, next_states = (CategoricalColumn(labels, side.astype(np.int32)) for side in codes)
    actions, action_codes = np.unique(action, return_inverse=True)
    chosen = CategoricalColumn(actions, action_codes.astype(np.int32))
    return Transitions((None,), (states,), chosen, np.asarray(reward, float), (next_states,), terminated)


def make_inventory_mdp(
    capacity: int = 20, mean_demand: float = 4, max_order: int = 10, up_to: int = 4
) -> ReferenceMdp:
    """Inventory with no lead time and lost sales. The baseline orders up to `up_to` every day."""

    def list_outcomes(stock: int, order: int):
        available = min(capacity, stock + order)
        for demand, probability in enumerate(poisson.pmf(range(int(4 * mean_demand)), mean_demand)):
            sold = min(available, demand)
            yield (
                probability,
                available - sold,
                5 * sold - 2 * order - 4 * (order > 0) - 0.2 * (available - sold),
            )

    return ReferenceMdp.from_outcomes(
        max_order + 1, list_outcomes, [max(0, up_to - stock) for stock in range(capacity + 1)]
    )


def make_payment_mdp() -> ReferenceMdp:
    """A state is an amount and an attempt. The actions give up, or retry in an hour, a day or three days."""

    def list_outcomes(state: int, action: int):
        amount, attempt = (5, 40, 300)[state // 4], state % 4
        if action == 0:
            return [(1, TERMINAL, 0)]
        p_success, fee = (
            (0.08, 0.25, 0.32)[action - 1] * 0.7**attempt,
            1 + amount * (0, 0.01, 0.04)[action - 1],
        )
        return [
            (p_success, TERMINAL, amount - fee),
            (1 - p_success, TERMINAL if attempt == 3 else state + 1, -fee),
        ]

    return ReferenceMdp.from_outcomes(4, list_outcomes, [1] * 12, gamma=1)


def make_repair_mdp() -> ReferenceMdp:
    """The state is wear. The actions are run, service and replace; the baseline replaces at maximum wear."""

    def list_outcomes(wear: int, action: int):
        if action == 0:
            p_failure = 0.004 * wear**2
            worn = min(9, wear + 1)
            return [
                (p_failure, 0, -120),
                ((1 - p_failure) * 0.6, wear, -wear),
                ((1 - p_failure) * 0.4, worn, -wear),
            ]
        return [(0.8, max(0, wear - 3), -14), (0.2, wear, -14)] if action == 1 else [(1, 0, -40)]

    return ReferenceMdp.from_outcomes(3, list_outcomes, [0] * 9 + [2])


def make_routing_mdp(side: int = 6) -> ReferenceMdp:
    """Shortest path on a grid with random delays. The baseline goes right and then down."""
    delay = np.random.default_rng(1).uniform(1, 6, (side * side, 4))

    def list_outcomes(state: int, action: int):
        row, column = np.clip(
            np.add(divmod(state, side), [(0, 1), (1, 0), (0, -1), (-1, 0)][action]), 0, side - 1
        )
        destination = TERMINAL if row == column == side - 1 else row * side + column
        return [(0.85, destination, -delay[state, action]), (0.15, destination, -4 * delay[state, action])]

    return ReferenceMdp.from_outcomes(
        4, list_outcomes, [int(state % side == side - 1) for state in range(side * side - 1)], gamma=1
    )


def make_random_mdp(states: int = 30, actions: int = 4, seed: int = 0) -> ReferenceMdp:
    rng = np.random.default_rng(seed)

    def list_outcomes(state: int, action: int):
        return zip(rng.dirichlet([1] * 4), rng.choice(states, 4), [rng.random()] * 4, strict=True)

    return ReferenceMdp.from_outcomes(
        actions, list_outcomes, rng.choice(actions, states), noise=0.5, gamma=0.95
    )


def make_rare_loss_mdp() -> ReferenceMdp:
    """Action 1 usually has the higher reward, but has the lower mean. The baseline is optimal."""

    def list_outcomes(state: int, action: int):
        return [(0.98, TERMINAL, 2), (0.02, TERMINAL, -200)] if action else [(1, TERMINAL, 1)]

    return ReferenceMdp.from_outcomes(2, list_outcomes, [0] * 10)


def make_noise_mdp() -> ReferenceMdp:
    """All rewards are zero-mean noise, so every policy has value 0."""
    return replace(make_random_mdp(20, 5), reward=np.zeros((20, 5, 4)), noise=1, gamma=0.9)


def make_near_optimal(mdp: ReferenceMdp) -> ReferenceMdp:
    return replace(mdp, baseline_policy=mdp.optimal_policy, epsilon=0.1)
