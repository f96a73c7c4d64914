"""Training on simulators: default settings beside release 0.1.0, and the overhead of model-free learning."""

import random
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

import gymnasium

import qdepot
from benchmarks.quality import run_timed_training
from benchmarks.release import RELEASE_NAME, run_current_and_release
from benchmarks.results import BenchmarkResult, format_median, print_results
from benchmarks.timing import format_durations, time_call, time_interleaved
from qdepot.training import warm_up
from tests.support import reference_evaluation as reference
from tests.support.service import Service

_SEEDS = (101, 102, 103)
_DEFAULT_CASES = [
    # The environment, the number of seeds that the release runs, the speed-up and the return to reach.
    ("Blackjack-v1", 3, 2, -0.047),
    ("CartPole-v1", 3, 10, 475),
    ("MountainCar-v0", 3, 2, -120),
    ("Acrobot-v1", 1, 2, -126),
]
_MODEL_FREE_CASES = [
    ("CartPole-v1", {}, "q_learning", 200_000),
    ("MountainCar-v0", {}, "expected_sarsa", 200_000),
    ("Taxi-v4", {"fickle_passenger": True}, "double_q", 200_000),
    ("Blackjack-v1", {}, "sarsa", 50_000),
]


def measure() -> Iterator[BenchmarkResult]:
    with run_current_and_release() as services:
        for case in _DEFAULT_CASES:
            yield _compare_with_release(*services, *case)
    list(warm_up.compile_kernels())
    for case in _MODEL_FREE_CASES:
        yield _measure_relative_speed(*case)


def _compare_with_release(
    current: Service,
    release: Service,
    env_id: str,
    release_seed_count: int,
    min_ratio: int,
    min_return: float,
) -> BenchmarkResult:
    current_runs, release_runs = [], []
    for seed in _SEEDS:
        current_runs.append(_train_and_evaluate(current, env_id, seed))
        if len(release_runs) < release_seed_count:
            release_runs.append(_train_and_evaluate(release, env_id, seed))
    seconds, returns = zip(*current_runs, strict=True)
    release_seconds, release_returns = zip(*release_runs, strict=True)
    ratio = median(release_seconds) / median(seconds)
    return BenchmarkResult(
        f"{env_id} with default settings",
        f"{format_durations(seconds)}, {ratio:.1f}×; return {format_median(returns)}",
        f"{RELEASE_NAME}, {len(release_runs)} of the seeds: {format_durations(release_seconds)}; "
        f"return {format_median(release_returns)}",
        f"{min_ratio}×, return {min_return}",
        ratio >= min_ratio and median(returns) >= min_return,
    )


def _train_and_evaluate(service: Service, env_id: str, seed: int) -> tuple[float, float]:
    """Return the seconds from the request to the version, and the policy's mean return."""
    client, policy = qdepot.Client(service.url, key=""), f"{env_id.lower()}-{seed}"
    seconds = time_call(partial(client.train, env_id, policy=policy, seed=seed))
    table = client.download(policy).table
    if env_id == "Blackjack-v1":
        return seconds, reference.compute_blackjack_return(table)
    return seconds, reference.estimate_mean_return(table, env_id, episodes=100)


def _measure_relative_speed(
    env_id: str, arguments: dict[str, Any], algorithm: str, steps: int
) -> BenchmarkResult:
    """Training includes evaluation. With ε 1 it resets about as often as the bare loop."""
    env = gymnasium.make(env_id, **arguments)
    actions = random.Random(0).choices(range(env.action_space.n), k=steps)
    request = {"env": env_id, "env_args": arguments, "algorithm": algorithm, "steps": steps, "epsilon": 1.0}
    bare, training = time_interleaved(
        3, partial(_run_bare_loop, env, actions), partial(run_timed_training, 0, **request)
    )
    percentages = [100 * first / second for first, second in zip(bare, training, strict=True)]
    return BenchmarkResult(
        f"{algorithm} on simulated {env_id}",
        f"{steps / median(training):,.0f} steps/s, {format_median(percentages, '.0f', '%')}",
        f"bare env.step {steps / median(bare):,.0f}",
        "80%",
        median(percentages) >= 80,
    )


def _run_bare_loop(env: gymnasium.Env, actions: list[int]) -> None:
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


if __name__ == "__main__":
    print_results(measure())
