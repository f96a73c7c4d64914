"""The largest request of each route, and one just past each limit: a web worker's memory and its latency.

Each group gets a new service with one web worker. Another process sends a query every 5 ms meanwhile.
A slow query also counts for each one that was due during it, which corrects for coordinated omission.
"""

import http.client
import multiprocessing
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.largest_requests import GROUPS, Request
from benchmarks.results import BenchmarkResult, print_results
from tests.support.api import import_table
from tests.support.service import Service, run_temporary_service

MAX_MEMORY_MB, MAX_P99_MS = 600, 50
QUERY_INTERVAL_SECONDS = 0.005


def send_queries(port: int, pipe) -> None:
    """For each message on `pipe`, query until the next message, and reply with the latencies in seconds."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    while pipe.recv():
        latencies = []
        while not pipe.poll():
            start_time = time.perf_counter()
            connection.request("GET", "/policy/probe/action?state=0")
            assert (response := connection.getresponse()).read() and response.status == 200
            seconds = time.perf_counter() - start_time
            latencies += np.arange(seconds, 0, -QUERY_INTERVAL_SECONDS).tolist()
            time.sleep(max(QUERY_INTERVAL_SECONDS - seconds, 0))
        pipe.recv()
        pipe.send(latencies)


def send_request(service: Service, request: Request) -> None:
    content = request.body if isinstance(request.body, bytes) else request.body()
    with service.http.stream(*request.route.split(), content=content, headers=request.headers) as response:
        assert response.status_code == request.status, (request.route, response.read()[:500])
        for _ in response.iter_raw():
            pass


def read_peak_memory_mb(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def measure_group(name: str) -> BenchmarkResult:
    with run_temporary_service(web_workers=1, job_workers=0) as service:
        import_table(service, "probe", "state,a\n0,1\n")
        (web_worker,) = service.list_web_workers()
        pipe, child_pipe = multiprocessing.Pipe()
        (
            process := multiprocessing.Process(
                target=send_queries, args=(service.port, child_pipe), daemon=True
            )
        ).start()
        all_latencies = []
        for request in GROUPS[name](service):
            pipe.send(True)
            start_time = time.perf_counter()
            with ThreadPoolExecutor(request.concurrency) as executor:
                list(executor.map(partial(send_request, service), [request] * request.concurrency))
            seconds = time.perf_counter() - start_time
            pipe.send(True)
            all_latencies += (latencies := pipe.recv())
            print(
                f"{request.concurrency} × {request.route[:50]}: "
                f"{request.status} in {seconds:.1f} s; "
                f"slowest query {1000 * max(latencies, default=0):.0f} ms; "
                f"peak {read_peak_memory_mb(web_worker.pid):.0f} MB",
                file=sys.stderr,
            )
        pipe.send(False)
        process.join()
        memory_mb, p99_ms = read_peak_memory_mb(web_worker.pid), 1000 * np.percentile(all_latencies, 99)
    return BenchmarkResult(
        f"Largest requests: {name}",
        f"{memory_mb:.0f} MB; other queries' p99 {p99_ms:.0f} ms, slowest {1000 * max(all_latencies):.0f} ms",
        "",
        f"{MAX_MEMORY_MB} MB, p99 {MAX_P99_MS} ms",
        bool(memory_mb <= MAX_MEMORY_MB and p99_ms < MAX_P99_MS),
    )


def measure() -> Iterator[BenchmarkResult]:
    return map(measure_group, GROUPS)


if __name__ == "__main__":
    print_results(map(measure_group, sys.argv[1:] or GROUPS))
