"""Policy quality on known models with default settings, over five seeds. Every seed must meet the target.

`python -m benchmarks.quality lake maze` runs only the cases whose names contain those words.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from benchmarks.results import BenchmarkResult, format_median, print_results
from benchmarks.timing import format_durations
from qdepot.catalogue.catalogue import Catalogue
from qdepot.schemas.training import TrainRequest
from qdepot.training import warm_up
from qdepot.training.environment import train_on_environment
from qdepot.training.types import TrainingInput, TrainingResult
from tests.support import reference_evaluation as reference

SEEDS = range(5)


def _make_lake_case(size: int, **arguments: Any) -> Callable[[int], dict[str, Any]]:
    return lambda seed: {
        "env": "FrozenLake-v1",
        "env_args": {"desc": generate_random_map(size, 0.9, seed), **arguments},
    }


def _make_case(env: str, **arguments: Any) -> Callable[[int], dict[str, Any]]:
    return lambda _: {"env": env, "env_args": arguments}


KNOWN_MODELS = {
    "Taxi": _make_case("Taxi-v4"),
    "rainy Taxi": _make_case("Taxi-v4", is_rainy=True),
    "Taxi in a downpour": _make_case("Taxi-v4", is_rainy=True, rainy_probability=0.55),
    "4×4 lake": _make_case("FrozenLake-v1"),
    "8×8 lake": _make_case("FrozenLake8x8-v1"),
    "cliff": _make_case("CliffWalking-v1"),
    "slippery cliff": _make_case("CliffWalkingSlippery-v1"),
    "random 12×12 lakes, other rewards": _make_lake_case(
        12, success_rate=0.7, reward_schedule=[10, -5, -0.1]
    ),
    "random 20×20 lakes": _make_lake_case(20),
}


def run_timed_training(seed: int, **request: Any) -> tuple[TrainingResult, float]:
    start_time = time.perf_counter()
    result = train_on_environment(TrainingInput(TrainRequest(**request), seed), Catalogue())
    return result, time.perf_counter() - start_time


def compute_relative_regret(result: TrainingResult) -> float:
    report = result.report
    return (report.optimal_value - report.value) / abs(report.optimal_value)


def find_cliff_path_row(algorithm: str, seed: int) -> int:
    """Return the path's farthest row from the cliff (2 is the edge), or −1 if it does not reach the goal."""
    result, _ = run_timed_training(seed, env="CliffWalking-v1", algorithm=algorithm, epsilon=0.1)
    _, path = reference.run_episode(result.table, gymnasium.make("CliffWalking-v1"), seed, max_steps=100)
    return min(path) // 12 if path[-1] == 47 else -1


def _measure_known_model(name: str) -> BenchmarkResult:
    runs = [run_timed_training(seed, **KNOWN_MODELS[name](seed)) for seed in SEEDS]
    percentages = [abs(100 * compute_relative_regret(result)) for result, _ in runs]
    seconds = [seconds for _, seconds in runs]
    measured = f"regret {format_median(percentages, '.2f', '%')}, {format_durations(seconds)}"
    return BenchmarkResult(name, measured, target="1%, 5 s", met=max(percentages) <= 1 and max(seconds) < 5)


def _measure_mazes(name: str) -> BenchmarkResult:
    lengths, extra_steps, durations = [], [], []
    for seed in SEEDS:
        rows, length = reference.generate_maze(40, seed)
        result, seconds = run_timed_training(seed, env="Gridworld-v0", env_args={"map": rows})
        _, path = reference.run_episode(result.table, gymnasium.make("Gridworld-v0", map=rows), seed)
        lengths.append(length)
        extra_steps.append(len(path) - 1 - length)
        durations.append(seconds)
    measured = (
        f"{format_median(extra_steps)} steps more than the shortest of {min(lengths):,}–{max(lengths):,}, "
        f"{format_durations(durations)}"
    )
    return BenchmarkResult(
        name, measured, target="0 more, 5 s", met=not any(extra_steps) and max(durations) < 5
    )


def _measure_cliff_paths(name: str) -> BenchmarkResult:
    sarsa, q_learning = (
        {find_cliff_path_row(rule, seed) for seed in SEEDS} for rule in ("sarsa", "q_learning")
    )
    measured = f"SARSA by rows {sorted(sarsa)}, Q-learning by {sorted(q_learning)}"
    return BenchmarkResult(
        name, measured, target="0 or 1; 2, the edge", met=sarsa <= {0, 1} and q_learning == {2}
    )


CASES: dict[str, Callable[[str], BenchmarkResult]] = {
    **dict.fromkeys(KNOWN_MODELS, _measure_known_model),
    "mazes": _measure_mazes,
    "paths along the cliff, ε 0.1": _measure_cliff_paths,
}


def measure(*words: str) -> Iterator[BenchmarkResult]:
    list(warm_up.compile_kernels())
    for name, case in CASES.items():
        if not words or any(word in name for word in words):
            yield case(name)


if __name__ == "__main__":
    print_results(measure(*sys.argv[1:]))
