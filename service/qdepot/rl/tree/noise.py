"""A multiplicative model of the noise scale, for rewards whose noise grows with an amount."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdepot.rl.arrays import FloatArray
from qdepot.rl.tree.arrays import EPSILON, BinCodes
from qdepot.rl.tree.smoothing import SpikeSlabSmoother
from qdepot.rl.tree.terms import Term

_PASS_COUNT = 3
_MIN_UPDATE_FACTOR = 0.3


@dataclass(frozen=True)
class NoiseScale:
    """s(x) = max(floor, constant * product over features of factor[bin]), with mean near 1."""

    factors: dict[int, FloatArray]
    constant: float = 1.0
    floor: float = 0.0

    def predict_scale(self, codes: BinCodes) -> FloatArray:
        scale = np.full(codes.shape[1], self.constant)
        for feature, factor in self.factors.items():
            scale *= factor.take(codes[feature])
        return np.asarray(np.maximum(scale, self.floor))


def fit_noise_scale(
    main_effects: Sequence[Term], codes: BinCodes, residuals: FloatArray, weights: FloatArray, floor: float
) -> NoiseScale:
    """Fit E|residual| by iterative proportional fitting, with each feature's update smoothed and shrunk."""
    magnitudes = np.abs(residuals)
    if weights @ magnitudes <= EPSILON * len(weights):
        return NoiseScale({})
    scale = np.ones(len(residuals))
    factors: dict[int, FloatArray] = {}
    cells = [term.compute_cells(codes) for term in main_effects]
    smoothers = [
        SpikeSlabSmoother(term, np.bincount(term_cells, weights, term.cell_count).astype(np.float64)[None])
        for term, term_cells in zip(main_effects, cells, strict=True)
    ]
    is_stale, errors, dispersion = True, magnitudes, 1.0
    for _ in range(_PASS_COUNT):
        for term, term_cells, smoother in zip(main_effects, cells, smoothers, strict=True):
            if is_stale:
                ratios = magnitudes / np.maximum(scale, floor * scale.mean())
                errors = weights * (ratios * (weights.sum() / (weights @ ratios)) - 1)
                dispersion = max(float(errors @ errors / weights.sum()), EPSILON)
            sums = np.bincount(term_cells, errors, term.cell_count).astype(np.float64)
            curve = smoother.smooth_sums(sums[None], dispersion)[0][0]
            is_stale = bool(curve.any())
            if is_stale:
                update = np.maximum(1 + curve, _MIN_UPDATE_FACTOR)
                factors[term.features[0]] = factors.get(term.features[0], 1.0) * update
                scale *= update.take(term_cells)
    return NoiseScale(factors, 1 / float(scale.mean()), floor)
