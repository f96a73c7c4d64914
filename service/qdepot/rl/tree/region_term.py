"""A term of the additive model that is constant in the leaves of a regression tree.

Smooth terms and pairs blur an effect that starts at a threshold or needs three conditions, and their ripples
would become rules. This term represents such effects exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.backfitting import Design
from qdepot.rl.tree.binning import FeatureBins
from qdepot.rl.tree.config import TreeConfig
from qdepot.rl.tree.nodes import Node, Split, assign_leaves, count_leaves, list_split_features
from qdepot.rl.tree.splitting import SplitFinder, grow_best_first
from qdepot.rl.tree.terms import Term

_MAX_REGIONS = 24


@dataclass(frozen=True, eq=False)
class RegionTerm(Term):
    root: Node
    search_cost: float
    """What the choice of the splits adds to AIC."""

    def compute_cells(self, codes: BinCodes) -> IntArray:
        return assign_leaves(self.root, codes)


def fit_region_term(
    bins: Sequence[FeatureBins],
    design: Design,
    advantages: FloatArray,
    weights: FloatArray,
    config: TreeConfig,
) -> RegionTerm | None:
    """Grow a tree on the score test that some action's mean advantage differs between the sides of a split.

    `advantages` are the rows' targets minus a baseline that ignores the action. A split needs a chi-square
    statistic above n_actions + 2 log(n_candidate_splits) + 4, a Bonferroni correction.
    """
    actions, action_count = design.actions, len(design.is_constant)
    means = np.bincount(actions, weights * advantages, action_count) / np.maximum(
        np.bincount(actions, weights, action_count), EPSILON
    )
    scores = np.zeros((len(actions), action_count))
    scores[np.arange(len(actions)), actions] = weights * (advantages - means[actions])
    finder = SplitFinder(bins, design.codes, range(len(bins)), config.min_leaf_rows)
    split_cost = 2 * float(np.log(sum(feature.bin_count for feature in bins)))

    def propose_split(rows: IntArray) -> tuple[float, Split] | None:
        values = scores.take(rows, axis=0)
        values /= np.sqrt(np.einsum("ij,ij->j", values, values) / len(rows) + EPSILON)
        proposal = finder.find_split(
            rows, values, lambda sums, counts: np.asarray((sums**2).sum(axis=0) / counts)
        )
        return proposal if proposal and proposal[0] > action_count + split_cost + 4 else None

    root = grow_best_first(Node(), design.codes, _MAX_REGIONS, propose_split)
    if (size := count_leaves(root)) == 1:
        return None
    return build_region_term(root, 0.5, config.region_cost * split_cost * (size - 1))


def build_region_term(root: Node, prior_probability: float, search_cost: float = 0) -> RegionTerm:
    features = tuple(list_split_features(root))
    return RegionTerm(features, (), count_leaves(root), None, prior_probability, root, search_cost)
