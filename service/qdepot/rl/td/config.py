"""The configuration of the temporal-difference learners, with every default already resolved.

The types that are passed to kernels are named tuples, because numba does not accept dataclasses.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import FloatArray
from qdepot.rl.td.schedules import ScheduleConfig

UNLIMITED = 2**62


class TdConfig(NamedTuple):
    rule: int
    """A value of `update_rules.RULES`."""
    gamma: float
    alpha: ScheduleConfig
    epsilon: ScheduleConfig
    by_episodes: bool
    """Whether time schedules count episodes rather than steps."""


class EpisodeConfig(NamedTuple):
    n_envs: int
    """The number of parallel episodes. They share one table, and the CPU overlaps their memory loads."""
    max_steps: int
    """The length at which an episode is truncated."""
    max_episodes: int
    exploring_starts: bool
    """Start from each state-action pair in turn, rather than from the start distribution."""
    quasi_monte_carlo: bool


@dataclass(frozen=True)
class ModelTrainingConfig:
    td: TdConfig
    episodes: EpisodeConfig
    initial_q: FloatArray | float
    max_steps: int
    """The step budget or, with `until_converged`, the step count at which an unconverged run stops."""
    until_converged: bool
    steps_per_pass: int
    """The approximate number of steps in which exploring starts cover every state-action pair."""
    steps_per_report: int


@dataclass(frozen=True, eq=False)
class WarmStart:
    """The Q-values (NaN where unknown) and visit counts to start from, each (n_states, n_actions)."""

    q: FloatArray
    visits: NDArray[np.integer[Any]]


def make_initial_q(initial_q: str | float, shape: tuple[int, int], seed: int) -> FloatArray | float:
    if initial_q == "random":
        return np.random.default_rng([seed, 1]).random(shape)
    return 0.0 if initial_q == "zeros" else float(initial_q)


def seed_rng(seed: int) -> np.uint64:
    """Return the initial state for `update_rules.advance_rng`."""
    return np.uint64(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
