"""Durable single-row appends against plain action queries, on one core with 64 connections."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import orjson

from benchmarks.results import BenchmarkResult, print_results
from benchmarks.serving import LARGE_Q, UNCACHED_REQUESTS
from benchmarks.serving.wrk import KEY, SERVER_CORE, run_load
from qdepot import Client
from tests.support.postgres import PostgresServer
from tests.support.service import QDEPOT_COMMAND, Service

CONNECTIONS = 64
MIN_RATIO = 0.1
ROWS = [
    {"state": [n % 51, n % 7], "action": n % 11, "reward": n / 8, "next_state": [n % 47, (n + 1) % 7]}
    for n in range(500)
]


def measure(pair_count: int = 5, seconds: int = 2) -> Iterator[BenchmarkResult]:
    yield _measure_appends("SQLite", {}, pair_count, seconds)
    with PostgresServer() as server:
        yield _measure_appends("PostgreSQL", {"database_url": server.create_database()}, pair_count, seconds)


def _measure_appends(name: str, settings: dict[str, str], pair_count: int, seconds: int) -> BenchmarkResult:
    """Runs are interleaved, which cancels speed drift. A job worker on the same core compacts the rows."""
    appends = [f"/datasets/log {orjson.dumps(row).decode()}" for row in ROWS]
    command = [*SERVER_CORE, *QDEPOT_COMMAND, "serve"]
    with (
        tempfile.TemporaryDirectory() as directory,
        Service(
            Path(directory), command, web_workers=1, job_workers=1, admin_keys=KEY, **settings
        ) as service,
    ):
        Client(service.url, KEY).import_table("large", LARGE_Q)
        service.http.put("/datasets/log", json=ROWS).raise_for_status()
        pairs = [
            [
                run_load(service.url, requests, seconds, connections=CONNECTIONS)
                for requests in (UNCACHED_REQUESTS, appends)
            ]
            for _ in range(pair_count)
        ]
        stored_count = service.http.get("/datasets/log").json()["rows"] - len(ROWS)
    assert not any(run.failures for pair in pairs for run in pair), pairs
    assert stored_count >= 0.99 * sum(append.rate * seconds for _, append in pairs)
    ratio = statistics.median(append.rate / query.rate for query, append in pairs)
    median_run = sorted(append for _, append in pairs)[pair_count // 2]
    measured = f"{median_run}; {ratio:.0%} of the rate of uncached queries"
    case = f"Single-row appends, {name}, {CONNECTIONS} connections, one core"
    if name != "SQLite":
        return BenchmarkResult(case, measured)
    return BenchmarkResult(case, measured, target=f"{MIN_RATIO:.0%}", met=ratio >= MIN_RATIO)


if __name__ == "__main__":
    print_results(measure())
