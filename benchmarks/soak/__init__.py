"""Jobs, queries, alias changes and online decisions through nginx and PgBouncer, with kills and restarts.

Everything is on loopback, with a timeout. `python -m benchmarks.soak 0.1` runs a tenth of it.
"""

import math
import random
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.results import BenchmarkResult
from benchmarks.soak.workloads import AliasWorkload, Endpoint, JobWorkload, OnlineWorkload
from tests.support.postgres import PostgresServer
from tests.support.proxies import run_documented_nginx, run_pgbouncer
from tests.support.service import QDEPOT_COMMAND, ProcessGroup, Service

JOB_COUNT, KILL_COUNT, RESTART_COUNT = 500, 50, 3
FAULT_INTERVAL_SECONDS = 3
TIMEOUT_SECONDS = 900
POOL_SIZE = 10


def measure(scale: float = 1) -> Iterator[BenchmarkResult]:
    """Any process of `faulted` or `worker` may be killed. `control` never is."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with ExitStack() as stack:
        start = stack.enter_context
        postgres, path = start(PostgresServer()), Path(start(tempfile.TemporaryDirectory()))
        database_url = start(run_pgbouncer(postgres, postgres.create_database(), POOL_SIZE))
        settings = {"database_url": database_url, "lease_seconds": 3, "job_workers": 1, "admin_keys": "soak"}
        faulted, control = (start(Service(path, web_workers=count, **settings)) for count in (2, 1))
        worker = start(ProcessGroup([*QDEPOT_COMMAND, "worker"], path, **settings))
        endpoints = [
            Endpoint(start(run_documented_nginx(service.port)), service.key, deadline)
            for service in (faulted, control)
        ]
        injector = FaultInjector(postgres, [faulted, faulted, worker], scale)
        yield from run_workloads(injector, *endpoints, control, math.ceil(JOB_COUNT * scale))


class FaultInjector:
    def __init__(self, postgres: PostgresServer, instances: list[ProcessGroup], scale: float) -> None:
        self.postgres, self.instances = postgres, instances
        self.kill_count, self.restart_count = math.ceil(KILL_COUNT * scale), math.ceil(RESTART_COUNT * scale)
        self.duration_seconds = (self.kill_count + self.restart_count) * FAULT_INTERVAL_SECONDS
        self.random = random.Random(0)

    def inject_faults(self, done: threading.Event) -> None:
        faults = [self.kill_random_process] * self.kill_count + [self.restart_postgres] * self.restart_count
        for fault in self.random.sample(faults, len(faults)):
            if not done.wait(self.random.uniform(0.5, 1.5) * FAULT_INTERVAL_SECONDS):
                fault()

    def kill_random_process(self) -> None:
        """Kill one process. If it is an instance's leader, restart it as a service manager would."""
        instance = self.random.choice(self.instances)
        leader, *others = instance.list_processes() or [None]
        target = self.random.choice([leader, *others])
        if target is leader:
            instance.kill()
            instance.start()
        else:
            with suppress(psutil.NoSuchProcess):
                target.kill()

    def restart_postgres(self) -> None:
        self.postgres.stop("immediate")
        time.sleep(4)
        self.postgres.start()
        time.sleep(2)  # An instance cannot start until PgBouncer has reconnected.


def run_workloads(
    injector: FaultInjector, faulted: Endpoint, control: Endpoint, control_service: Service, job_count: int
) -> Iterator[BenchmarkResult]:
    jobs, aliases, online = (cls(faulted, control) for cls in (JobWorkload, AliasWorkload, OnlineWorkload))
    done, rss_samples = threading.Event(), []
    with ThreadPoolExecutor(8) as executor:
        tasks = [executor.submit(jobs.send_queries, endpoint, done) for endpoint in (faulted, control)]
        tasks += [executor.submit(aliases.move_alias, done), executor.submit(online.send_decisions, done)]
        try:
            fault_task = executor.submit(injector.inject_faults, done)
            while len(jobs.job_ids) < job_count:
                jobs.submit_job()
                rss_samples.append(measure_rss_bytes(control_service))
                time.sleep(injector.duration_seconds / job_count)
            fault_task.result()
            jobs.wait_for_jobs()
        finally:
            done.set()
        for task in tasks:
            task.result()
    faults = f"{injector.kill_count} kills, {injector.restart_count} PostgreSQL restarts"
    yield jobs.check_jobs(f"Soak through nginx and PgBouncer: {job_count} jobs, {faults}")
    yield from (jobs.check_responses(), aliases.check_versions(), online.check_rows())
    fifth = len(rss_samples) // 5
    early, late = (max(samples) / 2**20 for samples in (rss_samples[fifth : 2 * fifth], rss_samples[-fifth:]))
    summary = f"{early:.0f} MB early, {late:.0f} MB late"
    yield BenchmarkResult("Soak: memory of the control instance", summary, "", "flat", late < 1.05 * early)


def measure_rss_bytes(service: Service) -> int:
    total = 0
    for process in service.list_processes():
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total
