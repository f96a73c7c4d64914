"""Wall-clock timing of calls, and its presentation."""

import statistics
import time
from collections.abc import Callable, Sequence

from benchmarks.results import format_median


def time_call(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def time_interleaved(run_count: int, *calls: Callable[[], object]) -> list[Sequence[float]]:
    """Return the seconds of each call in `run_count` rounds. Taking turns cancels drift in machine speed."""
    return list(zip(*([time_call(call) for call in calls] for _ in range(run_count)), strict=True))


def format_durations(seconds: Sequence[float]) -> str:
    """Return the median and the range, in the unit that suits the median."""
    median = statistics.median(seconds)
    scale, unit = (1, " s") if median >= 0.1 else (1e3, " ms") if median >= 1e-4 else (1e6, " µs")
    return format_median((float(f"{value * scale:.3g}") for value in seconds), "g", unit)
