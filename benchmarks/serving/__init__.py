"""Query throughput, compared with FastAPI and Granian endpoints and MLServer. Needs wrk and two cores."""

import io
import json
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import numpy as np

from benchmarks.results import BenchmarkResult, format_median
from benchmarks.serving import servers
from benchmarks.serving.wrk import (
    KEY,
    SERVER_CORE,
    measure_median_load,
    measure_slowdown,
    run_load,
    run_load_pairs,
)
from qdepot.policy import serialization
from qdepot.policy.qtable import QTable
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import BinnedFeature, CategoricalFeature, IntegerFeature
from tests.support.service import Service, make_wsgi_service

RNG = np.random.default_rng(0)
LARGE_Q = RNG.normal(size=(100_000, 6))
Q = LARGE_Q[:500]
ACTION_REQUESTS = [f"/policy/numbers/action?state={state}" for state in RNG.integers(500, size=5000)]
UNCACHED_REQUESTS = [
    f"/policy/large/action?state={state}" for state in RNG.permutation(len(LARGE_Q))[:20_000]
]
"""More distinct queries than the response cache holds."""
BATCH_REQUESTS, LARGE_BATCH_REQUESTS = (
    [
        f"/policy/{policy}/actions {json.dumps({'states': row})}"
        for row in RNG.integers(len(q), size=(20, 1000)).tolist()
    ]
    for policy, q in (("numbers", Q), ("large", LARGE_Q))
)
INFER_REQUESTS = [
    "/v2/models/numbers/infer "
    + json.dumps({"inputs": [{"name": "state", "shape": [1], "datatype": "INT64", "data": [state]}]})
    for state in range(500)
]
SPACES = {
    "labelled states": Encoder((CategoricalFeature([f"depot-{n:04}" for n in range(500)]),)),
    "states of three features": Encoder(
        (
            CategoricalFeature(list(range(50)), "stock"),
            CategoricalFeature(["fri", "mon", "thu"], "day"),
            CategoricalFeature([0, 1], "sale"),
        ),
        np.argwhere(RNG.random((50, 3, 2)) < 0.8),
    ),
    "states of four binned features": Encoder((BinnedFeature([-1.6, -0.8, 0, 0.8, 1.6]),) * 4),
    "a million states": Encoder((IntegerFeature(10**6),)),
}


def measure() -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        np.save(directory / "q.npy", LARGE_Q)
        with servers.make_qdepot_server(directory) as service:
            _import_table(service, "numbers", Encoder((IntegerFeature(len(Q)),)), Q)
            _import_table(service, "large", Encoder((IntegerFeature(len(LARGE_Q)),)), LARGE_Q)
            yield from _compare_with_peers(service, directory)
            for index, (space_name, space) in enumerate(SPACES.items()):
                _import_table(service, f"p{index}", space, RNG.normal(size=(space.size, 6)))
                paths = _make_query_paths(f"p{index}", space)
                ratio, measured = measure_slowdown(service.url, UNCACHED_REQUESTS, paths)
                summary = f"{measured}: {ratio:.2f}× the time of an uncached integer state"
                yield BenchmarkResult(
                    f"Single queries, {space_name}", summary, "", "1.5× at most", ratio <= 1.5
                )
            yield _measure_promotions(service)
        with make_wsgi_service(directory, 1, SERVER_CORE, admin_keys=KEY) as service:
            measured = measure_median_load(service.url, ACTION_REQUESTS)
            yield BenchmarkResult("Single queries, Flask alone as plain WSGI", str(measured))


def _compare_with_peers(service: Service, directory: Path) -> Iterator[BenchmarkResult]:
    def compare_load(case, name, requests, target, peer_requests=None, **options) -> BenchmarkResult:
        loads = (service.url, requests), (peer.url, peer_requests or requests)
        pairs = run_load_pairs(*loads, **options)
        ratios = [own.rate / other.rate for own, other in pairs]
        own, other = (sorted(runs)[len(runs) // 2] for runs in zip(*pairs, strict=True))
        summary, met = f"{own}: {format_median(ratios, '.1f', '×')}", statistics.median(ratios) >= target
        return BenchmarkResult(case, summary, f"{name} {other}", f"{target}×", met)

    with servers.make_granian_server(directory) as peer:
        yield compare_load("Single queries, 500 states", "Granian", ACTION_REQUESTS, 2)
        yield compare_load("Single queries, uncached", "Granian", UNCACHED_REQUESTS, 2)
        case = "Single queries, uncached, each with a new `traceparent` header"
        yield compare_load(case, "Granian", UNCACHED_REQUESTS, 2, is_traced=True)
    with servers.make_fastapi_server(directory) as peer:
        yield compare_load("Single queries, 500 states", "FastAPI", ACTION_REQUESTS, 3)
        yield compare_load("Batches of 1,000, from 500 states", "FastAPI", BATCH_REQUESTS, 4)
        yield compare_load("Batches of 1,000, from 100,000 states", "FastAPI", LARGE_BATCH_REQUESTS, 4)
    with servers.make_mlserver(directory) as peer:
        yield compare_load("Single queries, 500 states", "MLServer", ACTION_REQUESTS, 8, INFER_REQUESTS)
        yield compare_load("Open Inference Protocol", "MLServer", INFER_REQUESTS, 2)


def _import_table(service: Service, policy: str, states: Encoder, q: np.ndarray) -> None:
    table = QTable.create_empty(states, Encoder((IntegerFeature(q.shape[1]),))).with_q_values(q)
    service.http.post(
        f"/policy/{policy}/versions", content=io.BytesIO(serialization.serialize_table(table))
    ).raise_for_status()


def _make_query_paths(policy: str, space: Encoder) -> list[str]:
    """Return paths for random states, with commas escaped as an HTTP client sends them."""
    if space.discretizers:
        states = RNG.normal(size=(20_000, len(space.features))).round(6).tolist()
    else:
        states = space.decode(RNG.integers(space.size, size=min(100_000, 10 * space.size)))
    texts = (",".join(map(str, state)) if isinstance(state, list) else str(state) for state in states)
    return [f"/policy/{policy}/action?state={quote(text)}" for text in texts]


def _measure_promotions(service: Service) -> BenchmarkResult:
    """Alternate two versions that differ in every state, under wrk load, and verify each batch response."""
    tables = {1: Q, 2: -Q}
    _import_table(service, "numbers", Encoder((IntegerFeature(500),)), tables[2])

    def has_wrong_actions(expected: int | None = None) -> bool:
        decisions = service.http.post("/policy/numbers/actions", json={"states": list(range(500))}).json()
        expected_actions = tables[expected or decisions["version"]].argmax(axis=1).tolist()
        return decisions["actions"] != expected_actions

    def run_promotions() -> int:
        mismatch_count = 0
        for version in [2, 1] * 50:
            service.http.put("/policy/numbers/aliases/live", json={"version": version}).raise_for_status()
            mismatch_count += has_wrong_actions(version)
        return mismatch_count

    with ThreadPoolExecutor() as executor:
        load_future = executor.submit(run_load, service.url, ACTION_REQUESTS, 15)
        promotion_future = executor.submit(run_promotions)
        mismatch_count = 0
        while not promotion_future.done():
            mismatch_count += has_wrong_actions()
        assert not load_future.done(), "The load must outlast the promotions."
        mismatch_count, failed = mismatch_count + promotion_future.result(), load_future.result().failures
    return BenchmarkResult(
        "100 promotions under load",
        f"{failed} failed, {mismatch_count} mixed or stale",
        "",
        "none",
        not failed + mismatch_count,
    )
