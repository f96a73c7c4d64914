"""Runs a policy on a simulator and records the transitions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random

import numpy as np

from qdepot.rl.arrays import NO_ACTION, TERMINAL
from qdepot.rl.simulator.protocol import Array, LegalActions, Simulator

ActionSelector = Callable[[int, LegalActions], int]
ProgressCallback = Callable[[], None]

PROGRESS_INTERVAL = 256
"""The number of steps between calls of the progress callback."""
_RESET_COST = 3

STEP_DTYPE = np.dtype(
    [
        ("state", np.int64),
        ("action", np.int64),
        ("next_state", np.int64),
        ("reward", np.float64),
        ("timestep", np.int64),  # from 0, within the episode
        ("done", np.bool_),  # terminated or truncated
    ]
)


def compute_cost(steps: int, episodes: int) -> int:
    """Return the simulation cost in steps. Budgets count this rather than time, for reproducibility."""
    return steps + _RESET_COST * episodes


@dataclass(frozen=True, eq=False)
class SparseQPolicy:
    """A policy for a sorted subset of the states. `q` ranks the alternatives to an action that is masked."""

    states: Array
    q: Array
    """Shape (len(states), n_actions); -inf where there is no estimate."""
    actions: Array
    fallback: Array | None = None
    """For every state, the action to take if none of its legal actions has an estimate, or NO_ACTION."""

    @classmethod
    def from_q(cls, q: Array, states: Array | None = None, actions: Array | None = None) -> "SparseQPolicy":
        """Keep the rows whose action has a value other than NaN or -inf. Row i is `states[i]`, or state i."""
        q = np.where(np.isnan(q), -np.inf, q)
        actions = q.argmax(axis=1) if actions is None else actions
        rows = np.flatnonzero(q[np.arange(len(q)), actions] > -np.inf)
        return cls(rows if states is None else states[rows], q[rows], actions[rows])

    def fill_from(self, other: "SparseQPolicy") -> "SparseQPolicy":
        """Return this policy, extended to the states that only `other` covers."""
        states, rows = np.unique(np.append(self.states, other.states), return_index=True)
        q, actions = np.vstack([self.q, other.q]), np.append(self.actions, other.actions)
        return SparseQPolicy(states, q[rows], actions[rows])


class GreedyActor:
    """Selects the action that serving would. If there is none, takes the fallback or else a random action."""

    def __init__(self, policy: SparseQPolicy, seed: int) -> None:
        self._states, self._q, self._fallback = policy.states, policy.q, policy.fallback
        self._action: dict[int, int] = dict(zip(policy.states.tolist(), policy.actions.tolist(), strict=True))
        self._random = Random(seed)

    def select_action(self, state: int, legal: LegalActions) -> int:
        action = self._action.get(state, NO_ACTION)
        if action in legal:
            return action
        if action != NO_ACTION:
            row = self._q[self._states.searchsorted(state)].tolist()
            if row[action := max(legal, key=row.__getitem__)] > -np.inf:
                return action
        if self._fallback is not None and (action := int(self._fallback[state])) in legal:
            return action
        return self._random.choice(legal)


class RolloutCollector:
    """An episode continues across calls of `collect_steps`, and is truncated after `max_length` steps."""

    def __init__(
        self, simulator: Simulator, seeds: Iterable[int], max_length: int, on_progress: ProgressCallback
    ) -> None:
        """Each reset consumes one of `seeds`. When they are exhausted, resets no longer reseed."""
        self._simulator, self._seeds = simulator, iter(seeds)
        self._max_length, self._on_progress = max_length, on_progress
        self._position: tuple[int, LegalActions, int] = TERMINAL, (), 0

    @property
    def in_episode(self) -> bool:
        return self._position[0] != TERMINAL

    def collect_steps(self, policy: ActionSelector, max_steps: int, max_episodes: int | None = None) -> Array:
        """Return one STEP_DTYPE record per step, until `max_steps` or `max_episodes` is reached."""
        step, last_timestep = self._simulator.step, self._max_length - 1
        state, legal, timestep = self._position
        records, episodes = [], 0
        for step_index in range(max_steps):
            if not step_index % PROGRESS_INTERVAL:
                self._on_progress()
            if state == TERMINAL:
                state, legal = self._simulator.reset(next(self._seeds, None))
                timestep = 0
            action = policy(state, legal)
            next_state, reward, truncated, legal = step(action)
            done = truncated or next_state == TERMINAL or timestep == last_timestep
            records.append((state, action, next_state, reward, timestep, done))
            state = next_state
            timestep += 1
            if done:
                state = TERMINAL
                episodes += 1
                if episodes == max_episodes:
                    break
        self._position = state, legal, timestep
        return np.array(records, STEP_DTYPE)
