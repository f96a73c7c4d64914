"""Operational costs: start-up, idle load, cancellation, cold queries, pagination, scaling and outages."""

import io
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.release import ROOT
from benchmarks.results import BenchmarkResult, format_median, print_results
from benchmarks.serving.wrk import KEY, SERVER_CORE, measure_median_load
from benchmarks.timing import format_durations, time_call, time_interleaved
from qdepot.storage import schema
from qdepot.storage.database import Database
from tests.support.api import get_job, submit_job
from tests.support.postgres import PostgresServer
from tests.support.service import QDEPOT_COMMAND, Service, is_alive, run_temporary_service, wait_until

LAKE_REQUEST = {"env": "FrozenLake8x8-v1", "algorithm": "q_learning"}
_RUN_COUNT = 3
_CLEAN_ENVIRONMENT = ("env", "--unset=PYTHONPATH", "--unset=PYTHONDONTWRITEBYTECODE")


def measure() -> Iterator[BenchmarkResult]:
    yield _measure_fresh_clone("From a clone to the first answer for Taxi", _query_taxi, max_seconds=20)
    yield _measure_fresh_clone("From a clone to the rules of the README's log", _train_on_offer_log)
    with run_temporary_service() as service:
        service.train_policy(env="Taxi-v4")
        service.wait_until_idle()
        yield _measure_startup(service)
        yield from _measure_idle_load(service)
        yield _measure_cancellation(service)
        yield _measure_cold_query(service)
        yield from _measure_pagination(service)
    yield _measure_worker_scaling()
    yield _measure_outage_throughput()


def _query_taxi(service: Service) -> None:
    service.train_policy(env="Taxi-v4", policy="taxi")
    service.http.get("/policy/taxi/action?state=328").raise_for_status()


def _train_on_offer_log(service: Service) -> None:
    script = re.search(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    env = service.env | {"QDEPOT_URL": service.url}
    command = [*_CLEAN_ENVIRONMENT, "bash", "-e", "-c", script]
    subprocess.run(command, cwd=service.directory, env=env, check=True, stdout=subprocess.DEVNULL)


def _measure_fresh_clone(
    case: str, use_service: Callable[[Service], None], max_seconds: int | None = None
) -> BenchmarkResult:
    """Includes the installation, with a warm package cache, and the compilation of the kernels."""
    seconds = []
    for _ in range(_RUN_COUNT):
        with tempfile.TemporaryDirectory() as directory:
            started = time.perf_counter()
            subprocess.run(["git", "clone", "--quiet", ROOT, directory], check=True)
            with Service(Path(directory), [*_CLEAN_ENVIRONMENT, "make", "run"]) as service:
                use_service(service)
                seconds.append(time.perf_counter() - started)
    if max_seconds is None:
        return BenchmarkResult(case, format_durations(seconds))
    return _check_durations(case, seconds, max_seconds)


def _check_durations(case: str, seconds: list[float], max_seconds: float) -> BenchmarkResult:
    return BenchmarkResult(
        case, format_durations(seconds), "", f"{max_seconds} s", median(seconds) <= max_seconds
    )


def _measure_startup(service: Service) -> BenchmarkResult:
    ready, trained = [], []
    for _ in range(_RUN_COUNT):
        service.stop()
        ready.append(time_call(service.start))
        trained.append(ready[-1] + time_call(partial(_query_taxi, service)))
    measured = f"ready in {format_durations(ready)}; Taxi served at {format_durations(trained)}"
    return BenchmarkResult(
        "`qdepot serve`, after its first start", measured, "", "ready in 2 s", median(ready) < 2
    )


def _measure_idle_load(service: Service) -> Iterator[BenchmarkResult]:
    service.wait_until_idle()
    warm_mb = service.measure_pss_megabytes()
    percentages = [100 * service.measure_cpu_utilization(4) for _ in range(5)]
    measured = format_median(percentages, ".1f", "%")
    yield BenchmarkResult("Idle, CPU of all processes", measured, "", "2% of a core", median(percentages) < 2)
    wait_until(lambda: not any(map(is_alive, service.list_trainers())))
    idle_mb = service.measure_pss_megabytes()
    measured = f"{idle_mb:.0f} MB; {warm_mb:.0f} MB in the 30 s after a job, with its trainer"
    yield BenchmarkResult("Idle, memory of all processes (PSS)", measured, "", "300 MB", idle_mb <= 300)
    yield BenchmarkResult(
        "Training Taxi after that, one run", f"{time_call(partial(_query_taxi, service)):.2g} s"
    )
    megabytes = max(worker.memory_info().rss for worker in service.list_web_workers()) / 1e6
    yield BenchmarkResult(
        "A web worker's resident memory", f"{megabytes:.0f} MB", "", "under 120 MB", megabytes < 120
    )


def _measure_cancellation(service: Service) -> BenchmarkResult:
    def time_cancellation() -> float:
        job_id = submit_job(service, **LAKE_REQUEST, steps=10**12)
        wait_until(lambda: get_job(service, job_id)["progress"])
        trainers, started = service.list_trainers(), time.perf_counter()
        service.http.post(f"/jobs/{job_id}/cancel")
        wait_until(lambda: not all(map(is_alive, trainers)))
        return time.perf_counter() - started

    seconds = [time_cancellation() for _ in range(_RUN_COUNT)]
    service.wait_until_idle()
    return _check_durations("From a cancel to the end of the job's process", seconds, 1)


def _measure_cold_query(service: Service) -> BenchmarkResult:
    """A large version is not preloaded, so its first query loads it."""

    def time_query(policy: str) -> float:
        return time_call(lambda: service.http.get(f"/policy/{policy}/action?state=7").raise_for_status())

    np.save(file := io.BytesIO(), np.random.default_rng(0).normal(size=(10**6, 10)))
    seconds, latencies = [], []
    with ThreadPoolExecutor() as executor:
        for index in range(_RUN_COUNT):
            service.http.post(f"/policy/large-{index}/versions", content=file.getvalue()).raise_for_status()
            first = executor.submit(time_query, f"large-{index}")
            while not first.done():
                latencies.append(time_query("taxi"))
            seconds.append(first.result())
    measured = (
        f"{format_durations(seconds)}; other queries took {1000 * max(latencies):.0f} ms at most meanwhile"
    )
    return BenchmarkResult("First query of a version of 10 million cells", measured)


def _measure_pagination(service: Service) -> Iterator[BenchmarkResult]:
    with Database(f"sqlite:///{service.directory}/qdepot.db").write() as tx:
        job = dict(tx.execute(schema.jobs.select().limit(1)).mappings().one(), number=None)
        tx.execute(schema.jobs.insert(), [job | {"id": f"copy{n}"} for n in range(10_000)])
    paths = {"first page": "/jobs", "a late page": "/jobs?cursor=200", "`/metrics`": "/metrics"}
    durations = time_interleaved(
        21, *(lambda p=p: service.http.get(p).raise_for_status() for p in paths.values())
    )
    times = [f"{name} {format_durations(seconds)}" for name, seconds in zip(paths, durations, strict=True)]
    yield BenchmarkResult("With 10,000 jobs", ", ".join(times))


def _measure_worker_scaling() -> BenchmarkResult:
    def run_jobs(service: Service) -> None:
        job_ids = [submit_job(service, **LAKE_REQUEST, steps=10**8) for _ in range(4)]
        assert all(get_job(service, job_id, wait=200)["status"] == "succeeded" for job_id in job_ids)

    with (
        run_temporary_service(job_workers=1) as one_worker,
        run_temporary_service(job_workers=2) as two_workers,
    ):
        for service in (one_worker, two_workers):
            run_jobs(service)
            service.wait_until_idle()
        durations = time_interleaved(
            _RUN_COUNT, partial(run_jobs, one_worker), partial(run_jobs, two_workers)
        )
    ratios = [one / two for one, two in zip(*durations, strict=True)]
    case = "Two job workers against one, jobs of 10⁸ steps"
    return BenchmarkResult(case, format_median(ratios, ".2f", "×"), "", "1.8×", median(ratios) >= 1.8)


def _measure_outage_throughput() -> BenchmarkResult:
    with PostgresServer() as postgres, tempfile.TemporaryDirectory() as directory:
        settings = {
            "database_url": postgres.create_database(),
            "web_workers": 1,
            "job_workers": 0,
            "admin_keys": KEY,
        }
        with Service(Path(directory), [*SERVER_CORE, *QDEPOT_COMMAND, "serve"], **settings) as service:
            service.http.post("/policy/p/versions", content="state,a\nhere,1\n").raise_for_status()
            before = measure_median_load(service.url, ["/policy/p/action?state=here"])
            postgres.stop("immediate")
            during = measure_median_load(service.url, ["/policy/p/action?state=here"])
    fraction = during.rate / before.rate
    return BenchmarkResult(
        "Queries while PostgreSQL is down",
        f"{fraction:.0%} of the rate before",
        "",
        "full speed",
        fraction > 0.9,
    )


if __name__ == "__main__":
    print_results(measure())
