"""Finds pairs of columns that confound in combination, as the two inputs of an XOR do."""

import numpy as np

from qdepot.rl.arrays import IndexArray, IntArray
from qdepot.rl.offline.association import LEVELS, Covariate, ResidualSample, sample_residuals
from qdepot.rl.offline.dataset import Float32Array, TransitionDataset

_MAX_INTERACTIONS = 3
_MAX_INDICATORS, _MIN_INDICATOR_FRACTION = 5, 0.01
_BLOCK_ROWS = 64
_SAMPLE_CELLS, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 600_000, 10_000, 100_000
_ROWS_PER_CELL, _MIN_JOINT_LEVELS, _MAX_JOINT_LEVELS = 50, 4, 16


def find_interactions(
    dataset: TransitionDataset,
    residuals: Float32Array,
    row_index: IndexArray,
    columns: dict[str, Covariate],
    partners: dict[str, Covariate],
    detection_z: float,
) -> list[tuple[str, str]]:
    """Return the strongest pairs of a column and a column or partner whose product predicts both residuals.

    Each column is expanded to a few centred contrasts x. A pair's score is the robust z-score
    sum(e x x') / sqrt(sum((e x x')^2)), for the TD residual e and then for the action's. The columns are in
    the order of the log, and `row_index` has the log's index of each row of `dataset`.
    """
    candidates = columns | partners
    if not columns or len(candidates) < 2:
        return []
    size = int(np.clip(_SAMPLE_CELLS // len(candidates), _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))
    sample = sample_residuals(dataset, residuals, _sample_blocks(len(residuals), size))
    names, log_rows = list(candidates), row_index[sample.rows]
    contrasts = [_build_contrasts(column, log_rows) for column in candidates.values()]
    owner, matrix = np.repeat(np.arange(len(names)), [len(c) for c in contrasts]), np.concatenate(contrasts)
    scores = _score_products(matrix, sample, int(np.count_nonzero(owner < len(columns))))
    scores[owner[: len(scores), None] >= owner] = 0
    pairs: dict[tuple[str, str], float] = {}
    for first, second in np.argwhere(scores > detection_z):
        products = sample.action * (matrix[first] * matrix[second])
        z_scores = np.abs(products.sum(axis=1)) / np.maximum(np.linalg.norm(products, axis=1), 1e-30)
        if (score := min(float(z_scores.max()), scores[first, second])) > detection_z:
            key = names[owner[first]], names[owner[second]]
            pairs[key] = max(score, pairs.get(key, 0))
    return sorted(pairs, key=lambda key: -pairs[key])[:_MAX_INTERACTIONS]


def combine_covariates(first: Covariate, second: Covariate) -> Covariate:
    """Return the unordered covariate whose categories are the cells of the two columns' coarse levels."""
    level_count = int(
        np.clip(np.sqrt(len(first.codes) / _ROWS_PER_CELL), _MIN_JOINT_LEVELS, _MAX_JOINT_LEVELS)
    )

    def coarsen_codes(column: Covariate) -> IntArray:
        codes = np.arange(LEVELS)
        levels = (
            codes * level_count // LEVELS if column.is_ordered else np.minimum(codes, _MAX_JOINT_LEVELS - 1)
        )
        return np.asarray(levels.astype(np.uint8)[column.codes])

    return Covariate(
        (coarsen_codes(first) * _MAX_JOINT_LEVELS + coarsen_codes(second)).astype(np.uint8), False
    )


def _sample_blocks(row_count: int, size: int) -> IntArray:
    """Return about `size` rows, in blocks of consecutive ones, so that the sampled pairs have several."""
    starts = np.arange(0, row_count, max(_BLOCK_ROWS, _BLOCK_ROWS * row_count // size))
    rows = (starts[:, None] + np.arange(_BLOCK_ROWS)).ravel()
    return np.asarray(rows[rows < row_count])


def _build_contrasts(column: Covariate, rows: IndexArray) -> Float32Array:
    """Return a linear and a quadratic term, or indicators of frequent levels: shape (n_contrasts, n_rows)."""
    codes = column.codes[rows]
    counts = np.bincount(codes, minlength=LEVELS)
    level_count = int(np.count_nonzero(counts))
    if column.is_ordered and level_count > _MAX_INDICATORS:
        position = np.linspace(-1, 1, LEVELS)
        by_level = np.array([position, position**2])
    else:
        frequent = np.argsort(-counts)[: 1 if level_count == 2 else min(level_count, _MAX_INDICATORS)]
        frequent = frequent[counts[frequent] >= _MIN_INDICATOR_FRACTION * len(codes)]
        by_level = frequent[:, None] == np.arange(LEVELS)
    centred = by_level - (by_level @ counts / len(codes))[:, None]
    return np.asarray(centred.astype(np.float32).take(codes, axis=1))


def _score_products(matrix: Float32Array, sample: ResidualSample, left_count: int) -> Float32Array:
    """Return the z-score of the TD residual on the product of each of the first contrasts with each contrast.

    They are centred within pairs, so that a column that the action determines has no part in any product.
    """
    first = np.flatnonzero(np.diff(sample.pair, prepend=-1))
    sizes = np.diff(first, append=len(sample.pair))
    means = (np.add.reduceat(matrix, first, axis=1, dtype=float) / sizes).astype(np.float32)
    centred = matrix - np.repeat(means, sizes, axis=1)
    weighted = centred[:left_count] * sample.target
    sums, squares = weighted @ centred.T, np.square(weighted) @ np.square(centred).T
    return np.asarray(np.abs(sums) / np.sqrt(squares + 1e-3))
