"""One row of the benchmark table."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class BenchmarkResult:
    case: str
    measured: str
    peers: str = ""
    target: str = ""
    met: bool | None = None

    def format_row(self) -> str:
        met_label = {True: "yes", False: "**no**", None: ""}[self.met]
        return f"| {self.case} | {self.measured} | {self.peers} | {self.target} | {met_label} |"


def format_median(values: Iterable[float], spec: str = ".3g", unit: str = "") -> str:
    """Return the median and the range, such as `2.5× (2.3 to 2.6)`."""
    ordered = sorted(values)
    return f"{statistics.median(ordered):{spec}}{unit} ({ordered[0]:{spec}} to {ordered[-1]:{spec}})"


def print_results(results: Iterable[BenchmarkResult]) -> None:
    for result in results:
        print(result.format_row(), flush=True)
