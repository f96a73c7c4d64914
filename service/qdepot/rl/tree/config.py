"""Hyperparameters of the tree learner."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TreeConfig:
    max_leaves: int = 48
    """The bound on the leaf count when the caller gives none."""
    min_leaf_rows: int = 20
    """At most a fortieth of the log."""
    leaf_cost_fraction: float = 0.0005
    """A leaf must remove this fraction of the regret of the best constant policy, and also..."""
    leaf_cost_z: float = 0.03
    """...this multiple of the standard error of the mean TD target."""
    split_temperatures: tuple[float, ...] = (1.0, 5.0)
    """Softmax temperatures of the split criterion, in units of a node's mean regret. Each grows one tree."""
    pessimism_z: float = 0.75
    """Standard errors subtracted from Q, for the action's row count in the behaviour policy's region."""
    behaviour_regularisation: float = 35.0
    """The weight of the behaviour policy's log probability in Q. See `BehaviourModel.predict_penalties`."""

    max_numeric_bins: int = 64
    max_categories: int = 1000
    """Categories beyond the most frequent `max_categories` share the bin of unseen categories."""

    main_effect_prior: float = 0.2
    """The prior probability that a feature affects Q."""
    interaction_prior: float = 0.05
    """The prior probability that a screened pair of features affects Q."""
    interactions_per_round: int = 5
    region_cost: float = 0.3
    """Each split of a RegionTerm adds this multiple of 2 log(n_candidate_splits) to AIC."""
    min_relative_noise: float = 0.2
    """The floor of a row's noise scale, relative to the mean scale."""

    boosting_learning_rate: float = 0.3
    boosting_leaves: int = 6
    max_boosting_iterations: int = 30
    min_boosting_rows: int = 1000
    boosting_z: float = 1.5
    """A boosted model is kept if its paired reduction of validation loss exceeds this z-score."""
    validation_fraction: float = 0.25

    max_bellman_iterations: int = 30
    """For each round of fitted Q-iteration."""
    bellman_tolerance: float = 0.005
    """Iteration stops when the root mean square change of V is below this fraction of the noise scale."""

    min_support_probability: float = 0.002
    """An action with a lower behaviour probability in a region is never maximised over there."""
    max_importance_weight: float = 20.0

    max_model_rows: int = 300_000
    """Larger logs are subsampled, which caps the cost of the model."""
    max_tree_rows: int = 40_000
    """The sample size for growing a tree."""
