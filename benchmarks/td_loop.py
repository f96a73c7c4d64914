"""CPU time and instructions per Q-learning update, with this CPU's kernels and the image's generic ones."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.peer_learners import ALPHA, EPSILON, GAMMA, make_numba_learner
from benchmarks.results import BenchmarkResult, format_median
from benchmarks.training import SMALL
from qdepot.rl.dp.value_iteration import solve_mdp
from qdepot.rl.td.model_learner import ModelLearner
from qdepot.schemas.training import TrainRequest
from qdepot.training.td_config import build_model_training_config
from tests.support import mdps

_PROBLEMS = ("rainy Taxi", "a 24×24 lake")
_STEPS, _REPEATS = 10**7, 9
_COMMAND = [sys.executable, "-m", "benchmarks.td_loop"]
_RunSteps = Callable[[int], object]


def measure() -> Iterator[BenchmarkResult]:
    for cpu_name in ("native", "generic"):
        environment = os.environ | ({"NUMBA_CPU_NAME": cpu_name} if cpu_name == "generic" else {})
        for problem, runs in json.loads(subprocess.check_output(_COMMAND, env=environment)).items():
            own, peer = np.transpose(runs)
            yield BenchmarkResult(
                f"Q-learning on {problem}, {cpu_name} CPU",
                f"{statistics.median(own) / 1e6:.0f}M/s, {format_median(own / peer, '.1f', '×')}",
                f"numba loop {statistics.median(peer) / 1e6:.0f}M/s",
                "2×",
                statistics.median(own / peer) >= 2,
            )
    with tempfile.TemporaryDirectory() as directory:
        output_file = f"{directory}/counts"
        options = ["--quiet", "--tool=callgrind", "--instr-atstart=no", f"--callgrind-out-file={output_file}"]
        counts = json.loads(subprocess.check_output(["valgrind", *options, *_COMMAND, output_file]))
    for problem, (own, peer) in counts.items():
        yield BenchmarkResult(f"Instructions per update on {problem}", f"{own:.0f}", f"numba loop {peer:.0f}")


def _make_learners(problem: str) -> list[_RunSteps]:
    """Return qdepot's loop and the numba peer's, both compiled."""
    mdp = mdps.make_toy_text_mdp(SMALL[problem]["env"], **SMALL[problem]["env_args"])
    request = TrainRequest(env="", alpha=ALPHA, epsilon=EPSILON, steps=10**12)
    config = build_model_training_config(mdp, request, "q_learning", solve_mdp(mdp, GAMMA), seed=0)
    with tempfile.TemporaryDirectory() as directory:
        model = dict(np.load(mdps.save_mdp(mdp, Path(directory, "model.npz"))))
    learners = [ModelLearner(mdp, config.td, config.episodes, seed=0).run_steps, make_numba_learner(model)]
    for run_steps in learners:
        run_steps(1)
    return learners


def _measure_rate(run_steps: _RunSteps) -> float:
    start_time = time.process_time()
    run_steps(_STEPS)
    return _STEPS / (time.process_time() - start_time)


def _count_instructions(run_steps: _RunSteps, output_file: Path) -> float:
    """This process must run under callgrind, which writes each dump to `output_file` with a suffix."""

    def control_callgrind(option: str) -> None:
        subprocess.run(["callgrind_control", option, str(os.getpid())], check=True, capture_output=True)

    control_callgrind("--instr=on")
    control_callgrind("--zero")
    run_steps(_STEPS)
    control_callgrind("--dump")
    control_callgrind("--instr=off")
    dump = max(output_file.parent.glob(f"{output_file.name}.*"))
    return int(dump.read_text().partition("\nsummary: ")[2].split()[0]) / _STEPS


def _measure_problem(problem: str) -> list:
    learners = _make_learners(problem)
    if len(sys.argv) > 1:
        return [_count_instructions(learner, Path(sys.argv[1])) for learner in learners]
    return [[_measure_rate(learner) for learner in learners] for _ in range(_REPEATS)]


if __name__ == "__main__":
    print(json.dumps({problem: _measure_problem(problem) for problem in _PROBLEMS}))
