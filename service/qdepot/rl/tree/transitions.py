"""The input of the tree learner."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IntArray

_COLUMN_FIELDS = ("is_categorical", "covariate_is_categorical")


@dataclass(frozen=True)
class RawTransitions:
    """Logged rows. In a matrix, NaN is null, and a category or boolean is a non-negative integer code."""

    features: FloatArray
    """Shape (n_rows, n_features)."""
    is_categorical: BoolArray
    actions: IntArray
    rewards: FloatArray
    action_count: int
    next_features: FloatArray | None = None
    """None for a one-step problem. The values in terminated rows have no effect."""
    terminated: BoolArray | None = None
    episode_ids: IntArray | None = None
    """Validation holds out whole episodes. By default each row is an episode."""
    stages: IntArray | None = None
    """Shape (n_rows, 2): how far into its episode each row is, and its next state. See `StageCalibration`."""
    covariates: FloatArray | None = None
    """Shape (n_rows, n_covariates). The model adjusts for them; the tree does not split on them."""
    covariate_is_categorical: BoolArray | None = None
    propensities: FloatArray | None = None
    """The probability of the logged action; NaN where it is unknown."""
    is_regression_only: bool = False
    """Fit the model with no importance weights."""
    weights: FloatArray | None = None
    discounts: FloatArray | None = None
    """The discount of each row's next state, in place of gamma."""
    action_mask: BoolArray | None = None
    """The permitted actions, with shape (n_rows, n_actions), as is `next_action_mask`."""
    next_action_mask: BoolArray | None = None
    thresholds: dict[int, list[float]] = field(default_factory=dict)
    """By feature, the numbers at which `action_mask` changes."""

    def __post_init__(self) -> None:
        row_count = len(self.actions)
        if row_count == 0:
            raise ValueError("actions is empty; at least 1 row is required.")
        for name, values in self._get_row_arrays().items():
            if len(values) != row_count:
                raise ValueError(f"{name} has {len(values)} rows; expected {row_count}.")
        expected_shape = (row_count, len(self.is_categorical))
        for name, matrix in (("features", self.features), ("next_features", self.next_features)):
            if matrix is not None and matrix.shape != expected_shape:
                raise ValueError(f"{name} has shape {matrix.shape}; expected {expected_shape}.")
        if self.actions.min() < 0 or self.actions.max() >= self.action_count:
            raise ValueError(f"actions has an index outside the range 0 to {self.action_count - 1}.")
        if not np.isfinite(self.rewards).all():
            raise ValueError("rewards has a value that is not finite.")
        if self.weights is not None and not (self.weights.min() >= 0 and self.weights.max() > 0):
            raise ValueError("weights must be non-negative, with at least 1 positive value.")

    def select_rows(self, indices: IntArray | BoolArray) -> "RawTransitions":
        selected = {name: values[indices] for name, values in self._get_row_arrays().items()}
        return replace(self, **selected)  # type: ignore[arg-type]

    def compute_discounts(self, gamma: float) -> FloatArray:
        """Return the factor of V(next state) in each row's TD target: 0 where the episode terminates."""
        if self.next_features is None:
            return np.zeros(len(self.actions))
        discounts = np.full(len(self.actions), float(gamma)) if self.discounts is None else self.discounts
        return discounts if self.terminated is None else np.where(self.terminated, 0.0, discounts)

    def compute_weights(self) -> FloatArray:
        """Return the row weights, scaled to mean 1."""
        return np.ones(len(self.actions)) if self.weights is None else self.weights / self.weights.mean()

    def _get_row_arrays(self) -> dict[str, FloatArray | IntArray | BoolArray]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, np.ndarray) and name not in _COLUMN_FIELDS
        }
