"""Logged transitions grouped by state and action, with their TD target statistics and empirical MDP."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from qdepot.errors import Invalid
from qdepot.rl.arrays import BoolArray, FloatArray, IndexArray, Policy
from qdepot.rl.evaluation.exact import evaluate_mrp
from qdepot.rl.jit.decorators import jit_kernel
from qdepot.rl.mdp.model import Mdp, transpose_csr

CENSORED = -2
"""The next_state of a row whose episode continued unrecorded, presumably as in the pair's other rows."""

Int32Array = NDArray[np.int32]
Float32Array = NDArray[np.float32]

ABSENT_COLUMN: Float32Array = np.empty(0, np.float32)
"""An optional column that the rows do not have. An absent factor is 1."""
_MIN_REPEATED_ROWS = 8


class TargetStatistics(NamedTuple):
    """Weighted moments of the TD target y = r + gamma * V(s'), each of shape (n_states, n_actions)."""

    mean: FloatArray
    """NaN where there are no rows."""
    sum_of_squares: FloatArray
    """n^2 * sum(w^2 (y - mean)^2) / sum(w)^2, with n the effective count. Exactly 0 if all rows agree."""
    kurtosis: Float32Array
    """The fourth central moment over the squared second."""
    mean_root: FloatArray
    """The mean of sqrt(|y|), a measure of scale that a rare large target hardly moves."""


@dataclass(frozen=True, eq=False)
class TransitionDataset:
    """Pair `state * n_actions + action` has the rows `offsets[pair]` to `offsets[pair + 1]`, oldest first."""

    n_actions: int
    offsets: IndexArray
    next_state: Int32Array
    """A state, TERMINAL or CENSORED."""
    reward: FloatArray
    start_distribution: FloatArray
    gamma: float
    weight: Float32Array = field(default_factory=ABSENT_COLUMN.copy)
    discount: Float32Array = field(default_factory=ABSENT_COLUMN.copy)
    """A further discount of each row, at most 1, for transitions of unequal duration."""
    control_variate: Float32Array = field(default_factory=ABSENT_COLUMN.copy)
    """What was subtracted from each reward, times the row's share of its state's weight; empty if nothing."""

    @property
    def n_states(self) -> int:
        return len(self.start_distribution)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_states, self.n_actions

    @cached_property
    def counts(self) -> IndexArray:
        return np.diff(self.offsets).reshape(self.shape)

    @cached_property
    def effective_counts(self) -> FloatArray:
        """Kish's effective sample size, sum(w)^2 / sum(w^2)."""
        if not len(self.weight):
            return self.counts.astype(float)
        squares = self.sum_by_pair(np.square(self.weight, dtype=float))
        return np.asarray(self.total_weights**2 / np.where(squares > 0, squares, 1))

    @cached_property
    def baseline_policy(self) -> Policy:
        """The mode of the behaviour policy."""
        return np.asarray(self.effective_counts.argmax(axis=1))

    @cached_property
    def mean_reward(self) -> FloatArray:
        return self.compute_target_statistics(np.zeros(self.n_states)).mean

    @cached_property
    def reward_scale(self) -> float:
        """A unit in which per-row quantities fit float32."""
        return float(max(self.reward.max(), -self.reward.min())) or 1.0

    @cached_property
    def model_size(self) -> int:
        """An upper bound on the entries of the empirical MDP, which is the cost of one Bellman sweep."""
        return max(int(np.minimum(self.counts, self.n_states).sum()), self.counts.size)

    @cached_property
    def behaviour(self) -> Self:
        """The same rows as one action per state, which is to act as the behaviour policy did."""
        return replace(self, n_actions=1, offsets=self.offsets[:: self.n_actions].copy())

    @cached_property
    def behaviour_values(self) -> FloatArray:
        return evaluate_mrp(self.behaviour.build_mrp(np.zeros(self.n_states, np.int64)), self.gamma)

    @cached_property
    def behaviour_targets(self) -> TargetStatistics:
        return self.compute_target_statistics(self.behaviour_values)

    @property
    def behaviour_advantages(self) -> FloatArray:
        return self.behaviour_targets.mean - self.behaviour_values[:, None]

    @cached_property
    def total_weights(self) -> NDArray[Any]:
        return self.sum_by_pair(self.weight) if len(self.weight) else self.counts

    @cached_property
    def dispersion(self) -> float:
        """The probability that two rows of a pair have different next states (the Gini impurity)."""
        next_state = self.next_state[:1_000_000]
        comparable = (next_state[1:] != CENSORED) & (next_state[:-1] != CENSORED)
        comparable[self.offsets[(self.offsets > 0) & (self.offsets < len(next_state))] - 1] = False
        return float((next_state[1:] != next_state[:-1])[comparable].mean()) if comparable.any() else 0.0

    @cached_property
    def noise_uncertainty(self) -> float:
        """From 1 if no pair has two rows, to 0 once enough rows repeat a pair to show the noise, if any."""
        return max(0, 1 - (len(self.reward) - int(np.count_nonzero(self.counts))) / _MIN_REPEATED_ROWS)

    def sum_by_pair(self, row_values: NDArray[Any]) -> FloatArray:
        sums, is_logged = np.zeros(self.shape), self.counts > 0
        sums[is_logged] = np.add.reduceat(row_values, self.offsets[:-1][is_logged.ravel()], dtype=float)
        return sums

    def count_rows(self, row_mask: BoolArray) -> NDArray[np.int64]:
        pairs = self.offsets.searchsorted(np.flatnonzero(row_mask).astype(np.uint32), side="right") - 1
        return np.bincount(pairs, minlength=self.counts.size).reshape(self.shape)

    def expand_to_rows(self, pair_values: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(pair_values.ravel(), self.counts.ravel())

    def compute_residuals(self, values: FloatArray) -> Float32Array:
        """Return each row's TD target minus its pair's mean, in units of `reward_scale`."""
        residuals = np.zeros(len(self.reward), np.float32)
        self.compute_target_statistics(values, residuals)
        return residuals

    def compute_target_statistics(
        self, values: FloatArray, residuals: Float32Array = ABSENT_COLUMN
    ) -> TargetStatistics:
        """`values` has shape (n_states,). `residuals`, if given, receives (y - mean) / reward_scale."""
        finite = np.isfinite(values)
        bootstrap = self.gamma * np.append(np.where(finite, values, values[finite].min(initial=0)), [0, 0])
        statistics = TargetStatistics(
            np.full(self.shape, np.nan),
            np.zeros(self.shape),
            np.zeros(self.shape, np.float32),
            np.zeros(self.shape),
        )
        rows = self.offsets, self.next_state, self.reward, self.weight, self.discount
        outputs: Any = tuple(array.ravel() for array in statistics)
        _accumulate_targets(*rows, bootstrap, outputs, residuals, 1 / self.reward_scale)
        if not np.isfinite(statistics.sum_of_squares).all():
            raise Invalid("The values overflow float64. Scale the rewards down or lower gamma.")
        return statistics

    def build_mdp(self, allowed: BoolArray, rewards: FloatArray) -> Mdp:
        """Return the empirical MDP of the `allowed` pairs, with `rewards` of shape (n_states, n_actions)."""
        return self._build_model(np.arange(allowed.size), allowed.ravel(), rewards.ravel())

    def build_mrp(self, policy: Policy, rewards: FloatArray | None = None) -> Mdp:
        """Return the Markov reward process of `policy`, whose actions must be logged ones."""
        pairs = np.arange(self.n_states) * self.n_actions + np.maximum(policy, 0)
        rewards = self.mean_reward if rewards is None else rewards
        return self._build_model(pairs, self.counts.ravel()[pairs] > 0, rewards.ravel()[pairs])

    def _build_model(self, pairs: NDArray[Any], allowed: BoolArray, rewards: FloatArray) -> Mdp:
        first = self.offsets[pairs]
        stop = np.where(allowed, self.offsets[pairs + 1], first)
        # Pages that are never written cost no memory, so the capacity can be the worst case.
        capacity = int((stop - first).sum()) + len(pairs)
        offsets, slots = np.zeros(len(pairs) + 1, np.uint32), np.full(self.n_states + 1, -1)
        next_state, counts = np.empty(capacity, np.uint32), np.empty(capacity)
        rows = self.next_state, self.weight, self.discount
        size = _count_transitions(first, stop, *rows, slots, offsets, next_state, counts)
        return Mdp.from_counts(
            offsets,
            next_state[:size],
            counts[:size],
            self.start_distribution,
            expected_reward=np.where(allowed, rewards, 0),
        )


def group_rows(pair: Int32Array, n_pairs: int) -> tuple[IndexArray, IndexArray]:
    """Return the offsets of each pair, and the stable permutation that sorts the rows by pair."""
    return transpose_csr(
        np.arange(len(pair) + 1, dtype=np.uint32), pair.astype(np.int32, copy=False).view(np.uint32), n_pairs
    )


@jit_kernel
def _accumulate_targets(
    offsets: IndexArray,
    next_state: Int32Array,
    reward: FloatArray,
    weight: Float32Array,
    discount: Float32Array,
    bootstrap: FloatArray,
    outputs: tuple[FloatArray, FloatArray, Float32Array, FloatArray],
    residuals: Float32Array,
    inverse_scale: float,
) -> None:
    mean, sum_of_squares, kurtosis, mean_root = outputs
    for pair in range(len(mean)):
        total, total_squared, observed, reward_sum, value_sum = 0.0, 0.0, 0.0, 0.0, 0.0
        for row in range(offsets[pair], offsets[pair + 1]):
            w = np.float64(weight[row]) if len(weight) else 1.0
            total += w
            total_squared += w * w
            observed += w * (next_state[row] != CENSORED)
            reward_sum += w * reward[row]
            value_sum += w * bootstrap[next_state[row]] * (discount[row] if len(discount) else 1.0)
        if not total:
            continue
        mean_value = value_sum / observed if observed else 0.0
        centre, squares, fourth, root_sum = reward_sum / total + mean_value, 0.0, 0.0, 0.0
        for row in range(offsets[pair], offsets[pair + 1]):
            w = np.float64(weight[row]) if len(weight) else 1.0
            value = bootstrap[next_state[row]] * (discount[row] if len(discount) else 1.0)
            residual = reward[row] + (mean_value if next_state[row] == CENSORED else value) - centre
            squares += (w * residual) ** 2
            fourth += w * w * (residual * inverse_scale) ** 4
            root_sum += w * np.sqrt(abs(centre + residual))
            if len(residuals):
                residuals[row] = residual * inverse_scale
        mean[pair], mean_root[pair] = centre, root_sum / total
        if np.sqrt(squares / total_squared) > 1e-11 * (abs(reward_sum) / total + abs(mean_value)):
            sum_of_squares[pair] = squares * (total / total_squared) ** 2
            kurtosis[pair] = fourth * total_squared / (squares * inverse_scale**2) ** 2


@jit_kernel
def _count_transitions(
    first: IndexArray,
    stop: IndexArray,
    next_state: Int32Array,
    weight: Float32Array,
    discount: Float32Array,
    slots: NDArray[np.int64],
    offsets: IndexArray,
    targets: IndexArray,
    counts: FloatArray,
) -> int:
    """Sum the weights of each range of rows by next state; `discount` diverts weight to termination."""
    terminal, size = len(slots) - 1, 0
    for pair in range(len(first)):
        begin, terminal_weight = size, 0.0
        for row in range(first[pair], stop[pair]):
            target, w = next_state[row], np.float64(weight[row]) if len(weight) else 1.0
            if target >= 0 and w:
                continuing_weight = w * (discount[row] if len(discount) else 1.0)
                if slots[target] < begin:
                    slots[target], targets[size], counts[size] = size, target, 0
                    size += 1
                counts[slots[target]] += continuing_weight
                terminal_weight += w - continuing_weight
            elif target != CENSORED:
                terminal_weight += w
        if terminal_weight or (stop[pair] > first[pair] and size == begin):
            targets[size], counts[size] = terminal, terminal_weight if terminal_weight else 1.0
            size += 1
        offsets[pair + 1] = size
    return size
