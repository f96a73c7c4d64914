"""Times the dashboard's pages in Chromium, with 10,000 jobs, a million states and a million decisions.

python -m benchmarks.dashboard [SCALE], where SCALE multiplies those sizes.
"""

import io
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser

from benchmarks.online.driver import send_rewards, to_action_indices, wait_for_loop
from benchmarks.results import BenchmarkResult, print_results
from qdepot import Client
from qdepot.storage import jobs
from qdepot.storage.database import Database
from tests.support.browser import find_chromium, launch_chromium
from tests.support.service import Service

_JOB_COUNT = 10_000
_STATE_COUNT = _DECISION_COUNT = 1_000_000
_BATCH_SIZE = 20_000
_TARGET_SECONDS = 1.5
_LOAD_COUNT = 5
# Each case's URL fragment, and a CSS selector that matches once the page has loaded.
_PAGES = {
    "jobs, of 10,000": ("jobs", "tbody tr"),
    "a search of 10,000 jobs": ("jobs?search=large", "tbody tr"),
    "policies": ("policies", "tbody tr"),
    "the map of a million states": ("policies/large", ".decision"),
    "the map of a million states of two features": ("policies/imported", ".decision"),
    "what changed between two versions of a million states": ("policies/large/versions", ".verdict"),
    "the results of a million decisions": ("policies/loop/results", ".chart svg"),
    "the rules learned from them": ("policies/loop", ".rules [aria-current]"),
    "what changed between two versions of those rules": ("policies/loop/versions", ".verdict"),
    "their dataset of a million rows": ("datasets/loop", ".raw-rows"),
    "the training form": ("train", "form"),
}


def measure(scale: float = 1) -> Iterator[BenchmarkResult]:
    if find_chromium() is None:
        yield BenchmarkResult("Dashboard pages", "not measured: Chromium is not installed")
        return
    with tempfile.TemporaryDirectory() as directory:
        url = f"sqlite:///{directory}/qdepot.db"
        with (
            Service(Path(directory), database_url=url, web_workers=1) as service,
            launch_chromium() as browser,
        ):
            side = round((scale * _STATE_COUNT) ** 0.5)
            _train_large_policy(service, side)
            _import_large_table(service, side)
            _run_online_loop(service, round(scale * _DECISION_COUNT))
            _add_jobs(Database(url), round(scale * _JOB_COUNT))
            for case, (path, selector) in _PAGES.items():
                first, *later = (
                    _time_page_load(browser, f"{service.url}/#/{path}", selector) for _ in range(_LOAD_COUNT)
                )
                median = statistics.median(later)
                yield BenchmarkResult(
                    f"Dashboard, in a new browser session: {case}",
                    f"{median:.2f} s ({min(later):.2f} to {max(later):.2f}; the first time {first:.2f} s)",
                    target=f"{_TARGET_SECONDS} s",
                    met=median <= _TARGET_SECONDS,
                )


def _train_large_policy(service: Service, side: int) -> None:
    floor = ["S".ljust(side, "."), *["." * side] * (side - 2)]
    for last_row in ("G".rjust(side, "."), "G".ljust(side, ".")):
        arguments = {"map": [*floor, last_row]}
        service.train_policy(
            env="Gridworld-v0", env_args=arguments, algorithm="value_iteration", policy="large"
        )


def _import_large_table(service: Service, side: int) -> None:
    np.save(file := io.BytesIO(), np.random.default_rng(0).random((side, side, 3)))
    service.http.post("/policy/imported/versions", content=file.getvalue()).raise_for_status()


def _run_online_loop(service: Service, decision_count: int) -> None:
    """The loop retrains twice, on half of the decisions and on all."""
    rng, actions, batch_size = (
        np.random.default_rng(1),
        ("none", "coupon"),
        min(_BATCH_SIZE, decision_count // 2),
    )
    with Client(service.url, timeout=120) as client:
        client.start_online(
            "loop",
            features=["age", "visits"],
            actions=actions,
            default_reward=None,
            holdout=0.05,
            baseline_action="none",
            retrain_after=decision_count // 2,
            train={"discretizer": "tree"},
        )
        for _ in range(decision_count // batch_size):
            states = rng.integers((70, 20), size=(batch_size, 2))
            batch = client.decisions("loop", states)
            is_best = to_action_indices(batch, actions) == (states[:, 0] < 30)
            rewards = rng.random(batch_size) < np.where(is_best, 0.4, 0.2)
            send_rewards(client, "loop", batch.decision_ids, rewards)
            wait_for_loop(client, "loop")


def _add_jobs(database: Database, count: int) -> None:
    """Each job is cancelled in the transaction that submits it, so that no worker runs it."""
    with database.write() as tx:
        for _ in range(count):
            jobs.cancel_job(tx, jobs.submit_job(tx, {"env": "Taxi-v4"}, None))


def _time_page_load(browser: Browser, url: str, selector: str) -> float:
    with browser.new_page() as page:
        start = time.perf_counter()
        page.goto(url)
        page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
        return time.perf_counter() - start


if __name__ == "__main__":
    print_results(measure(*map(float, sys.argv[1:])))
