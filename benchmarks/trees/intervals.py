"""How often the reported improvement's 95% interval covers the truth, on small wide logs."""

import copy
import statistics
from collections.abc import Iterator

from benchmarks.logs.reference_mdps import train_policy
from benchmarks.results import BenchmarkResult, print_results
from benchmarks.wide.cases import SIMULATORS
from benchmarks.wide.logs import build_transitions, make_tree_policy
from qdepot.confidence import Z_95

ROW_COUNTS = (1000, 2000, 4000, 8000)
FIRST_SEED, LOGS_PER_SIMULATOR = 5000, 12
_MIN_EVALUATION_EPISODES = 4000


def measure() -> Iterator[BenchmarkResult]:
    scores = {}
    for index, name in enumerate(SIMULATORS):
        scores[name], leaf_counts = measure_z_scores(
            name, FIRST_SEED + index * LOGS_PER_SIMULATOR, LOGS_PER_SIMULATOR
        )
        if name == "pure_noise":
            gain_count, median = sum(z > Z_95 for z in scores[name]), statistics.median(leaf_counts)
            summary = f"a gain on {gain_count} of {len(leaf_counts)} logs; {median:g} leaves (median)"
            yield BenchmarkResult("Pure noise", summary, "", "none; 1", not gain_count and median == 1)
    covered = {name: sum(abs(z) <= Z_95 for z in values) for name, values in scores.items()}
    coverage, worst = sum(covered.values()) / len(scores) / LOGS_PER_SIMULATOR, min(covered, key=covered.get)
    yield BenchmarkResult(
        f"Coverage, {len(scores) * LOGS_PER_SIMULATOR} logs of {ROW_COUNTS[0]:,} to {ROW_COUNTS[-1]:,} rows",
        f"{coverage:.0%}; the least is {covered[worst]} of {LOGS_PER_SIMULATOR}, on {worst}",
        "",
        "90%",
        coverage >= 0.9,
    )


def measure_z_scores(name: str, first_seed: int, log_count: int) -> tuple[list[float], list[int]]:
    """Return each log's (reported - true improvement) / standard error, and its leaf count."""
    simulator = copy.copy(SIMULATORS[name])
    simulator.evaluation_episodes = max(simulator.evaluation_episodes, _MIN_EVALUATION_EPISODES)
    behaviour_value, scores, leaf_counts = simulator.evaluate_behaviour(), [], []
    for seed in range(first_seed, first_seed + log_count):
        log = build_transitions(simulator, simulator.generate_log(ROW_COUNTS[seed % len(ROW_COUNTS)], seed))
        result = train_policy(log, gamma=simulator.gamma)
        truth = simulator.evaluate_policy(make_tree_policy(result.table)) - behaviour_value
        scores.append((result.report.log.improvement - truth) / result.report.log.improvement_error)
        leaf_counts.append(result.report.states)
    return scores, leaf_counts


if __name__ == "__main__":
    print_results(measure())
