"""Durable single decisions and rewards against plain queries: python -m benchmarks.online.throughput"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import BenchmarkResult, print_results
from benchmarks.serving import LARGE_Q, UNCACHED_REQUESTS
from benchmarks.serving.servers import make_qdepot_server
from benchmarks.serving.wrk import KEY, measure_slowdown
from qdepot import Client
from tests.support.postgres import PostgresServer

CONNECTIONS, STATE_COUNT = 64, 500


def measure_back_end(name: str, **settings: str) -> Iterator[BenchmarkResult]:
    with (
        tempfile.TemporaryDirectory() as directory,
        make_qdepot_server(Path(directory), **settings) as service,
    ):
        client = Client(service.url, KEY)
        client.import_table(
            "p", [[state % 5 == action for action in range(5)] for state in range(STATE_COUNT)]
        )
        client.start_online("p", default_reward=0)
        ids = client.decisions("p", [0] * 20_000).decision_ids
        client.import_table("large", LARGE_Q)
        workloads = {
            "decisions": [f'/policy/p/decision {{"state":{state}}}' for state in range(STATE_COUNT)],
            "rewards": [f'/policy/p/rewards {{"decision_id":"{id}","reward":1}}' for id in ids],
        }
        for kind, requests in workloads.items():
            slowdown, load = measure_slowdown(service.url, UNCACHED_REQUESTS, requests, CONNECTIONS)
            has_target = (name, kind) == ("SQLite", "decisions")
            yield BenchmarkResult(
                f"Durable single {kind} on {name}, one core, {CONNECTIONS} connections",
                f"{load}; {1 / slowdown:.0%} of the rate of uncached queries",
                target="half" if has_target else "",
                met=slowdown <= 2 if has_target else None,
            )
        metrics = service.http.get("/metrics").text.splitlines()
        assert all(line.endswith(" 0.0") for line in metrics if 'recorded="false"' in line)


def measure() -> Iterator[BenchmarkResult]:
    yield from measure_back_end("SQLite")
    with PostgresServer() as postgres:
        yield from measure_back_end("PostgreSQL", database_url=postgres.create_database())


if __name__ == "__main__":
    print_results(measure())
