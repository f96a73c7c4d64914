"""The Bellman optimality sweeps of value iteration: V(s) ← max over a of r(s, a) + γ·Σ P(s′ | s, a)·V(s′)."""

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IndexArray, Policy, find_first_index, select_max, u64
from qdepot.rl.dp.bellman import BellmanSystem, compute_row_value, prefetch_rows, sweep_jacobi
from qdepot.rl.jit.decorators import jit_inline, jit_kernel, jit_nonallocating

MIN_RELATIVE_GAIN = 1e-13
"""A smaller relative improvement may be rounding error, and does not change the policy."""


class GaussSeidelImprovement:
    """Updates `values` and `policy` in place, so that each state uses the new values of earlier states."""

    def __init__(self, system: BellmanSystem, allowed: BoolArray, values: FloatArray, policy: Policy) -> None:
        self._system, self._allowed, self._values, self._policy = system, allowed, values, policy

    def improve_policy(self, policy_system: BellmanSystem) -> tuple[float, int]:
        """Sweep once. Return the maximum relative change of a value, and the number of changed actions."""
        return _sweep_greedy(self._system, policy_system, self._allowed, self._values, self._policy)


class ActionEliminationImprovement(GaussSeidelImprovement):
    """Jacobi sweeps with temporary action elimination, for a continuing task.

    All values then change by similar amounts, so upper bounds exclude most actions without evaluating them.
    """

    def __init__(self, system: BellmanSystem, allowed: BoolArray, values: FloatArray, policy: Policy) -> None:
        super().__init__(system, allowed, values, policy)
        self._previous = values[: len(policy)].copy()
        self._candidates = np.empty(allowed.size, np.uint32)
        self._bounds = np.where(allowed.ravel(), np.inf, -np.inf)
        self._drift = 0.0
        """The Q-value of a row is at most `_bounds[row] + _drift`."""

    def improve_policy(self, policy_system: BellmanSystem) -> tuple[float, int]:
        system, policy, previous = self._system, self._policy, self._previous
        values = self._values[: len(policy)]
        self._drift += system.gamma * np.subtract(values, previous, out=previous).max()
        previous[:] = values
        sweep_jacobi(policy_system, previous, values)
        bounds, max_bootstrap = (self._bounds, self._drift), system.gamma * previous.max()
        count = _list_candidate_rows(system.reward, *bounds, max_bootstrap, values, policy, self._candidates)
        rows = self._candidates[:count]
        return _evaluate_candidate_rows(system, policy_system.reward, rows, *bounds, previous, values, policy)


@jit_inline
def _compute_scale(value: float, reward: float) -> float:
    return abs(value) + abs(reward) + 1e-290


@jit_inline
def _update_residual(residual: float, change: float, scale: float) -> float:
    return abs(change) / scale if abs(change) > residual * scale else residual


@jit_inline
def _back_up_state(
    system: BellmanSystem, allowed: BoolArray, values: FloatArray, state: int, q_row: FloatArray
) -> float:
    """Write the Q-values of `state` to `q_row`, with -inf where not `allowed`, and return their maximum."""
    best = -np.inf
    for action in range(len(q_row)):
        q = compute_row_value(system, values, state * len(q_row) + action)
        q = q_row[action] = q if allowed[u64(state), action] else -np.inf
        best = select_max(best, q)
    return best


@jit_kernel
def _sweep_greedy(
    system: BellmanSystem, current: BellmanSystem, allowed: BoolArray, values: FloatArray, policy: Policy
) -> tuple[float, int]:
    q_row, residual, n_changed = np.empty(allowed.shape[1]), 0.0, 0
    for index in range(len(policy)):
        state = u64(index)
        value = compute_row_value(current, values, state)
        scale = _compute_scale(value, current.reward[state])
        best = _back_up_state(system, allowed, values, index, q_row)
        if best - value > MIN_RELATIVE_GAIN * scale:
            value, policy[state], n_changed = best, find_first_index(best, q_row), n_changed + 1
        residual = _update_residual(residual, value - values[state], scale)
        values[state] = value
    return residual, n_changed


@jit_kernel
def _list_candidate_rows(
    reward: FloatArray,
    bounds: FloatArray,
    drift: float,
    max_bootstrap: float,
    values: FloatArray,
    policy: Policy,
    candidates: IndexArray,
) -> int:
    """List the rows that may exceed their state's value, so they can be prefetched. Return their count."""
    n_actions, count = len(reward) // len(values), 0
    for state in range(len(values)):
        value, policy_row = values[state], state * n_actions + policy[state]
        for row in range(state * n_actions, (state + 1) * n_actions):
            candidates[u64(count)] = row
            may_improve = (bounds[u64(row)] > value - drift) & (reward[u64(row)] > value - max_bootstrap)
            count += may_improve & (row != policy_row)
    return count


@jit_kernel
def _evaluate_candidate_rows(
    system: BellmanSystem,
    policy_reward: FloatArray,
    candidates: IndexArray,
    bounds: FloatArray,
    drift: float,
    previous: FloatArray,
    values: FloatArray,
    policy: Policy,
) -> tuple[float, int]:
    n_actions, residual, n_changed, last_changed = np.uint32(len(bounds) // len(values)), 0.0, 0, -1
    candidate_q = np.empty(len(candidates))
    for index, row in enumerate(candidates):
        prefetch_rows(system, candidates, index)
        candidate_q[u64(index)] = q = compute_row_value(system, previous, row)
        bounds[row] = q - drift
    for index, row in enumerate(candidates):
        state, q = int(np.int64(row // n_actions)), candidate_q[u64(index)]
        if q - values[state] > MIN_RELATIVE_GAIN * _compute_scale(values[state], policy_reward[state]):
            values[state], policy[state] = q, row % n_actions
            n_changed, last_changed = n_changed + (state != last_changed), state
    for index, value in enumerate(values):
        scale = _compute_scale(value, policy_reward[u64(index)])
        residual = _update_residual(residual, value - previous[u64(index)], scale)
    return residual, n_changed


@jit_nonallocating
def sweep_symmetric(
    system: BellmanSystem,
    allowed: BoolArray,
    q_floor: FloatArray,
    values: FloatArray,
    q: FloatArray,
    max_sweeps: int,
) -> None:
    """Symmetric Gauss-Seidel: update `values` and `q` in place, reversing the state order at each sweep."""
    n_states, n_actions = q.shape
    for sweep in range(max_sweeps):
        changed = False
        for index in range(n_states):
            state = index if sweep % 2 else n_states - 1 - index
            best = _back_up_state(system, allowed, values, state, q[state])
            for action in range(n_actions):
                floor = q_floor[u64(state * n_actions + action)]
                q[state, action], best = select_max(floor, q[state, action]), select_max(floor, best)
            if best > -np.inf:
                changed |= abs(best - values[state]) > 1e-4 * abs(best)
                values[state] = best
        if not changed:
            break
