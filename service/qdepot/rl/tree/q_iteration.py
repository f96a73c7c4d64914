"""Fitted Q-iteration, in rounds that each enlarge the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray, IntArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.backfitting import INITIAL_SWEEPS, Backfitter, Design
from qdepot.rl.tree.binning import FeatureBins
from qdepot.rl.tree.boosting import BoostedResidual, fit_boosted_residual
from qdepot.rl.tree.calibration import StageCalibration
from qdepot.rl.tree.config import TreeConfig
from qdepot.rl.tree.noise import NoiseScale, fit_noise_scale
from qdepot.rl.tree.q_model import QPredictor
from qdepot.rl.tree.region_term import build_region_term, fit_region_term
from qdepot.rl.tree.terms import build_joint_effects, build_main_effects, select_interactions

_VARIANCE_PRIOR_DF = 200
_MIN_RELATIVE_ACTION_VARIANCE = 0.1
_MAX_ROW_UPDATES = 2_000_000
"""A budget of rows times Bellman iterations for one round."""
_MIN_BELLMAN_ITERATIONS = 10
_MAX_RELATIVE_REGION_DF = 1.25
"""With more degrees of freedom for each region and action, the steps only approximate smooth effects."""


@dataclass(frozen=True)
class BellmanProblem:
    """TD targets are rewards + discounts * V(next state)."""

    rewards: FloatArray
    discounts: FloatArray
    next_codes: BinCodes
    """The next states of the rows with a positive discount."""
    next_action_mask: BoolArray
    """Shape (n_next_states, n_actions): V is the maximum of Q over these actions."""
    next_penalties: FloatArray
    """With the same shape: what planning subtracts from Q, in standard deviations of the noise."""
    stages: IntArray | None
    """As in `RawTransitions`."""


class QIteration:
    """Fitted Q-iteration (Ernst, Geurts and Wehenkel, 2005) with an additive model and boosted residuals.

    The structure of the model (noise scale, interactions, boosted trees) changes only between rounds.
    Within a round each Bellman update refits the additive coefficients alone, which is much cheaper than
    refitting trees. The maximum is over penalised Q-values, as in pessimistic value iteration: otherwise it
    accumulates the model's errors, without a bound if gamma is 1.

    If all discounts are 0, this is a regression of the rewards.
    """

    def __init__(
        self,
        bins: Sequence[FeatureBins],
        design: Design,
        problem: BellmanProblem,
        weights: FloatArray,
        is_validation: BoolArray,
        config: TreeConfig,
    ) -> None:
        self._bins, self._design, self._problem, self._config = bins, design, problem, config
        self._weights, self._is_validation = weights, is_validation
        self._main_effects = build_main_effects(bins, len(weights), config)
        self._terms = list(self._main_effects)
        if design.behaviour_regions.split:
            # Without this term, an action that is rare in a region would get its effect from the others.
            self._terms.append(build_region_term(design.behaviour_regions, prior_probability=1))
        self._has_next = problem.discounts > 0
        self._next_values = np.zeros(problem.next_codes.shape[1])
        self._predictor: QPredictor | None = None
        self._precisions = weights
        self._multiplier = NoiseScale({})
        self.scale = np.ones(len(weights))
        """The relative noise scale of each row."""
        self._next_scale = np.ones(len(self._next_values))
        self.targets = problem.rewards
        self.fitter = self._fit_additive_model(weights, self._multiplier, BoostedResidual())

    def fit_model(self, on_progress: Callable[[float], None]) -> None:
        """Run the rounds. Each step returns whether it refitted the model."""
        steps = [self._refit_noise, self._add_interactions, self._refit_noise, self._add_interactions]
        if self._has_next.any():
            steps += [self._add_joint_effects, self._refit_noise]
        steps += [self._add_region_term, self._refit_boosting]
        self._run_bellman_iterations(self._problem.next_action_mask, self._problem.next_penalties)
        for index, step in enumerate(steps):
            on_progress((index + 1) / (len(steps) + 1))
            if step():
                self._run_bellman_iterations(self._problem.next_action_mask, self._problem.next_penalties)

    def evaluate_policy(self, next_action_mask: BoolArray) -> None:
        """Continue as fitted Q-evaluation of the policy with one True in each row of `next_action_mask`."""
        self._run_bellman_iterations(next_action_mask, np.zeros((1, 1)))

    def _fit_additive_model(
        self, precisions: FloatArray, multiplier: NoiseScale, boosted: BoostedResidual
    ) -> Backfitter:
        fitter = Backfitter(self._design, self._terms, precisions, multiplier, boosted)
        return fitter.run_sweeps(self.targets, INITIAL_SWEEPS)

    def _refit_noise(self) -> bool:
        """Weight rows by their inverse variance, and choose by AIC whether effects scale with the noise."""
        actions, action_count = self._design.actions, len(self._design.is_constant)
        weights = self._weights * ~self._design.is_constant[actions]
        residuals = self.fitter.residuals
        floor = self._config.min_relative_noise
        noise = fit_noise_scale(self._main_effects, self._design.codes, residuals, weights, floor)
        self.scale = noise.predict_scale(self._design.codes)
        self._next_scale = noise.predict_scale(self._problem.next_codes)
        squares = np.bincount(actions, weights * (residuals / self.scale) ** 2, action_count)
        counts = np.bincount(actions, weights, action_count)
        relative_squares = squares * counts.sum() / max(squares.sum(), EPSILON)
        variances = (relative_squares + _VARIANCE_PRIOR_DF) / (counts + _VARIANCE_PRIOR_DF)
        variances = np.maximum(variances, _MIN_RELATIVE_ACTION_VARIANCE)
        self._precisions = self._weights / (self.scale**2 * variances[actions])
        multipliers = [NoiseScale({}), noise] if noise.factors else [noise]
        fitters = [
            self._fit_additive_model(self._precisions, value, BoostedResidual()) for value in multipliers
        ]
        best = int(np.argmin([fitter.compute_aic() for fitter in fitters]))
        self.fitter, self._multiplier = fitters[best], multipliers[best]
        if noise.factors and not self._multiplier.factors:
            # Effects do not shrink with the noise here, so large weights on low-noise rows would move the
            # model's bias to all other rows. Only reduce the weights of noisy rows.
            self._precisions = self._weights / (np.maximum(self.scale, 1) ** 2 * variances[actions])
            self.fitter = self._fit_additive_model(self._precisions, self._multiplier, BoostedResidual())
        return True

    def _add_interactions(self) -> bool:
        interactions = select_interactions(
            self._bins,
            self._design.codes,
            self._design.actions,
            self.fitter.residuals / self.fitter.multiplier,
            self.fitter.weights,
            self._terms,
            self.fitter.build_model().list_active_features(),
            self._config,
        )
        if interactions:
            self._terms += interactions
            self.fitter = self._fit_additive_model(self._precisions, self._multiplier, BoostedResidual())
        return bool(interactions)

    def _add_joint_effects(self) -> bool:
        """Add the terms without refitting: the next step does that."""
        tables = self.fitter.build_model().tables
        self._terms += build_joint_effects(self._bins, self._design.codes, tables, self._config)
        return False

    def _add_region_term(self) -> bool:
        """Keep the term if it lowers AIC and is most of the model. It is fitted first, to displace others."""
        fitter, design = self.fitter, self._design
        baseline = fitter.build_model().predict_q(design.codes)[:, ~design.is_constant].sum(axis=1)
        advantages = (
            self.targets - baseline / max(np.count_nonzero(~design.is_constant), 1)
        ) / fitter.multiplier
        if (term := fit_region_term(self._bins, design, advantages, fitter.weights, self._config)) is None:
            return False
        candidate = Backfitter(
            design, [term, *self._terms], self._precisions, self._multiplier, BoostedResidual()
        )
        if (
            candidate.run_sweeps(self.targets, INITIAL_SWEEPS).compute_aic() + term.search_cost
            >= fitter.compute_aic()
        ):
            return False
        if candidate.count_action_freedom() > _MAX_RELATIVE_REGION_DF * term.cell_count * len(
            design.is_constant
        ):
            return False
        self.fitter, self._terms = candidate, [term, *self._terms]
        return True

    def _refit_boosting(self) -> bool:
        if len(self.targets) < self._config.min_boosting_rows:
            return False
        training_precisions = self._precisions * ~self._is_validation
        additive = self._fit_additive_model(training_precisions, self._multiplier, BoostedResidual())
        boosted = fit_boosted_residual(
            self._bins,
            additive.build_model().tables,
            self._design.codes,
            self._design.actions,
            additive.residuals / additive.multiplier,
            self.fitter.weights,
            self._is_validation,
            self._config,
        )
        if boosted.boosters:
            self.fitter = self._fit_additive_model(self._precisions, self._multiplier, boosted)
        return bool(boosted.boosters)

    def _run_bellman_iterations(self, next_action_mask: BoolArray, penalties: FloatArray) -> None:
        """Iterate targets = r + discount * max_a (Q - penalty) until V changes by much less than the noise.

        In a continuing task the constant component of V converges at the rate of the discount d, so it is
        extrapolated: V += mean(change) * d / (1 - d) (Porteus, 1971).
        """
        if not self._has_next.any():
            return
        problem, config = self._problem, self._config
        if self._predictor is None or not self._predictor.accepts_model(self.fitter.build_model()):
            self._predictor = QPredictor(self.fitter.build_model(), problem.next_codes)
        penalties = np.asfortranarray(
            np.where(next_action_mask, penalties * self._next_scale[:, None], np.inf)
        )
        extrapolation, rows = self._compute_extrapolation_factor(), np.flatnonzero(self._has_next)
        rewards, discounts, precisions = (
            x[rows] for x in (problem.rewards, problem.discounts, self._precisions)
        )
        calibration = None
        if problem.stages is not None and problem.stages.any():
            calibration = StageCalibration(
                problem.stages[:, 0], problem.stages[rows, 1], self._precisions, problem.rewards
            )
        budget = max(_MIN_BELLMAN_ITERATIONS, _MAX_ROW_UPDATES // len(self.targets))
        for _ in range(min(config.max_bellman_iterations, budget)):
            q_values = self._predictor.predict_q(self.fitter.build_model())
            noise_variance = self.fitter.squared_error / len(self.targets)
            q_values -= penalties * np.sqrt(noise_variance + EPSILON)
            values = q_values.max(axis=1)
            if calibration:
                values = calibration.calibrate_values(values, self.targets, self.fitter.residuals)
            # A regression can extrapolate beyond its targets, which would let the iteration diverge.
            values = values.clip(self.targets.min(), self.targets.max())
            change = values - self._next_values
            self._next_values = values + extrapolation * change.mean()
            self.targets = problem.rewards.copy()
            self.targets[rows] = rewards + discounts * self._next_values
            self.fitter.run_sweeps(self.targets)
            squared_change = (precisions * change) @ change / len(rows)
            if squared_change <= config.bellman_tolerance**2 * noise_variance + EPSILON:
                break

    def _compute_extrapolation_factor(self) -> float:
        """Use the lowest mean discount of any action, since overshooting would be unstable."""
        counts = np.bincount(self._design.actions)
        sums = np.bincount(self._design.actions, self._problem.discounts)
        discount = float(np.min(sums[counts > 0] / counts[counts > 0]))
        return discount / (1 - discount) if self._has_next.all() and discount < 1 - 1e-9 else 0.0
