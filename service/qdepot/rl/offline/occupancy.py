"""The discounted state occupancy of a Markov reward process."""

import numpy as np

from qdepot.rl.arrays import FloatArray
from qdepot.rl.dp.bellman import BellmanSystem, solve_linear_system
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.mdp.reachability import BackwardReachability

_KRYLOV_STEPS = 100
_TOLERANCE = 1e-3


def compute_occupancy(mrp: Mdp, gamma: float) -> FloatArray:
    """Solve d = start + gamma * P^T d for d, shape (n_states,), by BiCGSTAB or else directly."""
    from scipy import sparse
    from scipy.sparse import linalg

    size, start = mrp.n_states, mrp.start_distribution
    # With gamma 1, a state that cannot terminate has infinite occupancy, so count it once.
    discounts = gamma * np.ones(size)
    if gamma == 1:
        discounts *= BackwardReachability(mrp).expand_over(mrp.action_mask).reached
    csc_indices = mrp.next_state.view(np.int32), mrp.offsets.view(np.int32)
    transposed = sparse.csc_array((mrp.probability, *csc_indices), (size + 1, size))

    def apply_system(occupancy: FloatArray) -> FloatArray:
        inflow: FloatArray = np.asarray(transposed @ (discounts * occupancy))
        return occupancy - inflow[:-1]

    system = linalg.LinearOperator((size, size), apply_system, dtype=float)
    with np.errstate(all="ignore"):
        guess = np.full(size, 1 / size if mrp.can_terminate or gamma == 1 else 1 / size / (1 - gamma))
        atol = _TOLERANCE / np.sqrt(size)
        occupancy, _ = linalg.bicgstab(system, start, guess, rtol=0, atol=atol, maxiter=_KRYLOV_STEPS)
        if np.abs(apply_system(occupancy) - start).sum() < 2 * _TOLERANCE:
            return np.maximum(occupancy, 0)
    weights = sparse.csr_array(transposed[:-1].multiply(discounts))
    offsets, sources = weights.indptr.astype(np.uint32), weights.indices.astype(np.uint32)
    occupancy = np.zeros(size + 1)
    solve_linear_system(BellmanSystem(offsets, sources, weights.data, start, 1, continuing=False), occupancy)
    return occupancy[:-1]
