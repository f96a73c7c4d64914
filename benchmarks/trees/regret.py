"""The gap closed on the simulators that the learner was tuned on, with every column in the state."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.logs.reference_mdps import train_policy
from benchmarks.peers import create_peer_environment
from benchmarks.results import BenchmarkResult, print_results
from benchmarks.wide.cases import SIMULATORS, TUNED_ROWS, measure_gap_closed
from benchmarks.wide.logs import build_transitions, make_tree_policy

SEEDS = (201, 202, 203)
FLOORS = {"offers": 0.85, "payment_retry": 0.8, "machine_wear": 0.93}


def measure() -> Iterator[BenchmarkResult]:
    for name, row_count in TUNED_ROWS.items():
        yield compare_with_peers(name, row_count)
    gap, _ = _measure_trees("offers", TUNED_ROWS["offers"], max_leaves=12)
    yield BenchmarkResult(
        "offers, `max_leaves` 12", f"{statistics.median(gap):.0%}", "", "80%", statistics.median(gap) >= 0.8
    )


def compare_with_peers(name: str, row_count: int) -> BenchmarkResult:
    """The peers, which take much longer, run on the first seed. The regret ratio is that on the same log."""
    gaps, leaf_counts = _measure_trees(name, row_count)
    python = create_peer_environment("wide", "lightgbm", "vowpalwabbit", "scipy")
    command = [python, "-m", "benchmarks.wide.peers", name, str(row_count), str(SEEDS[0])]
    peers = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    gap, ratio, floor = (
        statistics.median(gaps),
        (1 - gaps[0]) / (1 - max(peers.values())),
        FLOORS.get(name, 0),
    )
    column_count = len(SIMULATORS[name].generate_log(10, 0).states)
    return BenchmarkResult(
        f"{name}: {row_count:,} rows, {column_count} columns",
        f"{gap:.1%} with {statistics.median(leaf_counts)} leaves; {ratio:.2f}× the best peer's regret",
        ", ".join(f"{library} {value:.1%}" for library, value in peers.items()),
        f"0.5×, and {floor:.0%}" if floor else "0.5×",
        ratio <= 0.5 and gap >= floor,
    )


def _measure_trees(name: str, row_count: int, **request: object) -> tuple[list[float], list[int]]:
    simulator = SIMULATORS[name]
    logs = (build_transitions(simulator, simulator.generate_log(row_count, seed)) for seed in SEEDS)
    tables = [train_policy(log, gamma=simulator.gamma, **request).table for log in logs]
    return [measure_gap_closed(name, make_tree_policy(t)) for t in tables], [t.states.size for t in tables]


if __name__ == "__main__":
    print_results(measure())
