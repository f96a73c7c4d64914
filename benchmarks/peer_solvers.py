"""Run in the peers' environment: `peer_solvers.py METHOD MODEL.npz VALUES.npy GAMMA ACCURACY` prints seconds.

Only solving is timed, at the loosest of a few tolerances that gives the accuracy.
`peer_solvers.py backward_induction MODEL.npz VALUES.npy GAMMA HORIZON` writes VALUES.npy, by steps left.
"""

import signal
import sys
import time
import timeit
import warnings

import numpy as np

TIMEOUT_SECONDS = 10


def build_sparse_model(model):
    """Return the sparse transition matrix and the rewards, with an absorbing terminal state if needed."""
    from scipy import sparse

    states, actions = int(model["n_states"]), int(model["n_actions"])
    extra = actions if model["next_state"].max() == states else 0
    states += bool(extra)
    offsets = np.append(model["offsets"], model["offsets"][-1] + np.arange(1, extra + 1))
    next_state = np.append(model["next_state"], np.full(extra, states - 1))
    probability = np.append(model["probability"], np.ones(extra))
    matrix = sparse.csr_matrix((probability, next_state, offsets), (states * actions, states))
    matrix.sum_duplicates()
    return matrix, np.append(model["expected_reward"], np.zeros(extra)).reshape(states, actions)


def prepare_quantecon(matrix, rewards, gamma, tolerance):
    from quantecon.markov import DiscreteDP

    problem = DiscreteDP(rewards.ravel(), matrix, gamma, *np.indices(rewards.shape).reshape(2, -1))
    problem.solve("mpi", max_iter=1)
    return lambda: problem.solve("mpi", epsilon=tolerance, max_iter=10**6).v


def prepare_mdpsolver(matrix, rewards, gamma, tolerance, update="standard"):
    import mdpsolver

    def to_nested_lists(flat):
        flat, edges, width = flat.tolist(), matrix.indptr.tolist(), rewards.shape[1]
        rows = [flat[edges[pair] : edges[pair + 1]] for pair in range(rewards.size)]
        return [rows[first : first + width] for first in range(0, len(rows), width)]

    problem = mdpsolver.model()
    problem.mdp(
        gamma,
        rewards.tolist(),
        tranMatProbs=to_nested_lists(matrix.data),
        tranMatColumns=to_nested_lists(matrix.indices),
    )

    def solve_problem():
        problem.solve("mpi", tolerance, update, parallel=False, makeFinalCheck=False)
        return problem.getValueVector()

    return solve_problem


def prepare_mdplib(matrix, rewards, gamma, tolerance):
    from mdp._core import _mdp_core as core

    entries = matrix.tocoo()
    rows = np.column_stack(
        [*divmod(entries.row, rewards.shape[1]), entries.col, entries.data, rewards.flat[entries.row]]
    )
    index, zeros = core.build_transition_index(rows), [0.0] * len(rewards)
    return lambda: core.vigs_cpp(rows, index, len(rewards), gamma, tolerance, zeros, 10**6, 1)["value"]


METHODS = {
    "QuantEcon": prepare_quantecon,
    "mdpsolver": prepare_mdpsolver,
    "mdpsolver Gauss-Seidel": lambda *problem: prepare_mdpsolver(*problem, update="gs"),
    "mdplib Gauss-Seidel": prepare_mdplib,
}


def main(method, model, values, gamma, accuracy):
    problem, expected = build_sparse_model(np.load(model)), np.load(values)
    for factor in (1, 0.1, 0.01):
        solve_problem = METHODS[method](*problem, float(gamma), float(accuracy) * factor)
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        start_time = time.process_time()
        actual = solve_problem()
        seconds = time.process_time() - start_time
        signal.setitimer(signal.ITIMER_PROF, 0)
        if np.abs(np.asarray(actual)[: len(expected)] - expected).max() <= float(accuracy):
            print(seconds)
            return


def time_backward_induction(model, values, gamma, horizon):
    from quantecon.markov import DiscreteDP, backward_induction

    warnings.filterwarnings("ignore", "infinite horizon")
    matrix, rewards = build_sparse_model(np.load(model))
    problem = DiscreteDP(rewards.ravel(), matrix, float(gamma), *np.indices(rewards.shape).reshape(2, -1))

    def solve_problem():
        return backward_induction(problem, int(horizon))[0]

    np.save(values, solve_problem()[-2::-1])
    print(np.median(timeit.repeat(solve_problem, timer=time.process_time, repeat=5, number=1)))


if __name__ == "__main__":
    if sys.argv[1] == "backward_induction":
        time_backward_induction(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
