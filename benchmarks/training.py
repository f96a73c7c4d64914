"""Updates per second: qdepot's in wall-clock time through POST /train, and each peer's in CPU time."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from benchmarks import peer_learners
from benchmarks.peer_learners import ALPHA, EPSILON, GAMMA
from benchmarks.peers import create_peer_environment
from benchmarks.results import BenchmarkResult, format_median, print_results
from tests.support import mdps
from tests.support.service import Service, run_temporary_service

STEPS = 3 * 10**8
TAXI = {"env": "Taxi-v4", "env_args": {}}
SMALL = {
    "Taxi": TAXI,
    "rainy Taxi": {"env": "Taxi-v4", "env_args": {"is_rainy": True}},
    "the 8×8 lake": {"env": "FrozenLake8x8-v1", "env_args": {}},
    "the slippery cliff": {"env": "CliffWalkingSlippery-v1", "env_args": {}},
    "a 24×24 lake": {"env": "FrozenLake-v1", "env_args": {"desc": generate_random_map(24, 0.9, seed=0)}},
    "a 50×50 lake": {"env": "FrozenLake-v1", "env_args": {"desc": generate_random_map(50, 0.9, seed=0)}},
}


def measure() -> Iterator[BenchmarkResult]:
    with run_temporary_service() as service:
        service.train_policy(**TAXI)
        service.wait_until_idle()
        yield _time_default_taxi(service)
        ratios = []
        for name, problem in SMALL.items():
            ratio, measured, peers = _compare_with_peers(
                service, problem, mdps.make_toy_text_mdp(problem["env"], **problem["env_args"])
            )
            ratios.append(ratio)
            yield BenchmarkResult(f"Q-learning on {name}", measured, peers)
        measured = format_median(ratios, ".1f", "×")
        met = statistics.median(ratios) >= 3 and min(ratios) >= 2
        yield BenchmarkResult("Q-learning, median of those", measured, "", "3×, and never under 2×", met)
        yield _measure_large_gridworld(service)
        yield from _measure_taxi_rates(service)


def _time_default_taxi(service: Service) -> BenchmarkResult:
    seconds = []
    for _ in range(15):
        start_time = time.perf_counter()
        job = service.train_policy(**TAXI)
        action = service.http.get(f"/policy/{job['policy']}/action?state=328").json()["action"]
        seconds.append(time.perf_counter() - start_time)
        assert (action, round(job["report"]["mean_return"], 2)) == (1, 7.93)
    measured, met = format_median(np.multiply(seconds, 1000), ".0f", " ms"), statistics.median(seconds) < 0.15
    return BenchmarkResult("From request to an optimal Taxi answer", measured, "", "150 ms", met)


def _measure_large_gridworld(service: Service) -> BenchmarkResult:
    """Every free cell is a start, so that the peers also visit the entire table."""
    rows = [row.replace("F", "S").replace("H", "X") for row in generate_random_map(316, 0.9, seed=0)]
    problem = {"env": "Gridworld-v0", "env_args": {"map": rows, "slip": 0.2}}
    ratio, measured, peers = _compare_with_peers(service, problem, mdps.make_gridworld_mdp(rows, slip=0.2))
    return BenchmarkResult(
        "Q-learning on a slippery Gridworld of 100,000 states", measured, peers, "1.5×", ratio >= 1.5
    )


def _measure_taxi_rates(service: Service) -> Iterator[BenchmarkResult]:
    measured, baseline = _measure_service_rate(service, TAXI), _measure_gymnasium_rate()
    peers = f"numpy and Gymnasium {baseline:,.0f}/s"
    yield BenchmarkResult(
        "Q-learning on Taxi, beside a plain loop",
        f"{measured / baseline:,.0f}×",
        peers,
        "200×",
        measured >= 200 * baseline,
    )
    for algorithm in ("double_q", "sarsa", "expected_sarsa"):
        rate = _measure_service_rate(service, TAXI, algorithm)
        yield BenchmarkResult(
            f"{algorithm} on Taxi",
            _format_rate(rate),
            f"q_learning {_format_rate(measured)}",
            "half of it",
            2 * rate >= measured,
        )


def _compare_with_peers(service: Service, problem: dict, mdp) -> tuple[float, str, str]:
    """Each peer runs once, and the fastest then takes three turns with qdepot."""
    with tempfile.TemporaryDirectory() as directory:
        model = mdps.save_mdp(mdp, Path(directory, "model.npz"))
        peers = {method: _measure_peer_rate(method, model) for method in peer_learners.METHODS}
        fastest = max(peers, key=peers.get)
        pairs = [
            (_measure_service_rate(service, problem), _measure_peer_rate(fastest, model)) for _ in range(3)
        ]
    own, peer = np.transpose(pairs)
    peers[fastest] = np.median(peer)
    return (
        np.median(own / peer),
        f"{_format_rate(np.median(own))}, {format_median(own / peer, '.1f', '×')}",
        ", ".join(f"{method} {_format_rate(rate)}" for method, rate in peers.items()),
    )


def _measure_service_rate(service: Service, problem: dict, algorithm: str = "q_learning") -> float:
    start_time = time.perf_counter()
    job = service.train_policy(**problem, algorithm=algorithm, alpha=ALPHA, epsilon=EPSILON, steps=STEPS)
    return job["report"]["steps"] / (time.perf_counter() - start_time)


def _measure_peer_rate(method: str, model: Path) -> float:
    python = create_peer_environment("learners", "numba", "jax", "mdplib")
    return float(subprocess.check_output([python, "-P", peer_learners.__file__, method, model]))


def _measure_gymnasium_rate(steps: int = 100_000) -> float:
    env, rng, q = gymnasium.make("Taxi-v4"), np.random.default_rng(0), np.zeros((500, 6))
    state, _ = env.reset(seed=0)
    start_time = time.process_time()
    for _ in range(steps):
        action = int(rng.integers(6) if rng.random() < EPSILON else q[state].argmax())
        next_state, reward, terminated, truncated, _ = env.step(action)
        q[state, action] += ALPHA * (
            reward + GAMMA * q[next_state].max() * (not terminated) - q[state, action]
        )
        state = env.reset()[0] if terminated or truncated else next_state
    return steps / (time.process_time() - start_time)


def _format_rate(rate: float) -> str:
    return f"{rate / 1e6:.3g}M/s"


if __name__ == "__main__":
    print_results(measure())
