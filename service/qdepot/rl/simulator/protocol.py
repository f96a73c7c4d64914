"""The simulator interface of the learners. States and actions are row and column indices of a Q-table."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import BoolArray

Array = NDArray[Any]
LegalActions = Sequence[int]


class VectorSimulator(Protocol):
    """Independent copies of a simulator without action masks, which reset themselves after each episode."""

    permitted: BoolArray
    """The actions that may be taken in each state, (n_states, n_actions)."""

    def reset(self, n_envs: int, seed: int | None = None) -> Array:
        """Start an episode in each of `n_envs` environments, and return their states."""

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array]:
        """Return (next_states or TERMINAL, rewards, done, the states in which the next actions are taken).

        The last is TERMINAL for an environment whose next step only resets it, and is not a transition.
        """


class Simulator(Protocol):
    n_states: int
    n_actions: int
    step_limit: int | None
    """The caller must truncate episodes at this length."""
    is_binned: bool
    """Whether a state aggregates observations with different dynamics, so that it is not Markov."""
    is_fork_safe: bool
    """Whether a forked process has an independent copy of the simulator."""
    observed_mask: BoolArray
    """The union of the action masks seen so far, (n_states, n_actions). All False for a state with none."""
    vector: VectorSimulator | None

    def reset(self, seed: int | None = None) -> tuple[int, LegalActions]: ...

    def step(self, action: int) -> tuple[int, float, bool, LegalActions]:
        """Return (next_state or TERMINAL, reward, truncated, the legal actions of next_state)."""


def complete_action_mask(observed_mask: BoolArray) -> BoolArray:
    """Allow every action in the states for which no mask was observed."""
    return observed_mask | ~np.asarray(observed_mask.any(axis=1, keepdims=True))


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed below 2³⁰, since simulators may pass it to libraries that require an int32."""
    return int(rng.integers(2**30))
