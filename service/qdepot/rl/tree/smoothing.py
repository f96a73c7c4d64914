"""The posterior mean of one term of the additive model, under a spike-and-slab prior."""

import math

import numpy as np

from qdepot.rl.arrays import FloatArray
from qdepot.rl.jit.decorators import jit_nonallocating
from qdepot.rl.tree.arrays import EPSILON
from qdepot.rl.tree.terms import Term

_SIGNAL_TO_NOISE_GRID = 4 * 3.0 ** np.arange(16)
_GRID_PRIOR = 0.75 ** np.arange(16) / np.sum(0.75 ** np.arange(16))
_MIN_INCLUSION_PROBABILITY = 0.25


class SpikeSlabSmoother:
    """Bayesian model averaging over the prior variance tau of a term, which may be exactly 0.

    In a basis that is orthogonal under the cells' precisions, with eigenvalues l_k, scores u_k and
    dispersion phi, the coefficients have the posterior mean u_k * tau / (1 + tau * l_k), and the log Bayes
    factor against tau = 0 is sum_k [u_k^2 * tau / (phi * (1 + tau * l_k)) - log(1 + tau * l_k)] / 2.

    It smooths several curves at once (one for each action), and `precisions` has shape (n_curves, n_cells).
    """

    def __init__(self, term: Term, precisions: FloatArray) -> None:
        self._prior_probability = term.prior_probability
        self._basis = np.empty((0, 0, 0))
        self._fractions = precisions / np.maximum(precisions.sum(axis=1, keepdims=True), EPSILON)
        eigenvalues = precisions
        if term.basis is not None:
            centred = term.basis - (self._fractions @ term.basis)[:, None, :]
            eigenvalues, rotation = np.linalg.eigh((centred.mT * precisions[:, None, :]) @ centred)
            eigenvalues = np.maximum(eigenvalues, 0)
            self._basis = centred @ rotation
        traces = eigenvalues.sum(axis=1, keepdims=True)
        has_data = traces > 1e-9 * precisions.sum(axis=1, keepdims=True) + EPSILON
        variances = (has_data * _SIGNAL_TO_NOISE_GRID / np.maximum(traces, EPSILON))[:, :, None]
        self._eigenvalues = eigenvalues
        self._shrinkage = variances / (1 + variances * eigenvalues[:, None, :])
        self._log_prior = np.log(_GRID_PRIOR) - np.log1p(variances * eigenvalues[:, None, :]).sum(axis=2) / 2
        self._scores, self._posterior = np.empty(eigenvalues.shape), np.empty(self._log_prior.shape)
        self._log_bayes_factors, self._inclusion = np.empty((2, len(precisions)))

    def smooth_sums(
        self, sums: FloatArray, dispersion: float, prior_factor: float = 1.0
    ) -> tuple[FloatArray, float]:
        """Return the curves (n_curves, n_cells) and their effective degrees of freedom.

        `sums` are the precision-weighted sums of the partial residuals in each cell. A curve with a low
        posterior inclusion probability is exactly 0. `prior_factor` multiplies the prior probability.
        """
        prior, curves = min(self._prior_probability * prior_factor, 0.5), np.zeros(sums.shape)
        shared = self._basis, self._fractions, self._shrinkage, self._scores, self._posterior
        _compute_posterior(sums, dispersion, self._log_prior, *shared, self._log_bayes_factors)
        if self._prior_probability == 1:
            self._inclusion[:] = 1
        elif not _compute_inclusion(self._log_bayes_factors, prior, self._inclusion):
            return curves, 0.0
        return curves, _compute_curves(self._inclusion, self._eigenvalues, *shared, curves)


@jit_nonallocating
def _compute_posterior(
    sums: FloatArray,
    dispersion: float,
    log_prior: FloatArray,
    basis: FloatArray,
    fractions: FloatArray,
    shrinkage: FloatArray,
    scores: FloatArray,
    posterior: FloatArray,
    log_bayes_factors: FloatArray,
) -> None:
    """Write the last three arguments. `posterior` is over tau, given that the curve is not 0."""
    curve_count, grid_size, rank = shrinkage.shape
    for curve in range(curve_count):
        total = 0.0
        for cell in range(sums.shape[1]):
            total += sums[curve, cell]
        for k in range(rank):
            scores[curve, k] = 0.0 if len(basis) else sums[curve, k] - fractions[curve, k] * total
        for cell in range(basis.shape[1]):
            for k in range(rank):
                scores[curve, k] += sums[curve, cell] * basis[curve, cell, k]
        maximum, total = -math.inf, 0.0
        for point in range(grid_size):
            squares = 0.0
            for k in range(rank):
                squares += shrinkage[curve, point, k] * scores[curve, k] * scores[curve, k]
            posterior[curve, point] = log_evidence = log_prior[curve, point] + squares / (2 * dispersion)
            maximum = log_evidence if log_evidence > maximum else maximum
        for point in range(grid_size):
            posterior[curve, point] = math.exp(posterior[curve, point] - maximum)
            total += posterior[curve, point]
        for point in range(grid_size):
            posterior[curve, point] /= total
        log_bayes_factors[curve] = maximum + math.log(total)


@jit_nonallocating
def _compute_inclusion(log_bayes_factors: FloatArray, prior: float, inclusion: FloatArray) -> bool:
    """Write each curve's posterior inclusion probability, or 0 if it is low. Return whether any is not 0.

    A term that affects one curve has a higher prior probability of affecting the others.
    """
    curve_count, total, is_any_included = len(inclusion), 0.0, False
    for curve in range(curve_count):
        inclusion[curve] = prior / (prior + (1 - prior) * math.exp(-log_bayes_factors[curve]))
        total += inclusion[curve]
    for curve in range(curve_count):
        raised = (2 * prior + total - inclusion[curve]) / (curve_count + 1)
        probability = raised / (raised + (1 - raised) * math.exp(-log_bayes_factors[curve]))
        is_included = probability > _MIN_INCLUSION_PROBABILITY and probability > 1.2 * prior
        inclusion[curve] = probability if is_included else 0.0
        is_any_included |= is_included
    return is_any_included


@jit_nonallocating
def _compute_curves(
    inclusion: FloatArray,
    eigenvalues: FloatArray,
    basis: FloatArray,
    fractions: FloatArray,
    shrinkage: FloatArray,
    scores: FloatArray,
    posterior: FloatArray,
    curves: FloatArray,
) -> float:
    """Write the posterior means to `curves`, and return their degrees of freedom. Overwrites `scores`."""
    freedom = 0.0
    for curve in range(len(curves)):
        mean = 0.0
        for k in range(scores.shape[1]):
            factor = 0.0
            for point in range(posterior.shape[1]):
                factor += inclusion[curve] * posterior[curve, point] * shrinkage[curve, point, k]
            freedom += factor * eigenvalues[curve, k]
            scores[curve, k] *= factor
            mean += 0.0 if len(basis) else scores[curve, k] * fractions[curve, k]
        for cell in range(curves.shape[1]):
            curves[curve, cell] = 0.0 if len(basis) else scores[curve, cell] - mean
            for k in range(basis.shape[2]):
                curves[curve, cell] += basis[curve, cell, k] * scores[curve, k]
    return freedom
