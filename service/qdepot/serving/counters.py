"""Query counters. Each web worker writes its own memory-mapped file, and any worker can sum all files.

prometheus_client's multiprocess mode does the same, but costs a third of a query's total time.
"""

import mmap
import threading
import uuid
from bisect import bisect_left
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot import limits

BUCKETS = (0.000025, 0.0001, 0.0005, 0.0025, 0.01, 0.05, 0.25, 1)
QUERIES, UNKNOWN_STATES, SECONDS, DECISIONS, UNRECORDED_DECISIONS, FIRST_BUCKET = range(6)

_OVERFLOW_LABEL = "(other)"
_RECORD_DTYPE = np.dtype([("labels", "S144"), ("counts", "f8", FIRST_BUCKET + len(BUCKETS) + 1)])


class QueryCounter:
    """Needs no lock: CPython does not switch threads within an in-place addition on a memoryview item."""

    def __init__(self, counts: NDArray[np.float64]) -> None:
        self._counts: Any = counts.data

    def record_query(self, state_count: int, seconds: float) -> None:
        counts, bucket = self._counts, FIRST_BUCKET + bisect_left(BUCKETS, seconds)
        counts[QUERIES] += state_count
        counts[SECONDS] += seconds
        counts[bucket] += 1

    def record_decision(self, is_unknown_state: bool, is_recorded: bool) -> None:
        counts = self._counts
        counts[QUERIES] += 1
        counts[DECISIONS if is_recorded else UNRECORDED_DECISIONS] += 1
        if is_unknown_state:
            counts[UNKNOWN_STATES] += 1

    def record_unknown(self, state_count: int) -> None:
        self._counts[UNKNOWN_STATES] += state_count


class QueryCounters:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._counters: dict[tuple[str, int | str], QueryCounter] = {}
        self._policies: set[str] = set()
        self._records: NDArray[Any] | None = None
        self._lock = threading.Lock()

    def get_counter(self, policy: str, version: int) -> QueryCounter:
        return self._counters.get((policy, version)) or self._create_counter(policy, version)

    def read_totals(self) -> dict[tuple[str, ...], NDArray[np.float64]]:
        """Return the counts by (policy, version), summed over all workers, including those that exited."""
        totals: dict[tuple[str, ...], Any] = defaultdict(float)
        for file in self._directory.glob("*.counts"):
            records = np.fromfile(file, _RECORD_DTYPE)
            for labels, counts in records[records["counts"].any(axis=1)]:
                totals[tuple(labels.decode().split())] += counts
        return totals

    def _create_counter(self, policy: str, version: int) -> QueryCounter:
        """Beyond `METRIC_SERIES` counters or policies, new versions or policies share an overflow label."""
        with self._lock:
            if len(self._policies) < limits.METRIC_SERIES:
                self._policies.add(policy)
            has_capacity = len(self._counters) < limits.METRIC_SERIES
            policy_label = policy if policy in self._policies else _OVERFLOW_LABEL
            labels = (policy_label, version if has_capacity else _OVERFLOW_LABEL)
            if labels not in self._counters:
                # Created at the first query, so that it happens after the fork.
                self._records = self._create_mapped_file() if self._records is None else self._records
                self._records["labels"][len(self._counters)] = " ".join(map(str, labels))
                self._counters[labels] = QueryCounter(self._records["counts"][len(self._counters)])
            return self._counters[labels]

    def _create_mapped_file(self) -> NDArray[Any]:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._directory / f"{uuid.uuid4().hex}.counts").open("w+b") as file:
            file.write(bytes((2 * limits.METRIC_SERIES + 1) * _RECORD_DTYPE.itemsize))
            file.flush()
            return np.frombuffer(mmap.mmap(file.fileno(), 0), _RECORD_DTYPE)
