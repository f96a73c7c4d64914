"""The input of offline learning: a log's rows in their own order, and what is known about them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import FloatArray
from qdepot.rl.offline.association import Covariate
from qdepot.rl.offline.dataset import Float32Array, Int32Array

_UNRANDOMIZED_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class LoggedRows:
    """Each array has shape (n_rows,), except `start_distribution`, which has shape (n_states,)."""

    n_actions: int
    state: Int32Array
    action: Int32Array
    next_state: Int32Array
    """A state, TERMINAL or CENSORED."""
    reward: FloatArray
    start_distribution: FloatArray
    gamma: float
    propensity: NDArray[Any] | None = None
    """NaN where it was not logged."""
    time: FloatArray | None = None
    """By default, the order of the rows."""
    discount: NDArray[Any] | None = None
    """A further factor of at most 1 on each row's next value."""
    control_variate: FloatArray | None = None
    """Subtracted from the rewards, after centring within each state."""
    covariates: dict[str, Covariate] = field(default_factory=dict)
    """Always adjusted for."""
    candidate_covariates: dict[str, Covariate] = field(default_factory=dict)
    """Adjusted for where they predict the TD target, as time is."""
    half_life: float | None = None
    """In rows, or with `half_life_is_span` in the units of `time`. By default it is chosen by validation."""
    half_life_is_span: bool = False
    has_horizon: bool = False
    """Whether planning is for a fixed number of steps, so that the task is never a continuing one."""
    episode_length: float = 1
    """The mean number of consecutive rows that come from one unit, and so may be correlated."""
    is_regression_only: bool = False
    """Adjust with no inverse propensities, which suffices if actions depended only on known columns."""

    def compute_randomization_weights(self) -> Float32Array | None:
        """Without inverse propensities, discount a deterministic rule's rows, which may be confounded."""
        if not self.is_regression_only or self.propensity is None or not (self.propensity == 1).any():
            return None
        return np.where(self.propensity == 1, _UNRANDOMIZED_WEIGHT, 1).astype(np.float32)

    def take_rows(self, indices: NDArray[Any]) -> Self:
        """Return a sample of the rows, which spans the same period of time. `indices` must ascend."""
        if len(indices) == len(self.reward):
            return self
        names = (
            "state",
            "action",
            "next_state",
            "reward",
            "propensity",
            "time",
            "discount",
            "control_variate",
        )
        changes = {name: array[indices] for name in names if (array := getattr(self, name)) is not None}
        for name in ("covariates", "candidate_covariates"):
            changes[name] = {key: column.take_rows(indices) for key, column in getattr(self, name).items()}
        if self.half_life and not self.half_life_is_span:
            changes["half_life"] = self.half_life * len(indices) / len(self.reward)
        return replace(self, **changes)
