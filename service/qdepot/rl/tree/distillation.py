"""Distillation of predicted Q-values into a small policy tree that minimises regret."""

from dataclasses import dataclass

import numpy as np

from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.config import TreeConfig
from qdepot.rl.tree.nodes import Node, Split, count_leaves, iterate_leaves, list_split_features
from qdepot.rl.tree.splitting import SplitFinder, grow_best_first

_MIN_GROWN_LEAVES = 32


def distil_tree(
    finder: SplitFinder, q_values: FloatArray, standard_error: float, max_leaves: int, config: TreeConfig
) -> Node:
    """Return a tree that approximately maximises sum_i Q[i, action of leaf(i)] - leaf_cost * n_leaves.

    `q_values` has shape (n_rows, n_actions), and includes any row weights. `standard_error` is that of the
    log's mean TD target. A constant added to a row does not change the result, so a feature that shifts all
    actions equally is never split on.
    """
    advantages = q_values - q_values.max(axis=1, keepdims=True)
    leaf_cost = max(
        -config.leaf_cost_fraction * float(advantages.sum(axis=0).max()),
        config.leaf_cost_z * standard_error * len(advantages),
        EPSILON * len(advantages),
    )
    search = _TreeSearch(finder, advantages, leaf_cost, max_leaves)
    root = max(
        (search.improve_tree(Node(), value) for value in config.split_temperatures), key=search.score_tree
    )
    return search.improve_tree(root, min(config.split_temperatures))


def compute_feature_importance(
    root: Node, codes: BinCodes, q_values: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return permutation importance: the tree's loss of value when a feature is shuffled, scaled to sum 1.

    The result has shape (n_features,), and is uniform if the tree has no split.
    """
    rows = np.arange(codes.shape[1])
    value = _compute_row_values(root, codes, q_values, rows).sum()
    importance = np.zeros(len(codes))
    for feature in list_split_features(root):
        shuffled = codes.copy()
        rng.shuffle(shuffled[feature])
        importance[feature] = max(value - _compute_row_values(root, shuffled, q_values, rows).sum(), EPSILON)
    return importance / importance.sum() if importance.any() else np.full(len(codes), 1 / len(codes))


@dataclass(frozen=True)
class _TreeSearch:
    finder: SplitFinder
    advantages: FloatArray
    """Q minus its maximum in each row: the negative regret."""
    leaf_cost: float
    max_leaves: int

    def improve_tree(self, root: Node, temperature: float) -> Node:
        """Grow `root` beyond `max_leaves`, prune it, re-optimise its splits and prune it again."""
        grown_leaves = max(_MIN_GROWN_LEAVES, 2 * self.max_leaves)
        grow_best_first(
            root, self.finder.codes, grown_leaves, lambda rows: self._propose_split(rows, temperature)
        )
        root = self._prune_tree(root)
        self._refine_splits(root, np.arange(len(self.advantages)))
        return self._prune_tree(root)

    def score_tree(self, root: Node) -> float:
        values = _compute_row_values(
            root, self.finder.codes, self.advantages, np.arange(len(self.advantages))
        )
        return float(values.sum()) - self.leaf_cost * count_leaves(root)

    def _propose_split(self, rows: IntArray, temperature: float) -> tuple[float, Split] | None:
        """Split on the soft maximum n * T * logsumexp(mean advantage / T), with the regret as priority.

        The hard maximum gains nothing from a split after which both sides keep their action, even if the
        next split would change it.
        """
        values = self.advantages.take(rows, axis=0)
        regret = -float(np.einsum("ij->j", values).max())
        if regret <= self.leaf_cost:
            return None
        scale = temperature * regret / len(rows)

        def compute_soft_maximum(sums: FloatArray, counts: FloatArray) -> FloatArray:
            maximum, unit = sums.max(axis=0), counts * scale
            return np.asarray(maximum + unit * np.log(np.exp((sums - maximum) / unit).sum(axis=0)))

        proposal = self.finder.find_split(rows, values, compute_soft_maximum)
        return (regret, proposal[1]) if proposal else None

    def _prune_tree(self, root: Node) -> Node:
        """Return the optimal cost-complexity pruning with at most `max_leaves` leaves."""
        _, subtrees = self._list_best_subtrees(root, np.arange(len(self.advantages)))
        return subtrees[max(subtrees, key=lambda size: subtrees[size][0] - self.leaf_cost * size)][1]

    def _list_best_subtrees(
        self, node: Node, rows: IntArray
    ) -> tuple[FloatArray, dict[int, tuple[float, Node]]]:
        """Return the node's advantage sums, and the best (value, subtree) by leaf count."""
        if node.split is None:
            sums = np.einsum("ij->j", self.advantages.take(rows, axis=0))
            value = float(sums.max()) if len(rows) >= self.finder.min_leaf_rows else -np.inf
            return sums, {1: (value, Node(action=int(sums.argmax())))}
        left_rows, right_rows = node.split.partition_rows(self.finder.codes, rows)
        left_sums, left_subtrees = self._list_best_subtrees(node.children[0], left_rows)
        right_sums, right_subtrees = self._list_best_subtrees(node.children[1], right_rows)
        sums = left_sums + right_sums
        subtrees = {1: (float(sums.max()), Node(action=int(sums.argmax())))}
        for left_size, (left_value, left) in left_subtrees.items():
            for right_size, (right_value, right) in right_subtrees.items():
                size, value = left_size + right_size, left_value + right_value
                if size <= self.max_leaves and (size not in subtrees or value > subtrees[size][0]):
                    subtrees[size] = (value, Node(node.split, (left, right)))
        return sums, subtrees

    def _refine_splits(self, node: Node, rows: IntArray) -> None:
        """Run one top-down pass of tree alternating optimisation, in place.

        With both subtrees fixed, each row has one value on the left and one on the right, so the best split
        of a node is a two-action policy stump.
        """
        if node.split is None:
            return
        codes = self.finder.codes
        values = np.column_stack(
            [_compute_row_values(child, codes, self.advantages, rows)[rows] for child in node.children]
        )
        proposal = self.finder.find_split(rows, values, lambda sums, _: np.asarray(sums.max(axis=0)))
        if proposal:
            preference = values[:, 0] - values[:, 1]
            proposed_split = proposal[1]
            candidates = [
                node.split,
                proposed_split,
                Split(proposed_split.feature, ~proposed_split.goes_left),
            ]
            gains = [preference @ split.goes_left[codes[split.feature, rows]] for split in candidates]
            if max(gains) > gains[0] + 0.1 * self.leaf_cost:
                node.split = candidates[int(np.argmax(gains))]
        for child, child_rows in zip(node.children, node.split.partition_rows(codes, rows), strict=True):
            self._refine_splits(child, child_rows)
        _bypass_small_child(node, codes, rows, self.finder.min_leaf_rows)


def _bypass_small_child(node: Node, codes: BinCodes, rows: IntArray, min_leaf_rows: int) -> None:
    """Replace `node` by its larger child if the other child receives fewer than `min_leaf_rows` rows."""
    if node.split is not None:
        sizes = [len(subset) for subset in node.split.partition_rows(codes, rows)]
        if min(sizes) < min_leaf_rows:
            child = node.children[int(np.argmax(sizes))]
            node.split, node.children, node.action = child.split, child.children, child.action


def _compute_row_values(root: Node, codes: BinCodes, q_values: FloatArray, rows: IntArray) -> FloatArray:
    """Return Q of the tree's action, with shape (n_rows,) and 0 outside `rows`."""
    values = np.zeros(len(q_values))
    for leaf, leaf_rows in iterate_leaves(root, codes, rows):
        values[leaf_rows] = q_values[leaf_rows, leaf.action]
    return values
