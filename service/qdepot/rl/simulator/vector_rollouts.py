"""Runs a policy on many copies of a simulator at once, and records the transitions."""

from collections.abc import Callable

import numpy as np

from qdepot.rl.arrays import NO_ACTION, TERMINAL
from qdepot.rl.simulator.protocol import Array, VectorSimulator
from qdepot.rl.simulator.rollouts import STEP_DTYPE, ProgressCallback, SparseQPolicy

VectorActionSelector = Callable[[Array], Array]
"""Maps the state of each environment to its action. The action in TERMINAL is ignored, but must be valid."""

MIN_ENVS, MAX_ENVS = 16, 1024
"""With fewer than MIN_ENVS environments, the overhead of array operations exceeds their benefit."""
_PROGRESS_INTERVAL = 16


class VectorGreedyActor:
    """The vectorized form of GreedyActor."""

    def __init__(self, policy: SparseQPolicy, simulator: VectorSimulator, seed: int) -> None:
        self._permitted, self._fallback = simulator.permitted, policy.fallback
        self._rng = np.random.default_rng(seed)
        q = np.where(self._permitted[policy.states], policy.q, -np.inf)
        is_permitted = self._permitted[policy.states, policy.actions]
        alternatives = np.where(q.max(axis=1) > -np.inf, q.argmax(axis=1), NO_ACTION)
        self._actions = np.full(len(self._permitted) + 1, NO_ACTION)
        self._actions[policy.states] = np.where(is_permitted, policy.actions, alternatives)
        self._actions[TERMINAL] = 0

    def select_actions(self, states: Array) -> Array:
        actions: Array = self._actions[states]
        if len(missing := np.flatnonzero(actions == NO_ACTION)):
            permitted = self._permitted[states[missing]]
            drawn = (self._rng.random(permitted.shape) + permitted).argmax(axis=1)
            fallback = NO_ACTION if self._fallback is None else self._fallback[states[missing]]
            actions[missing] = np.where(fallback == NO_ACTION, drawn, fallback)
        return actions


class VectorRolloutCollector:
    """Episodes continue across calls, and are truncated after `max_length` steps."""

    def __init__(
        self,
        simulator: VectorSimulator,
        n_envs: int,
        seed: int,
        max_length: int,
        on_progress: ProgressCallback,
    ) -> None:
        self._simulator, self._max_length, self._on_progress = simulator, max_length, on_progress
        self._states, self._timesteps = simulator.reset(n_envs, seed), np.zeros(n_envs, np.int64)

    def collect_steps(self, policy: VectorActionSelector, min_steps: int) -> tuple[Array, Array]:
        """Return at least `min_steps` STEP_DTYPE records, and the environment index of each."""
        n_envs = len(self._states)
        columns: list[tuple[Array, ...]] = []
        step_count = 0
        while step_count < min_steps:
            if self._timesteps.min() >= self._max_length:  # A single environment cannot be reset on demand.
                self._states, self._timesteps = self._simulator.reset(n_envs), np.zeros(n_envs, np.int64)
            step_count += int(np.count_nonzero(self._is_recorded(self._states, self._timesteps)))
            columns.append(self._step_envs(policy, len(columns)))
        records = _stack_records(columns)
        indices = np.flatnonzero(self._is_recorded(records["state"], records["timestep"]))
        return records.ravel().take(indices), indices % n_envs

    def collect_first_episodes(self, policy: VectorActionSelector) -> Array:
        """Return each environment's first episode. Later episodes would over-represent the short ones."""
        columns: list[tuple[Array, ...]] = []
        is_finished = np.zeros(len(self._states), bool)
        while not is_finished.all():
            columns.append(self._step_envs(policy, len(columns)))
            is_finished |= columns[-1][-1]
        records = _stack_records(columns).T
        return np.asarray(records[np.arange(len(columns)) <= records["done"].argmax(axis=1)[:, None]])

    def _is_recorded(self, states: Array, timesteps: Array) -> Array:
        """Exclude the steps that only reset an environment, and those after a truncation at `max_length`."""
        return np.asarray((states != TERMINAL) & (timesteps < self._max_length))

    def _step_envs(self, policy: VectorActionSelector, step_index: int) -> tuple[Array, ...]:
        """Return one array for each field of STEP_DTYPE."""
        if not step_index % _PROGRESS_INTERVAL:
            self._on_progress()
        states, timesteps = self._states, self._timesteps
        actions = policy(states)
        next_states, rewards, done, self._states = self._simulator.step(actions)
        self._timesteps = np.where(done | (states == TERMINAL), 0, timesteps + 1)
        return states, actions, next_states, rewards, timesteps, done | (timesteps == self._max_length - 1)


def _stack_records(columns: list[tuple[Array, ...]]) -> Array:
    """Return STEP_DTYPE records with shape (len(columns), n_envs)."""
    records = np.empty((len(columns), len(columns[0][0])), STEP_DTYPE)
    for name, arrays in zip(STEP_DTYPE.names or (), zip(*columns, strict=True), strict=True):
        records[name] = arrays
    return records
