"""The posterior over advantages: a hierarchical linear model, fitted by empirical Bayes.

In units of the spread of its state's TD targets, a pair's mean target is

    y(s, a) = level(s) + phi(s, a) . beta + (b - rarity_prior) * rarity(s, a) + u(s, a) + noise,

where phi is the cosine basis, rarity = 1 - n(s, a) / n(s, baseline), and beta, b and u are zero-mean normal.
Their variances maximise the marginal likelihood, by MacKay's fixed-point update.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import FloatArray
from qdepot.rl.offline.basis import CosineBasis
from qdepot.rl.offline.dataset import TransitionDataset

_BATCH_PAIRS = 20_000
_HYPERPRIOR_DF = 0.3
"""The weight, in observations, of the initial variance components."""


class VarianceComponents(NamedTuple):
    spectra: FloatArray = np.full(5, 0.3)
    """The variance of the four spectra of beta, and of b."""
    residual: float = 0.1
    """The variance of u."""


class AdvantagePosterior(NamedTuple):
    """Of Q(s, a) - Q(s, baseline), with shape (n_states, n_actions)."""

    shrinkage: FloatArray
    """The posterior mean minus the sample mean."""
    std: FloatArray
    """0 for the baseline action."""


class _Batch:
    """The logged pairs of some states, standardised within each state."""

    def __init__(self, model: "AdvantageModel", states: NDArray[np.int64]) -> None:
        dataset = model.dataset
        self.state_index, action = np.nonzero(dataset.counts[states])
        self.cells = states[self.state_index], action
        self._first = np.searchsorted(self.state_index, np.arange(len(states)))
        self.baseline = np.flatnonzero(action == dataset.baseline_policy[self.cells[0]])[self.state_index]
        counts, mean, variance = (
            a[self.cells] for a in (dataset.effective_counts, model.mean, model.variance)
        )
        advantage = mean - mean[self.baseline]
        spread = variance * counts + (advantage - self.average_by_state(advantage, counts)) ** 2
        self.scale = np.sqrt(self.average_by_state(spread, counts))
        self.rarity = 1 - counts / counts[self.baseline]
        self.target, self.noise = (
            advantage / self.scale + model.rarity_prior * self.rarity,
            variance / self.scale**2,
        )
        self.design = np.column_stack([model.basis.evaluate_pairs(*self.cells), self.rarity])

    def sum_by_state(self, values: FloatArray) -> FloatArray:
        return np.add.reduceat(values, self._first)[self.state_index]

    def average_by_state(self, values: FloatArray, weight: FloatArray) -> FloatArray:
        return self.sum_by_state(values * (weight / self.sum_by_state(weight)))

    def remove_levels(self, residual_variance: float) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each pair's precision, and the targets and the design less their state's weighted mean."""
        precision = 1 / (self.noise + residual_variance)
        target = self.target - self.average_by_state(self.target, precision)
        return precision, target, self.design - self.average_by_state(self.design, precision[:, None])


class AdvantageModel:
    def __init__(
        self,
        dataset: TransitionDataset,
        basis: CosineBasis,
        mean: FloatArray,
        variance: FloatArray,
        rarity_prior: float,
    ) -> None:
        """`mean` and `variance` are those of each pair's mean TD target, shape (n_states, n_actions)."""
        self.dataset, self.basis, self.mean, self.variance = dataset, basis, mean, variance
        self.rarity_prior = rarity_prior
        self._states = np.flatnonzero((np.count_nonzero(dataset.counts, axis=1) > 1) & variance.all(axis=1))
        self._batch_count = min(1 + int(np.count_nonzero(dataset.counts)) // _BATCH_PAIRS, len(self._states))
        self._spectra = np.pad(basis.spectra, (0, 1))
        self._spectra[-1, -1] = 1
        if self._batch_count:
            # One batch of states is enough to fit beta and the variance components.
            size = len(self._states) // self._batch_count
            self._sample = _Batch(self, np.sort(np.random.default_rng(0).choice(self._states, size, False)))

    def fit_components(self, components: VarianceComponents, iteration_count: int) -> VarianceComponents:
        for _ in range(iteration_count if self._batch_count else 0):
            precision, target, design = self._sample.remove_levels(components.residual)
            beta, covariance = self._fit_coefficients(precision, target, design, components)
            prior = self._spectra @ components.spectra
            leverage = _compute_quadratic_form(design, covariance) + 1 / self._sample.sum_by_state(precision)
            spectra = _update_variance(
                components.spectra,
                (beta / prior) ** 2 @ self._spectra,
                (prior - covariance.diagonal()) / prior**2 @ self._spectra,
                VarianceComponents().spectra,
            )
            residual = _update_variance(
                components.residual,
                ((precision * (target - design @ beta)) ** 2).sum(),
                precision @ np.maximum(1 - precision * leverage, 0),
                VarianceComponents().residual,
            )
            components = VarianceComponents(spectra, float(residual))
        return components

    def compute_posterior(self, components: VarianceComponents) -> AdvantagePosterior:
        posterior = AdvantagePosterior(np.zeros(self.dataset.shape), np.zeros(self.dataset.shape))
        if not self._batch_count:
            return posterior
        beta, covariance = self._fit_coefficients(
            *self._sample.remove_levels(components.residual), components
        )
        for states in np.array_split(self._states, self._batch_count):
            batch = self._sample if self._batch_count == 1 else _Batch(self, states)
            precision, target, design = batch.remove_levels(components.residual)
            reliability, baseline = components.residual * precision, batch.baseline
            shrinkage = (reliability - 1) * (target - design @ beta)
            pooled, own_variance = (1 - reliability)[:, None] * design, reliability * batch.noise
            variance = _compute_quadratic_form(pooled - pooled[baseline], covariance)
            variance += own_variance + own_variance[baseline]
            variance += (reliability - reliability[baseline]) ** 2 / batch.sum_by_state(precision)
            posterior.shrinkage[batch.cells] = batch.scale * (shrinkage - shrinkage[baseline])
            posterior.std[batch.cells] = (
                batch.scale * np.sqrt(variance) * (np.arange(len(baseline)) != baseline)
            )
        return posterior

    def _fit_coefficients(
        self, precision: FloatArray, target: FloatArray, design: FloatArray, components: VarianceComponents
    ) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mean and covariance of (beta, b)."""
        weighted = design.T * precision
        covariance: Any = np.linalg.inv(weighted @ design + np.diag(1 / (self._spectra @ components.spectra)))
        return covariance @ (weighted @ target), covariance


def _update_variance(
    variance: FloatArray | float, squares: FloatArray, df: FloatArray, initial: FloatArray | float
) -> FloatArray:
    updated = (variance**2 * squares + _HYPERPRIOR_DF * initial) / (variance * df + _HYPERPRIOR_DF)
    return np.maximum(updated, 1e-4)


def _compute_quadratic_form(design: FloatArray, covariance: FloatArray) -> FloatArray:
    forms: FloatArray = np.einsum("ij,ij->i", design @ covariance, design)
    return np.maximum(forms, 0)
