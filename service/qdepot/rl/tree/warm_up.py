"""Compiles the tree learner's kernels."""

import numpy as np

from qdepot.rl.tree.fitting import fit_tree
from qdepot.rl.tree.transitions import RawTransitions


def compile_tree_kernels() -> None:
    features, actions = np.arange(40.0)[:, None], np.arange(40) % 2
    fit_tree(RawTransitions(features, np.zeros(1, bool), actions, np.where(actions, features[:, 0], 20.0), 2))
