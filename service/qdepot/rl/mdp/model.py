"""A finite Markov decision process, with its transitions in compressed sparse row (CSR) form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from qdepot import limits
from qdepot.errors import Invalid
from qdepot.rl.arrays import BoolArray, FloatArray, IndexArray
from qdepot.rl.jit.decorators import jit_kernel


@dataclass(frozen=True, eq=False)
class Mdp:
    """The pair `state * n_actions + action` has the transitions from `offsets[pair]` to `offsets[pair + 1]`.

    A pair with no transitions is illegal, and a state with no legal action is terminal.
    """

    n_states: int
    n_actions: int
    offsets: IndexArray
    next_state: IndexArray
    """(n_transitions,). `n_states` is the terminal index: the transition terminates the episode."""
    probability: FloatArray
    transition_reward: FloatArray | None
    """(n_transitions,), or None to save memory if each reward equals its pair's `expected_reward`."""
    expected_reward: FloatArray
    """(n_states * n_actions,)"""
    start_distribution: FloatArray
    step_limit: int | None = None

    @classmethod
    def from_transitions(
        cls,
        n_states: int,
        n_actions: int,
        *,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike,
        start: ArrayLike,
        step_limit: int | None = None,
    ) -> Self:
        """Build from columns in any row order. Each pair's `probability`, and `start`, are normalised."""
        weights = np.asarray(probability, np.float64)
        pair = np.asarray(state, np.int64) * n_actions + np.asarray(action, np.int64)
        rows: slice | np.ndarray = slice(None) if weights.all() else np.flatnonzero(weights)
        if (pair[1:] < pair[:-1]).any():
            rows = np.argsort(pair, kind="stable")
            rows = rows[weights[rows] > 0]
        offsets = np.zeros(n_states * n_actions + 1, np.uint32)
        offsets[1:] = np.bincount(pair[rows], minlength=n_states * n_actions).cumsum()
        del pair

        targets = np.asarray(next_state)[rows].astype(np.uint32)
        if (max_index := targets.max(initial=0)) >= n_states:
            raise ValueError(f"next_state index {max_index} is outside the range 0 to {n_states - 1}.")
        terminal = np.diff(offsets[::n_actions]) == 0
        targets[np.asarray(terminated, bool)[rows] | terminal[targets]] = n_states
        weights = weights[rows].copy()
        rewards = np.array(np.asarray(reward)[rows], np.float64)
        for extreme in (rewards.min(initial=0), rewards.max(initial=0)):
            if not abs(extreme) <= (limit := limits.MODEL_REWARD_MAGNITUDE):
                raise Invalid(f"The model's reward {extreme:g} is not a number within ±{limit:g}.")
        start = np.asarray(start, np.float64)
        return cls.from_counts(offsets, targets, weights, start / start.sum(), rewards, step_limit=step_limit)

    @classmethod
    def from_counts(
        cls,
        offsets: IndexArray,
        next_state: IndexArray,
        counts: FloatArray,
        start_distribution: FloatArray,
        transition_reward: FloatArray | None = None,
        expected_reward: FloatArray | None = None,
        step_limit: int | None = None,
    ) -> Self:
        """Build the empirical (maximum-likelihood) MDP, with P(s' | s, a) = N(s, a, s') / N(s, a).

        `counts` has shape (n_transitions,) and is normalised in place. Pass one of the two reward arrays.
        """
        n_states, n_pairs = len(start_distribution), len(offsets) - 1
        expected_reward = np.zeros(n_pairs) if expected_reward is None else expected_reward
        _normalise_counts(offsets, counts, transition_reward, expected_reward)
        arrays = offsets, next_state, counts, transition_reward, expected_reward, start_distribution
        return cls(n_states, n_pairs // n_states, *arrays, step_limit)

    @cached_property
    def reward(self) -> FloatArray:
        """(n_transitions,)"""
        if self.transition_reward is None:
            return np.repeat(self.expected_reward, np.diff(self.offsets))
        return self.transition_reward

    @cached_property
    def terminal_transitions(self) -> tuple[IndexArray, FloatArray]:
        """The pair and the reward of each transition that terminates the episode."""
        offsets, pairs = self.predecessors
        pairs = pairs[offsets[-2] :]
        if self.transition_reward is None:
            return pairs, self.expected_reward[pairs]
        return pairs, self.transition_reward[self.next_state == self.n_states]

    @cached_property
    def action_mask(self) -> BoolArray:
        """(n_states, n_actions), True where the action is legal."""
        has_transitions: BoolArray = self.offsets[1:] != self.offsets[:-1]
        return has_transitions.reshape(self.n_states, self.n_actions)

    @cached_property
    def terminal(self) -> BoolArray:
        """(n_states,), True where no action is legal."""
        return np.asarray(np.diff(self.offsets[:: self.n_actions]) == 0)

    @cached_property
    def can_terminate(self) -> bool:
        return bool(self.next_state.max(initial=0) == self.n_states)

    @cached_property
    def deterministic(self) -> bool:
        return len(self.next_state) == int(np.count_nonzero(self.action_mask))

    @cached_property
    def predecessors(self) -> tuple[IndexArray, IndexArray]:
        """The transposed CSR structure: offsets by next state, the terminal index included, and the pairs."""
        return transpose_csr(self.offsets, self.next_state, self.n_states + 1)

    def compute_expectation(self, values: FloatArray, terminal_value: float = 0) -> FloatArray:
        """Return Σ P(s′ | s, a) · values[s′], with shape (n_states, n_actions)."""
        means, values = np.empty(self.action_mask.shape), np.append(values, terminal_value)
        _multiply_csr(self.offsets, self.next_state, self.probability, values, means.ravel())
        return means

    def compute_q_values(self, values: FloatArray, gamma: float) -> FloatArray:
        """Return the Bellman backup r + γ·P·values, with shape (n_states, n_actions); NaN where illegal."""
        q = self.compute_expectation(values)
        q *= gamma
        q += self.expected_reward.reshape(q.shape)
        q[~self.action_mask] = np.nan
        return q

    def compute_start_value(self, values: FloatArray) -> float | None:
        """Return the mean of `values` under the start distribution, or None if it is not finite."""
        states = np.flatnonzero((self.start_distribution > 0) & ~self.terminal)
        mean = float((self.start_distribution[states] * values[states]).sum())
        return mean if np.isfinite(mean) else None


def transpose_csr(offsets: IndexArray, columns: IndexArray, n_columns: int) -> tuple[IndexArray, IndexArray]:
    """Return the offsets by column, and the row of each entry, by a stable counting sort."""
    cursors, rows = np.zeros(n_columns + 2, np.uint32), np.empty_like(columns)
    _sort_by_column(offsets, columns, cursors, rows)
    return cursors[:-1], rows


@jit_kernel
def _normalise_counts(
    offsets: IndexArray, counts: FloatArray, reward: FloatArray | None, expected_reward: FloatArray
) -> None:
    for pair in range(len(expected_reward)):
        total = 0.0
        for transition in range(offsets[pair], offsets[pair + 1]):
            total += counts[transition]
        for transition in range(offsets[pair], offsets[pair + 1]):
            counts[transition] /= total
            if reward is not None:
                expected_reward[pair] += counts[transition] * reward[transition]


@jit_kernel
def _sort_by_column(offsets: IndexArray, columns: IndexArray, cursors: IndexArray, rows: IndexArray) -> None:
    for column in columns:
        cursors[column + 2] += 1
    for index in range(1, len(cursors)):
        cursors[index] += cursors[index - 1]
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            slot = columns[entry] + 1
            rows[cursors[slot]] = row
            cursors[slot] += 1


@jit_kernel
def _multiply_csr(
    offsets: IndexArray, columns: IndexArray, weights: FloatArray, vector: FloatArray, out: FloatArray
) -> None:
    for row in range(len(out)):
        total = 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            total += weights[entry] * vector[columns[entry]]
        out[row] = total
