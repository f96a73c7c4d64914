"""Fits a tree to some rows of a log, and checks each leaf's action with the offline learner.

A leaf is not a Markov state, so the learner sees one step: the reward r + gamma V(x'), where V is the tree
model's value of the raw next state. V(x) is its control variate, and the raw features are its covariates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qdepot.confidence import Z_95
from qdepot.policy.qtable import QTable
from qdepot.policy.tree_constraints import split_by_constraints
from qdepot.rl.arrays import TERMINAL, FloatArray, IntArray
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.dataset import CENSORED
from qdepot.rl.offline.learner import OfflineFit, OfflineProblem, fit_policy
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.preparation import PreparedLog, prepare_log
from qdepot.rl.offline.variance import estimate_mean_variance
from qdepot.rl.tree.fitting import TreeFit, fit_tree
from qdepot.rl.tree.nodes import RawSplit
from qdepot.rl.tree.preparation import restrict_support
from qdepot.rl.tree.transitions import RawTransitions
from qdepot.spaces.features import ABSENT
from qdepot.spaces.labels import EMPTY_LABEL
from qdepot.spaces.regions import Split
from qdepot.spaces.tree import DecisionTree
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.training.tree.aggregation import Cells
from qdepot.training.tree.cells import build_cells
from qdepot.training.tree.raw_states import RawStates
from qdepot.training.tree.wide_log import WideLog

ProgressCallback = Callable[[float], None]
_PREDICTION_ROWS = 200_000


@dataclass(frozen=True, eq=False)
class LearnedStates:
    empty_table: QTable
    advantages: FloatArray
    """The model's, with shape (n_leaves, n_actions). -inf unless the action is logged throughout the leaf."""
    leaves: IntArray
    """By raw state, as is `potential`."""
    potential: FloatArray
    """The model's value of the tree's policy."""
    feature_importance: FloatArray


@dataclass(frozen=True, eq=False)
class LeafPolicy:
    learned: LearnedStates
    table: QTable
    prepared: PreparedLog
    fit: OfflineFit

    def build_cells(self, log: WideLog) -> tuple[Cells, Cells]:
        leaves = self.learned.leaves
        return build_cells(log, leaves, self.learned.potential, self.table.policy_with_fallback[leaves])

    def compute_action_posterior(self) -> tuple[FloatArray, FloatArray]:
        """The mean is halfway between the model's estimate and that from the leaf's own rows."""
        mean, std = self.fit.compute_action_posterior()
        return (mean + np.where(np.isnan(self.table.q), mean, self.table.q)) / 2, std


def learn_states(
    log: WideLog, indices: IntArray, max_leaves: int | None, seed: int, on_progress: ProgressCallback
) -> LearnedStates:
    """Fit the tree to the rows at `indices`. If `forbid` takes it past `max_leaves`, fit a smaller one."""
    rows, budget = log.build_raw_transitions(indices, np.random.default_rng(seed)), max_leaves
    learned = _fit_states(log, rows, budget, seed, on_progress)
    while max_leaves and budget and budget > 1 and (size := learned.empty_table.states.size) > max_leaves:
        budget = max(budget * max_leaves // size, 1)
        learned = _fit_states(log, rows, budget, seed, lambda _: on_progress(1))
    return learned


def _fit_states(
    log: WideLog, rows: RawTransitions, max_leaves: int | None, seed: int, on_progress: ProgressCallback
) -> LearnedStates:
    fit = fit_tree(rows, log.rows.gamma, max_leaves, seed, on_progress)
    nodes = tuple(split and _convert_split(split, log.states) for split in fit.export_splits())
    states, table = TreeEncoder(log.states.features, tree=DecisionTree(nodes)), log.empty_table
    advantages = fit.policy.advantages
    rankings = [
        [table.action_labels[a] for a in np.argsort(-row)[: np.isfinite(row).sum()]] for row in advantages
    ]
    tree, origins = split_by_constraints(table.constraints, states, rankings)
    states, parents = replace(states, tree=tree), np.array([leaf for leaf, _ in origins])
    fields = {"constraints": table.constraints, "fallback_action": table.fallback_action}
    return LearnedStates(
        QTable.create_empty(states, table.actions, **fields),
        fit.reward_scale * advantages[parents],
        log.states.encode_with(states),
        predict_potential(fit, log.states),
        fit.policy.feature_importance,
    )


def predict_potential(fit: TreeFit, states: RawStates) -> FloatArray:
    batches = np.array_split(np.arange(states.count), 1 + states.count // _PREDICTION_ROWS)
    return np.concatenate([fit.predict_values(states.build_matrix(batch)) for batch in batches])


def fit_leaf_policy(log: WideLog, indices: IntArray, learned: LearnedStates) -> LeafPolicy:
    """Serve the model's action, which pools the evidence of all leaves, unless the leaf's own rows object.

    The pessimistic learner decides where that action has hardly any rows at `indices`, or where they show
    that it is significantly worse than the learner's choice or than the behaviour policy.
    """
    table, config = learned.empty_table, OfflineConfig()
    prepared = prepare_log(_build_one_step_rows(log, indices, learned), config)
    dataset, leaves = prepared.training, np.arange(table.states.size)
    advantages, is_logged = np.where(table.permitted, learned.advantages, -np.inf), dataset.counts > 0
    allowed = restrict_support(restrict_support(is_logged, table.permitted), np.isfinite(advantages))
    fit = fit_policy(OfflineProblem(dataset, np.empty((0, len(leaves))), prepared.penalty, allowed, config))

    proposed, checked = (leaves, advantages.argmax(axis=1)), (leaves, fit.policy)
    shortfall = fit.target_mean[checked] - fit.target_mean[proposed]
    is_overruled = (dataset.counts[proposed] < config.min_support_count) | ~np.isfinite(advantages[proposed])
    is_overruled |= shortfall > Z_95 * np.sqrt(fit.target_variance[checked] + fit.target_variance[proposed])
    gains, errors = estimate_leaf_advantages(prepared)
    is_overruled |= gains[proposed] < -Z_95 * errors[proposed]
    policy = np.where(is_overruled & table.permitted[checked] & is_logged[checked], fit.policy, proposed[1])

    # A leaf that `forbid` split off may have no rows. It gets the model's advantages and the mean value.
    means = prepared.evaluation.mean_reward
    level = np.nan_to_num(means[leaves, policy], nan=float(np.nanmean(means)))[:, None]
    modelled = np.where(np.isfinite(advantages), advantages, np.nan)
    q = level + modelled - np.nan_to_num(modelled[leaves, policy])[:, None]
    is_chosen = policy[:, None] == np.arange(dataset.n_actions)
    q = np.where(np.isnan(q), means - np.where(is_chosen, 0, fit.penalty), q)
    # An overruled action may have the higher estimate. It gets a lower bound, clearly below the choice.
    bounds = np.fmin(means - fit.penalty, level - np.sqrt(fit.target_variance[leaves, policy])[:, None])
    q = np.where(table.permitted, np.where(~is_chosen & (q >= level), bounds, q), np.nan)
    table = table.with_q_values(q, dataset.counts, np.where(np.isnan(q[leaves, policy]), ABSENT, policy))
    return LeafPolicy(learned, table, prepared, fit)


def estimate_leaf_advantages(prepared: PreparedLog) -> tuple[FloatArray, FloatArray]:
    """Return A(l, a) = Q(l, a) - sum_b p(b) Q(l, b), with p the behaviour policy, and its standard error."""
    dataset = prepared.evaluation
    targets = dataset.compute_target_statistics(np.zeros(dataset.n_states))
    variance = np.nan_to_num(
        estimate_mean_variance(dataset, targets, OfflineConfig().variance_prior_df).variance
    )
    behaviour = dataset.counts / np.maximum(dataset.counts.sum(axis=1, keepdims=True), 1)
    total = np.sum(behaviour**2 * variance, axis=1, keepdims=True)
    errors = np.sqrt(np.maximum(total + (1 - 2 * behaviour) * variance, 0))
    return targets.mean - prepared.observed.behaviour.mean_reward, errors


def _build_one_step_rows(log: WideLog, indices: IntArray, learned: LearnedStates) -> LoggedRows:
    rows, leaves, potential = log.rows.take_rows(indices), learned.leaves[indices], learned.potential
    # An episode that continued unrecorded is taken to stay in its state.
    is_censored = rows.next_state == CENSORED
    discounts = np.where(is_censored, rows.gamma, log.discounts[indices])
    return replace(
        rows,
        state=leaves.astype(np.int32),
        next_state=np.full(len(indices), TERMINAL, np.int32),
        reward=rows.reward
        + discounts * potential[np.where(is_censored, indices, log.states.next_index[indices])],
        start_distribution=np.bincount(leaves, minlength=learned.empty_table.states.size) / len(indices),
        discount=None,
        control_variate=potential[indices],
    )


def _convert_split(split: RawSplit, states: RawStates) -> Split:
    labels = [(states.columns[split.feature].labels or ())[code] for code in split.categories]
    return Split(split.feature, split.threshold, frozenset([*labels, *[EMPTY_LABEL] * split.null_goes_left]))
