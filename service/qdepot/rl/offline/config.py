"""The hyperparameters of offline learning."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OfflineConfig:
    """All are free of the reward's scale. They were chosen on the tuning families of `benchmarks/logs`."""

    pessimism_z: float = 1.4
    """An action's score is its posterior mean advantage minus z standard deviations: z is this over the
    square root of the pair's rows, since a normal posterior is least reliable for a few rows."""
    tail_pessimism: float = 1.3
    """z grows by this times the log of how much heavier the other actions' tails are than the baseline's."""
    variance_prior_df: float = 20
    """The degrees of freedom of the pooled variance towards which a pair's variance is shrunk."""
    max_shrinkage: float = 2.0
    """Shrinkage moves an advantage by at most this many standard errors, and more under heavy tails."""
    rarity_prior: float = 2.0
    """The prior disadvantage of a rarely logged action, in standard deviations of its state's TD targets."""
    min_support_count: int = 4
    """An action with fewer rows than this in the whole log gets no credit for a higher reward."""
    detection_z: float = 3.5
    """The z-score from which drift, or a column's association with actions or rewards, counts as real."""
