"""Tests a column with many labels, such as a customer id, for confounding."""

from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.offline.association import sample_residuals
from qdepot.rl.offline.dataset import Float32Array, Int32Array, TransitionDataset

_SAMPLE_ROWS, _MIN_SAMPLE_LABELS = 50_000, 1000
_FIXED_ACTION_CORRELATION = 0.8
_CLUSTERING_Z = 3
_MULTIPLICITY_Z = 0.6
"""Subtracted from the largest of up to ten z-scores."""


class LabelScores(NamedTuple):
    """Z-scores against the hypothesis that the labels are irrelevant."""

    confounding: float
    action_index: int
    """The action residual with that score."""
    correlation: float
    """Of the TD residuals within labels."""
    is_action_fixed: bool
    """Whether each label has one action, so that its effect cannot be separated from the action's."""
    design_effect: float
    """How much the labels raise the variance of an advantage; 1 unless significant."""

    @property
    def suspicion(self) -> float:
        """The score if the actions may not have been assigned to the labels at random."""
        return max(self.confounding, self.correlation * self.is_action_fixed)


def score_labels(dataset: TransitionDataset, residuals: Float32Array, labels: Int32Array) -> LabelScores:
    """Test whether a label's actions and rewards are related (Mundlak).

    The statistic sums a_i e_j over distinct rows i and j of each label, for the action's residual a and the
    TD residual e, and its variance is cluster-robust.
    """
    rows, groups = _sample_labels(labels)
    sample = sample_residuals(dataset, residuals, rows)
    sizes = np.bincount(groups)

    def sum_cross_products(first: Float32Array, second: Float32Array) -> FloatArray:
        """Divided by the label's size, so that a few large labels do not decide the test."""
        sums = np.bincount(groups, first) * np.bincount(groups, second) - np.bincount(groups, first * second)
        return np.asarray(sums / np.maximum(sizes - 1, 1))

    def compute_z_score(terms: FloatArray) -> float:
        return float(terms.sum() / (np.linalg.norm(terms) + 1e-6))

    correlation = compute_z_score(sum_cross_products(sample.target, sample.target))
    action = sample.action[1]
    variance = np.square(action[sizes[groups] > 1]).sum()
    is_fixed = sum_cross_products(action, action).sum() > _FIXED_ACTION_CORRELATION * variance > 0
    # The second target finds labels that get an action where it suits them, and are otherwise average.
    scores = [
        abs(compute_z_score(sum_cross_products(action, target)))
        for action in sample.action
        for target in (sample.target, sample.target * (action > 0))
    ]
    influence, design_effect = sample.action[1] * sample.target, 1.0
    if compute_z_score(sum_cross_products(influence, influence)) > _CLUSTERING_Z:
        design_effect = max(
            1, float(np.square(np.bincount(groups, influence)).sum() / np.square(influence).sum())
        )
    return LabelScores(
        max(scores) - _MULTIPLICITY_Z, int(np.argmax(scores)) // 2, correlation, bool(is_fixed), design_effect
    )


def _sample_labels(labels: Int32Array) -> tuple[IntArray, IntArray]:
    """Return all rows of some labels, or a part of each if there are few, and each row's label among them."""
    step = 1 + len(labels) // _SAMPLE_ROWS
    label_count = int(np.count_nonzero(np.bincount(labels[::step])))
    # An odd stride does not depend on the low bits of a label alone.
    stride = min(step - 1, label_count // _MIN_SAMPLE_LABELS) | 1
    rows = np.flatnonzero(labels // stride * stride == labels)
    rows = rows[:: 1 + len(rows) // (3 * _SAMPLE_ROWS)]
    return rows, (labels[rows] // stride).astype(np.intp)
