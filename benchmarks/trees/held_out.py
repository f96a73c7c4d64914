"""As `regret`, on the simulators that the learner was not tuned on."""

from collections.abc import Iterator

from benchmarks.results import BenchmarkResult, print_results
from benchmarks.trees.regret import compare_with_peers
from benchmarks.wide.cases import HELD_OUT_ROWS


def measure() -> Iterator[BenchmarkResult]:
    for name, row_count in HELD_OUT_ROWS.items():
        yield compare_with_peers(name, row_count)


if __name__ == "__main__":
    print_results(measure())
