"""The CPU time and memory of training on one large log, in a separate process."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.logs.reference_mdps import train_policy
from benchmarks.results import BenchmarkResult
from qdepot.data.transitions import CategoricalColumn, Transitions
from qdepot.training.warm_up import compile_kernels
from qdepot.worker.trainer_process import SINGLE_THREAD_ENV

SHAPES = {
    "1,000 states": (1000,),
    "100,000 states": (100_000,),
    "a state of three features": (50, 7, 24),
    "episodes without next_state": (1000,),
}
"""The feature sizes of each large log's state."""
_ACTIONS = 8


def generate_log(shape: str, rows: int) -> Transitions:
    """Generate a uniform random walk over the states, which gives the largest empirical MDP."""
    rng = np.random.default_rng(0)
    walks = [(np.arange(size), rng.integers(size, size=rows + 1, dtype=np.int32)) for size in SHAPES[shape]]
    action = rng.integers(_ACTIONS, size=rows, dtype=np.int32)
    action[rng.random(rows, np.float32) < 0.7] = 0
    reward = rng.standard_normal(rows)
    reward += (action + walks[0][1][:-1]) % 3
    log = Transitions(
        state_names=tuple(f"feature{index}" for index in range(len(walks))),
        state=tuple(CategoricalColumn(labels, walk[:-1].copy()) for labels, walk in walks),
        action=CategoricalColumn(np.arange(_ACTIONS), action),
        reward=reward,
        next_state=tuple(CategoricalColumn(labels, walk[1:]) for labels, walk in walks),
    )
    if "episodes" not in shape:
        return log
    episode, step = np.divmod(np.arange(rows, dtype=np.int32), 20)
    return replace(log, next_state=None, episode=episode, step=step.astype(float), terminated=step == 19)


def measure() -> Iterator[BenchmarkResult]:
    for shape in SHAPES:
        (small, _), (seconds, megabytes) = (_time_training(shape, rows) for rows in (10**6, 10**7))
        yield BenchmarkResult(
            f"Learning from 10 million rows, {shape}",
            f"{seconds:.1f} s of CPU ({small:.1f} s for a million), {megabytes:,.0f} MiB",
            target="8 s, 1,024 MiB",
            met=seconds <= 8 and megabytes < 1024,
        )


def _time_training(shape: str, rows: int) -> tuple[float, ...]:
    command = [sys.executable, "-m", "benchmarks.logs.scale", shape, str(rows)]
    return tuple(
        map(float, subprocess.check_output(command, text=True, env=os.environ | SINGLE_THREAD_ENV).split())
    )


def main(shape: str, rows: int) -> None:
    list(compile_kernels())
    log = generate_log(shape, rows)
    start_time = time.process_time()
    train_policy(log)
    print(time.process_time() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
