"""The selection bias of a tree's value, by cross-fitting that includes the fitting of the tree."""

import math
from functools import partial

import numpy as np

from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.evaluator import (
    Estimate,
    SelectionBias,
    estimate_difference,
    evaluate_behaviour,
    evaluate_policy,
)
from qdepot.training.tree.cells import CellLog, build_cells, prepare_cells
from qdepot.training.tree.leaf_policy import ProgressCallback, fit_leaf_policy, learn_states
from qdepot.training.tree.wide_log import MIN_EPISODES, WideLog

_SMALL_LOG_ROWS = 30_000
_SMALL_LOG_FOLDS, _LARGE_LOG_FOLDS = 5, 3
_TRAJECTORY_BLOCKS = 100
_RELATIVE_STD = 0.35
"""The final tree's value differs from the mean of the folds' by about this fraction of the selection bias."""


def _estimate_improvement(cell_log: CellLog) -> Estimate:
    prepared, config = cell_log.prepared, OfflineConfig()
    evaluation = evaluate_policy(prepared.evaluation, cell_log.policies[0], config)
    return estimate_difference(evaluation, evaluate_behaviour(prepared.observed, config), SelectionBias())


def estimate_tree_bias(
    log: WideLog,
    cell_log: CellLog,
    start_weights: FloatArray,
    max_leaves: int | None,
    seed: int,
    on_progress: ProgressCallback,
) -> SelectionBias:
    """Return the improvement of the policy of `cell_log`, which was fitted to its rows, minus the
    cross-fitted improvement.

    Each fold of whole episodes gets the tree, the actions and the potential that were fitted without it. The
    folds' leaves are the cells of one log, which is evaluated once.
    """
    folds = _assign_folds(log, np.random.default_rng(seed))
    if not (fold_count := int(folds.max()) + 1) > 1:
        return SelectionBias()
    zeros = np.zeros(log.states.count, np.int64)
    pooled_cells, leaf_count = build_cells(log, zeros, zeros.astype(float), zeros), 0

    def report_fold_progress(fold: int, fraction: float) -> None:
        on_progress((fold + fraction) / fold_count)

    for fold in range(fold_count):
        is_held_out = folds == fold
        indices = np.flatnonzero(~is_held_out)
        learned = learn_states(log, indices, max_leaves, seed, partial(report_fold_progress, fold))
        policy = fit_leaf_policy(log, indices, learned)
        for pooled, cells in zip(pooled_cells, policy.build_cells(log), strict=True):
            for target, values in zip(pooled, cells._replace(leaf=cells.leaf + leaf_count), strict=True):
                np.copyto(target, values, where=is_held_out)
        leaf_count += policy.table.states.size
    in_sample = _estimate_improvement(cell_log)
    held_out = _estimate_improvement(prepare_cells(log, *pooled_cells, start_weights))
    if not math.isfinite(bias := in_sample.value - held_out.value):
        return SelectionBias()
    extra_variance = max(held_out.standard_error**2 - in_sample.standard_error**2, 0)
    return SelectionBias(bias, math.sqrt((_RELATIVE_STD * bias) ** 2 + extra_variance))


def _assign_folds(log: WideLog, rng: np.random.Generator) -> IntArray:
    """Return each row's fold. A few long trajectories are cut into blocks of consecutive rows."""
    episodes, units = np.unique(log.states.episode, return_inverse=True)
    if len(episodes) < MIN_EPISODES:
        units[np.argsort(units, kind="stable")] = np.arange(log.row_count) // (
            1 + log.row_count // _TRAJECTORY_BLOCKS
        )
    fold_count = _SMALL_LOG_FOLDS if log.row_count <= _SMALL_LOG_ROWS else _LARGE_LOG_FOLDS
    return np.asarray(rng.permutation(int(units.max()) + 1)[units] % fold_count)
