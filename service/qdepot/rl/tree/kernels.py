"""The compiled loops over rows. Each updates its last arguments in place."""

from qdepot.rl.arrays import FloatArray, IndexArray, IntArray
from qdepot.rl.jit.decorators import jit_nonallocating
from qdepot.rl.tree.arrays import BinCodes


@jit_nonallocating
def add_by_index(indices: IndexArray, values: FloatArray, sums: FloatArray) -> None:
    for row in range(len(indices)):
        sums[indices[row]] += values[row]


@jit_nonallocating
def add_table_columns(table: FloatArray, cells: IndexArray, q_values: FloatArray) -> None:
    """`table` has shape (n_actions, n_cells), and `q_values` (n_actions, n_rows)."""
    for action in range(len(table)):
        for row in range(len(cells)):
            q_values[action, row] += table[action, cells[row]]


@jit_nonallocating
def apply_table_change(
    change: FloatArray,
    indices: IndexArray,
    weights: FloatArray,
    effects: FloatArray,
    weighted_residuals: FloatArray,
) -> None:
    for row in range(len(indices)):
        value = change[indices[row]]
        effects[row] += value
        weighted_residuals[row] -= weights[row] * value


@jit_nonallocating
def accumulate_partial_residuals(
    targets: FloatArray,
    effects: FloatArray,
    scales: FloatArray,
    precisions: FloatArray,
    regressor: FloatArray,
    actions: IntArray,
    residuals: FloatArray,
    sums: FloatArray,
) -> None:
    """Write r = targets - effects * scales, and add up precisions * r * (1, regressor) by action."""
    for row in range(len(targets)):
        residuals[row] = residual = targets[row] - effects[row] * scales[row]
        sums[0, actions[row]] += precisions[row] * residual
        sums[1, actions[row]] += precisions[row] * residual * regressor[row]


@jit_nonallocating
def subtract_intercepts(
    offsets: FloatArray,
    slopes: FloatArray,
    multiplier: FloatArray,
    precisions: FloatArray,
    actions: IntArray,
    residuals: FloatArray,
) -> float:
    """Return the weighted sum of the squares of the new `residuals`."""
    squared_error = 0.0
    for row in range(len(actions)):
        residuals[row] -= offsets[actions[row]] + slopes[actions[row]] * multiplier[row]
        squared_error += precisions[row] * residuals[row] * residuals[row]
    return squared_error


@jit_nonallocating
def accumulate_histogram(codes: BinCodes, rows: IntArray, values: FloatArray, histogram: FloatArray) -> None:
    """`codes` are one feature's. `histogram` (n_bins, 1 + n_outputs) gets the row counts, then the sums."""
    for index in range(len(rows)):
        code = codes[rows[index]]
        histogram[code, 0] += 1
        for output in range(values.shape[1]):
            histogram[code, 1 + output] += values[index, output]
