"""A model's Bellman equations as a sparse system, and iterative and direct solvers for one policy's."""

from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import FloatArray, IndexArray, IntArray, select_max, select_min, u64
from qdepot.rl.jit import intrinsics
from qdepot.rl.jit.decorators import jit_inline, jit_kernel
from qdepot.rl.mdp.model import Mdp

MAX_SWEEPS = 3000
"""The sweep count after which a direct solver is likely to be faster than further sweeps."""

_SWEEPS_PER_EXTRAPOLATION = 30
_MIN_KRYLOV_SIZE = 2000
_MAX_KRYLOV_STEPS = 300
_PREFETCH_DISTANCE = 16


class BellmanSystem(NamedTuple):
    """CSR rows, each with the value reward + gamma · Σ weight · values[next_state].

    A state has one row per action, or one row under a policy. Values past the states with rows are constant.
    """

    offsets: IndexArray
    next_state: IndexArray
    weight: FloatArray
    reward: FloatArray
    gamma: float
    continuing: bool
    """A continuing task: gamma < 1, and every row's weights sum to 1 over states that have rows."""


def build_bellman_system(mdp: Mdp, order: IndexArray, gamma: float) -> tuple[BellmanSystem, IntArray]:
    """Return the system of the states in `order`, reindexed in that order, and the state of each new index.

    The last index is the terminal index. A continuing task needs no ordering, and keeps its indices.
    """
    continuing = not mdp.can_terminate and gamma < 1 and len(order) > 0
    arrays = mdp.offsets, mdp.next_state, mdp.probability, mdp.expected_reward
    system = BellmanSystem(*arrays, float(gamma), continuing)
    if continuing and len(order) == mdp.n_states:
        return system, np.arange(mdp.n_states + 1)
    is_constant = np.ones(mdp.n_states + 1, bool)
    is_constant[order] = False
    states = np.concatenate([order, np.flatnonzero(is_constant)])
    new_indices = np.empty(len(states), np.uint32)
    new_indices[states] = np.arange(len(states))
    rows = states[: len(order), None] * mdp.n_actions + np.arange(mdp.n_actions)
    system = _select_rows(system, rows.ravel())
    _reindex_states(system, new_indices, 0 if continuing else mdp.n_actions)
    return system, states


class PolicySystem:
    """A contiguous copy of the rows of `source` that the current policy selects."""

    def __init__(self, source: BellmanSystem) -> None:
        self._source, self._rows = source, np.empty(0, np.int64)
        self.system = _select_rows(source, self._rows)

    def update_rows(self, rows: IntArray) -> None:
        """Copy only the changed rows, if each has as many entries as the row that it replaces."""
        previous_rows, self._rows = self._rows, rows
        if len(previous_rows) == len(rows):
            changed = np.flatnonzero(rows != previous_rows)
            if _copy_rows(self._source, rows[changed], self.system, changed):
                return
        self.system = _select_rows(self._source, rows)


def _select_rows(system: BellmanSystem, rows: IntArray) -> BellmanSystem:
    """Return a copy of `rows`. The index -1 selects an empty row."""
    offsets = np.zeros(len(rows) + 1, np.uint32)
    _accumulate_row_lengths(system.offsets, rows, offsets)
    arrays = offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1]), np.zeros(len(rows))
    copy = BellmanSystem(*arrays, system.gamma, system.continuing)
    _copy_rows(system, rows, copy, np.arange(len(rows)))
    return copy


@jit_inline
def prefetch_rows(system: BellmanSystem, rows: IntArray | IndexArray, index: int) -> None:
    """Prefetch ahead of `index` in a loop over scattered `rows`, which has two cache misses per row."""
    if index + 2 * _PREFETCH_DISTANCE < len(rows):
        far, near = rows[u64(index + 2 * _PREFETCH_DISTANCE)], rows[u64(index + _PREFETCH_DISTANCE)]
        intrinsics.prefetch_item(system.offsets, far)
        intrinsics.prefetch_item(system.reward, far)
        for entry in (system.offsets[near], system.offsets[near + 1]):
            intrinsics.prefetch_item(system.next_state, entry)
            intrinsics.prefetch_item(system.weight, entry)


@jit_inline
def compute_row_value(system: BellmanSystem, values: FloatArray, row: int) -> float:
    total, entry, stop = 0.0, u64(system.offsets[u64(row)]), system.offsets[u64(row) + u64(1)]
    while entry < stop:
        total += system.weight[entry] * values[system.next_state[entry]]
        entry += u64(1)
    return float(system.reward[u64(row)] + system.gamma * total)


def run_sweeps(system: BellmanSystem, values: FloatArray, tolerance: float, max_sweeps: int) -> int:
    """Iterative policy evaluation, V ← r + γ·P·V, to a relative `tolerance`. Return the sweep count."""
    if system.continuing:
        return _sweep_macqueen(system, values, tolerance, max_sweeps)
    total = 0
    while total < max_sweeps:
        count = _sweep_gauss_seidel(system, values, tolerance, _SWEEPS_PER_EXTRAPOLATION - 2)
        if count < _SWEEPS_PER_EXTRAPOLATION - 2:
            return total + count
        _extrapolate_aitken(system, values)
        total += _SWEEPS_PER_EXTRAPOLATION
    return total


def solve_linear_system(system: BellmanSystem, values: FloatArray) -> None:
    """Solve (I − γ·P)·V = r into `values`, for a policy whose chain mixes too slowly for sweeps."""
    from scipy import sparse
    from scipy.sparse import linalg

    size = len(system.reward)
    csr = (system.gamma * system.weight, system.next_state, system.offsets)
    weights = sparse.csr_array(csr, (size, len(values)))
    matrix = sparse.eye_array(size, format="csr") - weights[:, :size]
    rhs = system.reward + weights[:, size:] @ values[size:]
    # The LU factors of a large, well-connected system exhaust memory, but BiCGSTAB converges quickly on it.
    if size > _MIN_KRYLOV_SIZE:
        with np.errstate(all="ignore"):
            result, _ = linalg.bicgstab(matrix, rhs, values[:size], rtol=1e-14, maxiter=_MAX_KRYLOV_STEPS)
            if np.abs(matrix @ result - rhs).max() <= 1e-12 * np.abs(result).max() < np.inf:
                values[:size] = result
                return
    values[:size] = linalg.spsolve(matrix.tocsc(), rhs)


def _sweep_macqueen(system: BellmanSystem, values: FloatArray, rtol: float, max_sweeps: int) -> int:
    """In a continuing task the slowest error is constant across states. MacQueen's bounds remove it."""
    current, scratch, count = values[: len(system.reward)], np.empty(len(system.reward)), 0
    while count < max_sweeps:
        min_change, max_change, min_value, max_value = sweep_jacobi(system, current, scratch)
        current, scratch, count = scratch, current, count + 1
        shift = system.gamma / (1 - system.gamma) * (min_change + max_change) / 2
        if (max_change - min_change) / 2 <= rtol * max(abs(min_value + shift), abs(max_value + shift)):
            current += shift
            break
    values[: len(current)] = current
    return count


def _extrapolate_aitken(system: BellmanSystem, values: FloatArray) -> None:
    """Sweep twice. If the change shrinks by one ratio in every state, add the geometric series' remainder."""
    changes = []
    for _ in range(2):
        before = values.copy()
        _sweep_gauss_seidel(system, values, 0.0, 1)
        changes.append(values - before)
    first, second = changes
    argmax = np.abs(first).argmax()
    # With gamma 1, value iteration requires monotonically increasing values.
    if system.gamma < 1 and first[argmax] and 0 < (ratio := second[argmax] / first[argmax]) < 1:  # noqa: SIM102
        if (np.abs(second - ratio * first) <= 0.1 * (1 - ratio) * np.abs(second)).all():
            values += second * (ratio / (1 - ratio))


@jit_kernel
def _accumulate_row_lengths(offsets: IndexArray, rows: IntArray, new_offsets: IndexArray) -> None:
    total = 0
    for index, row in enumerate(rows):
        if row >= 0:
            total += offsets[row + 1] - offsets[row]
        new_offsets[index + 1] = total


@jit_kernel
def _copy_rows(source: BellmanSystem, rows: IntArray, target: BellmanSystem, target_rows: IntArray) -> bool:
    """Return False at the first row whose length differs from that of its target row."""
    for index, row in enumerate(rows):
        prefetch_rows(source, rows, index)
        target_row = u64(target_rows[index])
        slot, slot_stop = u64(target.offsets[target_row]), u64(target.offsets[target_row + u64(1)])
        entry, stop = u64(source.offsets[max(row, 0)]), u64(source.offsets[row + 1])
        if stop - entry != slot_stop - slot:
            return False
        target.reward[target_row] = source.reward[row] if row >= 0 else 0.0
        while entry < stop:
            target.next_state[slot], target.weight[slot] = source.next_state[entry], source.weight[entry]
            entry, slot = entry + u64(1), slot + u64(1)
    return True


@jit_kernel
def _reindex_states(system: BellmanSystem, new_indices: IndexArray, rows_per_state: int) -> None:
    """Unless `rows_per_state` is 0, also eliminate self-loops: v = x + γ·p·v becomes v = x / (1 − γ·p)."""
    offsets, next_state, weight, reward, gamma, _ = system
    for entry in range(len(next_state)):
        next_state[entry] = new_indices[next_state[entry]]
    for row in range(len(reward) if rows_per_state else 0):
        state, loop_weight, exit_weight = row // rows_per_state, 0.0, 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            loop_weight += weight[entry] * (next_state[entry] == state)
            exit_weight += weight[entry] * (next_state[entry] != state)
        divisor = exit_weight + (1 - gamma) * loop_weight
        if loop_weight and divisor:
            reward[row] /= divisor
            for entry in range(offsets[row], offsets[row + 1]):
                weight[entry] *= (next_state[entry] != state) / divisor


@jit_kernel
def _sweep_gauss_seidel(system: BellmanSystem, values: FloatArray, tolerance: float, max_sweeps: int) -> int:
    """With states ordered by distance to termination, one sweep propagates a value along an entire path."""
    for sweep in range(max_sweeps):
        changed = False
        for state in range(len(system.reward)):
            value = compute_row_value(system, values, state)
            if not changed:
                scale = abs(value) + abs(system.reward[state])
                changed = abs(value - values[state]) > tolerance * scale + 1e-300
            values[u64(state)] = value
        if not changed:
            return sweep + 1
    return max_sweeps


@jit_kernel
def sweep_jacobi(system: BellmanSystem, values: FloatArray, out: FloatArray) -> tuple[float, ...]:
    """Write one synchronous sweep to `out`. Return the min and max change, and the min and max new value."""
    min_change, max_change, min_value, max_value = np.inf, -np.inf, np.inf, -np.inf
    for state in range(len(out)):
        value = out[u64(state)] = compute_row_value(system, values, state)
        change = value - values[u64(state)]
        min_change, max_change = select_min(min_change, change), select_max(max_change, change)
        min_value, max_value = select_min(min_value, value), select_max(max_value, value)
    return min_change, max_change, min_value, max_value
