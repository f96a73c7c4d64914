"""Backward induction beside QuantEcon's `backward_induction`: equality of the values, and CPU time."""

import os
import subprocess
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path
from time import process_time

import numpy as np

from benchmarks import peer_solvers
from benchmarks.peers import create_peer_environment
from benchmarks.results import BenchmarkResult, format_median, print_results
from qdepot.rl.dp.backward_induction import run_backward_induction
from qdepot.worker.trainer_process import SINGLE_THREAD_ENV
from tests.support import mdps

ACCURACY = 1e-6
# States, actions, next states of a pair, horizon and gamma. The last two are close to the table's size limit.
CASES = [(100, 5, 20, 1000, 0.99), (1000, 10, 50, 200, 1), (10_000, 10, 5, 100, 0.95), (100_000, 4, 5, 25, 1)]


def measure() -> Iterator[BenchmarkResult]:
    python = create_peer_environment("quantecon", "quantecon")
    for seed, case in enumerate(CASES):
        yield _compare_with_quantecon(python, seed, *case)


def _compare_with_quantecon(
    python: Path, seed: int, n_states: int, n_actions: int, branching: int, horizon: int, gamma: float
) -> BenchmarkResult:
    mdp = mdps.make_random_mdp(n_states, n_actions, branching, seed)

    def solve_problem() -> np.ndarray:
        return run_backward_induction(mdp, gamma, horizon, mdp.action_mask)

    values = solve_problem().max(axis=2)
    runs = timeit.repeat(solve_problem, timer=process_time, repeat=5, number=1)
    seconds = np.median(runs)
    with tempfile.TemporaryDirectory() as directory:
        model, output = mdps.save_mdp(mdp, Path(directory, "model.npz")), Path(directory, "values.npy")
        arguments = ["backward_induction", model, output, str(gamma), str(horizon)]
        env = os.environ | SINGLE_THREAD_ENV | {"NUMBA_NUM_THREADS": "1"}
        peer_seconds = float(
            subprocess.check_output([python, "-P", peer_solvers.__file__, *arguments], env=env)
        )
        error = np.abs(np.load(output) - values).max()
    return BenchmarkResult(
        f"Horizon {horizon:,} on a random MDP, {n_states:,}×{n_actions}×{branching}",
        f"{format_median(runs, '.3g', ' s')}, {peer_seconds / seconds:.1f}×; values differ by {error:.0e}",
        f"QuantEcon {peer_seconds:.3g} s",
        f"1×, {ACCURACY:g}",
        bool(seconds <= peer_seconds and error <= ACCURACY),
    )


if __name__ == "__main__":
    print_results(measure())
