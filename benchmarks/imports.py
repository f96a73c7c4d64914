"""Imports of a large text table and of small binary bodies through HTTP, beside release 0.1.0."""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks.release import RELEASE_NAME, run_current_and_release
from benchmarks.results import BenchmarkResult, format_median, print_results
from benchmarks.timing import format_durations, time_call, time_interleaved
from tests.support.service import Service
from tests.support.uploads import make_workbook

_TABLE_PATH, _DATASET_PATH = "/policy/imports/versions", "/datasets/imports"
_COLUMN_NAMES = ("state", "action", "reward", "next_state")


def measure(state_count: int = 1_000_000) -> Iterator[BenchmarkResult]:
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 50, (1000, len(_COLUMN_NAMES)))
    pa.parquet.write_table(pa.table(list(rows.T), _COLUMN_NAMES), parquet := io.BytesIO())
    np.savez(npz := io.BytesIO(), q=rng.normal(size=(500, 6)))
    np.save(npy := io.BytesIO(), rng.normal(size=(state_count, 10)))
    with run_current_and_release() as services:
        current, release = services

        def time_uploads(run_count: int, path: str, body: bytes) -> list[Sequence[float]]:
            return time_interleaved(run_count, *(partial(_post_body, s, path, body) for s in services))

        first_seconds, release_seconds = zip(
            *(_time_first_upload(current, release, parquet.getvalue()) for _ in range(3)), strict=True
        )
        case = "Append of 1,000 rows of Parquet"
        yield _compare_durations(f"{case}, the first in a web worker", first_seconds, release_seconds, 10)
        yield _compare_durations(
            f"{case}, later ones", *time_uploads(9, _DATASET_PATH, parquet.getvalue()), 10
        )
        yield _compare_durations(
            "Import of a 500 × 6 .npz", *time_uploads(9, _TABLE_PATH, npz.getvalue()), 10
        )
        workbook = make_workbook([list(_COLUMN_NAMES), *rows.tolist()])
        (seconds,) = time_interleaved(9, partial(_post_body, current, _DATASET_PATH, workbook))
        yield BenchmarkResult("Append of 1,000 rows of xlsx, later ones", format_durations(seconds))

        _post_body(release, "/policy/large/versions", npy.getvalue())
        for format in ("csv", "json"):
            body = (
                release.http.get("/policy/large/table", params={"format": format}).raise_for_status().content
            )
            case = f"Import of a {state_count:,} × 10 table, {format}"
            yield _compare_durations(case, *time_uploads(3, _TABLE_PATH, body), 3)


def _post_body(service: Service, path: str, body: bytes) -> None:
    service.http.post(path, content=body).raise_for_status()


def _time_first_upload(current: Service, release: Service, body: bytes) -> list[float]:
    """The release starts a parser process for every upload, so only `current` needs a restart."""
    current.stop()
    current.start().train_policy(env="Taxi-v4")
    current.wait_until_idle()
    return [time_call(partial(_post_body, service, _DATASET_PATH, body)) for service in (current, release)]


def _compare_durations(
    case: str, seconds: Sequence[float], release_seconds: Sequence[float], min_ratio: int
) -> BenchmarkResult:
    ratios = [old / new for new, old in zip(seconds, release_seconds, strict=True)]
    return BenchmarkResult(
        case,
        f"{format_durations(seconds)}, {format_median(ratios, '.1f', '×')}",
        f"{RELEASE_NAME}: {format_durations(release_seconds)}",
        f"{min_ratio}×",
        median(ratios) >= min_ratio,
    )


if __name__ == "__main__":
    print_results(measure())
