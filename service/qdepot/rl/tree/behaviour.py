"""A classification tree of the behaviour policy: its propensities and its support."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IntArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.binning import FeatureBins
from qdepot.rl.tree.config import TreeConfig
from qdepot.rl.tree.nodes import Node, Split, assign_leaves, count_leaves
from qdepot.rl.tree.splitting import SplitFinder, grow_best_first

_MAX_REGIONS = 64


@dataclass(frozen=True)
class BehaviourModel:
    root: Node
    counts: IntArray
    """Logged rows, with shape (n_regions, n_actions). A region is a leaf of `root`."""
    config: TreeConfig

    def predict_penalties(self, codes: BinCodes) -> FloatArray:
        """Return what planning subtracts from Q, in noise standard deviations, shape (n_rows, n_actions).

        With m_a = 1 + the action's rows in the region, and n rows in all, it is the lower confidence bound
        z / sqrt(m_a) plus the behaviour regularisation c n^(-3/4) log(max_b m_b / m_a). The second term
        shrinks faster than a standard error, so it decides only where the log is short.
        """
        counts, config = 1 + self.counts, self.config
        weight = config.behaviour_regularisation * float(self.counts.sum()) ** -0.75
        penalties = config.pessimism_z / np.sqrt(counts) + weight * np.log(
            counts.max(axis=1)[:, None] / counts
        )
        return np.asarray(penalties[assign_leaves(self.root, codes)])

    def predict_probabilities(self, codes: BinCodes) -> FloatArray:
        """Return each action's frequency in each row's region, with shape (n_rows, n_actions)."""
        return np.asarray(self._compute_frequencies()[assign_leaves(self.root, codes)])

    def predict_support(self, codes: BinCodes) -> BoolArray:
        """Return whether each action is taken in each row's region. The most frequent one always is."""
        is_supported = (self._compute_frequencies() >= self.config.min_support_probability) & (
            self.counts > 1
        )
        is_supported[np.arange(len(self.counts)), self.counts.argmax(axis=1)] = True
        return np.asarray(is_supported[assign_leaves(self.root, codes)])

    def _compute_frequencies(self) -> FloatArray:
        return np.asarray(self.counts / self.counts.sum(axis=1, keepdims=True))


def fit_behaviour_model(
    bins: Sequence[FeatureBins],
    codes: BinCodes,
    actions: IntArray,
    action_count: int,
    config: TreeConfig,
    rng: np.random.Generator,
) -> BehaviourModel:
    """Grow a tree on the multinomial log-likelihood, sum over leaves and actions of n_a * log(n_a / n).

    A split must gain n_actions + log(n_candidate_splits) + 3, a likelihood-ratio test with a Bonferroni
    correction, so a policy that ignores the features normally gives one region.
    """
    sample = rng.permutation(len(actions))[: config.max_tree_rows]
    finder = SplitFinder(bins, codes.take(sample, axis=1), range(len(bins)), config.min_leaf_rows)
    indicators = np.eye(action_count)[actions[sample]]
    min_gain = action_count + np.log1p(sum(feature.bin_count for feature in bins)) + 3

    def propose_split(rows: IntArray) -> tuple[float, Split] | None:
        proposal = finder.find_split(rows, indicators[rows], _compute_log_likelihood)
        return proposal if proposal and proposal[0] > min_gain else None

    root = grow_best_first(Node(), finder.codes, _MAX_REGIONS, propose_split)
    cells = assign_leaves(root, codes) * action_count + actions
    counts = np.bincount(cells, minlength=count_leaves(root) * action_count).reshape(-1, action_count)
    return BehaviourModel(root, counts, config)


def _compute_log_likelihood(sums: FloatArray, counts: FloatArray) -> FloatArray:
    sums = np.maximum(sums, 0)
    return np.asarray((sums * np.log(np.maximum(sums / counts, EPSILON))).sum(axis=0))
