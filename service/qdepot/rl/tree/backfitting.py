"""Bayesian backfitting of the additive part of the Q-function."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IndexArray, IntArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.boosting import BoostedResidual
from qdepot.rl.tree.kernels import (
    accumulate_partial_residuals,
    add_by_index,
    apply_table_change,
    subtract_intercepts,
)
from qdepot.rl.tree.nodes import Node
from qdepot.rl.tree.noise import NoiseScale
from qdepot.rl.tree.q_model import QModel
from qdepot.rl.tree.smoothing import SpikeSlabSmoother
from qdepot.rl.tree.terms import Term

_INACTIVE_TERM_PERIOD = 4
"""After the first sweeps, a term that is 0 is tested again only once in this many sweeps."""
_REFERENCE_ACTIVE_FRACTION = 0.11
INITIAL_SWEEPS = 3


@dataclass(frozen=True)
class Design:
    """The rows of a regression of Q."""

    codes: BinCodes
    actions: IntArray
    is_constant: BoolArray
    """Shape (n_actions,): actions whose Q is a constant."""
    design_effect: float
    """Kish's mean(w^2) / mean(w)^2. Importance and recency weights multiply the variance by it."""
    behaviour_regions: Node
    """The tree of the behaviour policy."""

    def get_table_indices(self, term: Term) -> IndexArray:
        """Return each row's flat index in a table of `term` with shape (n_actions, n_cells)."""
        if term not in self._table_indices:
            indices = self.actions * term.cell_count + term.compute_cells(self.codes)
            self._table_indices[term] = indices.astype(np.uint32)
        return self._table_indices[term]

    @cached_property
    def _table_indices(self) -> dict[Term, IndexArray]:
        return {}


class _TermFit:
    """One term, as a curve that all actions share plus a deviation for each action."""

    def __init__(self, term: Term, design: Design, weights: FloatArray) -> None:
        self.term = term
        self._shape = (len(design.is_constant), term.cell_count)
        self._indices, self._weights = design.get_table_indices(term), weights
        self._precisions = self._sum_by_cell(weights)
        self._shared_smoother = SpikeSlabSmoother(term, self._precisions.sum(axis=0, keepdims=True))
        self._action_smoother = SpikeSlabSmoother(term, self._precisions)
        self.deviations = np.zeros(self._shape)
        self.table = np.zeros(self._shape)
        self.degrees_of_freedom = self.action_freedom = 0.0

    def update_table(
        self, effects: FloatArray, weighted_residuals: FloatArray, dispersion: float, prior_factor: float
    ) -> None:
        """Refit the term to its partial residuals, and update both arrays in place."""
        sums = self._sum_by_cell(weighted_residuals) + self._precisions * self.table
        shared_sums = (sums - self._precisions * self.deviations).sum(axis=0, keepdims=True)
        shared, shared_freedom = self._shared_smoother.smooth_sums(shared_sums, dispersion)
        self.deviations, self.action_freedom = self._action_smoother.smooth_sums(
            sums - self._precisions * shared, dispersion, prior_factor
        )
        table, freedom = shared + self.deviations, shared_freedom + self.action_freedom
        if freedom or self.degrees_of_freedom:
            change = (table - self.table).ravel()
            apply_table_change(change, self._indices, self._weights, effects, weighted_residuals)
        self.table, self.degrees_of_freedom = table, freedom

    def _sum_by_cell(self, values: FloatArray) -> FloatArray:
        sums = np.zeros(self._shape)
        add_by_index(self._indices, values, sums.ravel())
        return sums


class Backfitter:
    """Weighted least squares for the offsets, slopes and tables of a QModel, one term at a time.

    `precisions` (n_rows,) are proportional to the inverse variances of the targets. The targets may change
    between sweeps, so a Bellman update costs one sweep and not a whole fit.
    """

    def __init__(
        self,
        design: Design,
        terms: Sequence[Term],
        precisions: FloatArray,
        multiplier: NoiseScale,
        boosted: BoostedResidual,
    ) -> None:
        self._design, self._multiplier_model, self._boosted = design, multiplier, boosted
        self._precisions = precisions
        self.multiplier = multiplier.predict_scale(design.codes)
        self._effect_scales = self.multiplier * ~design.is_constant[design.actions]
        self._residual_weights = precisions * self._effect_scales
        self.weights = self._residual_weights * self.multiplier
        """The precisions of the targets after division by the multiplier."""
        self._row_count = max(int(np.count_nonzero(self.weights)), 1)
        self._fits = [_TermFit(term, design, self.weights) for term in terms]
        boosted_values = boosted.predict_residuals(design.codes, len(design.is_constant))
        self._effects = boosted_values[np.arange(len(precisions)), design.actions]
        self._action_precisions = np.maximum(self._sum_by_action(precisions), EPSILON)
        self._mean_multipliers = self._sum_by_action(precisions * self.multiplier) / self._action_precisions
        self._centred_multiplier = self.multiplier - self._mean_multipliers[design.actions]
        self._multiplier_squares = self._sum_by_action(precisions * self._centred_multiplier**2)
        self._offsets, self._slopes = np.zeros((2, len(design.is_constant)))
        self._sweep_count = 0
        self.residuals = np.zeros(len(precisions))
        """Targets minus predictions, after the last sweep."""
        self.squared_error = 0.0
        """The sum of the squared `residuals`, weighted by the precisions."""

    def run_sweeps(self, targets: FloatArray, sweep_count: int = 1) -> "Backfitter":
        self._update_intercepts(targets)
        for _ in range(sweep_count):
            weighted_residuals = self._residual_weights * self.residuals
            dispersion = max(self.squared_error / self._row_count, EPSILON) * self._design.design_effect
            prior_factor = self._estimate_prior_factor() if self._sweep_count else 1.0
            tests_all = self._sweep_count < INITIAL_SWEEPS or self._sweep_count % _INACTIVE_TERM_PERIOD == 0
            for fit in self._fits:
                if tests_all or fit.degrees_of_freedom > 0:
                    fit.update_table(self._effects, weighted_residuals, dispersion, prior_factor)
            self._update_intercepts(targets)
            self._sweep_count += 1
        return self

    def compute_aic(self) -> float:
        """Return Akaike's information criterion, n * log(weighted squared error) + 2 * degrees of freedom."""
        freedom = sum(fit.degrees_of_freedom for fit in self._fits) + np.count_nonzero(self._slopes)
        return float(self._row_count * np.log(self.squared_error + EPSILON) + 2 * freedom)

    def count_action_freedom(self) -> float:
        """Return the degrees of freedom of the effects that differ between actions."""
        return sum(fit.action_freedom for fit in self._fits)

    def build_model(self) -> QModel:
        tables = [(fit.term, fit.table.T) for fit in self._fits if fit.degrees_of_freedom > 0]
        return QModel(
            self._offsets,
            self._slopes,
            self._design.is_constant,
            tables,
            self._multiplier_model,
            self._boosted,
        )

    def _estimate_prior_factor(self) -> float:
        """Scale the prior of action-specific effects by how many exceed chance (empirical Bayes)."""
        active_count = sum(fit.deviations.any(axis=1).sum() for fit in self._fits if fit.action_freedom)
        fraction = active_count / (len(self._fits) * len(self._design.is_constant))
        return float(min(max(fraction / _REFERENCE_ACTIVE_FRACTION, 0.1), 2))

    def _update_intercepts(self, targets: FloatArray) -> None:
        """Regress each action's partial residuals on the multiplier, with a ridge for a constant one."""
        rows, sums = (self._design.actions, self.residuals), np.zeros((2, len(self._offsets)))
        accumulate_partial_residuals(
            targets,
            self._effects,
            self._effect_scales,
            self._precisions,
            self._centred_multiplier,
            *rows,
            sums,
        )
        if self._multiplier_model.factors:
            covariances = sums[1] * ~self._design.is_constant
            self._slopes = covariances / (self._multiplier_squares + 1e-4 * self._action_precisions)
        self._offsets = sums[0] / self._action_precisions - self._slopes * self._mean_multipliers
        self.squared_error = subtract_intercepts(
            self._offsets, self._slopes, self.multiplier, self._precisions, *rows
        )

    def _sum_by_action(self, values: FloatArray) -> FloatArray:
        sums = np.bincount(self._design.actions, values, len(self._design.is_constant))
        return np.asarray(sums, dtype=np.float64)
