"""The entry point: from raw transitions to a policy tree and a model of its values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IntArray
from qdepot.rl.tree.binning import FeatureBins, encode_features
from qdepot.rl.tree.config import TreeConfig
from qdepot.rl.tree.distillation import compute_feature_importance, distil_tree
from qdepot.rl.tree.nodes import (
    Node,
    RawSplit,
    assign_leaves,
    count_leaves,
    export_splits,
    list_split_features,
    orient_tree,
)
from qdepot.rl.tree.preparation import PreparedRows, prepare_rows, restrict_support
from qdepot.rl.tree.q_iteration import QIteration
from qdepot.rl.tree.q_model import QModel
from qdepot.rl.tree.splitting import SplitFinder
from qdepot.rl.tree.transitions import RawTransitions

_MIN_SUPPORTED_FRACTION = 0.95
_UNSUPPORTED_PENALTY = 10.0
"""In units of the noise's standard deviation plus the mean regret of the worst supported action."""


@dataclass(frozen=True)
class PolicyTree:
    root: Node
    advantages: FloatArray
    """The model's mean advantages, with shape (n_leaves, n_actions); -inf for an action without support."""
    feature_importance: FloatArray

    @property
    def leaf_actions(self) -> IntArray:
        return np.asarray(self.advantages.argmax(axis=1))


@dataclass(frozen=True)
class TreeFit:
    policy: PolicyTree
    bins: list[FeatureBins]
    q_model: QModel
    """The fitted Q-evaluation of `policy`, in units of `reward_scale`."""
    reward_scale: float

    def export_splits(self) -> list[RawSplit | None]:
        return export_splits(self.policy.root, self.bins)

    def predict_values(self, features: FloatArray) -> FloatArray:
        """Return V(x) = Q(x, action of x's leaf), with shape (n_rows,)."""
        codes = encode_features(self.bins, features)
        actions = self.policy.leaf_actions[assign_leaves(self.policy.root, codes)]
        return self.reward_scale * self.q_model.predict_q(codes)[np.arange(len(actions)), actions]


def fit_tree(
    rows: RawTransitions,
    gamma: float = 0.99,
    max_leaves: int | None = None,
    seed: int = 0,
    on_progress: Callable[[float], None] | None = None,
    config: TreeConfig | None = None,
) -> TreeFit:
    """Fit Q by fitted Q-iteration, distil it into a tree, and evaluate the tree's policy.

    `on_progress` receives increasing fractions up to 1, and may raise an exception to cancel the fit.
    """
    config = config or TreeConfig()
    max_leaves = config.max_leaves if max_leaves is None else max_leaves
    if max_leaves < 1:
        raise ValueError(f"max_leaves is {max_leaves}; expected at least 1.")
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma is {gamma}; expected a value from 0 to 1.")
    config = replace(config, min_leaf_rows=min(config.min_leaf_rows, 1 + len(rows.actions) // 40))
    report_progress = on_progress or (lambda _: None)
    rng = np.random.default_rng(seed)
    sample = _subsample_rows(rows, config.max_model_rows, rng)
    data = prepare_rows(sample, gamma, config, rng)
    report_progress(0.1)

    iteration = QIteration(
        data.bins, data.design, data.problem, data.model_weights, data.is_validation, config
    )
    iteration.fit_model(lambda fraction: report_progress(0.1 + 0.5 * fraction))
    adjusted = iteration
    if data.covariate_bins:
        adjusted = _regress_on_covariates(data, iteration.targets, config)
        adjusted.fit_model(lambda fraction: report_progress(0.6 + 0.1 * fraction))
    report_progress(0.7)

    policy = _fit_policy(sample, data, adjusted, max_leaves, config, rng)
    report_progress(0.9)

    next_actions = policy.leaf_actions[assign_leaves(policy.root, data.problem.next_codes)]
    iteration.evaluate_policy(np.eye(rows.action_count, dtype=bool)[next_actions])
    report_progress(1.0)
    return TreeFit(policy, data.bins, iteration.fitter.build_model(), data.reward_scale)


def _subsample_rows(rows: RawTransitions, max_rows: int, rng: np.random.Generator) -> RawTransitions:
    """Drop rows of weight 0, and keep at most `max_rows` by priority sampling on the weights."""
    weights = rows.compute_weights()
    if np.count_nonzero(weights) <= max_rows:
        return rows if weights.all() else rows.select_rows(weights > 0)
    priorities = weights / (1 - rng.random(len(weights)))
    threshold = np.partition(priorities, -max_rows - 1)[-max_rows - 1]
    return replace(rows, weights=np.maximum(weights, threshold)).select_rows(priorities > threshold)


def _regress_on_covariates(data: PreparedRows, targets: FloatArray, config: TreeConfig) -> QIteration:
    """The covariates of a next state are unknown, so they enter only a regression of fixed TD targets."""
    problem = replace(
        data.problem, rewards=targets, discounts=np.zeros(len(targets)), next_codes=data.all_codes[:, :0]
    )
    design = replace(data.design, codes=data.all_codes)
    return QIteration(
        data.bins + data.covariate_bins, design, problem, data.model_weights, data.is_validation, config
    )


def _fit_policy(
    sample: RawTransitions,
    data: PreparedRows,
    iteration: QIteration,
    max_leaves: int,
    config: TreeConfig,
    rng: np.random.Generator,
) -> PolicyTree:
    model, weights = iteration.fitter.build_model(), sample.compute_weights()
    selected = rng.permutation(len(weights))[: config.max_tree_rows]
    codes = data.design.codes.take(selected, axis=1)
    noise = float(np.sqrt(np.average((iteration.fitter.residuals / iteration.scale) ** 2, weights=weights)))
    penalties = noise * iteration.scale[selected, None] * data.behaviour.predict_penalties(codes)
    q_values = model.predict_q(data.all_codes.take(selected, axis=1)) - penalties
    mask = None if sample.action_mask is None else sample.action_mask[selected]
    row_support = restrict_support(data.behaviour.predict_support(codes), mask)
    advantages = _compute_supported_advantages(q_values, row_support, noise) * weights[selected, None]

    features = {*model.list_active_features(), *list_split_features(data.behaviour.root)}
    features |= set() if mask is None else set(range(len(data.bins)))
    candidates = sorted(feature for feature in features if feature < len(data.bins))
    finder = SplitFinder(data.bins, codes, candidates, config.min_leaf_rows)
    standard_error = noise * float(np.linalg.norm(weights)) / len(weights)
    root = orient_tree(distil_tree(finder, advantages, standard_error, max_leaves, config), data.bins)

    leaves, shape = assign_leaves(root, data.design.codes), (count_leaves(root), sample.action_count)
    is_logged = np.zeros(shape, dtype=bool)
    is_logged[leaves, sample.actions] = True
    fractions, means = (
        _average_by_leaf(leaves[selected], shape[0], x) for x in (row_support.astype(float), advantages)
    )
    is_allowed = restrict_support(is_logged, fractions >= _MIN_SUPPORTED_FRACTION)
    importance = compute_feature_importance(root, codes, advantages, rng)
    return PolicyTree(root, np.where(is_allowed, means, -np.inf), importance)


def _average_by_leaf(leaves: IntArray, leaf_count: int, values: FloatArray) -> FloatArray:
    sums = np.column_stack([np.bincount(leaves, column, leaf_count) for column in values.T])
    return np.asarray(sums / np.maximum(np.bincount(leaves, minlength=leaf_count), 1)[:, None])


def _compute_supported_advantages(q_values: FloatArray, is_supported: BoolArray, noise: float) -> FloatArray:
    """Return Q minus its maximum over the supported actions, and a large penalty for the other actions."""
    advantages = q_values - np.where(is_supported, q_values, -np.inf).max(axis=1, keepdims=True)
    worst = np.where(is_supported, advantages, 0).min(axis=1, keepdims=True)
    unit = noise - float(worst.mean())
    return np.asarray(np.where(is_supported, advantages, worst - _UNSUPPORTED_PENALTY * max(unit, 0.01)))
