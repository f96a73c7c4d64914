"""The fitted model of the Q-function."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray
from qdepot.rl.tree.arrays import BinCodes
from qdepot.rl.tree.boosting import BoostedResidual
from qdepot.rl.tree.kernels import add_table_columns
from qdepot.rl.tree.noise import NoiseScale
from qdepot.rl.tree.terms import Term


@dataclass(frozen=True)
class QModel:
    """Q(x, a) = offset[a] + m(x) * (slope[a] + sum_t table_t[cell_t(x), a] + boosted(x, a)).

    The multiplier m(x) is either 1 or the noise scale.
    """

    offsets: FloatArray
    """Shape (n_actions,), as are `slopes` and `is_constant`."""
    slopes: FloatArray
    is_constant: BoolArray
    """Actions that always terminate with one reward. Their Q is the offset alone."""
    tables: list[tuple[Term, FloatArray]]
    """The terms that are not 0, each with a table of shape (n_cells, n_actions)."""
    multiplier: NoiseScale
    boosted: BoostedResidual

    def predict_q(self, codes: BinCodes) -> FloatArray:
        """Return Q with shape (n_rows, n_actions)."""
        return QPredictor(self, codes).predict_q(self)

    def list_active_features(self) -> list[int]:
        """Return the features on which Q may depend."""
        features = {feature for term, _ in self.tables for feature in term.features}
        return sorted(features | set(self.multiplier.factors) | set(self.boosted.list_features()))


class QPredictor:
    """Predicts on fixed rows for a sequence of models that differ only in their additive coefficients."""

    def __init__(self, model: QModel, codes: BinCodes) -> None:
        self._model = model
        self._multiplier = model.multiplier.predict_scale(codes)
        self._boosted = model.boosted.predict_residuals(codes, len(model.offsets)).T.copy()
        self._get_cells = cache(lambda term: term.compute_cells(codes).astype(np.uint32))

    def accepts_model(self, model: QModel) -> bool:
        return model.multiplier is self._model.multiplier and model.boosted is self._model.boosted

    def predict_q(self, model: QModel) -> FloatArray:
        """Return Q with shape (n_rows, n_actions), in column-major order."""
        q_values = self._boosted + model.slopes[:, None]
        for term, table in model.tables:
            add_table_columns(np.ascontiguousarray(table.T), self._get_cells(term), q_values)
        q_values[model.is_constant] = 0
        q_values *= self._multiplier
        q_values += model.offsets[:, None]
        return np.asarray(q_values.T)
