"""Files through HTTP: each upload format, appends, export and import, and 10 million rows to a policy."""

import gzip
import http.client
import io
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.results import BenchmarkResult, format_median, print_results
from benchmarks.timing import format_durations, time_interleaved
from tests.support.service import Service, run_temporary_service

_RUN_COUNT = 3
COLUMN_MAPPING = "state=stock,weekday"
WEEKDAYS = pa.array(["mon", "tue", "wed", "thu", "fri", "sat", "sun"])
ROW = {"state": [3, "mon"], "action": 2, "reward": 1.5, "next_state": {"weekday": "tue", "stock": 4}}
ACTION_PATH = "/policy/existing/action?state=S1"


def measure(large_size: int = 1_000_000) -> Iterator[BenchmarkResult]:
    with run_temporary_service(trainer_idle_seconds=3600) as service:
        service.http.post("/policy/existing/versions", content="state,A1\nS1,1\n").raise_for_status()
        service.train_policy(env="ThreeStates-v0")
        service.wait_until_idle()
        # This is first, since it reads each process's peak memory since its start.
        yield from _measure_upload_to_policy(service, large_size)
        yield from _measure_upload_to_policy(service, 10 * large_size)
        yield from _measure_formats(service, 1000)
        yield from _measure_formats(service, large_size)
        yield _measure_appends(service)
        yield from _measure_table(service, 500, 6)
        yield from _measure_table(service, large_size, 10)


def _make_inventory_log(rows: int, seed: int = 0) -> pa.Table:
    """Simulate an inventory problem under a uniformly random behaviour policy."""
    rng = np.random.default_rng(seed)
    stock, day, order = (rng.integers(0, size, rows) for size in (51, 7, 11))
    inventory = np.minimum(stock + order, 50)
    sold = np.minimum(inventory, rng.poisson(3 + day / 2))
    reward = (4.99 * sold - 2 * order - 3 * (order > 0) - 0.13 * inventory).round(2)
    return pa.table(
        {
            "stock": stock,
            "weekday": WEEKDAYS.take(day),
            "action": order,
            "reward": reward,
            "next_stock": inventory - sold,
            "next_weekday": WEEKDAYS.take((day + 1) % 7),
        }
    )


def _write_log(path: Path, rows: int) -> None:
    logs = (_make_inventory_log(min(rows - start, 500_000), start) for start in range(0, rows, 500_000))
    options = pa.csv.WriteOptions(quoting_style="none")
    with pa.csv.CSVWriter(path, _make_inventory_log(1).schema, write_options=options) as writer:
        for log in logs:
            writer.write(log)


def _write_in_each_format(directory: Path, rows: int) -> dict[str, Path]:
    paths = {name: directory / name for name in ("CSV", "gzipped CSV", "Parquet", "JSON", "JSON Lines")}
    _write_log(paths["CSV"], rows)
    with paths["CSV"].open("rb") as plain, gzip.open(paths["gzipped CSV"], "wb", 1) as compressed:
        shutil.copyfileobj(plain, compressed)
    log = pa.csv.read_csv(paths["CSV"])
    pa.parquet.write_table(log, paths["Parquet"])
    records = [orjson.dumps(record) for batch in log.to_batches() for record in batch.to_pylist()]
    paths["JSON"].write_bytes(b"[" + b",".join(records) + b"]")
    paths["JSON Lines"].write_bytes(b"\n".join(records))
    return paths


def _upload_file(service: Service, path: Path) -> None:
    with path.open("rb") as file:
        service.http.put(f"/datasets/shop?{COLUMN_MAPPING}", content=file).raise_for_status()


def _measure_formats(service: Service, rows: int) -> Iterator[BenchmarkResult]:
    for name, path in _write_in_each_format(service.directory, rows).items():
        (seconds,) = time_interleaved(_RUN_COUNT, partial(_upload_file, service, path))
        yield BenchmarkResult(f"Upload of {rows:,} rows, {name}", format_durations(seconds))


def _measure_latencies(
    service: Service, should_continue: Callable[[int], bool], *request: Any, pause: float = 0
) -> list[float]:
    """Time requests on one connection. httpx's overhead would exceed the service's latency."""
    latencies: list[float] = []
    with closing(http.client.HTTPConnection("127.0.0.1", service.port)) as connection:
        while should_continue(len(latencies)):
            started = time.perf_counter()
            connection.request(*request)
            response = connection.getresponse()
            body = response.read()
            latencies.append(time.perf_counter() - started)
            assert response.status == 200, body
            time.sleep(pause)
    return latencies


def _format_percentiles(seconds: list[float]) -> str:
    return "median {:.2f} ms, p99 {:.2f} ms".format(*np.percentile(seconds, [50, 99]) * 1000)


def _measure_appends(
    service: Service, caller_count: int = 16, requests_per_caller: int = 200
) -> BenchmarkResult:
    def run_caller(_: int) -> list[float]:
        return _measure_latencies(
            service, lambda count: count < requests_per_caller, "POST", "/datasets/shop", orjson.dumps(ROW)
        )

    before, latencies = service.http.get("/datasets/shop").json()["rows"], []
    with ThreadPoolExecutor(caller_count) as pool:
        (seconds,) = time_interleaved(
            _RUN_COUNT, lambda: latencies.extend(chain(*pool.map(run_caller, range(caller_count))))
        )
    lost = before + len(latencies) - service.http.get("/datasets/shop").json()["rows"]
    rates = format_median((caller_count * requests_per_caller / s for s in seconds), ",.0f", " rows/s")
    summary = f"{rates}, {_format_percentiles(latencies)}, {lost} lost"
    return BenchmarkResult(
        f"Single-row appends from {caller_count} callers", summary, target="none lost", met=not lost
    )


def _measure_table(service: Service, states: int, actions: int) -> Iterator[BenchmarkResult]:
    """`benchmarks.imports` has the imports of text tables."""
    case, path, file = f"a table of {states:,} × {actions}", f"/policy/table-{states}", io.BytesIO()
    np.save(file, np.random.default_rng(0).normal(size=(states, actions)))

    def time_requests(method: str, url: str, body: bytes | None = None) -> str:
        send = partial(service.http.request, method, url, content=body)
        return format_durations(*time_interleaved(_RUN_COUNT, lambda: send().raise_for_status()))

    yield BenchmarkResult(
        f"Import of {case}, .npy", time_requests("POST", f"{path}/versions", file.getvalue())
    )
    for format in ("json", "csv", "npz"):
        yield BenchmarkResult(
            f"Export of {case}, {format}", time_requests("GET", f"{path}/table?format={format}")
        )


def _measure_upload_to_policy(service: Service, rows: int) -> Iterator[BenchmarkResult]:
    def upload_and_train() -> None:
        policy = f"shop-{time.monotonic_ns()}"
        _upload_file(service, path)
        service.train_policy(dataset="shop", policy=policy)
        service.http.get(f"/policy/{policy}/action?state=3,mon").raise_for_status()

    _write_log(path := service.directory / "shop.csv", rows)
    with ThreadPoolExecutor(2) as pool:
        idle = _measure_latencies(service, lambda count: count < 1000, "GET", ACTION_PATH, pause=0.002)
        job = pool.submit(time_interleaved, _RUN_COUNT, upload_and_train)
        peak = pool.submit(_measure_peak_rss, service, job.done)
        busy = _measure_latencies(service, lambda _: not job.done(), "GET", ACTION_PATH, pause=0.002)
        (seconds,), megabytes = job.result(), peak.result() / 1e6
    yield BenchmarkResult(
        f"A CSV of {rows:,} rows, from upload to a served policy",
        f"{format_durations(seconds)}, at most {megabytes:,.0f} MB in the largest process",
        target="under 30 s and 1 GB",
        met=bool(np.median(seconds) < 30 and megabytes < 1000),
    )
    yield BenchmarkResult(
        f"Action queries during those {rows:,} rows",
        f"{_format_percentiles(busy)}; idle, {_format_percentiles(idle)}",
    )


def _measure_peak_rss(service: Service, is_done: Callable[[], bool]) -> int:
    """Linux records each process's peak RSS (VmHWM), so no peak between two polls is missed."""
    peak, is_last_poll = 0, False
    while not is_last_poll:
        is_last_poll = is_done()
        for process in service.list_processes():
            with suppress(psutil.Error, OSError, IndexError):
                peak = max(peak, process.memory_info().rss)
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(status.split("VmHWM:")[1].split()[0]) * 1024)
        time.sleep(0.2)
    return peak


if __name__ == "__main__":
    print_results(measure())
