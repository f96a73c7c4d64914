"""CPU time of the solver, its peers and exact evaluation, and the largest Gridworld as a job."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

from benchmarks import peer_solvers
from benchmarks.peers import create_peer_environment
from benchmarks.results import BenchmarkResult, print_results
from benchmarks.timing import format_durations, time_interleaved
from qdepot.rl.dp.value_iteration import solve_mdp
from qdepot.rl.evaluation.exact import compute_mean_return, evaluate_policy
from qdepot.rl.mdp.model import Mdp
from qdepot.worker.trainer_process import SINGLE_THREAD_ENV
from tests.support import mdps
from tests.support.service import run_temporary_service

GAMMA = 0.99
ACCURACY = 1e-6


def measure() -> Iterator[BenchmarkResult]:
    yield _compare_with_peers("a 300×300 slippery lake", mdps.make_lake_mdp(300))
    yield _compare_with_peers("a random MDP, 100,000×8×5", mdps.make_random_mdp(100_000, 8, 5))
    yield _time_evaluation("rainy Taxi", mdps.make_toy_text_mdp("Taxi-v4", is_rainy=True))
    yield _time_evaluation("a 300×300 slippery lake", mdps.make_lake_mdp(300))
    yield _time_evaluation(
        "a random MDP, 100,000×8×5", mdps.make_random_mdp(100_000, 8, 5, seed=1, termination=0.01)
    )
    yield _time_million_cells("solved", algorithm="value_iteration")
    yield _time_million_cells("learned")


def _compare_with_peers(name: str, mdp: Mdp) -> BenchmarkResult:
    seconds = _time_runs(mdp, solve_mdp, GAMMA)
    values = solve_mdp(mdp, GAMMA).values
    residual = np.abs(mdp.compute_q_values(values, GAMMA).max(axis=1) - values).max()
    assert residual / (1 - GAMMA) <= ACCURACY, "The Bellman residual must prove the accuracy."
    with tempfile.TemporaryDirectory() as directory:
        np.save(values_path := Path(directory, "values.npy"), values)
        model = mdps.save_mdp(mdp, Path(directory, "model.npz"))
        peers = {method: [_time_peer(method, model, values_path)] for method in peer_solvers.METHODS}
        fastest = min(peers, key=peers.__getitem__)
        peers[fastest] += [_time_peer(fastest, model, values_path) for _ in range(2)]
    ratio = median(peers[fastest]) / median(seconds)
    summaries = {peer: f"{s[0]:.3g} s" for peer, s in peers.items() if s[0] < np.inf}
    summaries[fastest] = format_durations(peers[fastest])
    timed_out = f"not within {peer_solvers.TIMEOUT_SECONDS} s"
    return BenchmarkResult(
        f"Solve {name} to {ACCURACY:g}",
        f"{format_durations(seconds)}, {ratio:.1f}×",
        ", ".join(f"{peer} {summaries.get(peer, timed_out)}" for peer in peers),
        "2×",
        ratio >= 2,
    )


def _time_evaluation(name: str, mdp: Mdp) -> BenchmarkResult:
    policy = solve_mdp(mdp, GAMMA).policy
    value = format_durations(_time_runs(mdp, evaluate_policy, policy, GAMMA))
    total = format_durations(_time_runs(mdp, compute_mean_return, policy))
    return BenchmarkResult(f"Evaluate a policy on {name}", f"value {value}, mean return {total}")


def _time_runs(mdp: Mdp, function: Callable[..., object], *arguments: object) -> list[float]:
    """Return the CPU seconds of three runs, after one that loads the kernels."""
    seconds = []
    for _ in range(4):
        mdp_copy = replace(mdp)  # The copy has no cached properties.
        start_time = time.process_time()
        function(mdp_copy, *arguments)
        seconds.append(time.process_time() - start_time)
    return seconds[1:]


def _time_peer(method: str, model: Path, values_path: Path) -> float:
    python = create_peer_environment("solvers", "quantecon", "mdpsolver", "mdplib")
    command = [python, "-P", peer_solvers.__file__, method, model, values_path, str(GAMMA), str(ACCURACY)]
    env = os.environ | SINGLE_THREAD_ENV | {"NUMBA_NUM_THREADS": "1"}
    run = subprocess.run(command, env=env, stdout=subprocess.PIPE)
    if run.returncode != -signal.SIGPROF:
        run.check_returncode()
    return float(run.stdout or np.inf)


def _time_million_cells(name: str, **settings: Any) -> BenchmarkResult:
    cells = np.where(np.random.default_rng(0).random((1000, 1000)) < 0.1, "#", ".")
    cells[:3, :3] = cells[-3:, -3:] = "."
    cells[0, 0], cells[-1, -1] = "S", "G"
    arguments = {"map": ["".join(row) for row in cells]}
    request = {"env": "Gridworld-v0", "env_args": arguments, **settings}

    def train_and_query() -> None:
        policy = f"big-{len(reports)}"
        reports.append(service.train_policy(policy=policy, **request)["report"])
        service.http.get(f"/policy/{policy}/action?state=0,0").raise_for_status()

    reports, peak = [], 0
    with run_temporary_service(web_workers=1, job_workers=1) as service, ThreadPoolExecutor(1) as pool:
        service.wait_until_idle()
        runs = pool.submit(time_interleaved, 3, train_and_query)
        while not runs.done():
            with suppress(psutil.Error):
                peak = max(peak, sum(process.memory_info().rss for process in service.list_processes()))
            time.sleep(0.05)
        (seconds,) = runs.result()
    mean_return = median(report["mean_return"] for report in reports)
    return BenchmarkResult(
        f"1,000×1,000 Gridworld with random walls, {name} and served",
        f"{format_durations(seconds)}, at most {peak / 1e9:.2f} GB in all, return {mean_return:,.0f}",
        target="60 s, 2 GB",
        met=median(seconds) < 60 and peak < 2e9 and all(report["converged"] for report in reports),
    )


if __name__ == "__main__":
    print_results(measure())
