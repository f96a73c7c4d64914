"""The time to train a tree through HTTP, and to query one. Needs wrk and two cores."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np

import qdepot
from benchmarks.results import BenchmarkResult, print_results
from benchmarks.serving import LARGE_Q, UNCACHED_REQUESTS, servers
from benchmarks.serving.wrk import KEY, measure_slowdown
from benchmarks.wide.cases import SIMULATORS
from benchmarks.wide.logs import format_csv
from qdepot.client.serialization import encode_state
from tests.support.service import run_temporary_service

ROW_COUNT = 200_000


def measure(row_count: int = ROW_COUNT) -> Iterator[BenchmarkResult]:
    with run_temporary_service() as service, qdepot.Client(service.url, timeout=600) as client:
        _train_tree(client, "offers", 2000)  # Imports and compilation.
        for name in ("payment_retry", "offers"):
            seconds = _train_tree(client, name, row_count)
            yield BenchmarkResult(
                f"Training, {name}, {row_count:,} rows", f"{seconds:.1f} s", "", "30 s", seconds < 30
            )
            if name == "payment_retry":
                large_seconds = _train_tree(client, name, 10 * row_count)
                summary = f"{large_seconds:.1f} s, within the default job memory"
                yield BenchmarkResult(
                    "Ten times the rows", summary, "", "10× at most", large_seconds <= 10 * seconds
                )
        table = client.export("offers", format="npz")
    yield from _measure_queries(table)


def _train_tree(client: qdepot.Client, name: str, row_count: int) -> float:
    """Return the seconds from the start of the upload until the version is served."""
    simulator = SIMULATORS[name]
    content = format_csv(simulator, simulator.generate_log(row_count, seed=301))
    start_time = time.perf_counter()
    client.upload(name, content, state="*", one_step=simulator.max_steps == 1)
    client.train(dataset=name, policy=name, gamma=simulator.gamma, promote="always")
    return time.perf_counter() - start_time


def _measure_queries(table: bytes) -> Iterator[BenchmarkResult]:
    columns = SIMULATORS["offers"].sample_states(20_000, np.random.default_rng(0))
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    states = [[None if value != value else value for value in row] for row in rows]
    texts = {
        "comma-separated": [
            ",".join("" if value is None else str(value) for value in state) for state in states
        ],
        "a JSON array": list(map(encode_state, states)),
        "a JSON object": [
            json.dumps(dict(zip(columns, state, strict=True)), separators=(",", ":")) for state in states
        ],
    }
    with tempfile.TemporaryDirectory() as directory, servers.make_qdepot_server(Path(directory)) as service:
        with qdepot.Client(service.url, KEY) as client:
            client.import_table("large", LARGE_Q)
            client.import_table("offers", table)
        for form, queries in texts.items():
            paths = [f"/policy/offers/action?state={quote(text)}" for text in queries]
            ratio, measured = measure_slowdown(service.url, UNCACHED_REQUESTS, paths)
            summary = f"{measured}: {ratio:.2f}× the time of an uncached integer state"
            yield BenchmarkResult(
                f"Single queries, {len(columns)} features as {form}",
                summary,
                "",
                "1.5× at most",
                ratio <= 1.5,
            )


if __name__ == "__main__":
    print_results(measure())
